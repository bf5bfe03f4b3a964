//! The deployments of our group in a server's metadata. All others are dropped here, so no later
//! code can run or answer one.
//! Heat's side:
//! <https://opendev.org/openstack/heat/src/branch/master/heat/engine/resources/openstack/heat/software_deployment.py>

use secrecy::SecretString;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{GROUP, StackResource, Transport, text};
use crate::{Failure, Reason};

/// A deployment's inputs, by name. The template's author chooses their types. They may be secrets.
pub type HeatInputs = Map<String, Value>;

/// One action of one `OS::Heat::SoftwareDeployment`.
#[derive(Clone)]
pub struct Deployment {
    /// New for each action, so it says whether this work was done.
    pub id: String,
    pub action: String,
    /// `stack/uuid/resource`: what a signal is addressed to. A replacement has the same one.
    pub resource: String,
    pub signal: Result<Signal, Failure>,
    /// Without Heat's own `deploy_*`.
    pub(super) inputs: HeatInputs,
    pub(super) error_outputs: Vec<String>,
}

/// How a deployment wants to be answered.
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

/// What a poll of Heat gives.
#[derive(Deserialize)]
pub struct ServerMetadata {
    /// Each is read by itself, so that another group's odd entry cannot hide ours.
    deployments: Option<Vec<Value>>,
    #[serde(default, rename = "os-collect-config")]
    collector_settings: Value,
}

#[derive(Deserialize)]
struct ListedDeployment {
    id: String,
    group: String,
    creation_time: Option<String>,
    inputs: Option<Vec<ListedInput>>,
    outputs: Option<Vec<ListedOutput>>,
}

#[derive(Deserialize)]
struct ListedInput {
    name: String,
    #[serde(default)]
    value: Value,
}

#[derive(Deserialize)]
struct ListedOutput {
    name: String,
    error_output: Option<bool>,
}

impl ServerMetadata {
    /// Fails if `deployments` is no list.
    pub fn from_json(metadata: Value) -> Result<Self, Failure> {
        // The parser's own message would quote the value, which may hold a password.
        let cause = "the server's metadata has no list of deployments";
        serde_json::from_value(metadata)
            .map_err(|_| Failure::cannot(Reason::BadReply, "poll", "Heat", cause))
    }

    /// The transport that Heat announces for this server.
    pub fn transport(&self) -> Result<Option<Transport>, Failure> {
        Transport::choose("the server's metadata", &self.collector_settings)
    }

    /// Those of our group, oldest first.
    pub fn deployments(self) -> Vec<Deployment> {
        let entries = self.deployments.into_iter().flatten();
        let mut ours: Vec<ListedDeployment> = entries
            .filter_map(|entry| serde_json::from_value::<ListedDeployment>(entry).ok())
            .filter(|entry| entry.group == GROUP && !entry.id.is_empty())
            .collect();

        ours.sort_by(|one, other| one.creation_time.cmp(&other.creation_time));
        ours.into_iter().map(Deployment::from).collect()
    }
}

impl Deployment {
    /// A leave, or the end of a join deployment: only the ledger can tell which.
    pub fn is_delete(&self) -> bool {
        self.action == "DELETE"
    }

    /// Whether it asks for a pass.
    pub(super) fn is_join(&self) -> bool {
        !self.is_delete() && self.action != "SUSPEND"
    }
}

impl From<ListedDeployment> for Deployment {
    fn from(entry: ListedDeployment) -> Self {
        let inputs = entry.inputs.into_iter().flatten();
        let mut inputs: HeatInputs = inputs.map(|input| (input.name, input.value)).collect();

        let resource = match (
            own_input(&inputs, "stack_id"),
            own_input(&inputs, "resource_name"),
        ) {
            (Some(stack), Some(name)) => format!("{stack}/{name}"),
            (None, Some(name)) => name.to_owned(),
            (_, None) => entry.id.clone(),
        };
        let action = own_input(&inputs, "action").unwrap_or("CREATE").to_owned();
        let signal = signal(&inputs).map_err(|cause| {
            Failure::cannot(
                Reason::UnsupportedTransport,
                "answer the deployment",
                &resource,
                cause,
            )
        });
        inputs.retain(|name, _| !name.starts_with("deploy_"));

        let outputs = entry.outputs.into_iter().flatten();
        let error_outputs = outputs
            .filter(|output| output.error_output == Some(true))
            .map(|output| output.name)
            .collect();

        Self {
            id: entry.id,
            action,
            resource,
            signal,
            inputs,
            error_outputs,
        }
    }
}

/// One of the inputs that Heat adds, by its name without `deploy_`.
fn own_input<'a>(inputs: &'a HeatInputs, name: &str) -> Option<&'a str> {
    inputs.get(&format!("deploy_{name}")).and_then(text)
}

fn signal(inputs: &HeatInputs) -> Result<Signal, String> {
    const FIX: &str = "set its `signal_transport` to HEAT_SIGNAL, CFN_SIGNAL or TEMP_URL_SIGNAL";

    match (
        own_input(inputs, "signal_transport"),
        own_input(inputs, "signal_id"),
    ) {
        (Some("NO_SIGNAL"), _) => Ok(Signal::Unwanted),
        (Some("CFN_SIGNAL" | "TEMP_URL_SIGNAL") | None, Some(url)) => Ok(Signal::SignedUrl {
            url: url.into(),
            put: own_input(inputs, "signal_verb") == Some("PUT"),
        }),
        (Some("HEAT_SIGNAL") | None, _) => StackResource::gather(|name| own_input(inputs, name))
            .map(Signal::HeatApi)
            .map_err(|name| format!("it lacks the input `deploy_{name}`; {FIX}")),
        (Some(other), _) => Err(format!("plimsoll cannot signal by {other}; {FIX}")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn listed(metadata: Value) -> Vec<Deployment> {
        ServerMetadata::from_json(metadata).unwrap().deployments()
    }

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

        assert!(listed(json!({"deployments": others})).is_empty());
    }

    #[test]
    fn heat_s_own_inputs_choose_the_signal_and_reach_no_pass() {
        let url = [
            ("deploy_signal_id", "http://swift.test/s"),
            ("deploy_signal_verb", "PUT"),
            ("node_name", "w"),
        ];
        let zaqar = [("deploy_signal_transport", "ZAQAR_SIGNAL")];

        let found = listed(json!({"deployments": [entry(GROUP, &url), entry(GROUP, &zaqar)]}));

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
