//! A group's members under the Heat driver: the resources of the `kube_minions` nested stack,
//! joined through its `refs_map` output with Nova's servers.

use std::collections::HashMap;

use plimsoll_core::group::{Group, GroupStatus, Member, ServerLookup, StackMember};
use plimsoll_core::{Failure, Reason};

use super::MagnumCluster;
use super::node_group::GroupDraft;
use crate::http::{ErrorKind, HttpError, redacted};
use crate::openstack::heat::{ResourceBody, StackBody};
use crate::openstack::nova::ServerIndex;

/// The resource group of Magnum's templates that holds the workers.
const MINIONS: &str = "kube_minions";

/// One reading of a group's nested stack.
#[derive(Default)]
pub(super) struct MemberStack {
    /// The outer stack's, which the names of the servers start with.
    pub name: String,
    /// Whether Heat is at work on either stack, or on any member.
    pub is_busy: bool,
    /// Whether Heat may yet start a member that it has not started.
    may_start_members: bool,
    /// In the order of their indices.
    resources: Vec<ResourceBody>,
    /// By index.
    refs_map: HashMap<String, String>,
}

impl MagnumCluster {
    /// Fills in the draft's stack, and the group's revision and retired indices.
    pub(super) async fn read_stack(&self, draft: &mut GroupDraft) -> Result<(), Failure> {
        let action = "list the members of";
        if draft.stack_id.is_empty() {
            return Err(Failure::cannot(
                Reason::NotFound,
                action,
                &draft.group.name,
                "it has no stack",
            ));
        }

        let stack = self
            .read_member_stack(&draft.stack_id, &mut draft.group)
            .await;
        draft.stack = stack.map_err(|error| error.cannot(action, &draft.group.name))?;
        Ok(())
    }

    async fn read_member_stack(
        &self,
        stack_id: &str,
        group: &mut Group,
    ) -> Result<MemberStack, HttpError> {
        // Under Heat the revision is the nested stack's, and never Magnum's.
        group.revision = None;

        let outer_location = self.stacks.locate(&self.session, stack_id).await?;
        let outer = outer_location.stack(&self.session, false).await?;
        let minions = outer_location
            .resource_group(&self.session, MINIONS)
            .await?;
        group.retired = minions.removed_indices().map(Iterator::collect);

        let Some(nested_id) = minions.nested_stack_id() else {
            let was_never_made = group.status == GroupStatus::CreateFailed;
            if group.node_count == 0 || !group.status.is_quiet() || was_never_made {
                return Ok(MemberStack::default());
            }
            return Err(no_nested_stack(&outer_location.url));
        };

        // The outputs after the resources, so that a member that is listed as complete has its
        // server.
        let nested_location = self.stacks.locate(&self.session, nested_id).await?;
        let mut resources = nested_location.resources(&self.session).await?;
        let nested = nested_location.stack(&self.session, true).await?;
        resources.sort_by_key(|resource| resource.resource_name.parse::<u64>().ok());
        group.revision = nested
            .updated_time
            .as_ref()
            .and_then(|time| time.parse().ok());

        // Where Heat gives no status, Magnum's stands in.
        let statuses = [status_of(&outer), status_of(&nested)];
        let is_updating = statuses.into_iter().any(is_in_progress);
        let may_be_updating = statuses == ["", ""] && group.status == GroupStatus::Updating;

        Ok(MemberStack {
            name: outer_location.name,
            is_busy: is_updating
                || resources
                    .iter()
                    .map(ResourceBody::status)
                    .any(is_in_progress),
            may_start_members: is_updating || may_be_updating,
            resources,
            refs_map: nested.into_refs_map(),
        })
    }

    /// Makes a member of each resource. Without `servers`, what became of each server is unknown.
    pub(super) async fn add_stack_members(
        &self,
        draft: &mut GroupDraft,
        mut servers: Option<&mut ServerIndex>,
    ) {
        let stack = &draft.stack;
        let server_ids: Vec<_> = stack
            .resources
            .iter()
            .filter_map(|resource| stack.server_id(resource))
            .collect();
        if let Some(servers) = &mut servers {
            self.nova
                .confirm_missing(&self.session, servers, &server_ids)
                .await;
        }

        let servers = servers
            .as_deref()
            .filter(|servers| !stack.is_wrong_nova(servers, &server_ids));
        draft.group.members = stack
            .resources
            .iter()
            .filter_map(|resource| stack.member(resource, &draft.group, servers))
            .collect();
    }
}

fn status_of(stack: &StackBody) -> &str {
    stack.stack_status.as_deref().unwrap_or_default()
}

fn is_in_progress(status: &str) -> bool {
    status.ends_with("_IN_PROGRESS")
}

fn no_nested_stack(url: &str) -> HttpError {
    let target = format!("GET {}", redacted(url));
    let cause = format!("the reply has no nested stack for {MINIONS}");
    HttpError::at(&target, ErrorKind::BadReply, &cause)
}

impl MemberStack {
    /// Until a member has a server, `refs_map` holds its index, a resource's name or a stack's ARN.
    fn server_id(&self, resource: &ResourceBody) -> Option<&str> {
        let reference = self.refs_map.get(&resource.resource_name)?.as_str();
        let is_placeholder = matches!(reference, "" | "kube-minion" | "kube-minion-bfv")
            || reference == resource.resource_name
            || reference.starts_with("arn:");

        (!is_placeholder).then_some(reference)
    }

    /// A Nova that has none of several servers is more likely the wrong Nova than the truth.
    fn is_wrong_nova(&self, servers: &ServerIndex, server_ids: &[&str]) -> bool {
        let built = self
            .resources
            .iter()
            .filter(|it| it.status().ends_with("_COMPLETE") && self.server_id(it).is_some())
            .count();

        built >= 2 && server_ids.iter().all(|id| servers.by_id(id).is_none())
    }

    fn member(
        &self,
        resource: &ResourceBody,
        group: &Group,
        servers: Option<&ServerIndex>,
    ) -> Option<Member> {
        let index = resource.resource_name.as_str();
        let is_retired = match (&group.retired, index.parse()) {
            (Some(retired), Ok(index)) => retired.contains(&index),
            _ => false,
        };

        let entry = StackMember {
            index,
            name: format!("{}-node-{index}", self.name),
            status: resource.status(),
            reason: resource
                .resource_status_reason
                .as_deref()
                .unwrap_or_default(),
            reference: self.server_id(resource),
            is_retired,
            stack_is_busy: self.may_start_members,
        };

        let found = match servers {
            Some(servers) => self.find_server(resource, &entry, servers),
            None => ServerLookup::Unknown,
        };
        Member::in_stack(entry, found)
    }

    fn find_server<'a>(
        &self,
        resource: &ResourceBody,
        entry: &StackMember<'_>,
        servers: &'a ServerIndex,
    ) -> ServerLookup<'a> {
        let by_id = entry.reference.and_then(|id| servers.by_id(id));
        if let Some(server) = by_id.or(servers.by_name(&entry.name)) {
            return ServerLookup::Server(server);
        }

        let surely_has_none = match entry.reference {
            // A template that sets no `OS::stack_id` refers to the member's stack instead.
            Some(id) => servers.is_gone(id) && resource.physical_resource_id.as_deref() != Some(id),
            None if matches!(entry.status, "CREATE_FAILED" | "INIT_COMPLETE") => true,
            None => self.refs_map.contains_key(entry.index) && !entry.status.ends_with("_COMPLETE"),
        };

        if surely_has_none {
            ServerLookup::Nothing
        } else {
            ServerLookup::Unknown
        }
    }
}
