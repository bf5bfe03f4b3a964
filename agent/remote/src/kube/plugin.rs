//! Runs a kubeconfig's `exec` credential plugin, by the rules of client-go:
//! <https://github.com/kubernetes/client-go/blob/v0.36.3/plugin/pkg/client/auth/exec/exec.go>.
//!
//! Its arguments, its environment and its output may all hold secrets, so no message quotes them.
//! Its stderr is ours, because that is where it tells the user how to log in.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use jiff::Timestamp;
use plimsoll_core::yaml;
use secrecy::SecretString;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

use crate::http::Identity;

pub(super) const V1: &str = "client.authentication.k8s.io/v1";
pub(super) const V1BETA1: &str = "client.authentication.k8s.io/v1beta1";

const TIME_LIMIT: Duration = Duration::from_secs(60);
/// Leaves a person time to find a password or a second factor.
const INTERACTIVE_TIME_LIMIT: Duration = Duration::from_secs(300);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// A user's `exec` entry. Has no `Debug`, since it may hold secrets.
#[derive(PartialEq, Eq)]
pub(super) struct ExecPlugin {
    /// [`V1`] or [`V1BETA1`].
    pub api_version: &'static str,
    /// A bare name is looked for in `PATH`.
    pub command: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub interactive_mode: InteractiveMode,
    pub install_hint: Option<String>,
    /// What it is told of the cluster, if it has `provideClusterInfo`.
    pub cluster: Option<Value>,
}

/// Whether a plugin is given the terminal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum InteractiveMode {
    Never,
    IfAvailable,
    Always,
}

/// What a plugin printed: a token, a certificate, or both.
pub(super) struct ExecCredential {
    pub token: Option<SecretString>,
    pub identity: Option<Identity>,
    pub expires_at: Option<Timestamp>,
}

impl ExecPlugin {
    /// Runs it once. An error is the cause, to be put after the plugin's name.
    pub async fn run(&self) -> Result<ExecCredential, String> {
        let has_terminal = io::stdin().is_terminal();

        match self.interactive_mode {
            InteractiveMode::Always if !has_terminal => {
                Err("its `interactiveMode` is Always, and stdin is not a terminal".into())
            }
            InteractiveMode::Always | InteractiveMode::IfAvailable if has_terminal => {
                self.run_within(INTERACTIVE_TIME_LIMIT, true).await
            }
            _ => self.run_within(TIME_LIMIT, false).await,
        }
    }

    async fn run_within(
        &self,
        limit: Duration,
        is_interactive: bool,
    ) -> Result<ExecCredential, String> {
        let child = self.start(is_interactive).map_err(|error| {
            match (error.kind(), &self.install_hint) {
                (io::ErrorKind::NotFound, Some(hint)) => {
                    let hint: Vec<_> = hint.split_whitespace().collect();
                    format!("it is not installed: {}", hint.join(" "))
                }
                (io::ErrorKind::NotFound, None) => "it is not installed".to_owned(),
                _ => error.to_string(),
            }
        })?;

        match tokio::time::timeout(limit, output_of(child)).await {
            Ok(output) => self.read_credential(&output?),
            Err(_) => Err(format!("it did not end within {} s", limit.as_secs())),
        }
    }

    fn start(&self, is_interactive: bool) -> io::Result<Child> {
        let mut request = json!({
            "apiVersion": self.api_version,
            "kind": "ExecCredential",
            "spec": {"interactive": is_interactive},
        });
        if let Some(cluster) = &self.cluster {
            request["spec"]["cluster"] = cluster.clone();
        }

        let mut command = Command::new(self.program());
        command.args(&self.args);
        for (name, value) in &self.env {
            command.env(name, value);
        }
        command.env("KUBERNETES_EXEC_INFO", request.to_string());

        if !is_interactive {
            command.stdin(Stdio::null());
        }
        command.stdout(Stdio::piped()).kill_on_drop(true).spawn()
    }

    /// Go looks in our own `PATH`. Rust would look in the one that the plugin's `env` sets.
    fn program(&self) -> PathBuf {
        let sets_path = self.env.iter().any(|(name, _)| name == "PATH");
        if !sets_path || self.command.components().count() > 1 {
            return self.command.clone();
        }

        let own_path = std::env::var_os("PATH").unwrap_or_default();
        std::env::split_paths(&own_path)
            .map(|directory| directory.join(&self.command))
            .find(|file| file.is_absolute() && file.is_file())
            .unwrap_or_else(|| self.command.clone())
    }

    fn read_credential(&self, output: &str) -> Result<ExecCredential, String> {
        // A parser's error could quote the token.
        let document = serde_json::from_str(output).or_else(|_| yaml::to_json(output));
        let document = document.unwrap_or(Value::Null);
        if document["kind"] != "ExecCredential" {
            return Err("it did not print an ExecCredential".into());
        }
        if document["apiVersion"] != self.api_version {
            let expected = self.api_version;
            return Err(format!(
                "its answer is not of {expected}; correct `apiVersion` in the kubeconfig"
            ));
        }

        let status = &document["status"];
        let token = text_field(status, "token");
        let certificate = text_field(status, "clientCertificateData");
        let identity = match (certificate, text_field(status, "clientKeyData")) {
            (Some(certificate), Some(key)) => Some(Identity {
                certificate_pem: certificate.to_owned(),
                key_pem: key.into(),
            }),
            (None, None) if token.is_some() => None,
            (None, None) => return Err("it gave neither a token nor a certificate".into()),
            _ => return Err("it gave only one of a certificate and its key".into()),
        };

        let expires_at = text_field(status, "expirationTimestamp")
            .map(str::parse)
            .transpose()
            .map_err(|_| "its `expirationTimestamp` is not an RFC 3339 time")?;

        Ok(ExecCredential {
            token: token.map(SecretString::from),
            identity,
            expires_at,
        })
    }
}

/// The empty string counts as unset, as it does in Go.
fn text_field<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object[key].as_str().filter(|text| !text.is_empty())
}

/// What the child prints, if it then ends well. Dropping the child kills it.
async fn output_of(mut child: Child) -> Result<String, String> {
    let mut output = Vec::new();
    if let Some(stdout) = child.stdout.take() {
        let mut limited = stdout.take(MAX_OUTPUT_BYTES + 1);
        let read = limited.read_to_end(&mut output).await;
        read.map_err(|error| error.to_string())?;
    }
    if output.len() as u64 > MAX_OUTPUT_BYTES {
        return Err(format!(
            "it printed more than the limit of {MAX_OUTPUT_BYTES} bytes"
        ));
    }

    let status = child.wait().await.map_err(|error| error.to_string())?;
    if !status.success() {
        return Err(format!("it failed, with {status}"));
    }
    Ok(String::from_utf8_lossy(&output).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> ExecPlugin {
        ExecPlugin {
            api_version: V1,
            command: "sh".into(),
            args: vec!["-c".into(), script.into()],
            env: Vec::new(),
            interactive_mode: InteractiveMode::Never,
            install_hint: None,
            cluster: None,
        }
    }

    #[tokio::test]
    async fn a_plugin_that_never_ends_is_given_up() {
        let plugin = shell("exec sleep 600");

        let cause = plugin.run_within(Duration::ZERO, false).await.err();

        assert_eq!(cause.as_deref(), Some("it did not end within 0 s"));
    }
}
