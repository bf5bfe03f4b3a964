//! The modules and sysctls that a node needs, now and at every boot.

use std::collections::BTreeMap;

use super::edit::Edit;
use super::owned::Owned;
use super::spec::KernelSpec;
use super::units::HEADER;
use crate::Failure;
use crate::machine::Machine;
use crate::resource::{ModuleName, SysctlName};

const MODULES: [&str; 2] = ["overlay", "br_netfilter"];
/// Pod traffic is routed, and crosses a bridge that kube-proxy's rules must see.
const SYSCTLS: [&str; 3] = [
    "net.ipv4.ip_forward",
    "net.bridge.bridge-nf-call-iptables",
    "net.bridge.bridge-nf-call-ip6tables",
];

#[derive(Default)]
pub(super) struct Kernel {
    pub modules: Vec<ModuleName>,
    pub sysctls: BTreeMap<SysctlName, String>,
    pub files: Vec<Edit>,
}

/// Notes in `next` what each sysctl was, so that one dropped from the profile goes back to that.
pub(super) fn plan(
    machine: &dyn Machine,
    spec: &KernelSpec,
    adopted: bool,
    (owned, next): (&Owned, &mut Owned),
) -> Result<Kernel, Failure> {
    let mut modules = Vec::new();
    let mut sysctls = BTreeMap::new();
    if !adopted {
        modules = MODULES
            .into_iter()
            .map(ModuleName::try_from)
            .collect::<Result<_, _>>()?;
        sysctls = SYSCTLS
            .into_iter()
            .map(|name| Ok((name.try_into()?, "1".to_owned())))
            .collect::<Result<_, Failure>>()?;
    }
    for name in &spec.modules {
        if !modules.contains(name) {
            modules.push(name.clone());
        }
    }
    sysctls.extend(
        spec.sysctl
            .0
            .iter()
            .map(|(name, value)| (name.clone(), value.0.clone())),
    );
    let file = |path, lines: String| {
        Edit::new(
            path,
            (!lines.is_empty()).then(|| format!("{HEADER}{lines}")),
            None,
        )
    };
    let files = vec![
        file(
            "/etc/modules-load.d/plimsoll.conf",
            modules.iter().map(|name| format!("{name}\n")).collect(),
        ),
        // It sorts after 99-sysctl.conf, which would otherwise undo it at boot.
        file(
            "/etc/sysctl.d/99-zz-plimsoll.conf",
            sysctls
                .iter()
                .map(|(name, value)| format!("{name} = {value}\n"))
                .collect(),
        ),
    ];
    for name in spec.sysctl.0.keys().filter(|_| machine.is_live()) {
        let before = owned.sysctls.get(name).cloned().or(name.read(machine)?);
        next.sysctls
            .extend(before.map(|value| (name.clone(), value)));
    }
    for (name, before) in &owned.sysctls {
        sysctls
            .entry(name.clone())
            .or_insert_with(|| before.clone());
    }
    Ok(Kernel {
        modules,
        sysctls,
        files,
    })
}
