//! 5,000 members in 50 groups behind the paging fake: what a call costs, and what a refresh costs.
//! `cargo bench --bench group`; `PLIMSOLL` names another binary to measure.
#![allow(clippy::unwrap_used, dead_code)]

#[path = "../fakes"]
mod fakes {
    pub mod autoscaler;
    pub mod http;
    pub mod openstack;
}

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use fakes::autoscaler::{Authority, Client, FLAGS, Serving};
use fakes::openstack::{Cloud, Group, RUNNING, server_id};
use plimsoll_proto::externalgrpc::{
    Deletion, Empty, GroupQuery, NodeQuery, NodeReference, SizeChange,
};

const GROUPS: usize = 50;
const MEMBERS: usize = 100;
const LOOPS: usize = 10;

/// How long each call took, by its name.
#[derive(Default)]
struct Timings(BTreeMap<&'static str, Vec<Duration>>);

impl Timings {
    async fn time<T>(
        &mut self,
        name: &'static str,
        call: impl Future<Output = Result<T, tonic::Status>>,
    ) {
        let began = Instant::now();
        call.await.unwrap();
        self.0.entry(name).or_default().push(began.elapsed());
    }

    fn print(mut self) {
        let all = self.0.values().flatten().copied().collect();
        self.0.insert("all", all);

        println!(
            "{:18} {:>6} {:>8} {:>8} {:>8}",
            "call", "count", "p50 ms", "p99 ms", "max ms"
        );
        for (name, mut times) in self.0 {
            times.sort();
            let count = times.len();
            let [median, p99, max] = [50, 99, 100].map(|part| percentile_ms(&times, part));
            println!("{name:18} {count:6} {median:8.2} {p99:8.2} {max:8.2}");
        }
    }
}

fn percentile_ms(sorted: &[Duration], percent: usize) -> f64 {
    let rank = (sorted.len() * percent).div_ceil(100);
    sorted[rank - 1].as_secs_f64() * 1000.0
}

fn node(group: usize, index: usize) -> NodeReference {
    NodeReference {
        provider_id: format!("openstack:///{}", server_id(group, index as u32)),
        ..Default::default()
    }
}

/// One loop of the autoscaler, with ten writes. Its `Refresh` starts a read that the other calls
/// compete with.
async fn autoscale(client: &mut Client, names: &[String], turn: usize, timings: &mut Timings) {
    timings.time("Refresh", client.refresh(Empty {})).await;
    let call = client.node_groups(Empty {});
    timings.time("NodeGroups", call).await;

    for (at, id) in names.iter().enumerate() {
        read_group(client, at, id, timings).await;
        if at % 10 == turn % 10 {
            replace_node(client, id, node(at, turn), timings).await;
        }
    }
}

async fn read_group(client: &mut Client, at: usize, id: &str, timings: &mut Timings) {
    for index in 0..MEMBERS {
        let node = Some(node(at, index));
        let call = client.node_group_for_node(NodeQuery { node });
        timings.time("NodeGroupForNode", call).await;
    }

    let query = GroupQuery { id: id.into() };
    let call = client.node_group_target_size(query.clone());
    timings.time("TargetSize", call).await;
    let call = client.node_group_nodes(query.clone());
    timings.time("Nodes", call).await;
    let call = client.node_group_template_node_info(query);
    timings.time("TemplateNodeInfo", call).await;
}

async fn replace_node(client: &mut Client, id: &str, node: NodeReference, timings: &mut Timings) {
    let call = client.node_group_increase_size(SizeChange {
        id: id.into(),
        delta: 1,
    });
    timings.time("IncreaseSize", call).await;

    let call = client.node_group_delete_nodes(Deletion {
        id: id.into(),
        nodes: vec![node],
    });
    timings.time("DeleteNodes", call).await;
}

/// The cloud, and the names of its groups.
fn large_cloud() -> (Cloud, Vec<String>) {
    let cloud = Cloud::start(&[RUNNING; MEMBERS], 0);
    let mut world = cloud.world();
    for at in 1..GROUPS {
        let name = format!("group-{at}");
        world.groups.push(Group::new(&name, &[RUNNING; MEMBERS]));
    }
    world.leave_room(500);

    // Each server repeats these, which makes it about as large as a real Nova's.
    let padding = (0..40).map(|key| (format!("padding-{key}"), "x".repeat(30)));
    world.labels = padding.collect();

    let names = world.groups.iter().map(|it| it.name.clone()).collect();
    drop(world);
    (cloud, names)
}

fn serve(cloud: &Cloud, home: &Path) -> Serving {
    let binary = std::env::var("PLIMSOLL").unwrap_or(env!("CARGO_BIN_EXE_plimsoll").into());
    let mut command = Command::new(binary);
    command
        .env_clear()
        .current_dir(home)
        .args(["group", "serve", "demo", "--state-dir", "state"])
        .args(FLAGS.split(' '));

    cloud.log_in(&mut command);
    Serving::start(&mut command)
}

/// The position, among all the cloud's requests, at which each refresh began.
fn refresh_starts(cloud: &Cloud) -> Vec<usize> {
    let requests = cloud.server.requests();
    (0..requests.len())
        .filter(|at| requests[*at].path.ends_with("/clusters/c1"))
        .collect()
}

fn peak_memory(serving: &Serving) -> String {
    let status = std::fs::read_to_string(format!("/proc/{}/status", serving.child.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    peak.unwrap().trim().to_owned()
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (cloud, names) = large_cloud();
    let home = tempfile::tempdir().unwrap();
    let authority = Authority::new();
    authority.install(home.path());

    let serving = serve(&cloud, home.path());
    let identity = Some(authority.issue(4000));
    let mut client = serving.connect(&authority, identity).await.unwrap();

    while refresh_starts(&cloud).len() < 3 {
        let _ = client.refresh(Empty {}).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    let starts = refresh_starts(&cloud);

    let mut timings = Timings::default();
    for turn in 0..LOOPS {
        autoscale(&mut client, &names, turn, &mut timings).await;
    }

    timings.print();
    println!("peak memory: {}", peak_memory(&serving));
    println!(
        "requests: {} for the first refresh, then {}",
        starts[1] - starts[0],
        starts[2] - starts[1]
    );
    println!("resizes sent meanwhile: {}", cloud.resizes().len());
}
