//! Where a cluster's record is kept: the state directory, or a ConfigMap that outlives the leader.
//! A save succeeds only if nobody else has saved since the load, so two writers cannot both send.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use nix::unistd::{AccessFlags, access, geteuid};
use plimsoll_core::group::{ActionAnswer, ClusterRecord, Decision};
use plimsoll_core::{Failure, Reason};
use plimsoll_host::state::{FORMAT, Lock, StateDir};
use plimsoll_remote::http::escape;
use plimsoll_remote::kube::Kube;
use serde::Deserialize;
use serde_json::{Value, json};

use super::election::namespace;
use crate::config::GlobalArgs;

const AMEND_TRIES: u32 = 5;
const LOCK_TRIES: u32 = 50;
const LOCK_PAUSE: Duration = Duration::from_millis(20);
/// The Helm chart's, and that of a kubeconfig that names none.
const USUAL_NAMESPACES: [&str; 2] = ["plimsoll", "kube-system"];
/// The ConfigMap's one key.
const KEY: &str = "record.json";

/// The home of one cluster's record.
pub enum RecordStore {
    File(RecordFile),
    ConfigMap(RecordConfigMap),
}

/// A record in the state directory.
pub struct RecordFile {
    state: StateDir,
    name: String,
}

/// A record in the Kubernetes API.
pub struct RecordConfigMap {
    kube: Arc<Kube>,
    namespace: String,
    name: String,
}

/// A record as it was loaded or last saved.
#[derive(Clone, Default)]
pub struct StoredRecord {
    pub record: ClusterRecord,
    /// The ConfigMap's, if there is one.
    resource_version: Option<String>,
}

/// The fields of a ConfigMap that are read from the API server's reply.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ConfigMapObject {
    metadata: ConfigMapMetadata,
    data: Option<BTreeMap<String, String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ConfigMapMetadata {
    resource_version: Option<String>,
}

impl RecordStore {
    /// In the state directory, or in the user's own if the default one is closed to them.
    pub fn file(global: &GlobalArgs, cluster_uuid: &str) -> Self {
        let mut state = global.state(None);
        let is_closed = !geteuid().is_root() && access(state.path(), AccessFlags::W_OK).is_err();
        if is_closed
            && global.state_dir.is_none()
            && let Some(own) = user_state_directory()
        {
            state = StateDir::new(own);
        }

        let name = format!("group-{}", escape(cluster_uuid));
        Self::File(RecordFile { state, name })
    }

    /// In the ConfigMap of this name, in the controller's namespace.
    pub fn config_map(kube: Arc<Kube>, name: String) -> Self {
        Self::ConfigMap(RecordConfigMap {
            namespace: namespace(&kube),
            kube,
            name,
        })
    }

    /// A controller's ConfigMap: in the namespace `named`, or else in the context's or a usual one.
    /// No other is searched, since anyone with a namespace could leave a record there.
    pub async fn find_config_map(
        kube: &Arc<Kube>,
        name: &str,
        named: Option<&str>,
    ) -> Result<Option<Self>, Failure> {
        let own = named.map(str::to_owned).or_else(|| kube.namespace());
        let usual = USUAL_NAMESPACES.iter().filter(|_| named.is_none());

        let mut failure = None;
        for namespace in own.into_iter().chain(usual.map(|it| it.to_string())) {
            let config_map = RecordConfigMap {
                kube: kube.clone(),
                namespace,
                name: name.to_owned(),
            };
            match kube.get(&config_map.path()).await {
                Ok(Some(found)) if found["data"][KEY].is_string() => {
                    return Ok(Some(Self::ConfigMap(config_map)));
                }
                Ok(_) => {}
                Err(error) if error.status() == Some(403) => {
                    failure = Some(error.cannot("look for ConfigMap", name));
                }
                Err(error) => return Err(error.cannot("look for ConfigMap", name)),
            }
        }
        failure.map_or(Ok(None), Err)
    }

    /// Without Kubernetes there is no Lease, so a lock keeps the controller single.
    pub fn lock_for_serving(&self) -> Result<Option<Lock>, Failure> {
        let Self::File(RecordFile { state, name }) = self else {
            return Ok(None);
        };

        let lock = state.try_lock(&format!("{name}-serve"))?;
        if lock.is_none() {
            let cause = "another `group serve` has this cluster";
            return Err(Failure::cannot(
                Reason::AlreadyServing,
                "use",
                state.path().display(),
                cause,
            ));
        }
        Ok(lock)
    }

    /// Gives an empty record if none was ever saved.
    pub async fn load(&self) -> Result<StoredRecord, Failure> {
        match self {
            Self::File(file) => Ok(StoredRecord {
                record: file.load()?,
                resource_version: None,
            }),
            Self::ConfigMap(config_map) => config_map.load().await,
        }
    }

    /// Fails with the reason `Conflict` if `stored` is no longer what is stored.
    pub async fn save(
        &self,
        stored: &mut StoredRecord,
        record: ClusterRecord,
    ) -> Result<(), Failure> {
        if record == stored.record {
            return Ok(());
        }

        match self {
            Self::File(file) => file.replace(&stored.record, &record).await?,
            Self::ConfigMap(config_map) => {
                let version = stored.resource_version.as_deref();
                stored.resource_version = Some(config_map.replace(version, &record).await?);
            }
        }
        stored.record = record;
        Ok(())
    }

    /// Stores a change that must not be lost to another writer's: after a conflict it is made
    /// again, on that writer's record. Gives what the change gave when it was stored.
    pub async fn amend<T>(
        &self,
        stored: &mut StoredRecord,
        change: impl Fn(&mut ClusterRecord) -> T,
    ) -> Result<T, Failure> {
        let mut tries = 1;
        loop {
            let mut record = stored.record.clone();
            let outcome = change(&mut record);

            match self.save(stored, record).await {
                Err(failure) if failure.reason == Reason::Conflict && tries < AMEND_TRIES => {
                    *stored = self.load().await?;
                    tries += 1;
                }
                saved => return saved.map(|()| outcome),
            }
        }
    }

    /// Stores what came of the action that `asked` was stored for. Fails if the action did.
    pub async fn note_answer(
        &self,
        stored: &mut StoredRecord,
        asked: &ClusterRecord,
        answer: ActionAnswer,
        now: Timestamp,
    ) -> Result<(), Failure> {
        let note = |record: &mut ClusterRecord| record.note_answer(&answer, asked, now);
        Box::pin(self.amend(stored, note)).await?;
        answer.into_result()
    }

    /// Posts the decision as an Event of the ConfigMap, if there is one, and does not wait for
    /// that.
    pub fn post_event(&self, decision: &Decision) {
        if let Self::ConfigMap(config_map) = self {
            config_map.post_event(decision);
        }
    }
}

impl RecordFile {
    fn load(&self) -> Result<ClusterRecord, Failure> {
        Ok(self.state.load(&self.name)?.unwrap_or_default())
    }

    async fn replace(&self, before: &ClusterRecord, after: &ClusterRecord) -> Result<(), Failure> {
        for _ in 0..LOCK_TRIES {
            match self.state.try_lock(&self.name)? {
                Some(_held) if self.load()? == *before => {
                    return self.state.save(&self.name, after);
                }
                Some(_) => break,
                None => tokio::time::sleep(LOCK_PAUSE).await,
            }
        }

        let file = format!("{} in {}", self.name, self.state.path().display());
        Err(Failure::cannot(
            Reason::Conflict,
            "write",
            file,
            "another plimsoll changed it",
        ))
    }
}

impl RecordConfigMap {
    async fn load(&self) -> Result<StoredRecord, Failure> {
        let found = self.kube.get(&self.path()).await;
        let found = found.map_err(|error| error.cannot("read ConfigMap", &self.name))?;
        let Some(reply) = found else {
            return Ok(StoredRecord::default());
        };

        let object = self.parse(&reply)?;
        let record = match object.data.unwrap_or_default().get(KEY) {
            Some(text) => self.decode(text)?,
            None => ClusterRecord::default(),
        };
        Ok(StoredRecord {
            record,
            resource_version: Some(object.metadata.resource_version.unwrap_or_default()),
        })
    }

    fn parse(&self, reply: &Value) -> Result<ConfigMapObject, Failure> {
        ConfigMapObject::deserialize(reply)
            .map_err(|error| Failure::cannot(Reason::BadReply, "read ConfigMap", &self.name, error))
    }

    fn decode(&self, text: &str) -> Result<ClusterRecord, Failure> {
        let mut stored: Value = serde_json::from_str(text).map_err(|error| self.corrupt(&error))?;

        // Before the record, whose shape a newer format may have changed.
        if stored["format"].as_u64().is_some_and(|it| it > FORMAT) {
            let cause = "a newer plimsoll wrote it; upgrade plimsoll";
            return Err(Failure::cannot(
                Reason::StateTooNew,
                "read ConfigMap",
                &self.name,
                cause,
            ));
        }

        let record = stored.get_mut("record").map_or(Value::Null, Value::take);
        serde_json::from_value(record).map_err(|error| self.corrupt(&error))
    }

    fn corrupt(&self, error: &serde_json::Error) -> Failure {
        let cause = format!("{error}; delete it to start without it");
        Failure::cannot(Reason::StateCorrupt, "read ConfigMap", &self.name, cause)
    }

    /// Creates it if there is no `version` to replace. Gives the new version.
    async fn replace(
        &self,
        version: Option<&str>,
        record: &ClusterRecord,
    ) -> Result<String, Failure> {
        let object = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": self.name, "resourceVersion": version},
            "data": {KEY: json!({"format": FORMAT, "record": record}).to_string()},
        });

        let written = match version {
            Some(_) => self.kube.put(&self.path(), &object).await,
            None => {
                self.kube
                    .create(&self.collection("configmaps"), &object)
                    .await
            }
        };
        let written = written.map_err(|error| error.cannot("write ConfigMap", &self.name))?;
        let metadata = self.parse(&written)?.metadata;
        Ok(metadata.resource_version.unwrap_or_default())
    }

    /// The decision is in the log too, so a failure is let pass.
    fn post_event(&self, decision: &Decision) {
        let at = format!("{:.0}", decision.at);
        let event = json!({
            "metadata": {"generateName": format!("{}.", self.name)},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "namespace": self.namespace,
                "name": self.name,
            },
            "source": {"component": "plimsoll"},
            "type": if decision.is_warning { "Warning" } else { "Normal" },
            "reason": decision.reason,
            "message": decision.message,
            "firstTimestamp": at,
            "lastTimestamp": at,
        });

        let kube = self.kube.clone();
        let events = self.collection("events");
        tokio::spawn(async move {
            if let Err(error) = kube.create(&events, &event).await {
                tracing::debug!("cannot post an Event: {error}");
            }
        });
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection("configmaps"), escape(&self.name))
    }

    fn collection(&self, kind: &str) -> String {
        format!("/api/v1/namespaces/{}/{kind}", escape(&self.namespace))
    }
}

fn user_state_directory() -> Option<PathBuf> {
    let base = match std::env::var_os("XDG_STATE_HOME") {
        Some(named) if !named.is_empty() => PathBuf::from(named),
        _ => std::env::home_dir()?.join(".local/state"),
    };
    Some(base.join("plimsoll"))
}
