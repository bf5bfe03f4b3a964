//! `fleet serve`: follows every Node, plans a round, and carries it out, while it holds the Lease.
//! All that it knows is on the Nodes, so on losing the Lease it simply stands for election again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use plimsoll_core::fleet::{self, FleetNode, FleetStep, GrantPhase, RolloutPolicy};
use plimsoll_core::text::printable;
use plimsoll_core::{Failure, Reason};
use plimsoll_remote::kube::{Drain, Kube, NodeSource, NodeWatch};

use super::{read_nodes, write_grant};
use crate::controller::election::Election;
use crate::controller::signals::StopSignals;

const LEASE: &str = "plimsoll-rollout";
const BUSY_INTERVAL: Duration = Duration::from_secs(3);
const IDLE_INTERVAL: Duration = Duration::from_secs(20);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);
/// It rests this many times as long as a round took, so that a large fleet is listed less often.
const REST_FACTOR: u32 = 4;

struct RoundSummary {
    is_moving: bool,
    /// A canary is soaking, or this round may have begun that. If it failed and recovered while the
    /// watch was dead, it would pass for sound, so the next round does not use the watch's copy.
    may_be_soaking: bool,
    /// What is in the rollout's way.
    obstacles: Vec<String>,
}

/// Runs until a signal comes.
pub async fn run(kube: &Arc<Kube>, policy: &RolloutPolicy) -> Result<(), Failure> {
    let mut signals = StopSignals::listen()?;
    let mut election = Election::new(kube, LEASE);

    loop {
        tokio::select! {
            lost = election.lead(Box::pin(lead(kube, policy))) => log(&lost.message),
            () = signals.received() => break,
        }
    }

    election.resign().await;
    Ok(())
}

/// Never returns: whatever fails in one round is tried again in the next.
async fn lead(kube: &Arc<Kube>, policy: &RolloutPolicy) -> Failure {
    let watch = NodeWatch::start(kube.clone(), None);
    let mut source = NodeSource::ApiServer(kube);
    let mut known_obstacles = Vec::new();
    loop {
        let began = Instant::now();
        let summary = match round(kube, source, policy).await {
            Ok(summary) => summary,
            Err(failure) => RoundSummary {
                is_moving: true,
                may_be_soaking: true,
                obstacles: vec![failure.message],
            },
        };
        source = if summary.may_be_soaking {
            NodeSource::ApiServer(kube)
        } else {
            NodeSource::Watch(&watch, kube)
        };

        // Each is logged once for as long as it stays true.
        for obstacle in &summary.obstacles {
            if !known_obstacles.contains(obstacle) {
                log(obstacle);
            }
        }
        known_obstacles = summary.obstacles;

        let shortest = if summary.is_moving {
            BUSY_INTERVAL
        } else {
            IDLE_INTERVAL
        };
        let rest = began.elapsed() * REST_FACTOR;
        tokio::time::sleep(rest.clamp(shortest, LONGEST_INTERVAL)).await;
    }
}

async fn round(
    kube: &Kube,
    source: NodeSource<'_>,
    policy: &RolloutPolicy,
) -> Result<RoundSummary, Failure> {
    // A copy that is behind could hide a node that is out of service, so steps need a fresh list.
    let is_copy = matches!(source, NodeSource::Watch(watch, _) if watch.has_copy());
    let mut nodes = read_nodes(source).await?;
    if is_copy && !fleet::plan_round(&nodes, policy, Timestamp::now()).is_empty() {
        nodes = read_nodes(NodeSource::ApiServer(kube)).await?;
    }

    let now = Timestamp::now();
    let steps = fleet::plan_round(&nodes, policy, now);
    let is_moving = !steps.is_empty() || nodes.iter().any(FleetNode::is_granted);
    let may_be_soaking = !steps.is_empty() || nodes.iter().any(FleetNode::is_soaking);

    let mut obstacles = fleet::waits(&nodes, policy, now);
    for (node, failure) in fleet::halts(&nodes) {
        obstacles.push(format!(
            "halted by {node}: {failure}; `plimsoll fleet resume` goes on without it"
        ));
    }

    for (index, step) in steps {
        match take_step(kube, &nodes[index], step).await {
            Ok(pods) => obstacles.extend(pods),
            // The next round reads the Node again.
            Err(failure) if failure.reason == Reason::Conflict => {}
            Err(failure) => obstacles.push(failure.message),
        }
    }
    Ok(RoundSummary {
        is_moving,
        may_be_soaking,
        obstacles,
    })
}

/// Gives the pods that hold up a drain.
async fn take_step(kube: &Kube, node: &FleetNode, step: FleetStep) -> Result<Vec<String>, Failure> {
    let (grant, cordon) = match step {
        FleetStep::Write { grant, cordon } => (grant, cordon),
        FleetStep::Drain { then } => {
            let pods = Drain::new(kube).round(&[&node.name]).await?;
            if !pods.is_empty() {
                return Ok(pods);
            }
            (Some(then), None)
        }
    };
    write_grant(kube, node, grant.as_ref(), cordon).await?;

    let done = match grant.as_ref().map(|grant| &grant.phase) {
        None => "released",
        Some(GrantPhase::Draining) => "draining",
        Some(GrantPhase::Granted) => "granted",
        Some(GrantPhase::Soaking(_)) => "soaking",
        Some(GrantPhase::Halted(_)) => "halted",
        Some(GrantPhase::Excused) => "left out",
    };
    let change = grant.as_ref().map(|grant| &grant.change);
    tracing::info!(change, cordon, "{}: {done}", node.name);
    Ok(Vec::new())
}

fn log(line: &str) {
    tracing::info!("{}", printable(line));
}
