//! Where a cluster's record is kept: the state directory, or a ConfigMap that outlives the leader.
//! A save succeeds only if nobody else has saved since the load, so two writers cannot both send.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::{AccessFlags, access, geteuid};
use plimsoll_core::group::{Decision, Record};
use plimsoll_core::{Failure, Reason};
use plimsoll_host::state::{FORMAT, Lock, StateDir};
use plimsoll_remote::http::escape;
use plimsoll_remote::kube::Kube;
use serde_json::{Value, json};

use crate::config::GlobalArgs;

const LOCK_TRIES: u32 = 50;
const LOCK_PAUSE: Duration = Duration::from_millis(20);
const KEY: &str = "record.json";

pub enum Store {
    Directory {
        state: StateDir,
        name: String,
    },
    ConfigMap {
        kube: Arc<Kube>,
        namespace: String,
        name: String,
    },
}

/// A record as it was loaded or last saved.
#[derive(Clone, Default)]
pub struct Stored {
    pub record: Record,
    resource_version: Option<String>,
}

impl Store {
    pub fn directory(global: &GlobalArgs, cluster: &str) -> Self {
        let usual = global.state(None);
        let is_closed = !geteuid().is_root() && access(usual.path(), AccessFlags::W_OK).is_err();
        let own = user_state_directory().filter(|_| global.state_dir.is_none() && is_closed);
        Self::Directory {
            state: own.map_or(usual, StateDir::new),
            name: format!("group-{}", escape(cluster)),
        }
    }

    pub fn config_map(kube: Arc<Kube>, namespace: &str, name: String) -> Self {
        Self::ConfigMap {
            kube,
            namespace: namespace.to_owned(),
            name,
        }
    }

    /// Without Kubernetes there is no Lease, so a lock keeps the controller single.
    pub fn lock_for_serving(&self) -> Result<Option<Lock>, Failure> {
        let Self::Directory { state, name } = self else {
            return Ok(None);
        };
        let taken = || {
            Failure::cannot(
                Reason::AlreadyServing,
                "use",
                state.path().display(),
                "another `group serve` has this cluster",
            )
        };
        state
            .try_lock(&format!("{name}-serve"))?
            .ok_or_else(taken)
            .map(Some)
    }

    /// Posts the decision as an Event of the ConfigMap. It is in the log too, so a failure is let pass.
    pub fn event(&self, decision: &Decision) -> Option<impl Future<Output = ()> + use<>> {
        let Self::ConfigMap {
            kube,
            namespace,
            name,
        } = self
        else {
            return None;
        };
        let at = format!("{:.0}", decision.at);
        let event = json!({
            "metadata": {"generateName": format!("{name}.")},
            "involvedObject": {"apiVersion": "v1", "kind": "ConfigMap", "namespace": namespace, "name": name},
            "source": {"component": "plimsoll"},
            "type": if decision.is_warning { "Warning" } else { "Normal" },
            "reason": decision.reason,
            "message": decision.message,
            "firstTimestamp": at,
            "lastTimestamp": at,
        });
        let (kube, path) = (kube.clone(), collection(namespace, "events"));
        Some(async move {
            if let Err(error) = kube.create(&path, &event).await {
                tracing::debug!("cannot post an Event: {error}");
            }
        })
    }

    pub async fn load(&self) -> Result<Stored, Failure> {
        match self {
            Self::Directory { state, name } => Ok(Stored {
                record: state.load(name)?.unwrap_or_default(),
                resource_version: None,
            }),
            Self::ConfigMap {
                kube,
                namespace,
                name,
            } => {
                let collection = collection(namespace, "configmaps");
                let found = kube.get(&format!("{collection}/{}", escape(name))).await;
                let Some(object) = found.map_err(|error| error.cannot("read ConfigMap", name))?
                else {
                    return Ok(Stored::default());
                };
                Ok(Stored {
                    record: decode(&object, name)?,
                    resource_version: resource_version(&object),
                })
            }
        }
    }

    /// Fails with the reason `Conflict` if `stored` is no longer what is stored.
    pub async fn save(&self, stored: &mut Stored, record: Record) -> Result<(), Failure> {
        if record == stored.record {
            return Ok(());
        }
        match self {
            Self::Directory { state, name } => {
                save_file(state, name, &stored.record, &record).await?
            }
            Self::ConfigMap {
                kube,
                namespace,
                name,
            } => {
                let collection = collection(namespace, "configmaps");
                let object = json!({
                    "apiVersion": "v1",
                    "kind": "ConfigMap",
                    "metadata": {"name": name, "resourceVersion": stored.resource_version},
                    "data": {KEY: json!({"format": FORMAT, "record": record}).to_string()},
                });
                let written = match stored.resource_version {
                    Some(_) => {
                        kube.put(&format!("{collection}/{}", escape(name)), &object)
                            .await
                    }
                    None => kube.create(&collection, &object).await,
                };
                stored.resource_version = resource_version(
                    &written.map_err(|error| error.cannot("write ConfigMap", name))?,
                );
            }
        }
        stored.record = record;
        Ok(())
    }
}

async fn save_file(
    state: &StateDir,
    name: &str,
    before: &Record,
    after: &Record,
) -> Result<(), Failure> {
    for _ in 0..LOCK_TRIES {
        match state.try_lock(name)? {
            Some(_held) if state.load::<Record>(name)?.unwrap_or_default() == *before => {
                return state.save(name, after);
            }
            Some(_) => break,
            None => tokio::time::sleep(LOCK_PAUSE).await,
        }
    }
    Err(Failure::cannot(
        Reason::Conflict,
        "write",
        format_args!("{name} in {}", state.path().display()),
        "another plimsoll changed it",
    ))
}

fn collection(namespace: &str, kind: &str) -> String {
    format!("/api/v1/namespaces/{}/{kind}", escape(namespace))
}

fn decode(object: &Value, name: &str) -> Result<Record, Failure> {
    let Some(text) = object["data"][KEY].as_str() else {
        return Ok(Record::default());
    };
    let corrupt = |error| {
        Failure::cannot(
            Reason::StateCorrupt,
            "read ConfigMap",
            name,
            format!("{error}; delete it to start without it"),
        )
    };
    let stored: Value = serde_json::from_str(text).map_err(corrupt)?;
    if stored["format"]
        .as_u64()
        .is_some_and(|format| format > FORMAT)
    {
        return Err(Failure::cannot(
            Reason::StateTooNew,
            "read ConfigMap",
            name,
            "a newer plimsoll wrote it; upgrade plimsoll",
        ));
    }
    serde_json::from_value(stored["record"].clone()).map_err(corrupt)
}

fn resource_version(object: &Value) -> Option<String> {
    Some(
        object["metadata"]["resourceVersion"]
            .as_str()
            .unwrap_or_default()
            .to_owned(),
    )
}

fn user_state_directory() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_STATE_HOME")
        .filter(|path| !path.is_empty())
        .map(PathBuf::from);
    Some(
        named
            .or_else(|| Some(std::env::home_dir()?.join(".local/state")))?
            .join("plimsoll"),
    )
}
