//! The deployments of our group in a server's metadata. All others are dropped here, so no later
//! code can run or answer one.

use secrecy::SecretString;
use serde_json::{Map, Value};

use super::{GROUP, StackResource, text};
use crate::{Failure, Reason};

#[derive(Clone)]
pub struct Deployment {
    /// New for each action, so it says whether this work was done.
    pub id: String,
    pub action: String,
    /// `stack/uuid/resource`: what a signal is addressed to. A replacement has the same one.
    pub resource: String,
    pub signal: Result<Signal, Failure>,
    /// Without Heat's own `deploy_*`. They may be secrets.
    pub(super) inputs: Map<String, Value>,
    pub(super) error_outputs: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Signal {
    /// Heat has already marked the deployment complete.
    Unwanted,
    HeatApi(StackResource),
    SignedUrl {
        url: SecretString,
        put: bool,
    },
}

/// Oldest first.
pub fn listed(metadata: &Value) -> Vec<Deployment> {
    let mut ours: Vec<&Value> = items(&metadata["deployments"])
        .filter(|entry| entry["group"] == GROUP)
        .collect();
    ours.sort_by_key(|entry| entry["creation_time"].as_str());
    ours.into_iter()
        .filter_map(Deployment::from_entry)
        .collect()
}

impl Deployment {
    pub fn is_delete(&self) -> bool {
        self.action == "DELETE"
    }

    fn from_entry(entry: &Value) -> Option<Self> {
        let id = text(&entry["id"])?;
        let mut inputs: Map<String, Value> = items(&entry["inputs"])
            .filter_map(|input| Some((text(&input["name"])?.to_owned(), input["value"].clone())))
            .collect();
        let heats = |key: &str| inputs.get(&format!("deploy_{key}")).and_then(text);
        let resource = match (heats("stack_id"), heats("resource_name")) {
            (Some(stack), Some(name)) => format!("{stack}/{name}"),
            (None, Some(name)) => name.to_owned(),
            (_, None) => id.to_owned(),
        };
        let action = heats("action").unwrap_or("CREATE").to_owned();
        let signal = signal(heats).map_err(|cause| {
            Failure::cannot(
                Reason::UnsupportedTransport,
                "answer the deployment",
                &resource,
                cause,
            )
        });
        inputs.retain(|name, _| !name.starts_with("deploy_"));
        let error_outputs = items(&entry["outputs"])
            .filter(|output| output["error_output"] == true)
            .filter_map(|output| text(&output["name"]).map(str::to_owned))
            .collect();
        Some(Self {
            id: id.to_owned(),
            action,
            resource,
            signal,
            inputs,
            error_outputs,
        })
    }
}

fn signal<'a>(heats: impl Fn(&str) -> Option<&'a str>) -> Result<Signal, String> {
    const FIX: &str = "set its `signal_transport` to HEAT_SIGNAL, CFN_SIGNAL or TEMP_URL_SIGNAL";
    match (heats("signal_transport"), heats("signal_id")) {
        (Some("NO_SIGNAL"), _) => Ok(Signal::Unwanted),
        (Some("CFN_SIGNAL" | "TEMP_URL_SIGNAL") | None, Some(url)) => Ok(Signal::SignedUrl {
            url: url.into(),
            put: heats("signal_verb") == Some("PUT"),
        }),
        (Some("HEAT_SIGNAL") | None, _) => StackResource::gather(heats)
            .map(Signal::HeatApi)
            .map_err(|key| format!("it lacks the input `deploy_{key}`; {FIX}")),
        (Some(other), _) => Err(format!("plimsoll cannot signal by {other}; {FIX}")),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn entry(group: &str, inputs: &[(&str, &str)]) -> Value {
        let inputs: Vec<_> = inputs
            .iter()
            .map(|(name, value)| json!({"name": name, "value": value}))
            .collect();
        json!({"id": "1", "group": group, "inputs": inputs, "outputs": null})
    }

    #[test]
    fn only_our_group_is_seen() {
        let others =
            json!([entry("script", &[]), entry("Heat::Ungrouped", &[]), {"id": "2"}, null, 7]);
        assert!(listed(&json!({"deployments": others})).is_empty());
    }

    #[test]
    fn heat_s_own_inputs_choose_the_signal_and_reach_no_pass() {
        let url = [
            ("deploy_signal_id", "http://swift.test/s"),
            ("deploy_signal_verb", "PUT"),
            ("node_name", "w"),
        ];
        let zaqar = [("deploy_signal_transport", "ZAQAR_SIGNAL")];
        let found = listed(&json!({"deployments": [entry(GROUP, &url), entry(GROUP, &zaqar)]}));
        assert!(matches!(
            found[0].signal,
            Ok(Signal::SignedUrl { put: true, .. })
        ));
        assert_eq!(
            Value::from(found[0].inputs.clone()),
            json!({"node_name": "w"})
        );
        assert!(
            found[1]
                .signal
                .as_ref()
                .unwrap_err()
                .message
                .contains("`signal_transport`")
        );
    }
}
