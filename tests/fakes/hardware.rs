//! Placement, Ironic, Glance, and what Nova knows of zones and of deleted servers. They stand in
//! front of the fake cloud. Placement only repeats what the real one answered to the same question,
//! and Ironic's nodes are a real listing: `tests/lab/test_hardware.py` holds both against the lab.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::http::{Request, Response};
use super::openstack::Cloud;

/// The aggregate of the zone `east`, which holds one free machine.
const EAST: &str = "00000000-0000-4000-8000-0000000000ea";

/// What the services hold, which a test may change at any time.
#[derive(Default)]
pub struct Hardware {
    /// The newest minor version of Placement's API. `None` if it is closed to the credential.
    pub placement: Option<u32>,
    /// What Ironic lists for the credential.
    pub nodes: Vec<Value>,
    /// The properties of the groups' image.
    pub image: Option<Value>,
    pub disabled_zone: Option<&'static str>,
    pub deleted: Vec<Value>,
}

/// Four machines of the class `silver`: active, available, cleaning and in maintenance.
pub fn ironic_nodes() -> Vec<Value> {
    serde_json::from_str(include_str!("recorded/ironic.json")).unwrap()
}

/// A server of this flavor, as Nova lists it after its deletion.
pub fn deleted_server(id: &str, flavor: &str, minutes_ago: i64) -> Value {
    let at = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(minutes_ago);
    json!({
        "id": id,
        "status": "DELETED",
        "flavor": {"id": flavor},
        "hostId": "c0ffee",
        "updated": format!("{at:.0}"),
    })
}

impl Hardware {
    /// Puts itself in front of the cloud.
    pub fn install(self, cloud: &Cloud) -> Arc<Mutex<Self>> {
        let hardware = Arc::new(Mutex::new(self));
        let shared = hardware.clone();
        cloud.world().front = Some(Box::new(move |request, cloud| {
            shared.lock().unwrap().answer(request, cloud)
        }));
        hardware
    }

    fn answer(&self, request: &Request, cloud: &mut dyn FnMut(&Request) -> Response) -> Response {
        let body = match &*request.path {
            "/v3/auth/tokens" => return cloud(request).edited(|it| add_services(it, request)),
            "/magnum/v1/clusters/c1/nodegroups/default-worker" => {
                return cloud(request).edited(|group| group["image_id"] = "i1".into());
            }
            "/placement/allocation_candidates" => return self.candidates(request),
            "/ironic/v1/nodes" => json!({"nodes": self.nodes}),
            "/glance/v2/images/i1" => self.image.clone().unwrap_or(json!({})),
            "/nova/os-aggregates" => {
                json!({"aggregates": [{"uuid": EAST, "availability_zone": "east"}]})
            }
            "/nova/os-availability-zone" => {
                let disabled = |name| json!({"zoneName": name, "zoneState": {"available": false}});
                json!({"availabilityZoneInfo": Vec::from_iter(self.disabled_zone.map(disabled))})
            }
            "/nova/servers/detail" if request.parameter("changes-since").is_some() => {
                json!({"servers": self.deleted})
            }
            _ => return cloud(request),
        };
        Response::json(200, body)
    }

    fn candidates(&self, request: &Request) -> Response {
        let Some(newest) = self.placement else {
            return Response::new(403, "");
        };
        let version = request.header("openstack-api-version").unwrap();
        let minor: u32 = version
            .strip_prefix("placement 1.")
            .unwrap()
            .parse()
            .unwrap();
        if minor > newest {
            return Response::new(406, "");
        }

        let query = request
            .query
            .replace("%3A", ":")
            .replace("%2C", ",")
            .replace("%21", "!");
        let question = format!("1.{minor} {query}");
        let recorded: Value =
            serde_json::from_str(include_str!("recorded/placement.json")).unwrap();
        match recorded.get(&question) {
            Some(answer) => Response::json(200, answer.clone()),
            None => Response::new(400, format!("nobody has asked the real one: {question}")),
        }
    }
}

fn add_services(token: &mut Value, request: &Request) {
    let catalog = token["token"]["catalog"].as_array_mut().unwrap();
    for (kind, path) in [("baremetal", "ironic"), ("image", "glance")] {
        let url = format!("{}/{path}", request.origin());
        let endpoint = json!({"interface": "public", "region_id": "one", "url": url});
        catalog.push(json!({"type": kind, "endpoints": [endpoint]}));
    }
}
