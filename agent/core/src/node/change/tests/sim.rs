//! A fake node whose programs fail according to the files that they were started with.
//!
//! | A value that holds | Makes the program |
//! |---|---|
//! | `exits` | fail to start |
//! | `flaps` | get a new process every few seconds |
//! | `deaf` | run, but not answer |
//! | `ignored` | (dockerd) refuse its file on SIGHUP |
//! | `cut-off` | (the kubelet) stop renewing its Lease |
//! | `no-images` | (containerd) fail each question about images |
//! | `overloads` | (the kubelet) keep dockerd from answering |
//!
//! `pods.rs` has the values that break pods, or a boot.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::pods::Pods;
use crate::capacity::{Hardware, HugePages};
use crate::engine::Mode;
use crate::machine::fake::FakeMachine;
use crate::machine::{Action, Command, CommandOutput, Entry, Files, Machine, SourceReader, Verb};
use crate::node::{
    BoundPods, Component, ConvergeOptions, ConvergeReport, DockerStatus, HostFacts, KernelSpec,
    KubeletSpec, NodeIdentity, Prober, Profile, ProfileScope, Programs, ProxySpec, RebootConsent,
    Registries, RuntimeSpec, Sandbox, VerifyTiming, Version, Versions, converge,
};
use crate::systemd::{UnitName, UnitState};
use crate::{Failure, Reason};

pub const KUBELET: &str = "/var/lib/kubelet/config.yaml";
pub const CONTAINERD: &str = "/etc/containerd/config.toml";
pub const DAEMON: &str = "/etc/docker/daemon.json";

/// The log of a pass that did nothing.
pub const NOTHING: [&str; 0] = [];

/// The runtimes that are installed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runtimes {
    Containerd,
    /// With its containerd.
    Docker,
}

/// A question that the node fails to answer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outage {
    /// dockerd's `/info`.
    DockerInfo,
    /// dockerd's `/events`.
    DockerEvents,
    /// `systemctl show`, for this program.
    UnitState(Component),
    /// Any command, such as `--version` or a validator.
    Commands,
    /// `dockerd --validate` alone.
    DockerValidator,
    /// Listing a directory under this one.
    Listing(&'static str),
    /// Writing this file, while it holds this text.
    Writing(&'static str, &'static str),
}

/// Clones share one node.
#[derive(Clone)]
pub struct Sim {
    pub fake: Rc<RefCell<FakeMachine>>,
    pub hardware: Hardware,
    /// If it is empty, the kubelet is asked.
    pub kubelet_version: &'static str,
    pub containerd_version: &'static str,
    pub docker_version: &'static str,
    /// The text of the file that each program was last started from.
    started_from: Rc<RefCell<BTreeMap<Component, String>>>,
    pub drained: bool,
    pub reboot: RebootConsent,
    pub retry: bool,
    pub outage: Option<Outage>,
    /// How many of the next calls to the kubelet time out.
    pub kubelet_timeouts: Cell<u32>,
    pub pods: Rc<RefCell<Pods>>,
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Sections {
    kubelet: KubeletSpec,
    runtime: RuntimeSpec,
    kernel: KernelSpec,
    registries: Registries,
    proxy: ProxySpec,
    programs: Programs,
}

/// From the text of a configuration.
pub fn profile(toml: &str) -> Profile {
    let sections: Sections = toml_edit::de::from_str(toml).unwrap();
    Profile {
        kubelet: sections.kubelet,
        runtime: sections.runtime,
        kernel: sections.kernel,
        registries: sections.registries,
        proxy: sections.proxy,
        programs: sections.programs,
    }
}

/// The reason of each failed step, with spaces between them.
pub fn reasons(done: &ConvergeReport) -> String {
    let reasons: Vec<&str> = done.failures().map(|it| it.reason.as_str()).collect();
    reasons.join(" ")
}

fn install(fake: &mut FakeMachine, component: Component, flags: &str) {
    let binary = format!("/usr/bin/{}", component.program());
    fake.put(&binary, "");

    let unit = format!("/lib/systemd/system/{}", component.unit());
    fake.put(&unit, &format!("[Service]\nExecStart={binary}{flags}\n"));
}

fn no_answer() -> Failure {
    Failure::new(Reason::Unhealthy, "no answer")
}

impl Sim {
    /// The programs are installed, and none is configured or running.
    pub fn new(runtimes: Runtimes) -> Self {
        let mut fake = FakeMachine::with(&[
            ("/usr/bin/kubelet", ""),
            ("/proc/sys/net/ipv4/ip_forward", "0\n"),
            ("/proc/sys/net/bridge/bridge-nf-call-iptables", "0\n"),
            ("/proc/sys/net/bridge/bridge-nf-call-ip6tables", "0\n"),
        ]);
        install(&mut fake, Component::Containerd, "");
        if runtimes == Runtimes::Docker {
            install(&mut fake, Component::Docker, " -H fd://");
        }

        Self {
            fake: Rc::new(fake.into()),
            hardware: Hardware {
                cgroup_version: Some(2),
                ..Hardware::sized(4, 8 << 30)
            },
            kubelet_version: "1.34",
            containerd_version: "1.7",
            docker_version: "20.10",
            started_from: Rc::default(),
            drained: false,
            reboot: RebootConsent::None,
            retry: false,
            outage: None,
            kubelet_timeouts: Cell::new(0),
            pods: Rc::default(),
        }
    }

    /// Converged on the default profile, with a pod.
    pub fn running(runtimes: Runtimes) -> Self {
        let sim = Self::new(runtimes);
        assert_eq!(sim.apply(""), "");

        let pods = "/sys/fs/cgroup/kubepods.slice/cgroup.events";
        sim.put(pods, "populated 1\n");
        sim.log();
        sim
    }

    /// Writes a file behind plimsoll's back.
    pub fn put(&self, path: &str, text: &str) {
        self.fake.borrow_mut().put(path, text);
    }

    /// The file as it is on disk.
    pub fn text(&self, path: &str) -> String {
        self.fake.borrow().text(path)
    }

    /// The main file as the running program read it, and then the text of the program itself.
    pub fn seen(&self, component: Component) -> String {
        let path = match component {
            Component::Containerd => CONTAINERD,
            Component::Docker => DAEMON,
            Component::CriDockerd => return String::new(),
            Component::Kubelet => KUBELET,
        };

        let fake = self.fake.borrow();
        let files = fake.seen_by.get(&component.unit());
        let seen = files.and_then(|files| files.get(Path::new(path)));
        let program = self.started_from.borrow().get(&component).cloned();
        String::from_utf8(seen.cloned().unwrap_or_default()).unwrap() + &program.unwrap_or_default()
    }

    /// Enables and starts these units, and leaves that out of the log.
    pub fn start(&self, units: &[&str]) {
        for unit in units {
            self.fake.borrow_mut().start(unit);
        }
    }

    /// As an operator would with `systemctl`.
    pub fn control(&self, verb: Verb, component: Component) {
        let unit = component.unit();
        let action = Action::Control { verb, unit };
        self.clone().perform(&action).unwrap();
    }

    /// As just after a reboot.
    pub fn stop_all(&self) {
        for unit in self.fake.borrow_mut().units.values_mut() {
            unit.active = false;
            unit.main_pid = 0;
        }
    }

    /// All that was done since the last call, apart from saving records.
    pub fn log(&self) -> Vec<String> {
        let mut log = std::mem::take(&mut self.fake.borrow_mut().log);
        log.retain(|line| !line.starts_with("save "));
        log
    }

    /// What systemd was told since the last call. It empties the log too.
    pub fn systemctl(&self) -> Vec<String> {
        self.fake.borrow_mut().take_systemctl()
    }

    /// The number of actions and saved records that are in the log.
    pub fn steps_taken(&self) -> usize {
        self.fake.borrow().log.len()
    }

    /// For a pass over the whole node.
    pub fn options(&self, mode: Mode) -> ConvergeOptions<'_> {
        ConvergeOptions {
            scope: ProfileScope::Node,
            mode,
            facts: HostFacts {
                hardware: &self.hardware,
                hardware_is_the_nodes: true,
                live: true,
            },
            versions: Versions {
                kubelet: self.kubelet_version.parse().ok(),
                containerd: self.containerd_version.parse().ok(),
                docker: self.docker_version.parse().ok(),
            },
            prober: self,
            timing: VerifyTiming::default(),
            drained: self.drained,
            reboot: self.reboot,
            retry: self.retry,
            unattended: false,
            may_stage: false,
            doubts_pods: false,
            now: Timestamp::UNIX_EPOCH,
        }
    }

    /// One pass with this configuration.
    pub fn converge(&self, toml: &str, mode: Mode) -> Result<ConvergeReport, Failure> {
        converge(&mut self.clone(), &profile(toml), self.options(mode))
    }

    /// One real pass. Gives the reasons of its failures.
    pub fn apply(&self, toml: &str) -> String {
        reasons(&self.converge(toml, Mode::Apply).unwrap())
    }

    /// One dry run. Gives the reasons of its failures.
    pub fn dry_run(&self, toml: &str) -> String {
        reasons(&self.converge(toml, Mode::DryRun).unwrap())
    }

    /// Asserts that a pass fails for exactly these reasons, and does nothing to the node.
    #[track_caller]
    pub fn assert_untouched(&self, toml: &str, reasons: &str) {
        assert_eq!(self.apply(toml), reasons, "{toml}");
        assert_eq!(self.log(), NOTHING, "{toml}");
    }

    fn answer(&self, component: Component) -> Result<(), Failure> {
        if self.seen(component).contains("deaf") {
            return Err(no_answer());
        }
        Ok(())
    }

    fn fail_during(&self, outage: Outage, reason: Reason) -> Result<(), Failure> {
        if self.outage == Some(outage) {
            return Err(Failure::new(reason, "no answer"));
        }
        Ok(())
    }
}

impl Prober for Sim {
    fn kubelet(&self, _: SocketAddr) -> Result<(), Failure> {
        if let Some(left) = self.kubelet_timeouts.get().checked_sub(1) {
            self.kubelet_timeouts.set(left);
            return Err(no_answer());
        }
        self.answer(Component::Kubelet)
    }

    fn cri(&self, _: &Path) -> Result<(), Failure> {
        self.answer(Component::Containerd)
    }

    fn cri_network(&self, _: &Path) -> Result<(), Failure> {
        self.network_status()
    }

    fn sandboxes(&self, _: &Path) -> Result<Vec<Sandbox>, Failure> {
        self.answer(Component::Containerd)?;
        Ok(self.pods.borrow().sandboxes.clone())
    }

    fn runs_container(&self, _: &Path, _: &str) -> Result<bool, Failure> {
        Ok(!self.seen(Component::Containerd).contains("no-container"))
    }

    fn remove_sandbox(&self, _: &Path, id: &str) -> Result<(), Failure> {
        let mut pods = self.pods.borrow_mut();
        if let Some(left) = pods.failing_removals.checked_sub(1) {
            pods.failing_removals = left;
            return Err(no_answer());
        }

        pods.sandboxes.retain(|it| it.id != id);
        Ok(())
    }

    fn has_image(&self, _: &Path, name: &str) -> Result<bool, Failure> {
        Ok(self.pods.borrow().images.contains(&name))
    }

    fn pause_image(&self, _: &Path) -> Result<Option<String>, Failure> {
        if self.seen(Component::Containerd).contains("no-images") {
            return Err(no_answer());
        }
        Ok(self.pods.borrow().images.first().map(ToString::to_string))
    }

    fn bound_pods(&self, _: &NodeIdentity) -> Result<BoundPods, Failure> {
        self.api_server().ok_or_else(no_answer)
    }

    fn lease_renewed_at(&self, _: &NodeIdentity) -> Result<Option<Timestamp>, Failure> {
        self.api_server().ok_or_else(no_answer)?;
        let is_cut_off = self.seen(Component::Kubelet).contains("cut-off");
        let second = self.elapsed().as_secs() as i64 / 10 * 10;
        Ok(Timestamp::from_second(if is_cut_off { -100 } else { second }).ok())
    }

    fn huge_pages(&self, _: &NodeIdentity) -> Result<Vec<HugePages>, Failure> {
        self.pods
            .borrow()
            .counted_huge_pages
            .clone()
            .ok_or_else(no_answer)
    }

    fn api_server_version(&self, _: &NodeIdentity) -> Result<Version, Failure> {
        self.api_server().ok_or_else(no_answer)?;
        Ok(Version(1, 34))
    }

    fn docker(&self, _: &Path) -> Result<DockerStatus, Failure> {
        self.fail_during(Outage::DockerInfo, Reason::Unhealthy)?;
        if self.seen(Component::Kubelet).contains("overloads") {
            return Err(no_answer());
        }
        self.answer(Component::Docker)?;

        let config = self.seen(Component::Docker);
        Ok(DockerStatus {
            live_restore: config.contains("\"live-restore\": true"),
            running_containers: 1,
        })
    }

    fn docker_reloaded_at(&self, _: &Path) -> Result<u64, Failure> {
        self.fail_during(Outage::DockerEvents, Reason::Unhealthy)?;
        if self.seen(Component::Docker).contains("ignored") {
            return Ok(0);
        }
        Ok(self.steps_taken() as u64)
    }
}

impl Files for Sim {
    fn inspect(&self, path: &Path) -> Result<Option<Entry>, Failure> {
        self.fake.borrow().inspect(path)
    }

    fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, Failure> {
        self.fake.borrow().read(path)
    }

    fn list(&self, directory: &Path) -> Result<Vec<String>, Failure> {
        if matches!(self.outage, Some(Outage::Listing(under)) if directory.starts_with(under)) {
            return Err(Failure::new(Reason::ReadFailed, "input/output error"));
        }
        self.fake.borrow().list(directory)
    }
}

impl Machine for Sim {
    fn unit(&self, name: &UnitName) -> Result<UnitState, Failure> {
        let mut state = self.fake.borrow().unit(name)?;
        let Some(component) = Component::ALL.into_iter().find(|it| it.unit() == *name) else {
            return Ok(state);
        };
        self.fail_during(Outage::UnitState(component), Reason::CommandTimedOut)?;

        let config = self.seen(component);
        let is_too_early = self.elapsed() < self.pods.borrow().exits_until;
        if config.contains("exits") || self.lacks_leftover(&config) || is_too_early {
            state.active = false;
            state.failed = true;
            state.main_pid = 0;
        } else if config.contains("flaps") {
            state.main_pid = 1000 + self.elapsed().as_secs() as u32 / 10;
        }
        Ok(state)
    }

    fn is_live(&self) -> bool {
        true
    }

    fn packages(&self) -> Result<BTreeMap<String, String>, Failure> {
        self.fake.borrow().packages()
    }

    fn query(&self, command: &Command) -> Result<CommandOutput, Failure> {
        self.fail_during(Outage::Commands, Reason::CommandTimedOut)?;
        if command.arguments.contains(&"--validate".into()) {
            self.fail_during(Outage::DockerValidator, Reason::CommandTimedOut)?;
        }

        let mut finished = CommandOutput::default();
        if command.arguments == ["--version"] {
            finished.stdout = self
                .read_text(command.program.as_ref())?
                .unwrap_or_default();
        }
        if command.program == "grub-probe" {
            let answer = format!("/grub-probe/{}", command.arguments[0]);
            finished.stdout = self.read_text(answer.as_ref())?.unwrap_or_default();
        }
        if command.program == "journalctl" {
            finished.stdout =
                "I0101 starting, with failSwapOn\nE0101 command failed: no such policy\n".into();
            finished.stdout += &self.pod_errors();
        }
        Ok(finished)
    }

    fn perform(&mut self, action: &Action) -> Result<Option<CommandOutput>, Failure> {
        if let (Some(Outage::Writing(file, text)), Action::Write { path, .. }) =
            (self.outage, action)
            && path == Path::new(file)
            && self.text(file).contains(text)
        {
            return Err(Failure::cannot(
                Reason::WriteFailed,
                "write",
                file,
                "read-only",
            ));
        }

        let action = self.as_plain_action(action);
        let done = self.fake.borrow_mut().perform(&action)?;
        if let Action::Tool(command) = &action {
            self.run_boot_tool(command);
        }
        if let Action::Control { verb, unit } = &action {
            self.pods.borrow_mut().needs_restart = false;

            let component = Component::ALL.into_iter().find(|it| it.unit() == *unit);
            if let Some(component) =
                component.filter(|_| matches!(verb, Verb::Start | Verb::Restart))
            {
                let text = self.program_text(component);
                self.started_from.borrow_mut().insert(component, text);
            }
        }
        self.sync_pods();

        for component in Component::ALL {
            let config = self.seen(component);
            if (config.contains("exits") || self.lacks_leftover(&config))
                && let Some(unit) = self.fake.borrow_mut().units.get_mut(&component.unit())
            {
                unit.active = false;
            }
        }
        Ok(done)
    }

    fn sources(&self) -> Result<&dyn SourceReader, Failure> {
        Ok(self)
    }

    fn record(&self, name: &str) -> Result<Option<Value>, Failure> {
        self.fake.borrow().record(name)
    }

    fn save_record(&mut self, name: &str, record: &Value) -> Result<(), Failure> {
        self.fake.borrow_mut().save_record(name, record)
    }

    fn elapsed(&self) -> Duration {
        self.fake.borrow().elapsed()
    }

    fn sleep(&self, time: Duration) {
        self.fake.borrow().sleep(time);
    }
}
