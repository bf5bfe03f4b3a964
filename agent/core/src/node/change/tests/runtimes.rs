//! Changes that depend on the runtime's release, its registries and its proxy.

use std::path::Path;

use super::sim::{CONTAINERD, DAEMON, NOTHING, Runtimes, Sim, profile, reasons};
use crate::engine::Mode;
use crate::machine::{Action, Attributes, Files, Machine};
use crate::node::change::record::NodeRecord;
use crate::node::{ConvergeOptions, ConvergeReport, ProfileScope, converge};

const CRI: &str = "[runtime.containerd.config.plugins.\"io.containerd.grpc.v1.cri\"]";
const HOSTS: &str = "/etc/containerd/certs.d/images.example/hosts.toml";
const MIRROR: &str = "[registries.\"images.example\"]\nmirrors = ['https://one.example']\n";

fn pass_on(sim: &Sim, release: &str, toml: &str, unattended: bool) -> ConvergeReport {
    let mut options = ConvergeOptions {
        unattended,
        ..sim.options(Mode::Apply)
    };
    options.versions.containerd = release.parse().ok();
    converge(&mut sim.clone(), &profile(toml), options).unwrap()
}

fn apply_on(sim: &Sim, release: &str, toml: &str) -> String {
    reasons(&pass_on(sim, release, toml, false))
}

fn restarts(sim: &Sim) -> Vec<String> {
    let mut told = sim.systemctl();
    told.retain(|line| line.contains("restart"));
    told
}

fn mode(sim: &Sim, path: &str) -> Option<u32> {
    sim.inspect(Path::new(path)).unwrap().map(|it| it.mode)
}

#[test]
fn another_driver_in_containerd_2_needs_a_drain_and_restarts_the_kubelet() {
    let mut sim = Sim::running(Runtimes::Containerd);
    let keep = "[kubelet.config]\ncgroupDriver = 'systemd'\n";
    let cgroupfs = format!("{keep}{CRI}\ncontainerd.runtimes.runc.options.SystemdCgroup = false");

    assert_eq!(apply_on(&sim, "2.1", &cgroupfs), "NeedsDrain");
    assert_eq!(sim.log(), NOTHING);

    sim.drained = true;
    assert_eq!(apply_on(&sim, "2.1", &cgroupfs), "");
    assert_eq!(
        restarts(&sim),
        ["restart containerd.service", "restart kubelet.service"]
    );
}

#[test]
fn a_path_that_is_not_there_is_refused_before_any_write() {
    let sim = Sim::running(Runtimes::Containerd);

    for (key, reason) in [
        ("cni.bin_dir = '/opt/none'", "MissingFile"),
        ("cni.conf_dir = '/opt/none'", "MissingFile"),
        (
            "containerd.runtimes.runc.base_runtime_spec = '/opt/none'",
            "MissingFile",
        ),
        (
            "containerd.runtimes.runc.options.BinaryName = '/opt/none'",
            "ProgramMissing",
        ),
        (
            "containerd.runtimes.runc.options.BinaryName = 'crun'",
            "ProgramMissing",
        ),
        (
            "containerd.runtimes.kata.runtime_type = 'io.containerd.kata.v2'",
            "ProgramMissing",
        ),
    ] {
        sim.assert_untouched(&format!("{CRI}\n{key}"), reason);
    }

    sim.put("/usr/local/bin/containerd-shim-kata-v2", "");
    let kata = "containerd.runtimes.kata.runtime_type = 'io.containerd.kata.v2'";
    // A network's own pods make the usual directory.
    let usual = "cni.bin_dir = '/opt/cni/bin'";
    assert_eq!(sim.apply(&format!("{CRI}\n{kata}\n{usual}")), "");
}

/// As if the last release had made the node's generations.
fn date_back(sim: &Sim) {
    let mut record = NodeRecord::load(sim, ProfileScope::Node).unwrap();
    record.owned.revision = 0;
    record.save(&mut sim.clone(), ProfileScope::Node).unwrap();
    sim.log();
}

#[test]
fn an_upgraded_agent_restarts_nothing_for_a_profile_that_the_last_release_did_not_apply() {
    let left_over = "kubelet.config.maxPods = 50";
    for (next, unattended) in [(left_over, false), ("kubelet.config.maxPods = 60", true)] {
        let sim = Sim::running(Runtimes::Containerd);
        date_back(&sim);

        for _ in 0..2 {
            assert_eq!(
                reasons(&pass_on(&sim, "1.7", left_over, true)),
                "NeedsDrain"
            );
            assert_eq!(sim.log(), NOTHING);
        }

        assert_eq!(reasons(&pass_on(&sim, "1.7", next, unattended)), "");
        assert_eq!(restarts(&sim), ["restart kubelet.service"]);
    }
}

#[test]
fn an_upgraded_agent_leaves_keys_where_the_last_release_put_them() {
    let toml = "[runtime]\nsandbox_image = 'images.example/pause:3'";
    let sim = Sim::new(Runtimes::Containerd);
    sim.put(CONTAINERD, "[plugins.cri]\nmax_concurrent_downloads = 3\n");

    // The last release wrote layout 1 for containerd 2 too, as this one does for 1.7.
    assert_eq!(apply_on(&sim, "1.7", toml), "");
    date_back(&sim);
    let written = sim.text(CONTAINERD);

    for _ in 0..2 {
        let done = pass_on(&sim, "2.1", toml, true);
        assert_eq!(reasons(&done), "");
        assert!(
            done.warnings
                .iter()
                .any(|it| it.fix == "run `plimsoll apply`")
        );
        assert_eq!(sim.log(), NOTHING);
    }

    sim.put(CONTAINERD, &written.replace("pause:3", "pause:2"));
    assert_eq!(reasons(&pass_on(&sim, "2.1", toml, true)), "");
    assert_eq!(sim.text(CONTAINERD), written);

    assert_eq!(apply_on(&sim, "2.1", toml), "");
    assert!(sim.text(CONTAINERD).contains("pinned_images"));
    sim.log();
    assert_eq!(reasons(&pass_on(&sim, "2.1", toml, true)), "");
    assert_eq!(sim.log(), NOTHING);
}

#[test]
fn only_the_first_mirror_restarts_containerd() {
    let sim = Sim::running(Runtimes::Containerd);
    assert_eq!(sim.apply(MIRROR), "");
    assert_eq!(restarts(&sim), ["restart containerd.service"]);

    let second = "[registries.\"other.example\"]\nmirrors = ['https://two.example']";
    assert_eq!(
        sim.apply(&format!("{}{second}", MIRROR.replace("one", "three"))),
        ""
    );
    assert!(sim.text(HOSTS).contains("three.example"));

    assert_eq!(sim.apply(second), "");
    assert_eq!(mode(&sim, HOSTS), None);
    assert_eq!(sim.systemctl(), NOTHING);
}

#[test]
fn a_rollback_leaves_no_directory_to_hide_the_default_registry() {
    let directory = "/etc/containerd/certs.d/images.example";
    let sim = Sim::running(Runtimes::Containerd);

    let bad = format!("kubelet.config.clusterDomain = 'exits'\n{MIRROR}");
    assert_eq!(sim.apply(&bad), "RolledBack");
    assert!(sim.log().iter().any(|line| line.contains(HOSTS)));
    assert_eq!(mode(&sim, directory), None);
}

#[test]
fn a_hosts_file_of_the_nodes_own_comes_back() {
    let sim = Sim::running(Runtimes::Containerd);
    let own = "server = 'https://images.example'\n";
    sim.put(HOSTS, own);

    assert_eq!(sim.apply(MIRROR), "");
    sim.put(HOSTS, "");
    assert_eq!(sim.apply(MIRROR), "");
    assert!(sim.text(HOSTS).contains("one.example"));

    assert_eq!(sim.apply(""), "");
    assert_eq!(sim.text(HOSTS), own);
}

#[test]
fn a_file_with_a_password_is_made_private_again_without_a_restart() {
    let sim = Sim::running(Runtimes::Containerd);
    let login = "[registries.\"images.example\"]\nusername = 'a'\npassword = 'hunter2'";
    assert_eq!(sim.apply(login), "");
    assert_eq!(mode(&sim, CONTAINERD), Some(0o600));

    let loosen = Action::SetAttributes {
        path: CONTAINERD.into(),
        attributes: Attributes::mode(0o644),
    };
    sim.clone().perform(&loosen).unwrap();
    sim.log();

    assert_eq!(sim.apply(login), "");
    assert_eq!(mode(&sim, CONTAINERD), Some(0o600));
    assert_eq!(sim.systemctl(), NOTHING);
}

#[test]
fn dockerd_reloads_for_a_mirror_of_its_own_registry() {
    let sim = Sim::running(Runtimes::Docker);
    assert_eq!(sim.apply(MIRROR), "");
    sim.log();

    let hub = MIRROR.replace("images.example", "docker.io");
    assert_eq!(sim.apply(&hub), "");
    assert!(sim.text(DAEMON).contains("https://one.example"));
    assert_eq!(sim.systemctl(), ["reload docker.service"]);
}

#[test]
fn a_proxy_restarts_each_program_as_it_comes_and_goes() {
    let sim = Sim::running(Runtimes::Containerd);
    let both = ["restart containerd.service", "restart kubelet.service"];

    for toml in ["[proxy]\nhttps = 'http://proxy.example:3128'", ""] {
        assert_eq!(sim.apply(toml), "");
        assert_eq!(restarts(&sim), both);
        sim.assert_untouched(toml, "");
    }
}

#[test]
fn a_proxy_that_an_environment_file_would_replace_is_refused() {
    let sim = Sim::running(Runtimes::Containerd);
    let drop_in = "/etc/systemd/system/containerd.service.d/a.conf";
    sim.put(drop_in, "[Service]\nEnvironmentFile=/etc/environment\n");
    sim.put("/etc/environment", "HTTPS_PROXY=http://old.example\n");

    sim.assert_untouched("[proxy]\nhttps = 'http://proxy.example'", "Overridden");
}
