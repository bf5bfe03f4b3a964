//! Reads the file that `--kubelet-config` names, and points at the line of a value that the kubelet would refuse.

use std::path::Path;

use plimsoll_core::capacity::{Hardware, allocate};
use plimsoll_core::yaml::{self, Node};
use plimsoll_core::{Failure, Reason};
use serde_json::Value;

const KIND: &str = "KubeletConfiguration";

pub fn read(path: &Path) -> Result<Value, Failure> {
    let invalid = |line: usize, problem: &dyn std::fmt::Display| {
        Failure::new(
            Reason::InvalidKubeletConfig,
            format!("{}:{line}: {problem}", path.display()),
        )
    };
    let documents = yaml::parse(&plimsoll_host::text::read(path)?)
        .map_err(|error| error.in_file(path.display()))?;
    // kubeadm's file holds it among documents of other kinds.
    let Some(document) = documents
        .iter()
        .find(|document| kind(document) == Some(KIND))
        .or(documents.first())
    else {
        tracing::warn!(
            "{} is empty, so these figures use the kubelet's defaults",
            path.display()
        );
        return Ok(Value::Null);
    };
    // The kubelet's /configz wraps it in one key.
    let document = document.get("kubeletconfig").unwrap_or(document);
    let config = document
        .to_json()
        .map_err(|error| error.in_file(path.display()))?;
    if kind(document).is_some_and(|kind| kind != KIND) || !(config.is_object() || config.is_null())
    {
        return Err(invalid(
            document.line,
            &"not a KubeletConfiguration; name the file that the kubelet's --config names",
        ));
    }
    match allocate(&Hardware::default(), &config) {
        Ok(_) => Ok(config),
        Err(bad) => Err(invalid(
            bad.keys
                .iter()
                .fold(document, |node, key| node.get(key).unwrap_or(node))
                .line,
            &bad,
        )),
    }
}

fn kind(document: &Node) -> Option<&str> {
    document.get("kind")?.text()
}
