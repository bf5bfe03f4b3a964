//! The simulated node's pods, its API server and its boots.
//!
//! | A value that holds | Means that |
//! |---|---|
//! | `no-sandbox` | no pod starts |
//! | `no-container` | (containerd) sandboxes start, but no container does |
//! | `no-network` | (containerd) only pods on the host's network start |
//! | `leftover` | the program exits after a boot, until it has once run without this value |
//! | `until-boot` | (containerd) no pod starts after a boot |

use std::path::Path;
use std::time::Duration;

use serde_json::Value;

use super::sim::{Runtimes, Sim};
use crate::capacity::HugePages;
use crate::machine::{Files, Machine, Verb};
use crate::node::{BoundPod, BoundPods, Component, Generation, GenerationHistory, Sandbox};
use crate::{Failure, Reason};

pub const MANIFEST: &str = "/etc/kubernetes/manifests/plimsoll-proof.json";
pub const PAUSE: &str = "localhost/pause:1";
pub const NETWORK_NAMESPACES: &str = "/proc/sys/user/max_net_namespaces";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// By default the node has no image, so no pod is tried on it.
#[derive(Default)]
pub struct Pods {
    pub images: Vec<&'static str>,
    pub sandboxes: Vec<Sandbox>,
    /// What the API server answers. `None` while it is down.
    pub bound: Option<BoundPods>,
    /// What it says of the Node's capacity.
    pub counted_huge_pages: Option<Vec<HugePages>>,
    /// The API server goes down when a program next reads this text.
    pub api_fails_on: Option<&'static str>,
    /// Whatever the configuration says, no pod starts.
    pub is_broken: bool,
    /// The same, until a program is restarted.
    pub needs_restart: bool,
    /// Whatever the configuration says, the programs exit until the clock reads this.
    pub exits_until: Duration,
    /// How many of the next calls to remove a sandbox fail.
    pub failing_removals: u32,
    /// Whether each pod that was asked for was on the host's network.
    pub tried: Vec<bool>,
    /// `systemctl reboot` has been run.
    pub is_going_down: bool,
    /// The pod that the manifest asks for.
    wanted: Option<String>,
    has_booted: bool,
    lacks_leftover: bool,
}

impl Sim {
    /// Converged and joined, with the pause image and three pods of 500 millicores.
    pub fn worker() -> Self {
        let sim = Self::new(Runtimes::Containerd);
        sim.put(BOOT_ID, "first");
        sim.put(NETWORK_NAMESPACES, "1000");
        sim.put("/etc/kubernetes/kubelet.conf", "");
        assert_eq!(sim.apply(""), "");

        let mut pods = sim.pods.borrow_mut();
        let mut bound = BoundPods::default();
        for name in ["a", "b", "c"] {
            pods.sandboxes.push(sandbox(name));
            bound.pods.push(BoundPod {
                name: name.into(),
                requests: [500, 1 << 30, 0],
            });
        }
        pods.bound = Some(bound);
        pods.images = vec![PAUSE];
        drop(pods);

        sim.put("/sys/fs/cgroup/kubepods.slice/cgroup.events", "populated 1");
        sim.log();
        sim
    }

    /// Every program starts again, on the files as they are.
    pub fn reboot(&self) {
        self.put(BOOT_ID, &format!("{}+", self.text(BOOT_ID)));
        for component in [Component::Containerd, Component::Kubelet] {
            self.control(Verb::Restart, component);
        }

        let mut pods = self.pods.borrow_mut();
        pods.has_booted = true;
        pods.lacks_leftover = self.seen(Component::Kubelet).contains("leftover");
        pods.tried.clear();
        self.log();
    }

    pub fn last_generation(&self) -> Generation {
        let mut history = GenerationHistory::load(self).unwrap();
        history.generations.pop().unwrap()
    }

    /// Asserts that only the user's own pods are there.
    #[track_caller]
    pub fn assert_no_trace(&self) {
        assert!(!self.exists(Path::new(MANIFEST)).unwrap());

        let pods = self.pods.borrow();
        let names: Vec<&str> = pods.sandboxes.iter().map(|it| &*it.pod_name).collect();
        assert_eq!(names, ["a", "b", "c"]);
    }

    pub(super) fn lacks_leftover(&self, config: &str) -> bool {
        self.pods.borrow().lacks_leftover && config.contains("leftover")
    }

    pub(super) fn api_server(&self) -> Option<BoundPods> {
        let pods = self.pods.borrow();
        let has_failed = pods
            .api_fails_on
            .is_some_and(|text| self.configs().contains(text));
        pods.bound.clone().filter(|_| !has_failed)
    }

    pub(super) fn network_status(&self) -> Result<(), Failure> {
        if self.configs().contains("no-network") {
            return Err(Failure::new(Reason::Unhealthy, "no network"));
        }
        Ok(())
    }

    /// What the kubelet logs, anew every 12 s, of a pod that has not started.
    pub(super) fn pod_errors(&self) -> String {
        let Some(name) = &self.pods.borrow().wanted else {
            return String::new();
        };
        let tries = self.elapsed().as_secs() / 12;
        format!(
            "E{tries} 1 a.go:1] \"Error syncing pod, skipping\" err=\"no way\" pod=\"{name}\"\n"
        )
    }

    /// Does what the kubelet would about the manifest. While its API server is down, it stops no
    /// pod.
    pub(super) fn sync_pods(&self) {
        let manifest = self.read(Path::new(MANIFEST)).unwrap();
        let pod: Value = manifest.map_or(Value::Null, |it| serde_json::from_slice(&it).unwrap());
        let wanted = pod["metadata"]["name"].as_str().map(String::from);
        let has_api = self.api_server().is_some();
        let on_host = pod["spec"]["hostNetwork"] == true;
        let configs = self.configs();

        let mut pods = self.pods.borrow_mut();
        pods.lacks_leftover &= configs.contains("leftover");
        if pods.wanted == wanted {
            return;
        }

        let last = std::mem::replace(&mut pods.wanted, wanted.clone());
        if has_api {
            pods.sandboxes
                .retain(|it| Some(&it.pod_name) != last.as_ref());
        }
        let Some(name) = wanted else {
            return;
        };

        pods.tried.push(on_host);
        let image = pod["spec"]["containers"][0]["image"].as_str().unwrap();
        let is_broken = pods.is_broken
            || pods.needs_restart
            || self.text(NETWORK_NAMESPACES).trim() == "0"
            || configs.contains("no-sandbox")
            || (pods.has_booted && configs.contains("until-boot"));
        let has_network = on_host || (has_api && !configs.contains("no-network"));
        if !is_broken && has_network && pods.images.contains(&image) {
            pods.sandboxes.push(sandbox(&name));
        }
    }

    fn configs(&self) -> String {
        let runc = self.read_text(Path::new("/opt/plimsoll/runc/current/bin/runc"));
        let daemons = self.seen(Component::Containerd) + &self.seen(Component::Kubelet);
        let kernel = self.read_text(Path::new("/proc/cmdline"));
        daemons + &runc.unwrap().unwrap_or_default() + &kernel.unwrap().unwrap_or_default()
    }
}

fn sandbox(name: &str) -> Sandbox {
    Sandbox {
        id: name.into(),
        pod_name: name.into(),
        pod_uid: name.into(),
        is_ready: true,
    }
}
