//! Keystone, Heat and Swift's temporary URLs, as a server's stack user sees them.
//!
//! Finished deployments stay listed, and every signal gets `200 null`, as on the real service.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use super::http::{Request, Response, Server};
use crate::support::write;

/// The password of both stack users: the one that polls, and the one that signals.
pub const PASSWORD: &str = "stack-user-password";
const STACK: &str = "workers/92b1a492";
const TOKEN: &str = "token";

/// A signal that was accepted.
#[derive(Clone, Debug)]
pub struct Answer {
    /// The name of the deployment's resource, or `swift` if it came by a temporary URL.
    pub resource: String,
    pub body: Value,
}

/// What the stack holds, and the faults that a test may switch on.
#[derive(Default)]
pub struct Stack {
    deployments: Vec<Value>,
    answers: Vec<Answer>,
    /// Every signal gets 503.
    pub refuses_signals: bool,
    /// Heat hangs up on every poll. Keystone and Swift still answer.
    pub drops_connections: bool,
}

/// One stack with one server, on loopback.
pub struct Heat {
    state: Arc<Mutex<Stack>>,
    pub server: Server,
}

impl Heat {
    /// Also leaves its settings under the root, where Heat's first boot would.
    pub fn start(root: &Path) -> Self {
        let state = Arc::new(Mutex::new(Stack::default()));
        let shared = state.clone();
        let server = Server::start(move |request| shared.lock().unwrap().respond(request));

        let heat = Self { state, server };
        heat.write_first_boot_settings(root);
        heat
    }

    fn write_first_boot_settings(&self, root: &Path) {
        let collector = json!({
            "auth_url": self.auth_url(),
            "user_id": "poller",
            "password": PASSWORD,
            "project_id": "p",
            "stack_id": STACK,
            "resource_name": "server",
            "region_name": "RegionOne",
        });
        let settings = json!({
            "deployments": [],
            "os-collect-config": {"collectors": ["ec2", "heat"], "heat": collector},
        });

        let path = root.join("var/lib/heat-cfntools/cfn-init-data");
        write(path, settings.to_string());
    }

    fn auth_url(&self) -> String {
        format!("{}/v3/", self.server.url())
    }

    /// No request is answered while this is held.
    pub fn state(&self) -> MutexGuard<'_, Stack> {
        self.state.lock().unwrap()
    }

    /// Lists a deployment in place of that resource's last one.
    ///
    /// `inputs` follow the ones that Heat adds, and win over them.
    pub fn deploy(
        &self,
        id: &str,
        group: &str,
        action: &str,
        resource: &str,
        inputs: &[(&str, &str)],
    ) {
        let auth_url = self.auth_url();
        let added_by_heat = [
            ("deploy_resource_name", resource),
            ("deploy_action", action),
            ("deploy_stack_id", STACK),
            ("deploy_signal_transport", "HEAT_SIGNAL"),
            ("deploy_auth_url", &auth_url),
            ("deploy_user_id", "signaller"),
            ("deploy_password", PASSWORD),
            ("deploy_project_id", "p"),
        ];
        let inputs: Value = added_by_heat
            .iter()
            .chain(inputs)
            .map(|(name, value)| json!({"name": name, "value": value}))
            .collect();

        let deployment = json!({
            "id": id,
            "group": group,
            "config": "",
            "inputs": inputs,
            "outputs": [
                {"name": "capacity", "error_output": false},
                {"name": "why", "error_output": true},
            ],
        });

        // A deployment's first input is its resource's name.
        let deployments = &mut self.state().deployments;
        deployments.retain(|listed| listed["inputs"][0]["value"] != resource);
        deployments.push(deployment);
    }

    /// The signals that were accepted, oldest first.
    pub fn answers(&self) -> Vec<Answer> {
        self.state().answers.clone()
    }

    /// [`Self::answers`] as pairs of resource and body, to compare with a whole list.
    pub fn signals(&self) -> Vec<(String, Value)> {
        let answers = self.answers().into_iter();
        answers.map(|it| (it.resource, it.body)).collect()
    }

    /// How many requests had a path that ends so, whether or not they were accepted.
    pub fn requests_ending(&self, end: &str) -> usize {
        let requests = self.server.requests();
        requests.iter().filter(|it| it.path.ends_with(end)).count()
    }
}

impl Stack {
    fn respond(&mut self, request: &Request) -> Response {
        match (request.method.as_str(), request.path.as_str()) {
            ("POST", "/v3/auth/tokens") => log_in(request),
            ("GET", "/swift/metadata") => Response::json(200, self.metadata()),
            ("PUT", "/swift/signal") if request.query == "temp_url_sig=s" => {
                self.take_signal("swift", request)
            }
            _ => self.respond_as_heat(request),
        }
    }

    fn respond_as_heat(&mut self, request: &Request) -> Response {
        if request.header("x-auth-token") != Some(TOKEN) {
            return Response::new(401, "");
        }

        match (request.method.as_str(), resource_route(&request.path)) {
            ("POST", Some((resource, "signal"))) => self.take_signal(resource, request),
            ("GET", _) if self.drops_connections => Response::hang_up(),
            ("GET", Some(("server", "metadata"))) => {
                Response::json(200, json!({"metadata": self.metadata()}))
            }
            _ => Response::new(404, ""),
        }
    }

    /// The server's metadata, which is what it polls for.
    fn metadata(&self) -> Value {
        json!({"deployments": self.deployments})
    }

    fn take_signal(&mut self, resource: &str, request: &Request) -> Response {
        if self.refuses_signals {
            return Response::new(503, "");
        }

        self.answers.push(Answer {
            resource: resource.to_owned(),
            body: request.json(),
        });
        Response::json(200, Value::Null)
    }
}

/// For a path under one of the stack's resources, that resource's name and the rest of the path.
fn resource_route(path: &str) -> Option<(&str, &str)> {
    let resources = format!("/heat/p/stacks/{STACK}/resources/");
    path.strip_prefix(&resources)?.split_once('/')
}

/// Keystone's reply, whose catalog holds only this Heat.
fn log_in(request: &Request) -> Response {
    if request.json()["auth"]["identity"]["password"]["user"]["password"] != PASSWORD {
        return Response::new(401, "");
    }

    let endpoint = json!({
        "interface": "public",
        "region_id": "RegionOne",
        "url": request.origin() + "/heat/p",
    });
    let catalog = json!([{"type": "orchestration", "endpoints": [endpoint]}]);
    Response::json(201, json!({"token": {"catalog": catalog}})).header("X-Subject-Token", TOKEN)
}
