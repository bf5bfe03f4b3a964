//! Gathers the project's limits from Nova, Keystone, Placement, Cinder and Neutron, once for each
//! reading of the cluster, and works out what one more node of each group would take from them.

use plimsoll_core::Failure;
use plimsoll_core::group::{Driver, GroupOutline, QuotaReadings, ServiceReading};

use super::hardware::HardwareReader;
use super::node_group::GroupDraft;
use super::{ClusterOverview, MagnumCluster};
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
        overview: &ClusterOverview,
        drafts: &mut [GroupDraft],
        servers: Option<&ServerIndex>,
    ) {
        let readings = Box::pin(self.read_limits(&overview.cluster)).await;
        let server_groups = self.nova.server_groups(&self.session).await;
        let server_groups = reading(server_groups, "Nova's server groups");
        let mut hardware = HardwareReader::new(self, &overview.workers, servers);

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

            if flavor.extra_specs.is_none() {
                quota.remarks.push(format!(
                    "Nova does not show the extra specs of flavor {}, so a node is charged for \
                     its size alone",
                    flavor.name
                ));
            }
            draft.group.quota = quota;

            Box::pin(hardware.charge(draft, &flavor)).await;
            draft.group.flavor = Some(flavor);
        }
    }

    /// Every worker group, for the price of a listing and of the flavors that are not known yet.
    pub async fn outline(&self) -> Result<Vec<GroupOutline>, Failure> {
        let mut groups = Vec::new();
        for worker in self.magnum.node_groups(&self.session).await?.workers {
            let mut flavor = None;
            if let Some(wanted) = &worker.body.flavor_id {
                flavor = self.nova.flavor(&self.session, wanted).await.ok();
            }

            groups.push(GroupOutline {
                status: worker.body.status_text(),
                name: worker.body.name,
                node_count: worker.node_count,
                flavor,
            });
        }
        Ok(groups)
    }

    async fn read_limits(&self, cluster: &ClusterBody) -> QuotaReadings {
        let project = match self.project_of(cluster).await {
            Ok(Some(project)) => project,
            Ok(None) => return self.read_limits_of_no_project().await,
            Err(error) => return all_failed(&error),
        };

        let session = &self.session;
        let (nova, cinder, neutron, unified) = tokio::join!(
            self.nova.quota(session, Some(&project)),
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

    /// The cluster's project, or else the token's, if either names one.
    async fn project_of(&self, cluster: &ClusterBody) -> Result<Option<String>, HttpError> {
        let is_named = |project: &String| !project.is_empty();
        match cluster.project_id.clone().filter(is_named) {
            Some(project) => Ok(Some(project)),
            None => Ok(self.session.project_id().await?.filter(is_named)),
        }
    }

    /// Only Nova can be asked for a quota without saying whose.
    async fn read_limits_of_no_project(&self) -> QuotaReadings {
        QuotaReadings {
            nova: reading(self.nova.quota(&self.session, None).await, "Nova's quota"),
            cinder: ServiceReading::Unavailable,
            neutron: ServiceReading::Unavailable,
            unified: ServiceReading::Unavailable,
            placement: ServiceReading::Unavailable,
        }
    }
}

/// Tells a service or a call that we will never have from one that failed this time.
pub(super) fn reading<T>(result: Result<T, HttpError>, what: &str) -> ServiceReading<T> {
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
