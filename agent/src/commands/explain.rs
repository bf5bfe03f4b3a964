//! `plimsoll explain`: where a setting of the kubelet or the runtime comes from, or what a reason
//! code means. It only reads. A word that is both a setting and a code is explained as a setting.

use clap::Args;
use plimsoll_core::node::{Component, Finding, NodeConfig, SettingSource};
use plimsoll_core::{Reason, text};
use serde_json::{Value, json};

use crate::config::{GlobalArgs, InstalledNodeArgs};
use crate::exit::{CommandError, Exit};

#[derive(Args, Debug)]
pub struct Arguments {
    /// A key or a flag, whole or in part: maxPods, kubeReserved.cpu, SystemdCgroup, docker.live-restore, node-ip. Or a reason code: NeedsDrain
    key: String,
    #[command(flatten)]
    node: InstalledNodeArgs,
}

/// Prints all that is known of the key. That nothing sets it is no failure.
pub fn run(arguments: &Arguments, global: &GlobalArgs) -> Result<Exit, CommandError> {
    let key = arguments.key.as_str();
    let meaning = Reason::from(key).meaning();

    let state = global.state(arguments.node.root.as_deref());
    let host = arguments
        .node
        .host(state)
        .map_err(CommandError::bad_input)?;

    let (document, table) = match (arguments.node.read(&host), meaning) {
        (Ok(node), _) => {
            let explanation = Explanation::new(&node, key, meaning);
            explanation.warn_of_unread_files();
            (explanation.to_json(), explanation.table())
        }
        // A code is looked up when something is wrong, which may well be the node's files.
        (Err(failure), Some(meaning)) => {
            tracing::warn!("{}", text::printable(&failure.message));
            (
                json!({"key": key, "meaning": meaning}),
                describe_code(key, meaning),
            )
        }
        (Err(failure), None) => return Err(CommandError::bad_input(failure)),
    };

    global.output.print(&document, |_| table);
    Ok(Exit::Holds)
}

struct Explanation<'a> {
    key: &'a str,
    /// Every assignment, weakest first.
    sources: Vec<(Component, SettingSource)>,
    /// The kubelet's, if it is certain that nothing sets the key.
    default: Option<Value>,
    /// The files that do not parse, and so may hide an assignment.
    unread: Vec<&'a Finding>,
    /// If the key is a reason code.
    meaning: Option<&'static str>,
}

impl<'a> Explanation<'a> {
    fn new(node: &'a NodeConfig, key: &'a str, meaning: Option<&'static str>) -> Self {
        let sources = node.explain(key);

        let kubelet_is_read = node
            .unread()
            .all(|(component, _)| component != Component::Kubelet);
        let default = if sources.is_empty() && kubelet_is_read {
            NodeConfig::kubelet_default(key.trim_start_matches("kubelet."))
        } else {
            None
        };

        Self {
            key,
            sources,
            default,
            unread: node.unread().map(|(_, file)| file).collect(),
            meaning,
        }
    }

    fn warn_of_unread_files(&self) {
        for file in &self.unread {
            let warning = format!("{}: left out, as it is {}", file.place(), file.message);
            tracing::warn!("{}", text::printable(&warning));
        }
    }

    fn to_json(&self) -> Value {
        let sources: Vec<Value> = self.sources.iter().map(source_json).collect();
        let mut document = json!({
            "key": self.key,
            "sources": sources,
            "default": self.default,
            "unread": self.unread,
        });

        if let Some(meaning) = self.meaning {
            document["meaning"] = meaning.into();
        }
        document
    }

    fn table(&self) -> String {
        let key = self.key;

        if !self.sources.is_empty() {
            self.sources.iter().map(describe_source).collect()
        } else if let Some(value) = &self.default {
            format!("kubelet: {key} = {value}\n  the default; nothing on this node sets it")
        } else if let Some(meaning) = self.meaning {
            describe_code(key, meaning)
        } else if !self.unread.is_empty() {
            format!("none of the files that could be read sets {key}")
        } else if key.starts_with(char::is_uppercase) {
            format!("nothing on this node sets {key}, and it is no reason code")
        } else {
            format!("nothing on this node sets {key}")
        }
    }
}

fn describe_code(code: &str, meaning: &str) -> String {
    format!("{code}: {meaning}")
}

fn describe_source((component, source): &(Component, SettingSource)) -> String {
    let overridden = match &source.overridden_by {
        Some(winner) => format!(", overridden by {winner}"),
        None => String::new(),
    };

    format!(
        "{component}: {} = {}\n  from {}{overridden}\n",
        source.key, source.value, source.origin
    )
}

fn source_json((component, source): &(Component, SettingSource)) -> Value {
    json!({
        "program": component,
        "key": source.key.to_string(),
        "value": source.value,
        "origin": source.origin,
        "overridden_by": source.overridden_by,
    })
}
