//! Gives `[proxy]` to the runtime and the kubelet, as the variables that Go's HTTP client reads:
//! <https://pkg.go.dev/golang.org/x/net/http/httpproxy>.

use std::path::PathBuf;

use super::desired::DesiredProgram;
use super::edit::FileEdit;
use super::network::ProxySpec;
use super::units::{self, HEADER};
use crate::Reason;
use crate::node::{Component, Finding, Key};

/// Sorts after the usual `http-proxy.conf`, and so wins over it.
const DROP_IN: &str = "zz-plimsoll-proxy.conf";

/// Gives one program a drop-in with the variables.
pub(super) fn configure(desired: &mut DesiredProgram<'_>, proxy: &ProxySpec) {
    let variables = proxy.variables();
    if variables.is_empty() {
        return;
    }

    let component = desired.component();
    let path = drop_in_path(component);
    let mut drop_in = format!("{HEADER}[Service]\n");

    // systemd shows `Environment=` to every user, so a login goes into a file that only root reads.
    if variables.iter().any(|(_, value)| value.contains('@')) {
        let file = path.with_extension("env");
        drop_in += &format!("EnvironmentFile={}\n", file.display());

        let mut text = HEADER.to_owned();
        for (name, value) in &variables {
            text += &format!("{name}=\"{value}\"\n");
        }
        desired
            .whole_files
            .push(FileEdit::new(file, Some(text), Some(component)).secret());
    } else {
        drop_in += &units::environment_lines(&variables);
    }

    desired
        .whole_files
        .push(FileEdit::new(path, Some(drop_in), Some(component)));
    if component == Component::Docker {
        desired
            .findings
            .extend(dockerds_own_proxy(desired, &variables));
    }
    desired.expected_variables.extend(variables);
}

fn drop_in_path(component: Component) -> PathBuf {
    units::drop_in_path(component).with_file_name(DROP_IN)
}

/// dockerd's `proxies`, and its flags of the same names, win over its environment.
fn dockerds_own_proxy(
    desired: &DesiredProgram<'_>,
    variables: &[(&str, String)],
) -> Option<Finding> {
    for (variable, value) in variables {
        let name = variable.to_lowercase().replace('_', "-");
        let key = Key::of(&["proxies", &name]);
        let by_key = desired.final_value(&key).and_then(|it| it.as_str());

        if desired
            .final_flag(&name)
            .or(by_key)
            .is_some_and(|own| own != value)
        {
            let at = desired.baseline.place(&key);
            let message = format!("[proxy] would not reach dockerd, because its own `{name}` wins");
            return Some(Finding::error(
                Reason::Overridden,
                &at,
                message,
                "remove that",
            ));
        }
    }
    None
}
