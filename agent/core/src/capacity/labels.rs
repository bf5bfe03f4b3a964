//! The labels that the profile declares, on a Node that exists already. The kubelet uses
//! `--node-labels` only when it makes the Node:
//! <https://github.com/kubernetes/kubernetes/issues/59314>.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::kubernetes::{NodeObject, is_reserved_label};

/// The record in the state directory that holds the labels of the profile in force.
pub const LABELS_RECORD: &str = "labels";
/// Names the labels that are plimsoll's to remove, with commas between them.
const OWNED_ANNOTATION: &str = "plimsoll/labels";
/// The kubelet sets these itself, whatever its flags say.
const KEPT_BY_KUBELET: [&str; 3] = ["hostname", "os", "arch"];

/// Values by key.
pub type Labels = BTreeMap<String, String>;

/// From the values of `--node-labels`, of which a later one wins.
pub fn parse_labels(lists: &mut dyn Iterator<Item = &str>) -> Labels {
    let mut labels = Labels::new();
    for pair in lists.flat_map(|list| list.split(',')) {
        if let Some((key, value)) = pair.split_once('=') {
            labels.insert(key.trim().to_owned(), value.trim().to_owned());
        }
    }
    labels
}

/// A strategic merge patch that gives the Node the `declared` labels; `None` if it has them.
///
/// One that was declared before goes back to what the kubelet's own flags say, and so usually goes.
pub fn label_patch(declared: &Labels, of_kubelet: &Labels, node: &NodeObject) -> Option<Value> {
    let owned_before = node.annotation(OWNED_ANNOTATION);
    let dropped = owned_before.into_iter().flat_map(|keys| keys.split(','));
    let owned = declared.keys().map(String::as_str);
    let owned: Vec<&str> = owned.filter(|key| can_be_owned(key)).collect();

    let mut patch = Value::Null;
    for key in dropped.chain(owned.iter().copied()) {
        let wanted = declared.get(key).or(of_kubelet.get(key));
        if can_be_owned(key) && node.metadata.labels.get(key) != wanted {
            patch["metadata"]["labels"][key] = wanted.map(String::as_str).into();
        }
    }

    let owned = (!owned.is_empty()).then(|| owned.join(","));
    if owned.as_deref() != owned_before {
        patch["metadata"]["annotations"][OWNED_ANNOTATION] = owned.into();
    }
    (!patch.is_null()).then_some(patch)
}

/// Not so for the agent's own labels either, which it would set back at every tick.
fn can_be_owned(key: &str) -> bool {
    let name = key
        .trim_start_matches("beta.")
        .strip_prefix("kubernetes.io/");
    let is_kubelets = name.is_some_and(|name| KEPT_BY_KUBELET.contains(&name));
    !is_kubelets && !is_reserved_label(key) && !key.starts_with("plimsoll/")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn patch(declared: &str, of_kubelet: &str, labels: Value, owned: Option<&str>) -> Value {
        let mut node = json!({"metadata": {"labels": labels}});
        if let Some(owned) = owned {
            node["metadata"]["annotations"][OWNED_ANNOTATION] = owned.into();
        }

        let [declared, of_kubelet] =
            [declared, of_kubelet].map(|list| parse_labels(&mut [list].into_iter()));
        let patch = label_patch(&declared, &of_kubelet, &NodeObject::parse(&node).unwrap());
        patch.unwrap_or_default()["metadata"].take()
    }

    #[test]
    fn a_declared_label_is_set_once() {
        assert_eq!(
            patch("rack=r12, ssd=", "", json!({"rack": "r1"}), None),
            json!({
                "labels": {"rack": "r12", "ssd": ""},
                "annotations": {OWNED_ANNOTATION: "rack,ssd"},
            })
        );
        assert!(patch("rack=r12", "", json!({"rack": "r12"}), Some("rack")).is_null());
    }

    #[test]
    fn a_dropped_label_goes_unless_the_kubelets_own_flags_have_it() {
        let labels = json!({"rack": "r12", "pool": "b", "theirs": "x"});

        assert_eq!(
            patch("", "pool=a,other=1", labels, Some("pool,rack")),
            json!({
                "labels": {"pool": "a", "rack": null},
                "annotations": {OWNED_ANNOTATION: null},
            })
        );
    }

    #[test]
    fn labels_that_are_not_the_profiles_to_set_are_never_touched() {
        let labels = json!({"kubernetes.io/hostname": "n", "node-role.kubernetes.io/a": ""});
        let owned = "kubernetes.io/hostname,node-role.kubernetes.io/a";

        assert_eq!(
            patch("kubernetes.io/os=x", "", labels, Some(owned)),
            json!({"annotations": {OWNED_ANNOTATION: null}})
        );
    }
}
