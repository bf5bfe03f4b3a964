//! Keystone, Magnum, Heat, Nova and the quota services of one project. A resize takes effect at once,
//! by Heat's own rule: the members are the lowest `node_count` indices that were never named.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use plimsoll_remote::http::escape;
use serde_json::{Value, json};

use super::http::{Request, Response, Server};

pub const QUOTA_FAILURE: &str = "Forbidden: Quota exceeded for cores, instances, ram (HTTP 403)";
const SERVERS_PER_PAGE: usize = 1000;
const GROUPS_PER_PAGE: usize = 20;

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

pub struct Group {
    pub name: String,
    pub node_count: u32,
    pub min: u32,
    pub max: Option<u32>,
    pub members: BTreeMap<u32, Member>,
    pub retired: BTreeSet<u32>,
}

pub type Front = Box<dyn FnMut(&Request, &mut dyn FnMut(&Request) -> Response) -> Response + Send>;

pub struct World {
    /// The first is the default one.
    pub groups: Vec<Group>,
    pub status: Value,
    /// The statuses that reads of the cluster get after a resize, before `status`.
    pub script: VecDeque<Value>,
    pub labels: Value,
    /// Set for a Cluster API driver: the prefix of its servers' names. The catalog then has no Heat.
    pub release: Option<&'static str>,
    pub newest_magnum: &'static str,
    pub flavor: Value,
    /// Nova's limits. One master of the same flavor counts against them.
    pub limits: BTreeMap<&'static str, i64>,
    /// Magnum stores the count, and Heat does not move.
    pub stalled: bool,
    /// Answers by a part of the path, ahead of everything else.
    pub canned: Vec<(&'static str, u16, Value)>,
    /// Stands in front of the cloud, and is given a way to have the cloud answer.
    pub front: Option<Front>,
    /// The bodies of the resizes that were accepted.
    pub resizes: Vec<Value>,
}

pub struct Cloud {
    pub server: Server,
    world: Arc<Mutex<World>>,
}

pub fn server_id(group: usize, index: u32) -> String {
    format!("00000000-0000-4000-8000-{group:06}{index:06}")
}

impl Group {
    pub fn new(name: &str, members: &[Member]) -> Self {
        let (node_count, members) = (
            members.len() as u32,
            (0..).zip(members.iter().cloned()).collect(),
        );
        Self {
            name: name.into(),
            node_count,
            min: 1,
            max: None,
            members,
            retired: BTreeSet::new(),
        }
    }
}

impl Cloud {
    /// The cluster `demo`, with these default workers and room for `room` more of 2 cores and 3750 MB.
    pub fn start(members: &[Member], room: i64) -> Self {
        Self::start_on("127.0.0.1:0", members, room)
    }

    pub fn start_on(address: &str, members: &[Member], room: i64) -> Self {
        let has = |suffix: &str| members.iter().any(|member| member.status.ends_with(suffix));
        let status = [
            ("_IN_PROGRESS", "UPDATE_IN_PROGRESS"),
            ("_FAILED", "UPDATE_FAILED"),
        ]
        .into_iter()
        .find(|(its, _)| has(its));
        let mut world = World {
            groups: vec![Group::new("default-worker", members)],
            status: status
                .map_or("CREATE_COMPLETE", |(_, status)| status)
                .into(),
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

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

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
        1 + self
            .groups
            .iter()
            .flat_map(|group| group.members.values())
            .filter(|member| member.server.is_some())
            .count() as i64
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
        let entry = |(kind, path)| json!({"type": kind, "endpoints": [{"interface": "public", "region_id": "one", "url": format!("{}/{path}", request.origin())}]});
        let catalog: Vec<_> = services
            .into_iter()
            .filter(|(_, path)| *path != "heat" || self.release.is_none())
            .map(entry)
            .collect();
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
        let position = |name: &str| {
            self.groups
                .iter()
                .position(|group| escape(&group.name) == name)
        };
        let body = match path {
            [] => {
                let scripted = if self.resizes.is_empty() {
                    None
                } else {
                    self.script.pop_front()
                };
                let status = scripted.unwrap_or(self.status.clone());
                if status == 404 {
                    return Response::new(404, "");
                }
                json!({"uuid": "c1", "name": "demo", "status": status, "labels": self.labels, "stack_id": self.release.unwrap_or("s0")})
            }
            ["nodegroups"] => {
                let from = request
                    .parameter("marker")
                    .map_or(0, |marker| marker.parse().unwrap());
                let to = self.groups.len().min(from + GROUPS_PER_PAGE);
                let master = (from == 0).then(
                    || json!({"name": "default-master", "role": "master", "is_default": true}),
                );
                let page: Vec<_> = master
                    .into_iter()
                    .chain((from..to).map(|at| self.describe(at)))
                    .collect();
                json!({"nodegroups": page, "next": (to < self.groups.len()).then(|| format!("http://elsewhere.invalid/?marker={to}"))})
            }
            ["nodegroups", name] if request.method == "PATCH" => {
                let (at, max) = (
                    position(name).unwrap(),
                    request.json()[0]["value"].as_u64().unwrap() as u32,
                );
                if max < self.groups[at].node_count.max(self.groups[at].min).max(1) {
                    return Response::new(409, "");
                }
                self.groups[at].max = Some(max);
                self.describe(at)
            }
            ["nodegroups", name] => self.describe(position(name).unwrap()),
            _ => {
                let at = position(request.json()["nodegroup"].as_str().unwrap()).unwrap();
                self.resize(at, request.json());
                return Response::json(202, json!({"uuid": "c1"}));
            }
        };
        Response::json(200, body)
    }

    fn describe(&self, at: usize) -> Value {
        let Group {
            name,
            node_count,
            min,
            max,
            ..
        } = &self.groups[at];
        json!({"name": name, "role": "worker", "is_default": at == 0, "node_count": node_count, "min_node_count": min,
               "max_node_count": max, "flavor_id": "node", "stack_id": format!("s{at}")})
    }

    fn resize(&mut self, at: usize, body: Value) {
        self.groups[at].node_count = body["node_count"].as_u64().unwrap() as u32;
        let ids = body["nodes_to_remove"].as_array().unwrap().clone();
        self.resizes.push(body);
        if self.stalled {
            return;
        }
        let group = &mut self.groups[at];
        let is_named = |index: &u32| {
            ids.contains(&index.to_string().into()) || ids.contains(&server_id(at, *index).into())
        };
        group
            .retired
            .extend(group.members.keys().copied().filter(is_named));
        let wanted: Vec<_> = (0..)
            .filter(|index| !group.retired.contains(index))
            .take(group.node_count as usize)
            .collect();
        let is_alive = |index: &u32| {
            group
                .members
                .get(index)
                .is_some_and(|it| it.server.is_some() || it.status == "CREATE_COMPLETE")
        };
        let built: Vec<_> = wanted
            .iter()
            .copied()
            .filter(|index| !is_alive(index))
            .collect();
        self.status = "UPDATE_COMPLETE".into();
        for index in built {
            let fits = self.costs().iter().all(|(name, cost)| {
                self.limits[name] < 0 || (self.in_use() + 1) * cost <= self.limits[name]
            });
            self.groups[at]
                .members
                .insert(index, if fits { RUNNING } else { FAILED });
            if !fits {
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
                let has_had_server =
                    |member: &Member| member.server.is_some() || member.status == "CREATE_COMPLETE";
                let reference = |(index, member): (&u32, &Member)| {
                    (
                        index.to_string(),
                        if has_had_server(member) {
                            server_id(at, *index)
                        } else {
                            "kube-minion".into()
                        },
                    )
                };
                let refs: BTreeMap<_, _> = group.members.iter().map(reference).collect();
                json!({"stack": {"stack_name": format!("name-{id}"), "outputs": [{"output_key": "refs_map", "output_value": refs}]}})
            }
            ["resources"] => {
                let resource = |(index, member): (&u32, &Member)| json!({"resource_name": index.to_string(), "resource_status": member.status, "resource_status_reason": member.reason});
                json!({"resources": group.members.iter().map(resource).collect::<Vec<_>>()})
            }
            _ => {
                json!({"resource": {"physical_resource_id": format!("n{at}"), "attributes": {"removed_rsrc_list": group.retired}}})
            }
        })
    }

    fn servers(&self) -> impl Iterator<Item = (usize, u32, &'static str)> {
        let groups = self.groups.iter().enumerate();
        groups.flat_map(|(at, group)| {
            group
                .members
                .iter()
                .filter_map(move |(index, member)| Some((at, *index, member.server?)))
        })
    }

    fn nova(&self, request: &Request, path: &[&str]) -> Option<Value> {
        Some(match path {
            ["servers", "detail"] => {
                let from: usize = request
                    .parameter("marker")
                    .map_or(0, |marker| marker.parse().unwrap());
                let server = |(at, index, status): (usize, u32, &str)| {
                    let under_heat = format!("name-s{at}-node-{index}");
                    let name = self.release.map_or(under_heat, |release| {
                        format!("{release}-{}-x{index}", self.groups[at].name)
                    });
                    json!({"id": server_id(at, index), "name": name, "status": status, "flavor": {"id": "f1"}, "metadata": self.labels})
                };
                let page: Vec<_> = self
                    .servers()
                    .skip(from)
                    .take(SERVERS_PER_PAGE)
                    .map(server)
                    .collect();
                let next = json!({"rel": "next", "href": format!("{}/nova/servers/detail?marker={}", request.origin(), from + page.len())});
                json!({"servers_links": Vec::from_iter((page.len() == SERVERS_PER_PAGE).then_some(next)), "servers": page})
            }
            ["flavors", "detail"] => json!({"flavors": [self.flavor]}),
            ["flavors", "f1", "os-extra_specs"] => {
                json!({"extra_specs": self.flavor["extra_specs"]})
            }
            ["os-server-groups"] => {
                let members: Vec<_> = self
                    .servers()
                    .filter(|(at, ..)| *at == 0)
                    .map(|(at, index, _)| server_id(at, index))
                    .collect();
                json!({"server_groups": [{"name": "workers", "members": members}]})
            }
            ["os-quota-sets", "p1", "detail"] => {
                let used = |name: &str| {
                    self.costs()
                        .iter()
                        .find(|(its, _)| *its == name)
                        .map_or(0, |(_, cost)| cost * self.in_use())
                };
                let entry = |(name, limit): (&&'static str, &i64)| {
                    (
                        *name,
                        json!({"limit": limit, "in_use": used(name), "reserved": 0}),
                    )
                };
                json!({"quota_set": self.limits.iter().map(entry).collect::<BTreeMap<_, _>>()})
            }
            _ => return None,
        })
    }
}
