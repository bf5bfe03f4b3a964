//! Upgrades on the simulated node. A release is a script whose text is its URL's path, so it has the
//! faults that `sim.rs` and `pods.rs` give to a configuration.

use std::path::Path;

use super::sim::{KUBELET, NOTHING, Sim};
use crate::Failure;
use crate::digest::Algorithm;
use crate::machine::{
    Action, Archive, ArchiveMember, Attributes, ContentSource, Files, Machine, SourceReader, Url,
};
use crate::node::effective::Program;
use crate::node::{Component, GenerationVerdict};

fn download_path(url: &Url) -> String {
    format!("/{}", Algorithm::Sha256.hex(url.address.as_bytes()))
}

impl SourceReader for Sim {
    fn size(&self, source: &ContentSource) -> Result<Option<u64>, Failure> {
        Ok(self.contents(source).map(|bytes| bytes.len() as u64))
    }

    fn load(&self, source: &ContentSource) -> Result<Vec<u8>, Failure> {
        Ok(self.contents(source).unwrap())
    }

    fn head(&self, source: &ContentSource, _: usize) -> Result<Vec<u8>, Failure> {
        self.load(source)
    }

    fn same_contents(&self, source: &ContentSource, path: &Path) -> Result<bool, Failure> {
        Ok(self.contents(source) == self.read(path)?)
    }

    fn digest(&self, source: &ContentSource, algorithm: Algorithm) -> Result<String, Failure> {
        Ok(algorithm.hex(&self.load(source)?))
    }

    fn members(&self, _: &Archive) -> Result<Vec<ArchiveMember>, Failure> {
        Ok(Vec::new())
    }
}

impl Sim {
    fn contents(&self, source: &ContentSource) -> Option<Vec<u8>> {
        match source {
            ContentSource::Inside(path) | ContentSource::Outside(path) => self.read(path).unwrap(),
            ContentSource::Download(url) => self.read(download_path(url).as_ref()).unwrap(),
        }
    }

    /// A download or a copy, as the write that the fake machine knows.
    pub(super) fn as_plain_action(&self, action: &Action) -> Action {
        match action.clone() {
            Action::ResumeDownload(url) => Action::Write {
                path: download_path(&url).into(),
                contents: url.address.replace("file:///", "#! ").into(),
                attributes: Attributes::default(),
            },
            Action::DiscardDownload(url) => Action::Remove {
                path: download_path(&url).into(),
            },
            Action::Copy {
                source,
                path,
                attributes,
            } => Action::Write {
                path,
                contents: self.contents(&source).unwrap(),
                attributes,
            },
            other => other,
        }
    }

    /// The text of the file that the program's unit would start now.
    pub(super) fn program_text(&self, component: Component) -> String {
        let binary = Program::read(self, component).unwrap().binary;
        let text = binary.and_then(|path| self.read_text(&path).unwrap());
        text.unwrap_or_default()
    }
}

/// `words` are the program, its version, and then any fault.
fn release(words: &str) -> String {
    let mut parts = words.split(' ');
    let (name, version) = (parts.next().unwrap(), parts.next().unwrap());
    let sum = Algorithm::Sha256.hex(format!("#! {words}").as_bytes());

    let file = format!("{{ url = 'file:///{words}', sha256 = '{sum}' }}");
    format!("programs.{name} = {{ version = '{version}', x86_64 = {file}, aarch64 = {file} }}\n")
}

/// With pods, and programs that are asked for their versions.
fn worker() -> Sim {
    let mut sim = Sim::worker();
    sim.kubelet_version = "";
    sim.containerd_version = "";
    sim.put("/usr/bin/kubelet", "#! kubelet 1.33.0");
    sim.put("/usr/bin/containerd", "#! containerd 1.7.0");
    sim.reboot();
    sim
}

#[track_caller]
fn assert_runs(sim: &Sim, component: Component, words: &str) {
    assert_eq!(sim.program_text(component), format!("#! {words}"));
    assert!(
        sim.seen(component).ends_with(words),
        "{}",
        sim.seen(component)
    );
    assert!(sim.unit(&component.unit()).unwrap().active);
}

fn restarts(sim: &Sim) -> Vec<String> {
    let mut calls = sim.systemctl();
    calls.retain(|call| call != "daemon-reload");
    calls
}

#[test]
fn a_patch_release_restarts_only_its_own_daemon_and_runc_none() {
    let sim = worker();
    let kubelet = release("kubelet 1.33.4");
    assert_eq!(sim.dry_run(&kubelet), "");
    assert_eq!(sim.log(), NOTHING);

    assert_eq!(sim.apply(&kubelet), "");
    assert_eq!(restarts(&sim), ["restart kubelet.service"]);
    assert_runs(&sim, Component::Kubelet, "kubelet 1.33.4");
    sim.assert_untouched(&kubelet, "");

    assert_eq!(sim.apply(&(kubelet.clone() + &release("runc 1.4.0"))), "");
    assert_eq!(restarts(&sim), ["restart containerd.service"]);
    assert_eq!(sim.apply(&(kubelet + &release("runc 1.4.1"))), "");
    assert_eq!(restarts(&sim), NOTHING);
    assert!(
        sim.last_generation()
            .proof
            .unwrap()
            .message
            .contains("started")
    );

    assert_eq!(sim.apply(""), "");
    assert_runs(&sim, Component::Kubelet, "kubelet 1.33.0");
    sim.assert_no_trace();
}

#[test]
fn another_minor_needs_a_drain_and_an_unsupported_one_is_refused_before_it() {
    for (words, reason) in [
        ("kubelet 1.34.3", "NeedsDrain"),
        ("kubelet 1.35.0", "VersionSkew"),
        ("kubelet 1.30.0", "VersionSkew"),
        ("containerd 2.3.4", "NeedsDrain"),
        ("containerd 2.1.9", "VersionSkew"),
    ] {
        let mut sim = worker();
        let profile = release(words);
        let refusals = sim.apply(&profile);
        assert!(
            refusals.split(' ').all(|it| it == reason),
            "{words}: {refusals}"
        );
        assert_eq!(restarts(&sim), NOTHING);

        sim.drained = true;
        let is_kept = sim.apply(&profile).is_empty();
        assert_eq!(is_kept, reason == "NeedsDrain", "{words}");

        // Dropping it is as long a step.
        sim.drained = false;
        assert_eq!(sim.apply("").contains("NeedsDrain"), is_kept, "{words}");
    }
}

#[test]
fn without_its_api_server_a_kubelet_may_only_go_back() {
    let mut sim = worker();
    sim.drained = true;
    sim.pods.borrow_mut().bound = None;

    assert_eq!(sim.apply(&release("kubelet 1.34.3")), "VersionSkew");
    assert_eq!(sim.apply(&release("kubelet 1.32.3")), "");
}

#[test]
fn the_configuration_is_checked_for_the_new_release() {
    let mut sim = worker();
    sim.drained = true;
    let gate = "kubelet.config.featureGates.ContainerRestartRules = true\n";

    assert_ne!(sim.apply(gate), "");
    assert_eq!(sim.apply(&(release("kubelet 1.34.3") + gate)), "");
}

#[test]
fn a_broken_release_is_undone_together_with_its_configuration() {
    for fault in [
        "kubelet 1.33.5 exits",
        "containerd 1.7.9 deaf",
        "runc 1.4.1 no-sandbox",
    ] {
        let sim = worker();
        let good = ["kubelet 1.33.4", "containerd 1.7.8", "runc 1.4.0"];
        assert_eq!(sim.apply(&good.map(release).concat()), "");
        let config = sim.text(KUBELET);

        let bad = good.map(|it| release(if it[..4] == fault[..4] { fault } else { it }));
        let bad = bad.concat() + "kubelet.config.maxPods = 50";
        assert_eq!(sim.apply(&bad), "RolledBack", "{fault}");

        assert_runs(&sim, Component::Kubelet, good[0]);
        assert_runs(&sim, Component::Containerd, good[1]);
        assert_eq!(
            sim.text("/opt/plimsoll/runc/current/bin/runc"),
            "#! runc 1.4.0"
        );
        assert_eq!(sim.text(KUBELET), config);

        sim.log();
        sim.assert_untouched(&bad, "RolledBack");
    }
}

#[test]
fn a_file_that_reports_another_version_is_never_put_in_the_store() {
    let sim = worker();
    let mislabelled = release("kubelet 1.33.4").replace("'1.33.4'", "'1.33.5'");

    assert_eq!(sim.apply(&mislabelled), "WrongVersion");
    assert!(!sim.exists(Path::new("/opt/plimsoll")).unwrap());
    assert_eq!(restarts(&sim), NOTHING);
    assert_eq!(sim.apply(&release("kubelet 1.33.4")), "");
}

#[test]
fn a_power_cut_at_any_step_leaves_one_release_or_the_other() {
    let with_store = release("kubelet 1.33.1");
    for (before, old) in [("", "kubelet 1.33.0"), (&*with_store, "kubelet 1.33.1")] {
        for (new, end) in [
            ("kubelet 1.33.4", None),
            ("kubelet 1.33.4 exits", Some(old)),
        ] {
            let change = release(new) + "kubelet.config.maxPods = 50";
            let prepared = || {
                let sim = worker();
                assert_eq!(sim.apply(before), "");
                sim.log();
                sim
            };
            let whole = prepared();
            whole.apply(&change);

            for step in 0..whole.steps_taken() {
                let sim = prepared();
                sim.fake.borrow_mut().power_left = Some(step);
                sim.converge(&change, crate::engine::Mode::Apply).ok();
                sim.fake.borrow_mut().power_left = None;

                sim.reboot();
                let started = sim.program_text(Component::Kubelet);
                assert!(
                    [old, new].iter().any(|it| started == format!("#! {it}")),
                    "{step}"
                );

                sim.apply(&change);
                assert_runs(&sim, Component::Kubelet, end.unwrap_or(new));
                assert_eq!(
                    sim.text(KUBELET).contains("maxPods"),
                    end.is_none(),
                    "{step}"
                );
                let is_good = sim.last_generation().verdict == GenerationVerdict::Good;
                assert_eq!(is_good, end.is_none(), "{step}");
            }
        }
    }
}
