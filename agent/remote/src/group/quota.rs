//! Reads the project's limits from Nova, Keystone, Placement, Cinder and Neutron, once a pass.

use std::collections::BTreeMap;

use plimsoll_core::group::{Driver, Reading, Readings, Usage};
use serde_json::Value;

use super::Cloud;
use super::api::{entries, is_closed, items, malformed, number, reading, text};
use super::magnum::Draft;
use super::nova::Servers;
use crate::http::{Error, Request, escape};

type Table<T> = BTreeMap<String, T>;

/// Keeps Placement's reply small. A cloud with more free hosts than this shows this many.
const MAX_CANDIDATES: &str = "1000";
const CINDER: [&str; 4] = ["block-storage", "volumev3", "block-store", "volume"];

impl Cloud {
    pub(super) async fn price(
        &self,
        cluster: &Value,
        drafts: &mut [Draft],
        servers: Option<&Servers>,
    ) {
        let of_token = self
            .session
            .project_id()
            .await
            .ok()
            .flatten()
            .unwrap_or_default();
        let readings =
            Box::pin(self.readings(cluster["project_id"].as_str().unwrap_or(&of_token))).await;
        let server_groups = reading(self.server_groups().await, "Nova's server groups");
        let mut free: Table<Reading<Usage>> = Table::new();
        for draft in drafts {
            let flavor = match self.flavor(&draft.flavor).await {
                Ok(flavor) => flavor,
                Err(failure) => {
                    draft.group.quota.unread.push(failure);
                    continue;
                }
            };
            let in_server_group =
                server_groups.and_then(|all| Reading::Read(server_group_size(draft, items(all))));
            let mut quota =
                readings.quota(&draft.group.name, &flavor, &draft.needs, &in_server_group);
            let classes = flavor.classes(&draft.needs);
            let traits = flavor
                .extra_specs
                .iter()
                .filter(|(_, value)| *value == "required");
            let traits: Vec<_> = traits
                .filter_map(|(key, _)| key.strip_prefix("trait:"))
                .collect();
            let scope = classes
                .keys()
                .find(|class| class.starts_with("CUSTOM_"))
                .unwrap_or(&flavor.name);
            if !free.contains_key(&flavor.name) {
                let hosts = reading(
                    self.free_hardware(&classes, &traits).await,
                    "free hardware from Placement",
                );
                free.insert(
                    flavor.name.clone(),
                    hosts.and_then(|&limit| {
                        Reading::Read(Usage {
                            limit,
                            ..Usage::default()
                        })
                    }),
                );
            }
            quota.charge("hardware", scope, free[&flavor.name].clone(), 1);
            draft.group.quota = quota;
            draft.group.flavor_servers = servers.map(|servers| servers.count_of(&flavor));
            draft.group.flavor = Some(flavor);
        }
    }

    async fn readings(&self, project: &str) -> Readings {
        let id = escape(project);
        let (nova, cinder, neutron, unified) = tokio::join!(
            self.nova_quota(&id),
            self.cinder_quota(&id),
            self.neutron_quota(&id),
            self.unified_limits(project)
        );
        let unified = reading(unified, "Keystone's limits");
        let placement = match unified.known() {
            Some(limits) if !limits.is_empty() => {
                reading(self.usages(project).await, "usage from Placement")
            }
            _ => Reading::Unavailable,
        };
        let (nova, cinder) = (
            reading(nova, "Nova's quota"),
            reading(cinder, "Cinder's quota"),
        );
        Readings {
            nova,
            cinder,
            neutron: reading(neutron, "Neutron's quota"),
            unified,
            placement,
        }
    }

    /// `/limits` is open to more credentials, but leaves out what is reserved.
    async fn nova_quota(&self, project: &str) -> Result<Table<Usage>, Error> {
        let nova = self.nova().await?;
        match self
            .quota_set(
                format!("{nova}/os-quota-sets/{project}/detail"),
                "quota_set",
                "in_use",
            )
            .await
        {
            Err(error) if is_closed(&error) || project.is_empty() => {}
            detail => return detail,
        }
        let url = format!("{nova}/limits");
        let absolute = &self.get(url.clone()).await?["limits"]["absolute"];
        let usage = |(name, limit, used): (&str, &str, Option<&str>)| {
            let used = used.map_or(Some(0), |used| number(&absolute[used]))?;
            Some((
                name.to_owned(),
                Usage {
                    limit: number(&absolute[limit])?,
                    used,
                    reserved: 0,
                },
            ))
        };
        let fields = [
            ("instances", "maxTotalInstances", Some("totalInstancesUsed")),
            ("cores", "maxTotalCores", Some("totalCoresUsed")),
            ("ram", "maxTotalRAMSize", Some("totalRAMUsed")),
            ("server_group_members", "maxServerGroupMembers", None),
        ];
        not_empty(fields.into_iter().filter_map(usage).collect(), &url)
    }

    async fn cinder_quota(&self, project: &str) -> Result<Table<Usage>, Error> {
        loop {
            let url = format!(
                "{}/os-quota-sets/{project}?usage=true",
                self.root(&CINDER).await?
            );
            match self.quota_set(url, "quota_set", "in_use").await {
                Err(error) if self.discover(&CINDER, "v3", &error).await? => {}
                read => return read,
            }
        }
    }

    async fn neutron_quota(&self, project: &str) -> Result<Table<Usage>, Error> {
        let neutron = self.session.endpoint(&["network"]).await?;
        let url = format!(
            "{}/v2.0/quotas/{project}/details",
            neutron.trim_end_matches("/v2.0")
        );
        match self.quota_set(url.clone(), "quota", "used").await {
            Err(error) if error.status() == Some(404) => {
                self.quota_set(format!("{url}.json"), "quota", "used").await
            }
            read => read,
        }
    }

    async fn quota_set(
        &self,
        url: String,
        wrapper: &str,
        used: &str,
    ) -> Result<Table<Usage>, Error> {
        let usage = |(name, entry): (&String, &Value)| {
            let reserved = number(&entry["reserved"]).unwrap_or(0).max(0);
            Some((
                name.clone(),
                Usage {
                    limit: number(&entry["limit"])?,
                    used: number(&entry[used])?.max(0),
                    reserved,
                },
            ))
        };
        not_empty(
            entries(&self.get(url.clone()).await?[wrapper])
                .filter_map(usage)
                .collect(),
            &url,
        )
    }

    async fn unified_limits(&self, project: &str) -> Result<Table<i64>, Error> {
        let keystone = self.session.login().identity_url();
        let (service, region) = self
            .session
            .service_identity(&["compute"])
            .await
            .unwrap_or_default();
        let agrees = |theirs: &Value, ours: Option<&str>| {
            theirs
                .as_str()
                .zip(ours)
                .is_none_or(|(theirs, ours)| theirs == ours)
        };
        let applies = |limit: &&Value| {
            agrees(&limit["service_id"], service.as_deref())
                && agrees(&limit["region_id"], region.as_deref())
                && agrees(&limit["project_id"], Some(project))
                && (limit["domain_id"].is_null() || limit["project_id"].is_string())
        };
        let mut limits = Table::new();
        for (list, field) in [
            ("registered_limits", "default_limit"),
            ("limits", "resource_limit"),
        ] {
            let found = match self
                .keystone_list(format!("{keystone}/{list}"), service.as_deref())
                .await
            {
                Err(error) if is_closed(&error) => continue,
                found => found?,
            };
            let found = items(&found[list]).iter().filter(applies);
            limits.extend(found.filter_map(|limit| {
                Some((
                    text(&limit["resource_name"]).to_owned(),
                    number(&limit[field])?,
                ))
            }));
        }
        Ok(limits)
    }

    /// Keystone has no pages: it cuts a list at the operator's `list_limit`, and says so.
    async fn keystone_list(&self, url: String, service: Option<&str>) -> Result<Value, Error> {
        let narrowed = service.map(|service| format!("{url}?service_id={}", escape(service)));
        for url in [url.clone()].into_iter().chain(narrowed) {
            let found = self.get(url).await?;
            if found["truncated"] != true {
                return Ok(found);
            }
        }
        Err(malformed(
            &url,
            "end: Keystone cut the list short at its `list_limit`",
        ))
    }

    async fn usages(&self, project: &str) -> Result<Table<i64>, Error> {
        let url = format!("{}/usages", self.session.endpoint(&["placement"]).await?);
        let request = Request::get(&url)
            .query("project_id", project)
            .header("openstack-api-version", "placement 1.9");
        let found: Value = self.fetch(request).await?.json()?;
        let usages = found["usages"]
            .as_object()
            .ok_or_else(|| malformed(&url, "usages"))?;
        Ok(usages
            .iter()
            .filter_map(|(class, used)| Some((class.clone(), number(used)?)))
            .collect())
    }

    async fn server_groups(&self) -> Result<Value, Error> {
        Ok(self
            .get(format!("{}/os-server-groups", self.nova().await?))
            .await?["server_groups"]
            .clone())
    }

    /// How many more servers Placement could place.
    async fn free_hardware(&self, classes: &Table<i64>, traits: &[&str]) -> Result<i64, Error> {
        let url = format!(
            "{}/allocation_candidates",
            self.session.endpoint(&["placement"]).await?
        );
        let resources: Vec<_> = classes
            .iter()
            .map(|(class, amount)| format!("{class}:{amount}"))
            .collect();
        let mut request = Request::get(&url)
            .query("resources", &resources.join(","))
            .query("limit", MAX_CANDIDATES);
        if !traits.is_empty() {
            request = request.query("required", &traits.join(","));
        }
        let found: Value = match self
            .fetch(request.header("openstack-api-version", "placement 1.17"))
            .await
        {
            Err(error) if was_never_enrolled(&error) => return Ok(0),
            reply => reply?.json()?,
        };
        let candidates = found["allocation_requests"]
            .as_array()
            .ok_or_else(|| malformed(&url, "allocation_requests"))?;
        // Disk may come from a provider that many hosts share.
        let room = |provider: &Value| {
            let held = classes.iter().filter(|(class, _)| {
                *class != "DISK_GB" || provider["resources"].get(class).is_some()
            });
            let fits = held.map(|(class, amount)| {
                let stock = &provider["resources"][class];
                Some((number(&stock["capacity"])? - number(&stock["used"])?).max(0) / amount)
            });
            fits.min().flatten()
        };
        let places = entries(&found["provider_summaries"])
            .filter_map(|(_, provider)| room(provider))
            .reduce(i64::saturating_add);
        Ok(places.unwrap_or(candidates.len() as i64))
    }
}

/// Placement refuses a class or a trait that no machine has ever had.
fn was_never_enrolled(error: &Error) -> bool {
    error.status() == Some(400)
        && ["resource class", "No such trait"]
            .iter()
            .any(|it| error.message.contains(it))
}

fn not_empty(table: Table<Usage>, url: &str) -> Result<Table<Usage>, Error> {
    if table.is_empty() {
        Err(malformed(url, "limit with its usage"))
    } else {
        Ok(table)
    }
}

/// The server group that holds the members or, for an empty group, that the driver made for them.
fn server_group_size(draft: &Draft, server_groups: &[Value]) -> Option<i64> {
    let servers: Vec<_> = draft
        .group
        .members
        .iter()
        .filter_map(|member| member.server_id.as_deref())
        .take(5)
        .collect();
    let holds = |found: &&Value| {
        items(&found["members"])
            .iter()
            .any(|member| servers.contains(&text(member)))
    };
    let is_named = |found: &&Value| match draft.group.driver {
        Driver::Heat => text(&found["name"]).starts_with(&format!(
            "{}-worker_nodes_server_group",
            draft.stack.stack_name
        )),
        Driver::ClusterApi | Driver::CapiHelm => {
            found["name"] == format!("{}-{}", draft.stack_id, draft.group.name)
        }
    };
    let found = server_groups
        .iter()
        .find(holds)
        .or_else(|| server_groups.iter().find(is_named))?;
    Some(items(&found["members"]).len() as i64)
}
