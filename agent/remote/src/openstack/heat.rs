//! Heat as a project member sees it: stacks, their resources, and software deployments.
//! What a node asks of Heat is in [`super::deployments`].

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Session;
use super::fields::LooseInt;
use crate::http::{HttpError, Method, Reply, Request, escape};

/// Heat's type in the catalog.
pub(super) const SERVICE_TYPES: &[&str] = &["orchestration"];

/// Finds stacks by their id, and remembers their names, which never change.
#[derive(Default)]
pub(super) struct StackLocator {
    name_by_id: Mutex<HashMap<String, String>>,
}

/// Where a stack is. Only its name and its id together reach its resources.
pub(super) struct StackLocation {
    pub name: String,
    pub url: String,
}

/// A stack, as Heat describes it.
#[derive(Deserialize)]
pub(super) struct StackBody {
    stack_name: Option<String>,
    pub stack_status: Option<String>,
    pub updated_time: Option<String>,
    outputs: Option<Vec<StackOutput>>,
}

#[derive(Deserialize)]
struct StackOutput {
    output_key: String,
    /// Each output has a type of its own.
    output_value: Option<Value>,
}

/// One resource of a stack.
#[derive(Deserialize)]
pub(super) struct ResourceBody {
    /// In a resource group, the member's index.
    pub resource_name: String,
    resource_status: Option<String>,
    pub resource_status_reason: Option<String>,
    pub physical_resource_id: Option<String>,
}

/// An `OS::Heat::ResourceGroup`, as a resource of its parent stack.
#[derive(Deserialize)]
pub(super) struct ResourceGroupBody {
    physical_resource_id: Option<String>,
    attributes: Option<ResourceGroupAttributes>,
}

#[derive(Deserialize)]
struct ResourceGroupAttributes {
    removed_rsrc_list: Option<Vec<LooseInt>>,
}

/// A software config's run on one server.
#[derive(Deserialize)]
pub(super) struct SoftwareDeployment {
    pub id: String,
    pub config_id: String,
    pub server_id: Option<String>,
    pub action: Option<String>,
    pub status: Option<String>,
}

#[derive(Deserialize)]
struct SoftwareConfig {
    group: Option<String>,
}

#[derive(Deserialize)]
struct StackReply {
    stack: StackBody,
}

#[derive(Deserialize)]
struct ResourceList {
    resources: Vec<ResourceBody>,
}

#[derive(Deserialize)]
struct ResourceGroupReply {
    resource: ResourceGroupBody,
}

#[derive(Deserialize)]
struct DeploymentList {
    software_deployments: Vec<SoftwareDeployment>,
}

#[derive(Deserialize)]
struct SoftwareConfigReply {
    software_config: SoftwareConfig,
}

impl StackLocator {
    /// Costs a request only the first time for each stack.
    pub async fn locate(&self, session: &Session, id: &str) -> Result<StackLocation, HttpError> {
        let stacks_url = format!("{}/stacks", session.endpoint(SERVICE_TYPES).await?);

        let known = self.names().get(id).cloned();
        let name = match known {
            Some(name) => name,
            None => read_stack_name(session, &stacks_url, id).await?,
        };
        self.names().insert(id.to_owned(), name.clone());

        let url = format!("{stacks_url}/{}/{}", escape(&name), escape(id));
        Ok(StackLocation { name, url })
    }

    fn names(&self) -> MutexGuard<'_, HashMap<String, String>> {
        self.name_by_id
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

/// Heat redirects to `/stacks/NAME/ID`. Behind a proxy its link often has the wrong scheme or host,
/// so the name is read from the link, which is not followed.
async fn read_stack_name(
    session: &Session,
    stacks_url: &str,
    id: &str,
) -> Result<String, HttpError> {
    let url = format!("{stacks_url}/{}?resolve_outputs=false", escape(id));
    let reply = session
        .send(Request::get(url).unfollowed().retried())
        .await?;
    if let Some(name) = name_in_redirect(&reply, id) {
        return Ok(name);
    }

    let reply = reply.success()?;
    let StackReply { stack } = reply.json()?;
    stack.stack_name.ok_or_else(|| reply.lacks("stack_name"))
}

fn name_in_redirect(reply: &Reply, id: &str) -> Option<String> {
    let path = reply.header("location")?.split('?').next()?;
    let (_, name_and_id) = path.rsplit_once("/stacks/")?;
    let name = name_and_id.strip_suffix(id)?.strip_suffix('/')?;

    Some(percent_decode_str(name).decode_utf8_lossy().into_owned())
}

impl StackLocation {
    /// Reads the stack. Its outputs can be large and slow to resolve, so ask only if they are
    /// needed.
    pub async fn stack(
        &self,
        session: &Session,
        with_outputs: bool,
    ) -> Result<StackBody, HttpError> {
        let query = if with_outputs {
            ""
        } else {
            "?resolve_outputs=false"
        };
        let reply = session.get(&format!("{}{query}", self.url)).await?;

        let StackReply { stack } = reply.json()?;
        Ok(stack)
    }

    /// In no particular order.
    pub async fn resources(&self, session: &Session) -> Result<Vec<ResourceBody>, HttpError> {
        let reply = session.get(&format!("{}/resources", self.url)).await?;

        let ResourceList { resources } = reply.json()?;
        Ok(resources)
    }

    /// The resource of this name, which must be a resource group.
    pub async fn resource_group(
        &self,
        session: &Session,
        name: &str,
    ) -> Result<ResourceGroupBody, HttpError> {
        let url = format!("{}/resources/{}", self.url, escape(name));

        let ResourceGroupReply { resource } = session.get(&url).await?.json()?;
        Ok(resource)
    }
}

impl StackBody {
    /// A resource group's `refs_map` output: what each member refers to, by index.
    /// The whole output may be null, and then no member has an entry.
    pub fn into_refs_map(self) -> HashMap<String, String> {
        let mut references = HashMap::new();

        for output in self.outputs.unwrap_or_default() {
            if output.output_key == "refs_map"
                && let Some(Value::Object(entries)) = output.output_value
            {
                for (index, reference) in entries {
                    references.insert(index, reference.as_str().unwrap_or_default().to_owned());
                }
            }
        }
        references
    }
}

impl ResourceBody {
    /// Such as `CREATE_COMPLETE`; empty if Heat gave none.
    pub fn status(&self) -> &str {
        self.resource_status.as_deref().unwrap_or_default()
    }
}

impl ResourceGroupBody {
    /// The stack that holds the members, once Heat has made it.
    pub fn nested_stack_id(&self) -> Option<&str> {
        self.physical_resource_id
            .as_deref()
            .filter(|id| !id.is_empty())
    }

    /// The indices that Heat will never use again. `None` if it does not say.
    pub fn removed_indices(&self) -> Option<impl Iterator<Item = u32>> {
        let removed = self.attributes.as_ref()?.removed_rsrc_list.as_ref()?;
        Some(removed.iter().filter_map(|index| index.count()))
    }
}

/// The deployments of one server, finished ones included.
pub(super) async fn deployments_of(
    session: &Session,
    server_id: &str,
) -> Result<Vec<SoftwareDeployment>, HttpError> {
    let root = session.endpoint(SERVICE_TYPES).await?;
    let request =
        Request::get(format!("{root}/software_deployments")).query("server_id", server_id);

    let list: DeploymentList = session.read(request).await?.json()?;
    Ok(list.software_deployments)
}

/// A software config's group, which names the program that is to answer it.
pub(super) async fn config_group(
    session: &Session,
    config_id: &str,
) -> Result<Option<String>, HttpError> {
    let root = session.endpoint(SERVICE_TYPES).await?;
    let url = format!("{root}/software_configs/{}", escape(config_id));

    let SoftwareConfigReply { software_config } = session.get(&url).await?.json()?;
    Ok(software_config.group)
}

/// Marks a deployment as complete, in place of its server.
pub(super) async fn complete_deployment(
    session: &Session,
    id: &str,
    reason: &str,
) -> Result<(), HttpError> {
    let root = session.endpoint(SERVICE_TYPES).await?;
    let url = format!("{root}/software_deployments/{}", escape(id));
    let update = json!({"status": "COMPLETE", "status_reason": reason});

    let request = Request::new(Method::PUT, url).json(&update);
    session.send(request).await?.success()?;
    Ok(())
}
