//! Keystone, Magnum, Heat, Nova and the quota services of one project. A resize takes effect at
//! once, by Heat's own rule: the members are the lowest `node_count` indices that were never named.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use plimsoll_remote::http::escape;
use serde_json::{Value, json};

use super::http::{Request, Response, Server};

pub const QUOTA_FAILURE: &str = "Forbidden: Quota exceeded for cores, instances, ram (HTTP 403)";
const SERVERS_PER_PAGE: usize = 1000;
const GROUPS_PER_PAGE: usize = 20;

/// A resource of a group's stack, with Heat's status and reason.
#[derive(Clone)]
pub struct Member {
    pub status: &'static str,
    pub reason: &'static str,
    /// As Nova has it, or `None` for no server.
    pub server: Option<&'static str>,
}

pub const RUNNING: Member = Member {
    status: "CREATE_COMPLETE",
    reason: "",
    server: Some("ACTIVE"),
};
pub const BUILDING: Member = Member {
    status: "CREATE_IN_PROGRESS",
    reason: "",
    server: Some("BUILD"),
};
pub const FAILED: Member = Member {
    status: "CREATE_FAILED",
    reason: QUOTA_FAILURE,
    server: None,
};
/// Its server is switched off.
pub const STOPPED: Member = Member {
    server: Some("SHUTOFF"),
    ..RUNNING
};
/// Its server was deleted behind Heat's back.
pub const VANISHED: Member = Member {
    server: None,
    ..RUNNING
};
/// Heat has begun on it, and Nova has no server yet.
pub const ORDERED: Member = Member {
    server: None,
    ..BUILDING
};
/// The stack failed before Heat came to it.
pub const NEVER_STARTED: Member = Member {
    status: "INIT_COMPLETE",
    ..FAILED
};
/// It has a server, and failed its join.
pub const NOT_JOINED: Member = Member {
    status: "CREATE_FAILED",
    reason: "deploy_status_code: 2",
    ..RUNNING
};

/// A node group.
pub struct Group {
    pub name: String,
    pub node_count: u32,
    pub min: u32,
    pub max: Option<u32>,
    /// By stack index.
    pub members: BTreeMap<u32, Member>,
    /// The indices that a resize has named.
    pub retired: BTreeSet<u32>,
}

/// Is given each request, and a way to have the cloud answer it.
pub type Front = Box<dyn FnMut(&Request, &mut dyn FnMut(&Request) -> Response) -> Response + Send>;

/// The cloud's state, which a test may change at any time.
pub struct World {
    /// The first is the default one.
    pub groups: Vec<Group>,
    pub status: Value,
    /// The statuses that reads of the cluster get after a resize, before `status`.
    pub script: VecDeque<Value>,
    pub labels: Value,
    /// Set for a Cluster API driver: the prefix of its servers' names. The catalog then has no
    /// Heat.
    pub release: Option<&'static str>,
    pub newest_magnum: &'static str,
    pub flavor: Value,
    /// Nova's limits. One master of the same flavor counts against them.
    pub limits: BTreeMap<&'static str, i64>,
    /// Magnum stores the count, and Heat does not move.
    pub stalled: bool,
    /// Answers by a part of the path, ahead of everything else.
    pub canned: Vec<(&'static str, u16, Value)>,
    /// Stands in front of the cloud.
    pub front: Option<Front>,
    /// The bodies of the resizes that were accepted.
    pub resizes: Vec<Value>,
}

/// All the services, on one port.
pub struct Cloud {
    pub server: Server,
    world: Arc<Mutex<World>>,
}

/// The UUID of the server at this index of the group at this position.
pub fn server_id(group: usize, index: u32) -> String {
    format!("00000000-0000-4000-8000-{group:06}{index:06}")
}

impl Member {
    /// Heat builds any other again at its next update.
    fn has_had_server(&self) -> bool {
        self.server.is_some() || self.status == "CREATE_COMPLETE"
    }
}

impl Group {
    pub fn new(name: &str, members: &[Member]) -> Self {
        Self {
            name: name.into(),
            node_count: members.len() as u32,
            min: 1,
            max: None,
            members: (0..).zip(members.iter().cloned()).collect(),
            retired: BTreeSet::new(),
        }
    }
}

/// The status of a cluster that has these members.
fn status_with(members: &[Member]) -> &'static str {
    if members.iter().any(|it| it.status.ends_with("_IN_PROGRESS")) {
        "UPDATE_IN_PROGRESS"
    } else if members.iter().any(|it| it.status.ends_with("_FAILED")) {
        "UPDATE_FAILED"
    } else {
        "CREATE_COMPLETE"
    }
}

impl Cloud {
    /// The cluster `demo`, with these default workers and room for `room` more of 2 cores and 3750
    /// MB.
    pub fn start(members: &[Member], room: i64) -> Self {
        Self::start_on("127.0.0.1:0", members, room)
    }

    pub fn start_on(address: &str, members: &[Member], room: i64) -> Self {
        let mut world = World {
            groups: vec![Group::new("default-worker", members)],
            status: status_with(members).into(),
            script: VecDeque::new(),
            labels: json!({}),
            release: None,
            newest_magnum: "1.10",
            flavor: json!({"id": "f1", "name": "node", "vcpus": 2, "ram": 3750, "disk": 20, "extra_specs": {}}),
            limits: BTreeMap::from([("server_group_members", -1)]),
            stalled: false,
            canned: Vec::new(),
            front: None,
            resizes: Vec::new(),
        };
        world.leave_room(room);

        let world = Arc::new(Mutex::new(world));
        let shared = world.clone();
        Self {
            server: Server::start_on(address, move |request| {
                shared.lock().unwrap().receive(request)
            }),
            world,
        }
    }

    /// The cloud answers nothing while this is held.
    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    /// Gives the command the `OS_*` variables of this cloud.
    pub fn log_in(&self, command: &mut Command) {
        command
            .env("OS_AUTH_URL", self.server.url())
            .env("OS_USERNAME", "u")
            .env("OS_PASSWORD", "p")
            .env("OS_PROJECT_NAME", "p");
    }

    /// Each resize as `count [ids]`.
    pub fn resizes(&self) -> Vec<String> {
        self.world()
            .resizes
            .iter()
            .map(|body| {
                format!("{} {}", body["node_count"], body["nodes_to_remove"]).replace('"', "")
            })
            .collect()
    }

    /// The default workers that have an active server.
    pub fn running(&self) -> Vec<u32> {
        self.world().groups[0]
            .members
            .iter()
            .filter(|(_, it)| it.server == Some("ACTIVE"))
            .map(|(index, _)| *index)
            .collect()
    }
}

impl World {
    /// Sets Nova's limits so that exactly `room` more servers fit.
    pub fn leave_room(&mut self, room: i64) {
        let servers = self.in_use() + room;
        self.limits
            .extend(self.costs().map(|(name, cost)| (name, servers * cost)));
    }

    fn costs(&self) -> [(&'static str, i64); 3] {
        [
            ("instances", 1),
            ("cores", self.flavor["vcpus"].as_i64().unwrap()),
            ("ram", self.flavor["ram"].as_i64().unwrap()),
        ]
    }

    fn in_use(&self) -> i64 {
        1 + self.servers().count() as i64
    }

    fn has_room(&self) -> bool {
        let servers = self.in_use() + 1;
        self.costs()
            .iter()
            .all(|(name, cost)| self.limits[name] < 0 || servers * cost <= self.limits[name])
    }

    fn receive(&mut self, request: &Request) -> Response {
        let Some(mut front) = self.front.take() else {
            return self.answer(request);
        };
        let response = front(request, &mut |request| self.answer(request));
        self.front = Some(front);
        response
    }

    fn answer(&mut self, request: &Request) -> Response {
        if let Some((_, status, body)) = self
            .canned
            .iter()
            .find(|(part, ..)| request.path.contains(part))
        {
            return Response::json(*status, body.clone());
        }

        let path: Vec<_> = request.path.split('/').skip(1).collect();
        let found = match path[..] {
            ["v3", "auth", "tokens"] => return self.token(request),
            ["v3", list] => Some(json!({list: []})),
            ["magnum", "v1", "clusters", "demo" | "c1", ref rest @ ..] => {
                return self.magnum(request, rest);
            }
            ["heat", "stacks", id] => {
                return Response::new(302, "").header(
                    "Location",
                    &format!("{}/heat/stacks/name-{id}/{id}", request.origin()),
                );
            }
            ["heat", "stacks", _, id, ref rest @ ..] => self.heat(id, rest),
            ["nova", ref rest @ ..] => self.nova(request, rest),
            _ => None,
        };
        found.map_or_else(|| Response::new(404, ""), |body| Response::json(200, body))
    }

    fn token(&self, request: &Request) -> Response {
        let services = [
            ("container-infra", "magnum/v1"),
            ("compute", "nova"),
            ("network", "neutron"),
            ("placement", "placement"),
            ("volumev3", "cinder"),
            ("orchestration", "heat"),
        ];

        let mut catalog = Vec::new();
        for (kind, path) in services {
            if path == "heat" && self.release.is_some() {
                continue;
            }
            let url = format!("{}/{path}", request.origin());
            let endpoint = json!({"interface": "public", "region_id": "one", "url": url});
            catalog.push(json!({"type": kind, "endpoints": [endpoint]}));
        }

        Response::json(
            201,
            json!({"token": {"project": {"id": "p1"}, "catalog": catalog}}),
        )
        .header("X-Subject-Token", "t")
    }

    fn magnum(&mut self, request: &Request, path: &[&str]) -> Response {
        if self.newest_magnum == "1.9"
            && request.header("openstack-api-version") != Some("container-infra 1.9")
        {
            return Response::new(406, "");
        }

        match path {
            [] => self.cluster(),
            ["nodegroups"] => Response::json(200, self.page_of_groups(request)),
            ["nodegroups", name] if request.method == "PATCH" => self.set_max(name, request),
            ["nodegroups", name] => Response::json(200, self.describe(self.position(name))),
            _ => {
                self.resize(request.json());
                Response::json(202, json!({"uuid": "c1"}))
            }
        }
    }

    /// Of the group whose name a URL writes so.
    fn position(&self, name: &str) -> usize {
        let mut groups = self.groups.iter();
        groups.position(|it| escape(&it.name) == name).unwrap()
    }

    fn cluster(&mut self) -> Response {
        let mut status = self.status.clone();
        if !self.resizes.is_empty()
            && let Some(scripted) = self.script.pop_front()
        {
            status = scripted;
        }
        if status == 404 {
            return Response::new(404, "");
        }

        let cluster = json!({
            "uuid": "c1",
            "name": "demo",
            "status": status,
            "labels": self.labels,
            "stack_id": self.release.unwrap_or("s0"),
        });
        Response::json(200, cluster)
    }

    /// Its link to the next page names another host, as a Magnum behind a proxy does.
    fn page_of_groups(&self, request: &Request) -> Value {
        let from = marker(request);
        let to = self.groups.len().min(from + GROUPS_PER_PAGE);

        let mut page = Vec::new();
        if from == 0 {
            page.push(json!({"name": "default-master", "role": "master", "is_default": true}));
        }
        page.extend((from..to).map(|at| self.describe(at)));

        let next =
            (to < self.groups.len()).then(|| format!("http://elsewhere.invalid/?marker={to}"));
        json!({"nodegroups": page, "next": next})
    }

    fn set_max(&mut self, name: &str, request: &Request) -> Response {
        let at = self.position(name);
        let group = &mut self.groups[at];
        let max = request.json()[0]["value"].as_u64().map(|max| max as u32);
        if max.is_some_and(|max| max < group.node_count.max(group.min).max(1)) {
            return Response::new(409, "");
        }

        group.max = max;
        Response::json(200, self.describe(at))
    }

    fn describe(&self, at: usize) -> Value {
        let group = &self.groups[at];
        json!({
            "name": group.name,
            "role": "worker",
            "is_default": at == 0,
            "node_count": group.node_count,
            "min_node_count": group.min,
            "max_node_count": group.max,
            "flavor_id": "node",
            "stack_id": format!("s{at}"),
        })
    }

    fn resize(&mut self, body: Value) {
        let at = self.position(body["nodegroup"].as_str().unwrap());
        self.groups[at].node_count = body["node_count"].as_u64().unwrap() as u32;

        if !self.stalled {
            self.update_stack(at, body["nodes_to_remove"].as_array().unwrap());
        }
        self.resizes.push(body);
    }

    /// Heat builds before it deletes, so the members that go free no quota in time.
    fn update_stack(&mut self, at: usize, named: &[Value]) {
        let group = &mut self.groups[at];
        for index in group.members.keys() {
            if named.contains(&index.to_string().into())
                || named.contains(&server_id(at, *index).into())
            {
                group.retired.insert(*index);
            }
        }

        let never_named = (0..).filter(|index| !group.retired.contains(index));
        let wanted: Vec<u32> = never_named.take(group.node_count as usize).collect();

        self.status = "UPDATE_COMPLETE".into();
        for index in &wanted {
            if self.groups[at]
                .members
                .get(index)
                .is_some_and(Member::has_had_server)
            {
                continue;
            }

            if self.has_room() {
                self.groups[at].members.insert(*index, RUNNING);
            } else {
                self.groups[at].members.insert(*index, FAILED);
                self.status = "UPDATE_FAILED".into();
            }
        }

        self.groups[at]
            .members
            .retain(|index, _| wanted.contains(index));
    }

    /// A group's stack is `s<n>`, and its nested stack `n<n>`.
    fn heat(&self, id: &str, path: &[&str]) -> Option<Value> {
        let at: usize = id.get(1..)?.parse().ok()?;
        let group = self.groups.get(at)?;

        Some(match path {
            [] => {
                let output =
                    json!({"output_key": "refs_map", "output_value": references(at, group)});
                json!({"stack": {"stack_name": format!("name-{id}"), "outputs": [output]}})
            }
            ["resources"] => json!({"resources": resources(group)}),
            _ => json!({"resource": {
                "physical_resource_id": format!("n{at}"),
                "attributes": {"removed_rsrc_list": group.retired},
            }}),
        })
    }

    /// Each worker's server: its group's position, its index and its status.
    fn servers(&self) -> impl Iterator<Item = (usize, u32, &'static str)> {
        self.groups.iter().enumerate().flat_map(|(at, group)| {
            let members = group.members.iter();
            members.filter_map(move |(index, member)| Some((at, *index, member.server?)))
        })
    }

    fn nova(&self, request: &Request, path: &[&str]) -> Option<Value> {
        Some(match path {
            ["servers", "detail"] => self.page_of_servers(request),
            ["flavors", "detail"] => json!({"flavors": [self.flavor]}),
            ["flavors", "f1", "os-extra_specs"] => {
                json!({"extra_specs": self.flavor["extra_specs"]})
            }
            ["os-server-groups"] => self.server_groups(),
            ["os-quota-sets", "p1", "detail"] => self.quota_set(),
            _ => return None,
        })
    }

    fn page_of_servers(&self, request: &Request) -> Value {
        let from = marker(request);
        let mut page = Vec::new();
        for (at, index, status) in self.servers().skip(from).take(SERVERS_PER_PAGE) {
            let name = match self.release {
                Some(release) => {
                    let prefix = format!("{release}-{}-", self.groups[at].name);
                    format!("{prefix:.58}x{index}")
                }
                None => format!("name-s{at}-node-{index}"),
            };
            page.push(json!({
                "id": server_id(at, index),
                "name": name,
                "status": status,
                "fault": {"message": self.groups[at].members[&index].reason},
                "flavor": {"id": "f1"},
                "metadata": self.labels,
            }));
        }

        let mut links = Vec::new();
        if page.len() == SERVERS_PER_PAGE {
            let next = from + SERVERS_PER_PAGE;
            let href = format!("{}/nova/servers/detail?marker={next}", request.origin());
            links.push(json!({"rel": "next", "href": href}));
        }
        json!({"servers_links": links, "servers": page})
    }

    /// Only the default workers have one.
    fn server_groups(&self) -> Value {
        let workers = self.servers().filter(|(at, ..)| *at == 0);
        let members: Vec<_> = workers.map(|(at, index, _)| server_id(at, index)).collect();
        json!({"server_groups": [{"name": "workers", "members": members}]})
    }

    fn quota_set(&self) -> Value {
        let costs = BTreeMap::from(self.costs());
        let mut set = json!({});
        for (name, limit) in &self.limits {
            let in_use = costs.get(name).map_or(0, |cost| cost * self.in_use());
            set[name] = json!({"limit": limit, "in_use": in_use, "reserved": 0});
        }
        json!({"quota_set": set})
    }
}

/// Where a page starts.
fn marker(request: &Request) -> usize {
    request
        .parameter("marker")
        .map_or(0, |marker| marker.parse().unwrap())
}

/// A member that never had a server is given by its resource's name.
fn references(at: usize, group: &Group) -> BTreeMap<String, String> {
    let mut references = BTreeMap::new();
    for (index, member) in &group.members {
        let reference = if member.has_had_server() {
            server_id(at, *index)
        } else {
            "kube-minion".into()
        };
        references.insert(index.to_string(), reference);
    }
    references
}

fn resources(group: &Group) -> Vec<Value> {
    let mut resources = Vec::new();
    for (index, member) in &group.members {
        resources.push(json!({
            "resource_name": index.to_string(),
            "resource_status": member.status,
            "resource_status_reason": member.reason,
        }));
    }
    resources
}
