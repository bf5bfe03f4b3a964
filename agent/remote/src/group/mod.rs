//! Reads a Magnum cluster into [`plimsoll_core::group::Cluster`], and carries out what was decided.
//! A pass goes Magnum, Heat, Nova, Kubernetes, quota: a server made meanwhile is then counted
//! twice, never missed. It costs requests by group and by page, not by member.

mod api;
mod door;
mod drain;
mod lease;
mod leave;
mod magnum;
mod nodes;
mod nova;
mod quota;
mod stack;

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use futures_util::{StreamExt, stream};
use plimsoll_core::group::{Cluster, Driver, Flavor, Member, Status};
use plimsoll_core::{Failure, Reason};

pub use self::door::Door;
pub use self::drain::Drain;
pub use self::lease::Lease;
use self::magnum::Draft;
use self::nova::Servers;
use crate::kube::Kube;
use crate::openstack::Session;

const PARALLEL_READS: usize = 8;

/// One cluster of one cloud.
pub struct Cloud {
    session: Session,
    uuid: String,
    takes_zero: AtomicBool,
    memory: Mutex<Memory>,
}

/// What is slow to ask and never, or hardly ever, changes.
#[derive(Default)]
struct Memory {
    /// By the catalog's URL.
    versioned: HashMap<String, String>,
    stack_names: HashMap<String, String>,
    flavors: HashMap<String, (Instant, Flavor)>,
    /// When each unanswered leave deployment was first seen.
    leaving_since: HashMap<String, Instant>,
}

pub struct Snapshot {
    pub cluster: Cluster,
    /// Why no member has its Node.
    pub nodes_unread: Option<Failure>,
}

impl Cloud {
    /// Finds the cluster by name or UUID.
    pub async fn open(session: Session, cluster: &str) -> Result<Self, Failure> {
        let mut cloud = Self {
            session,
            uuid: cluster.to_owned(),
            takes_zero: true.into(),
            memory: Mutex::default(),
        };
        if let Some(uuid) = cloud.cluster().await?["uuid"].as_str() {
            cloud.uuid = uuid.to_owned();
        }
        Ok(cloud)
    }

    pub fn uuid(&self) -> &str {
        &self.uuid
    }

    /// With a `focus`, leaves out the other groups that cannot have servers on order.
    pub async fn read(
        &self,
        focus: Option<&str>,
        kube: Option<&Kube>,
    ) -> Result<Snapshot, Failure> {
        let mut listing = self.list_groups().await?;
        let driver = self.driver(&listing.cluster).await?;
        let all_names: Vec<_> = listing
            .groups
            .iter()
            .map(|draft| draft.group.name.clone())
            .collect();
        listing.groups.retain(|Draft { group, .. }| {
            focus.is_none_or(|name| name == group.name)
                || driver != Driver::Heat
                || !group.status.is_quiet()
        });
        let reads = std::mem::take(&mut listing.groups)
            .into_iter()
            .map(|draft| self.read_group(&listing, driver, draft));
        let mut drafts: Vec<Draft> = stream::iter(reads.collect::<Vec<_>>())
            .buffered(PARALLEL_READS)
            .collect()
            .await;

        let mut servers = self.servers().await;
        for draft in &mut drafts {
            match (&mut servers, driver) {
                (servers, Driver::Heat) => self.join_stack(draft, servers.as_mut().ok()).await,
                (Ok(servers), _) => draft.group.members = named_after(draft, &all_names, servers),
                (Err(failure), _) => draft.group.unread = Some(failure.clone()),
            }
        }
        let nodes_unread = match kube {
            Some(kube) => nodes::attach(kube, &mut drafts, servers.as_ref().ok())
                .await
                .err(),
            None => None,
        };
        for draft in &mut drafts {
            draft.group.reconcile(draft.stack_is_busy);
        }
        self.price(&listing.cluster, &mut drafts, servers.as_ref().ok())
            .await;
        let groups = drafts.into_iter().map(|draft| draft.group).collect();
        let name = api::text(&listing.cluster["name"]).to_owned();
        Ok(Snapshot {
            cluster: Cluster {
                uuid: self.uuid.clone(),
                name,
                takes_zero: self.takes_zero(),
                groups,
            },
            nodes_unread,
        })
    }

    async fn read_group(
        &self,
        listing: &magnum::Listing,
        driver: Driver,
        mut draft: Draft,
    ) -> Draft {
        draft.group.driver = driver;
        let mut read = Box::pin(self.detail(listing, &mut draft)).await;
        if read.is_ok() && driver == Driver::Heat {
            read = Box::pin(self.read_stack(&mut draft)).await;
        }
        // A stack that is still being made, or is being deleted, has no members to read.
        let is_expected = |failure: &Failure| {
            failure.reason == Reason::NotFound && matches!(draft.group.status, Status::Closed(_))
        };
        draft.group.unread = read.err().filter(|failure| !is_expected(failure));
        draft
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Both Cluster API drivers name a server `<stack_id>-<group>-<random>`. The longest group name
/// wins, so that `gpu` does not claim the servers of `gpu-large`.
fn named_after(draft: &Draft, groups: &[String], servers: &Servers) -> Vec<Member> {
    let prefix = |group: &str| format!("{}-{}-", draft.stack_id, nodes::sanitized(group));
    let ours = prefix(&draft.group.name);
    let rivals = groups
        .iter()
        .map(String::as_str)
        .chain(["control-plane"])
        .map(prefix);
    let rivals: Vec<_> = rivals.filter(|rival| rival.len() > ours.len()).collect();
    let is_ours =
        |name: &str| name.starts_with(&ours) && !rivals.iter().any(|rival| name.starts_with(rival));
    // Nova lists the newest first.
    servers
        .all()
        .rev()
        .filter(|server| is_ours(&server.name))
        .map(Member::of_server)
        .collect()
}
