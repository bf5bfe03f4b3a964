//! Keystone and Heat as a server's stack user sees them. Finished deployments stay listed, and every
//! signal gets `200 null`, as on the real service.

use std::path::Path;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::http::{Request, Response, Server};
use crate::support::write;

pub const PASSWORD: &str = "stack-user-password";
const STACK: &str = "workers/92b1a492";

#[derive(Default)]
pub struct State {
    pub deployments: Vec<Value>,
    /// The resource's name and the body of each signal that was accepted.
    pub signals: Vec<(String, Value)>,
    pub refuses_signals: bool,
    pub drops_connections: bool,
}

pub struct Heat {
    pub state: Arc<Mutex<State>>,
    pub server: Server,
}

impl Heat {
    /// Also leaves its settings under the root, where Heat's first boot would.
    pub fn start(root: &Path) -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = state.clone();
        let server = Server::start(move |request| answer(request, &mut shared.lock().unwrap()));
        let heat = json!({
            "auth_url": format!("{}/v3/", server.url()), "user_id": "poller", "password": PASSWORD,
            "project_id": "p", "stack_id": STACK, "resource_name": "server", "region_name": "RegionOne",
        });
        let settings = json!({"deployments": [], "os-collect-config": {"collectors": ["ec2", "heat"], "heat": heat}});
        write(
            root.join("var/lib/heat-cfntools/cfn-init-data"),
            settings.to_string(),
        );
        Self { state, server }
    }

    /// Lists a deployment in place of that resource's last one. Later `inputs` win.
    pub fn deploy(
        &self,
        id: &str,
        group: &str,
        action: &str,
        resource: &str,
        inputs: &[(&str, &str)],
    ) {
        let auth_url = format!("{}/v3/", self.server.url());
        let heats = [
            ("deploy_resource_name", resource),
            ("deploy_action", action),
            ("deploy_stack_id", STACK),
            ("deploy_signal_transport", "HEAT_SIGNAL"),
            ("deploy_auth_url", &auth_url),
            ("deploy_user_id", "signaller"),
            ("deploy_password", PASSWORD),
            ("deploy_project_id", "p"),
        ];
        let inputs: Value = heats
            .iter()
            .chain(inputs)
            .map(|(name, value)| json!({"name": name, "value": value}))
            .collect();
        let outputs = json!([{"name": "capacity", "error_output": false}, {"name": "why", "error_output": true}]);
        let deployments = &mut self.state.lock().unwrap().deployments;
        deployments.retain(|listed| listed["inputs"][0]["value"] != resource);
        deployments.push(
            json!({"id": id, "group": group, "config": "", "inputs": inputs, "outputs": outputs}),
        );
    }

    pub fn signals(&self) -> Vec<(String, Value)> {
        self.state.lock().unwrap().signals.clone()
    }

    pub fn requests_ending(&self, end: &str) -> usize {
        self.server
            .requests()
            .iter()
            .filter(|request| request.path.ends_with(end))
            .count()
    }
}

fn answer(request: &Request, state: &mut State) -> Response {
    let mut signal = |name: &str| {
        if state.refuses_signals {
            return Response::new(503, "");
        }
        state.signals.push((name.to_owned(), request.json()));
        Response::json(200, Value::Null)
    };
    let resource = request
        .path
        .strip_prefix(&format!("/heat/p/stacks/{STACK}/resources/"));
    match (
        &*request.method,
        &*request.path,
        resource.and_then(|rest| rest.split_once('/')),
    ) {
        ("POST", "/v3/auth/tokens", _) => log_in(request),
        ("GET", "/swift/metadata", _) => {
            Response::json(200, json!({"deployments": state.deployments}))
        }
        ("PUT", "/swift/signal", _) if request.query == "temp_url_sig=s" => signal("swift"),
        _ if request.header("x-auth-token") != Some("token") => Response::new(401, ""),
        ("POST", _, Some((name, "signal"))) => signal(name),
        ("GET", ..) if state.drops_connections => Response::hang_up(),
        ("GET", _, Some(("server", "metadata"))) => {
            Response::json(200, json!({"metadata": {"deployments": state.deployments}}))
        }
        _ => Response::new(404, ""),
    }
}

fn log_in(request: &Request) -> Response {
    if request.json()["auth"]["identity"]["password"]["user"]["password"] != PASSWORD {
        return Response::new(401, "");
    }
    let endpoint = json!({"interface": "public", "region_id": "RegionOne", "url": request.origin() + "/heat/p"});
    let token = json!({"token": {"catalog": [{"type": "orchestration", "endpoints": [endpoint]}]}});
    Response::json(201, token).header("X-Subject-Token", "token")
}
