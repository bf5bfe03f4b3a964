//! Gathers the project's limits from Nova, Keystone, Placement, Cinder and Neutron, once for each
//! reading of the cluster, and works out what one more node of each group would take from them.

use std::collections::BTreeMap;

use plimsoll_core::group::{Driver, Flavor, QuotaReadings, QuotaUsage, ServiceReading};

use super::MagnumCluster;
use super::node_group::GroupDraft;
use crate::http::HttpError;
use crate::openstack::magnum::ClusterBody;
use crate::openstack::nova::{ServerGroup, ServerIndex};
use crate::openstack::session::is_unavailable;
use crate::openstack::{keystone, neutron, placement};

/// A group's members share one server group, so a few of them are enough to find it.
const SAMPLED_MEMBERS: usize = 5;

impl MagnumCluster {
    /// Gives each group its flavor and its quota. What could not be read is noted in the quota.
    pub(super) async fn add_quotas(
        &self,
        cluster: &ClusterBody,
        drafts: &mut [GroupDraft],
        servers: Option<&ServerIndex>,
    ) {
        let readings = Box::pin(self.read_limits(cluster)).await;
        let server_groups = self.nova.server_groups(&self.session).await;
        let server_groups = reading(server_groups, "Nova's server groups");
        let mut free_by_flavor = BTreeMap::new();

        for draft in drafts {
            let flavor = match self.nova.flavor(&self.session, &draft.flavor).await {
                Ok(flavor) => flavor,
                Err(failure) => {
                    draft.group.quota.unread.push(failure);
                    continue;
                }
            };

            let in_server_group =
                server_groups.and_then(|all| ServiceReading::Read(server_group_size(draft, all)));
            let mut quota =
                readings.quota(&draft.group.name, &flavor, &draft.needs, &in_server_group);

            let classes = flavor.classes(&draft.needs);
            if !free_by_flavor.contains_key(&flavor.name) {
                let free = self.free_hardware(&flavor, &classes).await;
                free_by_flavor.insert(flavor.name.clone(), free);
            }

            // Bare-metal flavors with the same custom class draw on the same machines.
            let custom_class = classes.keys().find(|class| class.starts_with("CUSTOM_"));
            let scope = custom_class.unwrap_or(&flavor.name);
            quota.charge("hardware", scope, free_by_flavor[&flavor.name].clone(), 1);

            draft.group.quota = quota;
            draft.group.flavor_servers = servers.map(|servers| servers.count_of(&flavor));
            draft.group.flavor = Some(flavor);
        }
    }

    async fn read_limits(&self, cluster: &ClusterBody) -> QuotaReadings {
        let project = match self.project_of(cluster).await {
            Ok(project) => project,
            Err(error) => return all_failed(&error),
        };

        let session = &self.session;
        let (nova, cinder, neutron, unified) = tokio::join!(
            self.nova.quota(session, &project),
            self.cinder.quota(session, &project),
            neutron::quota(session, &project),
            keystone::compute_limits(session, &project),
        );

        // Keystone's limits come without their usage.
        let placement = match &unified {
            Ok(limits) if !limits.is_empty() => reading(
                placement::usages(session, &project).await,
                "usage from Placement",
            ),
            _ => ServiceReading::Unavailable,
        };

        QuotaReadings {
            nova: reading(nova, "Nova's quota"),
            cinder: reading(cinder, "Cinder's quota"),
            neutron: reading(neutron, "Neutron's quota"),
            unified: reading(unified, "Keystone's limits"),
            placement,
        }
    }

    /// The cluster's project, or else the token's. Empty if neither names one.
    async fn project_of(&self, cluster: &ClusterBody) -> Result<String, HttpError> {
        match &cluster.project_id {
            Some(project) => Ok(project.clone()),
            None => Ok(self.session.project_id().await?.unwrap_or_default()),
        }
    }

    /// The servers that could still be placed, as a limit of which nothing is used.
    async fn free_hardware(
        &self,
        flavor: &Flavor,
        classes: &BTreeMap<String, i64>,
    ) -> ServiceReading<QuotaUsage> {
        let required_traits: Vec<_> = flavor
            .extra_specs
            .iter()
            .filter(|(_, value)| *value == "required")
            .filter_map(|(key, _)| key.strip_prefix("trait:"))
            .collect();

        let free = placement::servers_that_fit(&self.session, classes, &required_traits).await;
        let usage = free.map(|limit| QuotaUsage {
            limit,
            ..QuotaUsage::default()
        });
        reading(usage, "free hardware from Placement")
    }
}

/// Tells a service or a call that we will never have from one that failed this time.
fn reading<T>(result: Result<T, HttpError>, what: &str) -> ServiceReading<T> {
    match result {
        Ok(value) => ServiceReading::Read(value),
        Err(error) if is_unavailable(&error) => ServiceReading::Unavailable,
        Err(error) => ServiceReading::Failed(error.cannot("read", what)),
    }
}

fn all_failed(error: &HttpError) -> QuotaReadings {
    let failure = error.cannot("read", "the project's id");

    QuotaReadings {
        nova: ServiceReading::Failed(failure.clone()),
        cinder: ServiceReading::Failed(failure.clone()),
        neutron: ServiceReading::Failed(failure.clone()),
        unified: ServiceReading::Failed(failure),
        placement: ServiceReading::Unavailable,
    }
}

/// The size of the server group that holds the members or, for an empty group, that the driver made
/// for them. `None` if there is no such group.
fn server_group_size(draft: &GroupDraft, server_groups: &[ServerGroup]) -> Option<i64> {
    let sample: Vec<_> = draft
        .group
        .members
        .iter()
        .filter_map(|member| member.server_id.as_ref())
        .take(SAMPLED_MEMBERS)
        .collect();

    let holding = server_groups
        .iter()
        .find(|it| it.members.iter().any(|id| sample.contains(&id)));
    let found = holding.or_else(|| server_groups.iter().find(|it| is_made_for(it, draft)))?;
    Some(found.members.len() as i64)
}

fn is_made_for(server_group: &ServerGroup, draft: &GroupDraft) -> bool {
    let Some(name) = &server_group.name else {
        return false;
    };

    match draft.group.driver {
        Driver::Heat => {
            name.starts_with(&format!("{}-worker_nodes_server_group", draft.stack.name))
        }
        Driver::ClusterApi | Driver::CapiHelm => {
            *name == format!("{}-{}", draft.stack_id, draft.group.name)
        }
    }
}
