//! Reads a user's `exec` entry, and refuses what kubectl refuses:
//! <https://kubernetes.io/docs/reference/config-api/kubeconfig.v1/#ExecConfig>.

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll_core::Failure;
use serde_json::{Value, json};

use super::Section;
use crate::kube::access::ApiAccess;
use crate::kube::plugin::{ExecPlugin, InteractiveMode, V1, V1BETA1};

/// The cluster's extension that holds its settings for the plugin.
const EXTENSION: &str = "client.authentication.k8s.io/exec";

/// `access` has been read from `cluster`.
pub(super) fn read_plugin(
    exec: Section<'_>,
    cluster: Section<'_>,
    access: &ApiAccess,
) -> Result<ExecPlugin, Failure> {
    let api_version = match exec.string("apiVersion") {
        Some(V1) => V1,
        Some(V1BETA1) => V1BETA1,
        _ => return Err(exec.invalid(&format!("`apiVersion` must be {V1} or {V1BETA1}"))),
    };

    let interactive_mode = match exec.string("interactiveMode") {
        Some("Never") => InteractiveMode::Never,
        Some("IfAvailable") => InteractiveMode::IfAvailable,
        Some("Always") => InteractiveMode::Always,
        None if api_version == V1BETA1 => InteractiveMode::IfAvailable,
        _ => return Err(exec.invalid("`interactiveMode` must be Never, IfAvailable or Always")),
    };

    Ok(ExecPlugin {
        api_version,
        command: command(exec)?,
        args: arguments(exec)?,
        env: environment(exec)?,
        interactive_mode,
        install_hint: exec.owned_string("installHint"),
        cluster: exec
            .is_true("provideClusterInfo")
            .then(|| cluster_info(cluster, access)),
    })
}

/// A command with a slash in it starts from the kubeconfig's directory.
fn command(exec: Section<'_>) -> Result<PathBuf, Failure> {
    match exec.string("command") {
        Some(command) if command.contains('/') => Ok(exec.beside_file(command)),
        Some(command) => Ok(command.into()),
        None => Err(exec.invalid("`exec` has no `command`")),
    }
}

fn arguments(exec: Section<'_>) -> Result<Vec<String>, Failure> {
    let mut arguments = Vec::new();
    for node in exec.checked_list("args")? {
        let Some(argument) = node.text() else {
            return Err(Section { node, ..exec }.invalid("each of `args` must be a string"));
        };
        arguments.push(argument.to_owned());
    }
    Ok(arguments)
}

fn environment(exec: Section<'_>) -> Result<Vec<(String, String)>, Failure> {
    let mut variables = Vec::new();
    for node in exec.checked_list("env")? {
        let entry = Section { node, ..exec };
        let Some(name) = entry.owned_string("name") else {
            return Err(entry.invalid("each of `env` must have a `name` and a `value`"));
        };
        variables.push((name, entry.owned_string("value").unwrap_or_default()));
    }
    Ok(variables)
}

/// The `spec.cluster` of the plugin's input, from which whatever is unset is left out.
fn cluster_info(cluster: Section<'_>, access: &ApiAccess) -> Value {
    let mut info = json!({"server": access.server, "config": extension(cluster)});

    let ca = access.ca_pem.as_ref();
    for (key, text) in [
        ("tls-server-name", access.server_name.clone()),
        ("proxy-url", access.proxy_url.clone()),
        (
            "certificate-authority-data",
            ca.map(|pem| BASE64_STANDARD.encode(pem)),
        ),
    ] {
        if let Some(text) = text {
            info[key] = text.into();
        }
    }

    for key in ["insecure-skip-tls-verify", "disable-compression"] {
        if cluster.is_true(key) {
            info[key] = true.into();
        }
    }
    info
}

fn extension(cluster: Section<'_>) -> Option<Value> {
    let mut entries = cluster.list("extensions").iter();
    let entry = entries.find(|node| Section { node, ..cluster }.string("name") == Some(EXTENSION));
    entry?.get("extension")?.to_json().ok()
}
