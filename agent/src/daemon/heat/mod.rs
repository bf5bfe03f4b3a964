//! The I/O of the handshakes with Heat: finding the settings, polling, signalling and storing the
//! inputs.

mod client;
mod find;
mod once;

use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll_core::heat::{Deployment, HeatInputs};
use plimsoll_core::{Failure, Reason};
use plimsoll_host::bundle::{BundleStore, TREE};
use plimsoll_host::state::StateDir;
use serde_json::Value;

pub(super) use self::client::HeatClient;
pub use self::once::HeatOnce;
use crate::config::BundleSettings;

const BUNDLE_ORIGIN: &str = "the input `bundle`";

/// Stores them for every later pass. A bundle among them is put in use at once: Heat paces its own
/// updates.
pub(super) fn store_inputs(
    state: &StateDir,
    mut inputs: HeatInputs,
    bundles: &BundleSettings,
) -> Result<(), Failure> {
    let mut encoded = take_text(&mut inputs, "bundle");
    let signature = take_text(&mut inputs, "bundle_signature");
    encoded.retain(|character| !character.is_ascii_whitespace());

    if !encoded.is_empty() {
        let packed = BASE64_STANDARD.decode(encoded).map_err(|_| {
            Failure::cannot(
                Reason::BundleInvalid,
                "accept the bundle from",
                BUNDLE_ORIGIN,
                "it is not base64",
            )
        })?;

        let store = BundleStore::new(state.clone());
        let serial = store.offer(BUNDLE_ORIGIN, &packed, &signature, &bundles.public_keys)?;

        // In use, it would fail every pass, and so end the repair of drift.
        if !cfg!(feature = "salt") && store.directory(serial).join(TREE).is_dir() {
            return Err(Failure::cannot(
                Reason::NotInThisBuild,
                "use the bundle from",
                BUNDLE_ORIGIN,
                "it has a Salt tree, and this plimsoll was built without Salt; install the full binary",
            ));
        }
        store.activate(serial)?;
    }
    state.save("inputs", &inputs)
}

/// Heat gives null or an empty string for an input that is not set.
fn take_text(inputs: &mut HeatInputs, name: &str) -> String {
    match inputs.remove(name) {
        Some(Value::String(text)) => text,
        _ => String::new(),
    }
}

pub(super) fn log_finished(deployment: &Deployment, reason: Option<&Reason>) {
    let Deployment {
        id,
        action,
        resource,
        ..
    } = deployment;
    let reason = reason.map(Reason::as_str);
    tracing::info!(deployment = id, reason, "finished {action} of {resource}");
}
