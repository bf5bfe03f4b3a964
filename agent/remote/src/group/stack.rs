//! A group's members under the Heat driver: the resources of the `kube_minions` nested stack,
//! joined through its `refs_map` output with Nova's servers.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use plimsoll_core::group::{Found, Member, StackMember, Status};
use plimsoll_core::{Failure, Reason};
use serde::Deserialize;
use serde_json::Value;

use super::Cloud;
use super::api::{entries, items, malformed, number, text};
use super::magnum::Draft;
use super::nova::Servers;
use crate::http::{Error, Request, escape};

#[derive(Default)]
pub(super) struct Members {
    pub stack_name: String,
    resources: Vec<Resource>,
    /// By index.
    references: HashMap<String, String>,
    may_start_members: bool,
}

#[derive(Deserialize)]
struct Resources {
    resources: Vec<Resource>,
}

#[derive(Deserialize)]
struct Resource {
    resource_name: String,
    resource_status: Option<String>,
    resource_status_reason: Option<String>,
    physical_resource_id: Option<String>,
}

impl Cloud {
    /// Only a stack's name and id together reach its resources.
    pub(super) async fn stack_url(&self, id: &str) -> Result<(String, String), Error> {
        let stacks = format!(
            "{}/stacks",
            self.session.endpoint(&["orchestration"]).await?
        );
        let known = self.memory().stack_names.get(id).cloned();
        let name = match known {
            Some(name) => name,
            None => {
                let name = self
                    .stack_name(
                        &format!("{stacks}/{}?resolve_outputs=false", escape(id)),
                        id,
                    )
                    .await?;
                self.memory()
                    .stack_names
                    .insert(id.to_owned(), name.clone());
                name
            }
        };
        Ok((format!("{stacks}/{}/{}", escape(&name), escape(id)), name))
    }

    /// Heat redirects to `/stacks/NAME/ID`. Behind a proxy its link often has the wrong scheme or host,
    /// so the name is read from the link, which is not followed.
    async fn stack_name(&self, url: &str, id: &str) -> Result<String, Error> {
        let reply = self
            .session
            .send(Request::get(url).unfollowed().retried())
            .await?;
        let path = reply
            .header("location")
            .and_then(|link| link.split('?').next());
        let named = path.and_then(|path| {
            path.rsplit_once("/stacks/")?
                .1
                .strip_suffix(id)?
                .strip_suffix('/')
        });
        if let Some(name) = named {
            return Ok(percent_decode_str(name).decode_utf8_lossy().into_owned());
        }
        let found: Value = reply.success()?.json()?;
        found["stack"]["stack_name"]
            .as_str()
            .map(str::to_owned)
            .ok_or_else(|| malformed(url, "stack_name"))
    }

    pub(super) async fn read_stack(&self, draft: &mut Draft) -> Result<(), Failure> {
        if draft.stack_id.is_empty() {
            return Err(Failure::cannot(
                Reason::NotFound,
                "list the members of",
                &draft.group.name,
                "it has no stack",
            ));
        }
        self.read_members(draft)
            .await
            .map_err(|error| error.cannot("list the members of", &draft.group.name))
    }

    async fn read_members(&self, draft: &mut Draft) -> Result<(), Error> {
        draft.group.revision = None;
        let (url, stack_name) = self.stack_url(&draft.stack_id).await?;
        let outer = self.get(format!("{url}?resolve_outputs=false")).await?;
        let minions = self.get(format!("{url}/resources/kube_minions")).await?;
        let retired = minions["resource"]["attributes"]["removed_rsrc_list"].as_array();
        draft.group.retired = retired.map(|list| {
            list.iter()
                .filter_map(|index| number(index)?.try_into().ok())
                .collect()
        });
        let nested_id = match text(&minions["resource"]["physical_resource_id"]) {
            "" if draft.group.node_count == 0 || !draft.group.status.is_quiet() => return Ok(()),
            "" => return Err(malformed(&url, "nested stack for kube_minions")),
            id => id,
        };
        let (nested_url, _) = self.stack_url(nested_id).await?;
        let Resources { mut resources } = self
            .fetch(Request::get(format!("{nested_url}/resources")))
            .await?
            .json()?;
        resources.sort_by_key(|resource| resource.resource_name.parse::<u64>().ok());
        // After the resources, so that a member that is listed as complete has its server here.
        let nested = self.get(nested_url).await?;
        let outputs = items(&nested["stack"]["outputs"])
            .iter()
            .filter(|output| output["output_key"] == "refs_map");
        let references = outputs.flat_map(|output| entries(&output["output_value"]));
        let references = references
            .map(|(index, server)| (index.clone(), text(server).to_owned()))
            .collect();

        draft.group.revision = text(&nested["stack"]["updated_time"]).parse().ok();
        let statuses = [&outer, &nested].map(|found| text(&found["stack"]["stack_status"]));
        let is_busy = |status: &str| status.ends_with("_IN_PROGRESS");
        let is_updating = statuses.into_iter().any(is_busy);
        let may_start_members =
            is_updating || (statuses == ["", ""] && draft.group.status == Status::Updating);
        draft.stack_is_busy = is_updating
            || resources
                .iter()
                .filter_map(|it| it.resource_status.as_deref())
                .any(is_busy);
        draft.stack = Members {
            stack_name,
            resources,
            references,
            may_start_members,
        };
        Ok(())
    }

    pub(super) async fn join_stack(&self, draft: &mut Draft, mut servers: Option<&mut Servers>) {
        let stack = &draft.stack;
        let referenced: Vec<_> = stack
            .resources
            .iter()
            .filter_map(|resource| stack.reference(resource))
            .collect();
        if let Some(servers) = &mut servers {
            self.confirm_missing(servers, &referenced).await;
        }
        // A Nova that has none of several servers is more likely the wrong Nova than the truth.
        let complete = stack
            .resources
            .iter()
            .filter(|it| it.status().ends_with("_COMPLETE") && stack.reference(it).is_some());
        let knows_none =
            |servers: &Servers| !referenced.iter().any(|id| servers.by_id(id).is_some());
        let servers = servers
            .as_deref()
            .filter(|servers| complete.count() < 2 || !knows_none(servers));
        let retired = draft.group.retired.as_ref();
        let member = |resource: &Resource| {
            let index = resource.resource_name.as_str();
            let entry = StackMember {
                index,
                name: format!("{}-node-{index}", stack.stack_name),
                status: resource.status(),
                reason: resource
                    .resource_status_reason
                    .as_deref()
                    .unwrap_or_default(),
                reference: stack.reference(resource),
                is_retired: retired
                    .zip(index.parse().ok())
                    .is_some_and(|(retired, index)| retired.contains(&index)),
                stack_is_busy: stack.may_start_members,
            };
            let found = servers.map_or(Found::Unknown, |servers| {
                stack.find(resource, &entry, servers)
            });
            Member::in_stack(entry, found)
        };
        draft.group.members = stack.resources.iter().filter_map(member).collect();
    }
}

impl Resource {
    fn status(&self) -> &str {
        self.resource_status.as_deref().unwrap_or_default()
    }
}

impl Members {
    /// Until a member has a server, `refs_map` holds its index, a resource's name or a stack's ARN.
    fn reference(&self, resource: &Resource) -> Option<&str> {
        let reference = self.references.get(&resource.resource_name)?.as_str();
        let is_placeholder = [
            "",
            &resource.resource_name,
            "kube-minion",
            "kube-minion-bfv",
        ]
        .contains(&reference);
        (!is_placeholder && !reference.starts_with("arn:")).then_some(reference)
    }

    fn find<'a>(
        &self,
        resource: &Resource,
        entry: &StackMember<'_>,
        servers: &'a Servers,
    ) -> Found<'a> {
        if let Some(server) = entry
            .reference
            .and_then(|id| servers.by_id(id))
            .or_else(|| servers.by_name(&entry.name))
        {
            return Found::Server(server);
        }
        let is_sure = match entry.reference {
            // A template that sets no `OS::stack_id` refers to the member's stack instead.
            Some(id) => servers.is_gone(id) && resource.physical_resource_id.as_deref() != Some(id),
            None if matches!(entry.status, "CREATE_FAILED" | "INIT_COMPLETE") => true,
            None => {
                self.references.contains_key(entry.index) && !entry.status.ends_with("_COMPLETE")
            }
        };
        if is_sure {
            Found::Nothing
        } else {
            Found::Unknown
        }
    }
}
