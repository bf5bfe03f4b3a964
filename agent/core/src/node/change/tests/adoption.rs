//! `plimsoll adopt`, and a kubelet that another program joins.

use serde_json::json;

use super::ownership::kubeadm_node;
use super::sim::{CONTAINERD, DAEMON, KUBELET, Runtimes, Sim, reasons};
use crate::dice::Dice;
use crate::engine::Mode;
use crate::machine::{Action, Machine};
use crate::node::{Component, GenerationHistory, adopt};
use crate::{Failure, Reason};

const UNIT: &str = "/lib/systemd/system/kubelet.service";
const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
const BOOTSTRAP: &str = "/etc/kubernetes/bootstrap-kubelet.conf";
const HEADER: &str = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n";
const WAITS: &str = "\
kubelet = { wait_for_join = true, config.maxPods = 200 }
runtime.containerd.config.oom_score = -999
";

fn printed(sim: &Sim, with_secrets: bool) -> Result<String, Failure> {
    let adoption = adopt(sim, None, with_secrets, sim.options(Mode::DryRun))?;
    Ok(adoption.profile)
}

fn remove(sim: &Sim, path: &str) {
    let path = path.into();
    sim.clone().perform(&Action::Remove { path }).unwrap();
    sim.log();
}

/// As image-builder leaves it: the kubelet's unit names files that are not there yet.
fn node_before_join() -> Sim {
    let sim = Sim::new(Runtimes::Containerd);
    let flags =
        format!("--bootstrap-kubeconfig={BOOTSTRAP} --kubeconfig={KUBECONFIG} --config={KUBELET}");
    sim.put(
        UNIT,
        &format!("[Service]\nExecStart=/usr/bin/kubelet {flags}\n"),
    );
    sim.put(CONTAINERD, "version = 2\n");
    sim.start(&["containerd"]);
    sim
}

fn join(sim: &Sim) {
    sim.put(KUBELET, HEADER);
    sim.put(KUBECONFIG, "");
    sim.start(&["kubelet"]);
}

#[test]
fn the_kubelet_is_left_alone_until_its_join_is_over_and_is_then_adopted() {
    let sim = node_before_join();

    let waiting = sim.converge(WAITS, Mode::Apply).unwrap();
    assert_eq!(reasons(&waiting), "");
    assert!(waiting.awaits_join && waiting.files.contains(&KUBECONFIG.into()));
    assert!(sim.seen(Component::Containerd).contains("oom_score = -999"));
    assert!(sim.log().iter().all(|line| !line.contains("kubelet")));

    // It has written its kubeconfig, and has no certificate yet.
    sim.put(BOOTSTRAP, "");
    join(&sim);
    sim.assert_untouched(WAITS, "");

    sim.put("/var/lib/kubelet/pki/kubelet-client-current.pem", "");
    let joined = sim.converge(WAITS, Mode::Apply).unwrap();
    assert!(reasons(&joined).is_empty() && !joined.awaits_join);
    assert_eq!(sim.text(KUBELET), format!("{HEADER}maxPods: 200\n"));
    assert_eq!(sim.systemctl(), ["restart kubelet.service"]);

    // It stays adopted without the key.
    sim.assert_untouched(&WAITS.replace("wait_for_join = true,", ""), "");
}

#[test]
fn settings_that_waited_for_the_join_are_rolled_back_like_any_change() {
    let sim = node_before_join();
    let bad = "kubelet = { wait_for_join = true, config.clusterDomain = 'exits' }";
    assert_eq!(sim.apply(bad), "");

    join(&sim);
    assert_eq!(sim.apply(bad), "RolledBack");
    assert_eq!(sim.seen(Component::Kubelet), HEADER);

    sim.log();
    sim.assert_untouched(bad, "RolledBack");
    assert_eq!(GenerationHistory::load(&sim).unwrap().current, Some(1));
}

#[test]
fn a_kubelet_that_is_being_joined_again_keeps_its_keys() {
    let sim = node_before_join();
    join(&sim);
    assert_eq!(sim.apply(WAITS), "");

    remove(&sim, KUBECONFIG);
    sim.assert_untouched(WAITS, "");

    sim.put(KUBECONFIG, "");
    sim.assert_untouched(WAITS, "");
    assert_eq!(sim.apply("kubelet.wait_for_join = true"), "");
    assert_eq!(sim.text(KUBELET), HEADER);
}

#[test]
fn a_node_that_plimsoll_set_up_keeps_its_defaults_whatever_a_later_profile_says() {
    for key in ["adopt", "wait_for_join"] {
        let sim = Sim::running(Runtimes::Containerd);

        let profile = format!("kubelet.{key} = true");
        let done = sim.converge(&profile, Mode::Apply).unwrap();

        assert!(
            done.warnings
                .iter()
                .any(|it| it.code == Reason::CannotAdopt)
        );
        assert!(sim.log().is_empty());
    }
}

#[test]
fn a_runtime_that_is_stopped_and_serves_no_kubelet_is_not_adopted() {
    let sim = kubeadm_node();
    let unit = "[Service]\nExecStart=/usr/bin/dockerd -H fd://\n";
    sim.put("/lib/systemd/system/docker.service", unit);
    sim.put(DAEMON, r#"{"log-driver": "journald"}"#);
    assert!(!printed(&sim, false).unwrap().contains("docker"));

    sim.start(&["docker"]);
    assert!(printed(&sim, false).unwrap().contains("journald"));
}

#[test]
fn a_secret_that_plimsoll_wrote_is_neither_printed_unasked_nor_dropped() {
    let sim = kubeadm_node();
    let login = "registries.'images.example' = { username = 'a', password = 'hunter2' }";
    assert_eq!(sim.apply(login), "");
    sim.log();

    let refusal = printed(&sim, false).unwrap_err();
    assert_eq!(refusal.reason, Reason::CannotAdopt);
    assert!(refusal.message.contains("--with-secrets"), "{refusal}");

    sim.assert_untouched(&printed(&sim, true).unwrap(), "");
}

/// Each with a word that a profile of the node must hold.
type Choices = &'static [(&'static str, &'static str)];

const KUBELET_KEYS: Choices = &[
    ("maxPods: 250\n", "maxPods"),
    ("syncFrequency: 0s\n", ""),
    (
        "evictionHard: {memory.available: 1Gi}\n",
        "memory.available",
    ),
    ("kubeReserved:\n  cpu: 100m  # by hand\n", "100m"),
    ("clusterDNS: [10.96.0.10]\n", "10.96.0.10"),
    (
        "logging: {options: {json: {}}, verbosity: 0}\n",
        "verbosity",
    ),
    ("memoryThrottlingFactor: 0.8\n", "0.8"),
    ("staticPodURLHeader: {Authorization: [hunter2]}\n", ""),
    (
        "registerWithTaints: [{key: a, effect: NoSchedule, timeAdded: null}]\n",
        "",
    ),
    ("clusterDomain: ''\n", "clusterDomain"),
];
const KUBELET_FLAGS: Choices = &[
    (" --v 2", "v = 2"),
    (" --max-pods=060", "\"060\""),
    (" --node-labels=a=1 --node-labels=b=2", "kubectl label"),
    (" --rotate-certificates", "rotate-certificates = true"),
    (" --hostname-override=%H", ""),
    (" --node_ip=192.0.2.7", "node-ip"),
    (" --system-reserved=cpu=50m,memory=1Gi", "cpu=50m"),
    (" --cloud-provider=", "cloud-provider"),
];
const CONTAINERD_LAYOUTS: [(&str, &str); 3] = [
    ("", "cri"),
    ("", "'io.containerd.grpc.v1.cri'"),
    ("version = 2\n", "'io.containerd.grpc.v1.cri'"),
];
const CONTAINERD_KEYS: Choices = &[
    ("oom_score = -999\n", "oom_score"),
    ("debug.level = 'warn'\n", "warn"),
    ("imports = ['conf.d/*.toml']\n", ""),
    ("plugins.CRI.sandbox_image = 'a.example/pause:3'\n", ""),
    (
        "plugins.CRI.containerd.runtimes.runc.options.SystemdCgroup = false\n",
        "",
    ),
    (
        "plugins.CRI.registry.configs.'a.example'.auth.password = 'hunter2'\n",
        "",
    ),
    (
        "stream_processors.a = { path = 'a', env = ['A_TOKEN=hunter2'] }\n",
        "",
    ),
];
const DOCKER_FLAGS: Choices = &[
    (" -H fd://", "fd://"),
    (" --label a=1 --label b=2", "b=2"),
    (" --iptables=false", "iptables"),
    (" --https-proxy=user:hunter2@proxy.example:3128", ""),
];
/// What plimsoll may have been told before.
const EARLIER_PROFILES: Choices = &[
    ("kubelet.config.podPidsLimit = 4096\n", ""),
    ("kubelet.flags.runtime-cgroups = '/a'\n", ""),
    ("kubelet.remove_flags = ['v']\n", ""),
    ("kernel.sysctl.net.ipv4.ip_forward = 1\n", ""),
    (
        "runtime.containerd.config.metrics.address = '127.0.0.1:1338'\n",
        "",
    ),
    ("runtime.sandbox_image = 'b.example/pause:4'\n", ""),
    (
        "registries.'docker.io'.mirrors = ['https://mirror.example']\n",
        "",
    ),
    (
        "proxy = { https = 'http://proxy.example:3128', no_proxy = ['a'] }\n",
        "",
    ),
];

/// Builds a node from a seed, and notes what its profile must mention.
struct RandomNode {
    dice: Dice,
    expected: Vec<&'static str>,
}

impl RandomNode {
    fn some_of(&mut self, choices: Choices) -> String {
        let mut text = String::new();
        for (choice, word) in choices {
            if self.dice.one_in(2) {
                text += choice;
                self.expected.push(word);
            }
        }
        text
    }

    fn build(&mut self) -> Sim {
        let runtimes = self.dice.pick(&[Runtimes::Containerd, Runtimes::Docker]);
        let mut sim = Sim::new(runtimes);
        sim.docker_version = "26.1";
        self.add_kubelet(&sim);

        let (version, plugin) = self.dice.pick(&CONTAINERD_LAYOUTS);
        let keys = self.some_of(CONTAINERD_KEYS).replace("CRI", plugin);
        sim.put(CONTAINERD, &format!("{version}{keys}"));
        let import = format!("{version}plugins.{plugin}.max_concurrent_downloads = 9\n");
        sim.put("/etc/containerd/conf.d/a.toml", &import);

        if runtimes == Runtimes::Docker {
            let flags = self.some_of(DOCKER_FLAGS);
            let unit = format!("[Service]\nExecStart=/usr/bin/dockerd{flags}\n");
            sim.put("/lib/systemd/system/docker.service", &unit);

            let daemon = json!({"log-opts": {"max-size": "10m"}, "mtu": 1400});
            sim.put(DAEMON, &daemon.to_string());
            sim.start(&["docker"]);
        }
        sim.start(&["containerd", "kubelet"]);
        sim
    }

    fn add_kubelet(&mut self, sim: &Sim) {
        let mut flags = format!(" --kubeconfig={KUBECONFIG}{}", self.some_of(KUBELET_FLAGS));
        if !self.dice.one_in(4) {
            flags += &format!(" --config {KUBELET}");
            sim.put(KUBELET, &format!("{HEADER}{}", self.some_of(KUBELET_KEYS)));
        }
        if self.dice.one_in(3) {
            flags += " --config-dir=/etc/kubelet.d";
            let of_main_file = self.expected.len();
            let keys = self.some_of(KUBELET_KEYS);

            // A drop-in's keys are left out, also where the main file has them too.
            let left_out = self.expected.split_off(of_main_file);
            self.expected.retain(|word| !left_out.contains(word));
            sim.put("/etc/kubelet.d/a.conf", &format!("{HEADER}{keys}"));
        }

        let unit = format!("[Service]\nExecStart=/usr/bin/kubelet{flags}\n");
        sim.put(UNIT, &unit);
        sim.put(KUBECONFIG, "");
        if self.dice.one_in(2) {
            let checkpoint = "/var/lib/kubelet/cpu_manager_state";
            sim.put(checkpoint, r#"{"policyName":"none"}"#);
        }
    }
}

/// Says whether the node passed `check`, and so whether a pass went ahead on it.
fn adopt_random_node(seed: u64) -> bool {
    let mut random = RandomNode {
        dice: Dice(seed),
        expected: Vec::new(),
    };
    let sim = random.build();

    // Half have met plimsoll already, which adopted them or set them up.
    let is_known = seed % 2 == 1 && sim.apply(&random.some_of(EARLIER_PROFILES)).is_empty();
    let is_sound = is_known || sim.dry_run("kubelet.adopt = true").is_empty();
    sim.log();

    let profile = printed(&sim, false).unwrap_or_else(|it| panic!("seed {seed}: {it}"));
    assert!(!profile.contains("hunter2"), "seed {seed}: {profile}");
    for word in random.expected.iter().filter(|_| !is_known) {
        // A flag for the same setting wins over the file's key.
        let is_overridden = *word == "maxPods" && profile.contains("max-pods");
        let is_there = profile.contains(word) || is_overridden;
        assert!(is_there, "seed {seed}: no {word} in {profile}");
    }

    for profile in [profile, printed(&sim, true).unwrap()] {
        let done = sim.converge(&profile, Mode::Apply).unwrap();
        let failures: Vec<_> = done.failures().collect();
        assert!(
            failures.is_empty() || !is_sound,
            "seed {seed}: {failures:?}"
        );
        assert_eq!(sim.log(), [""; 0], "seed {seed}: {profile}");
    }
    is_sound
}

/// `PLIMSOLL_SEED` sets the first seed, and `PLIMSOLL_CASES` how many there are.
#[test]
fn the_profile_of_any_node_changes_nothing_on_it_and_holds_no_secret() {
    let [first, count] = [("PLIMSOLL_SEED", 0), ("PLIMSOLL_CASES", 60)].map(|(name, default)| {
        std::env::var(name).map_or(default, |text| text.parse::<u64>().unwrap())
    });

    let sound = (first..first + count).filter(|seed| adopt_random_node(*seed));
    let sound = sound.count() as u64;

    assert!(sound >= count / 2, "only {sound} nodes passed the checks");
}
