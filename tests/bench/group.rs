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
}

fn node(group: usize, index: usize) -> NodeReference {
    NodeReference {
        provider_id: format!("openstack:///{}", server_id(group, index as u32)),
        ..Default::default()
    }
}

/// One loop of the autoscaler, with ten writes. Its `Refresh` starts a read that the other calls compete with.
async fn autoscale(client: &mut Client, names: &[String], turn: usize, timings: &mut Timings) {
    timings.time("Refresh", client.refresh(Empty {})).await;
    timings
        .time("NodeGroups", client.node_groups(Empty {}))
        .await;
    for (at, id) in names.iter().enumerate() {
        for index in 0..MEMBERS {
            timings
                .time(
                    "NodeGroupForNode",
                    client.node_group_for_node(NodeQuery {
                        node: Some(node(at, index)),
                    }),
                )
                .await;
        }
        timings
            .time(
                "TargetSize",
                client.node_group_target_size(GroupQuery { id: id.clone() }),
            )
            .await;
        timings
            .time(
                "Nodes",
                client.node_group_nodes(GroupQuery { id: id.clone() }),
            )
            .await;
        timings
            .time(
                "TemplateNodeInfo",
                client.node_group_template_node_info(GroupQuery { id: id.clone() }),
            )
            .await;
        if at % 10 == turn % 10 {
            timings
                .time(
                    "IncreaseSize",
                    client.node_group_increase_size(SizeChange {
                        id: id.clone(),
                        delta: 1,
                    }),
                )
                .await;
            timings
                .time(
                    "DeleteNodes",
                    client.node_group_delete_nodes(Deletion {
                        id: id.clone(),
                        nodes: vec![node(at, turn)],
                    }),
                )
                .await;
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let cloud = Cloud::start(&[RUNNING; MEMBERS], 0);
    let names: Vec<_> = {
        let mut world = cloud.world();
        world
            .groups
            .extend((1..GROUPS).map(|at| Group::new(&format!("group-{at}"), &[RUNNING; MEMBERS])));
        world.leave_room(500);
        // Each server repeats these, which makes it about as large as a real Nova's.
        world.labels = (0..40)
            .map(|key| (format!("padding-{key}"), "x".repeat(30)))
            .collect();
        world
            .groups
            .iter()
            .map(|group| group.name.clone())
            .collect()
    };
    let (home, authority) = (tempfile::tempdir().unwrap(), Authority::new());
    authority.install(home.path());
    let mut command =
        Command::new(std::env::var("PLIMSOLL").unwrap_or(env!("CARGO_BIN_EXE_plimsoll").into()));
    command
        .env_clear()
        .current_dir(home.path())
        .args(["group", "serve", "demo", "--state-dir", "state"])
        .args(FLAGS.split(' '));
    cloud.log_in(&mut command);
    let serving = Serving::start(&mut command);
    let mut client = serving
        .connect(&authority, Some(authority.issue(4000)))
        .await
        .unwrap();

    let refreshes = || {
        let requests = cloud.server.requests();
        (0..requests.len())
            .filter(|at| requests[*at].path.ends_with("/clusters/c1"))
            .collect::<Vec<_>>()
    };
    while refreshes().len() < 3 {
        let _ = client.refresh(Empty {}).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    let starts = refreshes();
    let mut timings = Timings::default();
    for turn in 0..LOOPS {
        autoscale(&mut client, &names, turn, &mut timings).await;
    }

    println!(
        "{:18} {:>6} {:>8} {:>8} {:>8}",
        "call", "count", "p50 ms", "p99 ms", "max ms"
    );
    timings
        .0
        .insert("all", timings.0.values().flatten().copied().collect());
    for (name, times) in &mut timings.0 {
        times.sort();
        let [median, p99, max] = [50, 99, 100]
            .map(|part| times[(times.len() * part).div_ceil(100) - 1].as_secs_f64() * 1000.0);
        println!(
            "{name:18} {:6} {median:8.2} {p99:8.2} {max:8.2}",
            times.len()
        );
    }
    let status = std::fs::read_to_string(format!("/proc/{}/status", serving.child.id())).unwrap();
    println!(
        "peak memory: {}",
        status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))
            .unwrap()
            .trim()
    );
    println!(
        "requests: {} for the first refresh, then {}",
        starts[1] - starts[0],
        starts[2] - starts[1]
    );
    println!("resizes sent meanwhile: {}", cloud.resizes().len());
}
