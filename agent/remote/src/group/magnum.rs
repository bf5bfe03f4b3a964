//! Magnum: the cluster, its node groups, and the two writes.

use std::sync::atomic::Ordering;

use plimsoll_core::group::{Driver, Group, Needs, Resize, Status};
use plimsoll_core::{Failure, Reason};
use serde_json::{Value, json};

use super::api::{Pages, items, malformed, number, text};
use super::{Cloud, stack};
use crate::http::{Error, Kind, Method, Request, escape};

const SERVICE_TYPES: [&str; 3] = [
    "container-infra",
    "container-infrastructure-management",
    "container-infrastructure",
];

pub(super) struct Listing {
    pub cluster: Value,
    pub groups: Vec<Draft>,
    /// Each worker group's own status, by name.
    statuses: Vec<(String, Status)>,
}

/// A group while it is being read.
#[derive(Default)]
pub(super) struct Draft {
    pub group: Group,
    pub stack_id: String,
    pub flavor: String,
    pub needs: Needs,
    pub stack: stack::Members,
    pub stack_is_busy: bool,
}

impl Cloud {
    /// The worker group with this name or UUID; without one, the default.
    pub async fn find_group(&self, wanted: Option<&str>) -> Result<String, Failure> {
        let groups = self.summaries().await?;
        let workers = || groups.iter().filter(|group| group["role"] != "master");
        let found = match wanted {
            Some(wanted) => groups
                .iter()
                .find(|group| group["name"] == wanted || group["uuid"] == wanted),
            None => workers().min_by_key(|group| {
                (
                    group["is_default"] != true,
                    group["name"] != "default-worker",
                )
            }),
        };
        let refused = |reason, cause: &str| {
            let names: Vec<_> = workers().map(|group| text(&group["name"])).collect();
            let cause = format!("{cause}; the worker groups are: {}", names.join(", "));
            Err(Failure::cannot(
                reason,
                "use node group",
                wanted.unwrap_or("default-worker"),
                cause,
            ))
        };
        match found {
            Some(group) if group["role"] == "master" => {
                refused(Reason::MasterGroup, "it holds the masters")
            }
            Some(group) => Ok(text(&group["name"]).to_owned()),
            None => refused(Reason::UnknownNodeGroup, "the cluster has no such group"),
        }
    }

    /// Always names the group, and never retries: the caller must read again first.
    pub async fn resize(&self, group: &str, resize: &Resize) -> Result<(), Error> {
        let ids: Vec<_> = resize.remove.iter().map(|victim| &victim.id).collect();
        let body = json!({"node_count": resize.count, "nodes_to_remove": ids, "nodegroup": group});
        self.write(Method::POST, "/actions/resize", &body).await
    }

    pub async fn set_max(&self, group: &str, max: u32) -> Result<(), Error> {
        let patch = json!([{"op": "replace", "path": "/max_node_count", "value": max}]);
        self.write(
            Method::PATCH,
            &format!("/nodegroups/{}", escape(group)),
            &patch,
        )
        .await
    }

    pub(super) fn takes_zero(&self) -> bool {
        self.takes_zero.load(Ordering::Relaxed)
    }

    pub(super) async fn cluster(&self) -> Result<Value, Failure> {
        self.ask("").await.map_err(|error| match error.status() {
            Some(404) => Failure::cannot(Reason::UnknownCluster, "find cluster", &self.uuid, error),
            Some(409) => {
                Failure::cannot(Reason::AmbiguousCluster, "find cluster", &self.uuid, error)
            }
            Some(406) => Failure::cannot(
                Reason::MagnumTooOld,
                "read cluster",
                &self.uuid,
                "node groups need Magnum API 1.9",
            ),
            _ => error.cannot("read cluster", &self.uuid),
        })
    }

    pub(super) async fn list_groups(&self) -> Result<Listing, Failure> {
        let cluster = self.cluster().await?;
        let summaries = self.summaries().await?;
        let workers = summaries.iter().filter(|group| group["role"] != "master");
        let statuses = workers
            .clone()
            .map(|group| (text(&group["name"]).to_owned(), status_of(group)))
            .collect();
        let draft = |summary: &Value| {
            let (name, node_count) = (
                text(&summary["name"]).to_owned(),
                count(&summary["node_count"]).unwrap_or(0),
            );
            Draft {
                group: Group {
                    name,
                    node_count,
                    status: status_of(summary),
                    ..Group::default()
                },
                ..Draft::default()
            }
        };
        Ok(Listing {
            cluster,
            groups: workers.map(draft).collect(),
            statuses,
        })
    }

    /// Magnum does not say which driver made a cluster, but each leaves its own kind of `stack_id`.
    pub(super) async fn driver(&self, cluster: &Value) -> Result<Driver, Failure> {
        let stack_id = text(&cluster["stack_id"]);
        let is_uuid =
            stack_id.len() == 36 && stack_id.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
        let lacks_heat = self
            .session
            .endpoint(&["orchestration"])
            .await
            .is_err_and(|error| error.kind == Kind::NoEndpoint);
        if (is_uuid || stack_id.is_empty()) && !lacks_heat {
            return Ok(Driver::Heat);
        }
        match stack_id.rsplit_once('-') {
            Some(("kube", random)) if random.len() == 5 => Ok(Driver::ClusterApi),
            _ => match self.stack_url(stack_id).await {
                Ok(_) => Ok(Driver::Heat),
                Err(error) if error.is_transient() && !stack_id.contains('-') => {
                    Err(error.cannot("read stack", stack_id))
                }
                Err(_) => Ok(Driver::CapiHelm),
            },
        }
    }

    pub(super) async fn detail(&self, listing: &Listing, draft: &mut Draft) -> Result<(), Failure> {
        let (cluster, group) = (&listing.cluster, &mut draft.group);
        let path = format!("/nodegroups/{}", escape(&group.name));
        let failed = |error: Error| error.cannot("read node group", &group.name);
        let detail = self.ask(&path).await.map_err(failed)?;
        group.node_count =
            count(&detail["node_count"]).ok_or_else(|| failed(malformed(&path, "node_count")))?;
        let label = |name: &str| {
            detail["labels"]
                .get(name)
                .unwrap_or(&cluster["labels"][name])
        };
        let others = listing
            .statuses
            .iter()
            .filter(|(name, _)| *name != group.name)
            .map(|(_, status)| status.clone());
        group.status = Status::of_group(
            &status_of(cluster),
            &status_of(&detail),
            &others.collect::<Vec<_>>(),
        );
        group.status_reason = detail["status_reason"]
            .as_str()
            .unwrap_or(text(&cluster["status_reason"]))
            .to_owned();
        group.revision = text(&detail["updated_at"]).parse().ok();
        group.role = detail["role"].as_str().unwrap_or("worker").to_owned();
        group.autoscaled = is_true(label("auto_scaling_enabled"))
            || is_true(&cluster["labels"]["auto_scaling_enabled"]);
        // Other groups inherit these two labels, but they describe only the default one.
        let bound = |name| count(&cluster["labels"][name]).filter(|_| detail["is_default"] == true);
        group.min = count(&detail["min_node_count"])
            .max(bound("min_node_count"))
            .unwrap_or(0);
        group.max = count(&detail["max_node_count"])
            .or(bound("max_node_count"))
            .filter(|max| *max > 0);

        let is_heat = group.driver == Driver::Heat;
        let own_stack = detail["stack_id"].as_str().filter(|_| is_heat);
        let shared_stack = cluster["stack_id"]
            .as_str()
            .filter(|_| !is_heat || detail["is_default"] != false);
        draft.stack_id = own_stack.or(shared_stack).unwrap_or_default().to_owned();
        draft.flavor = detail["flavor_id"]
            .as_str()
            .unwrap_or(text(&cluster["flavor_id"]))
            .to_owned();
        draft.needs = Needs {
            boot_volume_gib: number(label("boot_volume_size")).unwrap_or(0),
            docker_volume_gib: number(&detail["docker_volume_size"])
                .filter(|_| is_heat)
                .unwrap_or(0),
            floating_ip: is_heat && is_true(&cluster["floating_ip_enabled"]),
        };
        Ok(())
    }

    async fn summaries(&self) -> Result<Vec<Value>, Failure> {
        let failed = |error: Error| error.cannot("list the node groups of", &self.uuid);
        let (mut groups, mut pages) = (Vec::new(), Pages::from("/nodegroups".to_owned()));
        loop {
            let page = self.ask(&pages.url).await.map_err(failed)?;
            if !page["nodegroups"].is_array() {
                return Err(failed(malformed(&pages.url, "list of node groups")));
            }
            groups.extend_from_slice(items(&page["nodegroups"]));
            if !pages.turn(page["next"].as_str()).map_err(failed)? {
                return Ok(groups);
            }
        }
    }

    /// Falls back to API 1.9, which has node groups but no size of zero.
    async fn ask(&self, path: &str) -> Result<Value, Error> {
        loop {
            match self.fetch(self.request(Method::GET, path).await?).await {
                Err(error)
                    if error.kind == Kind::Status(406)
                        && self.takes_zero.swap(false, Ordering::Relaxed) => {}
                Err(error) => return Err(error),
                Ok(reply) => {
                    if reply
                        .header("openstack-api-maximum-version")
                        .is_some_and(|most| most.ends_with("1.9"))
                    {
                        self.takes_zero.store(false, Ordering::Relaxed);
                    }
                    return reply.json();
                }
            }
        }
    }

    async fn write(&self, method: Method, path: &str, body: &Value) -> Result<(), Error> {
        self.session
            .send(self.request(method, path).await?.json(body))
            .await?
            .success()
            .map(drop)
    }

    async fn request(&self, method: Method, path: &str) -> Result<Request, Error> {
        let root = self.session.endpoint(&SERVICE_TYPES).await?;
        let version = if root.ends_with("/v1") || root.contains("/v1/") {
            ""
        } else {
            "/v1"
        };
        let wanted = if self.takes_zero() {
            "container-infra 1.10"
        } else {
            "container-infra 1.9"
        };
        let url = format!("{root}{version}/clusters/{}{path}", escape(&self.uuid));
        Ok(Request::new(method, url).header("openstack-api-version", wanted))
    }
}

fn status_of(object: &Value) -> Status {
    Status::parse(object["status"].as_str())
}

fn count(value: &Value) -> Option<u32> {
    number(value)?.try_into().ok()
}

/// As oslo reads a boolean.
fn is_true(value: &Value) -> bool {
    value == true
        || ["1", "t", "true", "on", "y", "yes"]
            .iter()
            .any(|word| text(value).trim().eq_ignore_ascii_case(word))
}
