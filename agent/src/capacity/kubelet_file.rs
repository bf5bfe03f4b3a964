//! Reads the file that `--kubelet-config` names, and points at the line of a value that the kubelet
//! would refuse.

use std::fmt::Display;
use std::path::Path;

use plimsoll_core::capacity::{Hardware, allocate};
use plimsoll_core::yaml::{self, YamlNode};
use plimsoll_core::{Failure, Reason};
use serde_json::Value;

const KIND: &str = "KubeletConfiguration";

/// The file's KubeletConfiguration; null, which stands for the defaults, if the file is empty.
pub fn read(path: &Path) -> Result<Value, Failure> {
    let text = plimsoll_host::text::read(path)?;
    let documents = yaml::parse(&text).map_err(|error| error.in_file(path.display()))?;
    let Some(document) = find_configuration(&documents) else {
        tracing::warn!(
            "{} is empty, so these figures use the kubelet's defaults",
            path.display()
        );
        return Ok(Value::Null);
    };

    let config = document
        .to_json()
        .map_err(|error| error.in_file(path.display()))?;
    let is_of_another_kind = kind(document).is_some_and(|kind| kind != KIND);
    if is_of_another_kind || !(config.is_object() || config.is_null()) {
        let problem = "not a KubeletConfiguration; name the file that the kubelet's --config names";
        return Err(invalid(path, document.line, &problem));
    }

    // Whether a value is refused does not depend on the machine.
    match allocate(&Hardware::default(), &config) {
        Ok(_) => Ok(config),
        Err(bad) => Err(invalid(path, line_of(document, &bad.keys), &bad)),
    }
}

/// kubeadm's file holds it among documents of other kinds, and `/configz` wraps it in one key.
fn find_configuration(documents: &[YamlNode]) -> Option<&YamlNode> {
    let of_its_kind = documents
        .iter()
        .find(|document| kind(document) == Some(KIND));
    let document = of_its_kind.or(documents.first())?;
    Some(document.get("kubeletconfig").unwrap_or(document))
}

fn kind(document: &YamlNode) -> Option<&str> {
    document.get("kind")?.text()
}

/// The line of the innermost of the keys that the document has.
fn line_of(document: &YamlNode, keys: &[String]) -> usize {
    let mut node = document;
    for key in keys {
        node = node.get(key).unwrap_or(node);
    }
    node.line
}

fn invalid(path: &Path, line: usize, problem: &dyn Display) -> Failure {
    let message = format!("{}:{line}: {problem}", path.display());
    Failure::new(Reason::InvalidKubeletConfig, message)
}
