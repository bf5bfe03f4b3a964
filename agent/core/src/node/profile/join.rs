//! `[kubelet.join]`: what a kubelet needs to get its own certificate from a cluster.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::node::check::certificates_in;
use crate::{Failure, Reason};

const PEM_START: &str = "-----BEGIN CERTIFICATE-----";

// `[kubelet.join]`. As in `spec`, a doc comment here would become a part of the schema.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct JoinSpec {
    /// Without it, and without a kubeconfig on the node, the kubelet runs standalone.
    #[schemars(example = &"https://192.0.2.10:6443")]
    pub api_server: Option<String>,
    /// The cluster's CA: PEM, or PEM in base64 as a kubeconfig holds it.
    #[schemars(example = &"-----BEGIN CERTIFICATE-----...")]
    pub ca_cert: Option<String>,
    /// The same, as a file.
    #[schemars(example = &"/etc/plimsoll/ca.crt")]
    ca_file: Option<PathBuf>,
    /// Used once. Keep this file at mode 600 if it holds one.
    #[schemars(example = &"abcdef.0123456789abcdef")]
    bootstrap_token: Option<String>,
    /// One address, or a list.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(extend("type" = ["string", "array"]), example = &"10.96.0.10")]
    pub cluster_dns: Vec<String>,
    /// By default the host name.
    #[schemars(example = &"worker-7")]
    pub node_name: Option<String>,
}

/// Leaves the token out.
impl fmt::Debug for JoinSpec {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("JoinSpec")
            .field("api_server", &self.api_server)
            .finish_non_exhaustive()
    }
}

fn one_or_many<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    Value::deserialize(input).map(|value| addresses(&value))
}

/// From a list, or from text with commas or spaces. They are checked later.
fn addresses(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(addresses).collect(),
        Value::String(text) => text
            .split([',', ' '])
            .filter(|word| !word.is_empty())
            .map(str::to_owned)
            .collect(),
        Value::Null => Vec::new(),
        other => vec![other.to_string()],
    }
}

fn invalid(key: &str, problem: &str) -> Failure {
    let message = format!("`{key}`, in [kubelet.join] or the deployment's inputs, {problem}");
    Failure::new(Reason::InvalidJoin, message)
}

impl JoinSpec {
    /// With a deployment's inputs laid over it, the CA read from its file and as PEM, and all
    /// checked.
    pub fn completed(
        mut self,
        inputs: &Map<String, Value>,
        read: impl Fn(&Path) -> Result<String, Failure>,
    ) -> Result<Self, Failure> {
        self.take_inputs(inputs);

        if let Some(path) = self.ca_file.take()
            && self.ca_cert.is_none()
        {
            self.ca_cert = tidied(&read(&path)?);
        }
        if let Some(certificate) = &mut self.ca_cert {
            *certificate = as_pem(certificate)?;
        }

        if let Some(server) = &mut self.api_server
            && !server.contains("://")
        {
            server.insert_str(0, "https://");
        }

        self.check_complete()?;
        self.check_values()?;
        Ok(self)
    }

    /// An input that is empty replaces nothing.
    fn take_inputs(&mut self, inputs: &Map<String, Value>) {
        for (name, value) in [
            ("api_server", &mut self.api_server),
            ("ca_cert", &mut self.ca_cert),
            ("bootstrap_token", &mut self.bootstrap_token),
            ("node_name", &mut self.node_name),
        ] {
            let input = inputs.get(name).and_then(Value::as_str);
            *value = input.and_then(tidied).or(value.as_deref().and_then(tidied));
        }

        if let Some(given) = inputs.get("cluster_dns").map(addresses)
            && !given.is_empty()
        {
            self.cluster_dns = given;
        }
    }

    /// The server, the CA and the token come together or not at all.
    fn check_complete(&self) -> Result<(), Failure> {
        let missing = match (&self.api_server, &self.ca_cert, &self.bootstrap_token) {
            (None, None, None) | (Some(_), Some(_), Some(_)) => return Ok(()),
            (None, _, _) => "api_server",
            (_, None, _) => "ca_cert",
            (_, _, None) => "bootstrap_token",
        };
        let problem =
            "is missing; a join needs api_server, bootstrap_token, and ca_cert or ca_file";
        Err(invalid(missing, problem))
    }

    fn check_values(&self) -> Result<(), Failure> {
        if let Some(server) = &self.api_server
            && (!server.starts_with("https://") || !is_one_word(server) || server.contains('@'))
        {
            return Err(invalid("api_server", "must look like https://HOST:6443"));
        }

        if let Some(token) = &self.bootstrap_token
            && !is_one_word(token)
        {
            let problem = "must be one word, such as `kubeadm token create` prints";
            return Err(invalid("bootstrap_token", problem));
        }

        for address in &self.cluster_dns {
            if address.parse::<IpAddr>().is_err() {
                let problem = format!("holds {address:?}, which is not an IP address");
                return Err(invalid("cluster_dns", &problem));
            }
        }

        if let Some(name) = &self.node_name
            && !is_host_name(name)
        {
            let problem = format!("is {name:?}; use only letters, digits, `-` and `.`");
            return Err(invalid("node_name", &problem));
        }
        Ok(())
    }

    /// The file for `--bootstrap-kubeconfig`, which holds the token. `None` if there is no cluster
    /// to join.
    pub fn bootstrap_kubeconfig(&self) -> Option<String> {
        // JSON's quoting is YAML's too.
        let server = Value::from(self.api_server.as_deref()?);
        let token = Value::from(self.bootstrap_token.as_deref()?);
        let authority = STANDARD.encode(self.ca_cert.as_ref()?);

        Some(format!(
            "\
apiVersion: v1
kind: Config
current-context: bootstrap
contexts:
  - name: bootstrap
    context: {{cluster: cluster, user: bootstrap}}
clusters:
  - name: cluster
    cluster:
      server: {server}
      certificate-authority-data: {authority}
users:
  - name: bootstrap
    user:
      token: {token}
"
        ))
    }
}

/// Trimmed, and with Unix line ends. `None` if nothing is left.
fn tidied(text: &str) -> Option<String> {
    let text = text.trim();
    (!text.is_empty()).then(|| text.replace("\r\n", "\n"))
}

fn is_one_word(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_graphic())
}

fn is_host_name(name: &str) -> bool {
    name.chars()
        .all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.'))
}

/// Takes PEM or PEM in base64, and drops the indentation that a TOML or YAML string tends to bring.
fn as_pem(text: &str) -> Result<String, Failure> {
    let decoded = from_base64(text);
    let pem = unindented(decoded.as_deref().unwrap_or(text));
    if !certificates_in(&pem).contains(&true) || pem.contains("PRIVATE KEY") {
        let problem = format!("must be a whole certificate, starting with {PEM_START}, and no key");
        return Err(invalid("ca_cert", &problem));
    }
    Ok(pem)
}

/// Go reads no PEM whose lines start with a space.
pub(super) fn unindented(pem: &str) -> String {
    let lines = pem.trim().lines();
    lines.map(|line| format!("{}\n", line.trim())).collect()
}

fn from_base64(text: &str) -> Option<String> {
    let letters: String = text.split_whitespace().collect();
    String::from_utf8(STANDARD.decode(letters).ok()?).ok()
}
