//! `[kubelet.join]`: what a kubelet needs to get its own certificate from a cluster.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::{Failure, Reason};

const PEM_START: &str = "-----BEGIN CERTIFICATE-----";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Join {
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

impl fmt::Debug for Join {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Join")
            .field("api_server", &self.api_server)
            .finish_non_exhaustive()
    }
}

fn one_or_many<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    Value::deserialize(input).map(|value| addresses(&value))
}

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

fn invalid(key: &str, problem: impl fmt::Display) -> Failure {
    Failure::new(
        Reason::InvalidJoin,
        format!("`{key}`, in [kubelet.join] or the deployment's inputs, {problem}"),
    )
}

impl Join {
    pub fn completed(
        mut self,
        inputs: &Map<String, Value>,
        read: impl Fn(&Path) -> Result<String, Failure>,
    ) -> Result<Self, Failure> {
        let tidy =
            |text: &str| Some(text.trim().replace("\r\n", "\n")).filter(|text| !text.is_empty());
        for (name, value) in [
            ("api_server", &mut self.api_server),
            ("ca_cert", &mut self.ca_cert),
            ("bootstrap_token", &mut self.bootstrap_token),
            ("node_name", &mut self.node_name),
        ] {
            *value = inputs
                .get(name)
                .and_then(Value::as_str)
                .and_then(tidy)
                .or_else(|| value.as_deref().and_then(tidy));
        }
        if let Some(given) = inputs
            .get("cluster_dns")
            .map(addresses)
            .filter(|given| !given.is_empty())
        {
            self.cluster_dns = given;
        }
        if let Some(path) = self.ca_file.take().filter(|_| self.ca_cert.is_none()) {
            self.ca_cert = tidy(&read(&path)?);
        }
        self.ca_cert = self.ca_cert.as_deref().map(as_pem).transpose()?;
        self.api_server = self.api_server.map(|server| {
            if server.contains("://") {
                server
            } else {
                format!("https://{server}")
            }
        });
        self.check().map(|()| self)
    }

    fn check(&self) -> Result<(), Failure> {
        let needed = [
            ("api_server", &self.api_server),
            ("ca_cert", &self.ca_cert),
            ("bootstrap_token", &self.bootstrap_token),
        ];
        if let Some((name, _)) = needed
            .iter()
            .find(|(_, value)| value.is_none())
            .filter(|_| needed.iter().any(|(_, value)| value.is_some()))
        {
            return Err(invalid(
                name,
                "is missing; a join needs api_server, bootstrap_token, and ca_cert or ca_file",
            ));
        }
        let is_one_word = |text: &String| text.chars().all(|c| c.is_ascii_graphic());
        if self.api_server.as_ref().is_some_and(|server| {
            !server.starts_with("https://") || !is_one_word(server) || server.contains('@')
        }) {
            return Err(invalid("api_server", "must look like https://HOST:6443"));
        }
        if self
            .bootstrap_token
            .as_ref()
            .is_some_and(|token| !is_one_word(token))
        {
            return Err(invalid(
                "bootstrap_token",
                "must be one word, such as `kubeadm token create` prints",
            ));
        }
        if let Some(address) = self
            .cluster_dns
            .iter()
            .find(|address| address.parse::<IpAddr>().is_err())
        {
            return Err(invalid(
                "cluster_dns",
                format!("holds {address:?}, which is not an IP address"),
            ));
        }
        let is_host_name = |name: &String| {
            name.chars()
                .all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.'))
        };
        match self.node_name.as_ref().filter(|name| !is_host_name(name)) {
            Some(name) => Err(invalid(
                "node_name",
                format!("is {name:?}; use only letters, digits, `-` and `.`"),
            )),
            None => Ok(()),
        }
    }

    /// `None` if there is no cluster to join.
    pub fn bootstrap_kubeconfig(&self) -> Option<String> {
        // JSON's quoting is YAML's too.
        let (server, token) = (
            Value::from(self.api_server.as_deref()?),
            Value::from(self.bootstrap_token.as_deref()?),
        );
        let authority = STANDARD.encode(self.ca_cert.as_ref()?);
        Some(format!(
            "apiVersion: v1\nkind: Config\ncurrent-context: bootstrap\n\
             contexts:\n  - name: bootstrap\n    context: {{cluster: cluster, user: bootstrap}}\n\
             clusters:\n  - name: cluster\n    cluster:\n      server: {server}\n      certificate-authority-data: {authority}\n\
             users:\n  - name: bootstrap\n    user:\n      token: {token}\n"
        ))
    }
}

/// Without the indentation that a TOML or YAML string tends to bring along.
fn as_pem(text: &str) -> Result<String, Failure> {
    let decoded = STANDARD
        .decode(text.split_whitespace().collect::<String>())
        .ok()
        .and_then(|bytes| String::from_utf8(bytes).ok());
    let pem = decoded.as_deref().unwrap_or(text);
    if !pem.contains(PEM_START) || pem.contains("PRIVATE KEY") {
        return Err(invalid(
            "ca_cert",
            format!("must be a certificate, starting with {PEM_START}, and no key"),
        ));
    }
    Ok(pem
        .trim()
        .lines()
        .map(|line| format!("{}\n", line.trim()))
        .collect())
}
