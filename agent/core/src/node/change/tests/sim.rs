//! A fake node whose programs fail according to the files that they were started with.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use crate::capacity::Hardware;
use crate::engine::{Mode, Outcome};
use crate::machine::fake::Fake;
use crate::machine::{Action, Command, Entry, Files, Finished, Machine};
use crate::node::*;
use crate::systemd::{UnitName, UnitState};
use crate::{Failure, Reason};

pub const KUBELET: &str = "/var/lib/kubelet/config.yaml";
pub const CONTAINERD: &str = "/etc/containerd/config.toml";
pub const DAEMON: &str = "/etc/docker/daemon.json";

/// A value of `exits` stops a program from starting, `flaps` ends it every few seconds, and `deaf` silences it.
#[derive(Clone)]
pub struct Sim {
    pub fake: Rc<RefCell<Fake>>,
    pub hardware: Hardware,
    pub kubelet_version: &'static str,
    pub drained: bool,
    pub retry: bool,
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Sections {
    kubelet: KubeletSpec,
    runtime: RuntimeSpec,
    kernel: KernelSpec,
}

pub fn profile(toml: &str) -> Profile {
    let Sections {
        kubelet,
        runtime,
        kernel,
    } = toml_edit::de::from_str(toml).unwrap();
    Profile {
        kubelet,
        runtime,
        kernel,
    }
}

impl Sim {
    /// The programs are installed, and none is configured or running.
    pub fn new(docker: bool) -> Self {
        let mut fake = Fake::with(&[("/usr/bin/kubelet", "")]);
        for name in [
            "net/ipv4/ip_forward",
            "net/bridge/bridge-nf-call-iptables",
            "net/bridge/bridge-nf-call-ip6tables",
        ] {
            fake.put(&format!("/proc/sys/{name}"), "0\n");
        }
        for (unit, program, flags) in [
            ("containerd", "containerd", ""),
            ("docker", "dockerd", " -H fd://"),
        ]
        .into_iter()
        .take(1 + usize::from(docker))
        {
            fake.put(&format!("/usr/bin/{program}"), "");
            fake.put(
                &format!("/lib/systemd/system/{unit}.service"),
                &format!("[Service]\nExecStart=/usr/bin/{program}{flags}\n"),
            );
        }
        let hardware = Hardware {
            cgroup_version: Some(2),
            ..Hardware::sized(4, 8 << 30)
        };
        Self {
            fake: Rc::new(fake.into()),
            hardware,
            kubelet_version: "1.34",
            drained: false,
            retry: false,
        }
    }

    /// Converged on the default profile, with a pod.
    pub fn running(docker: bool) -> Self {
        let sim = Self::new(docker);
        assert_eq!(sim.apply(""), "");
        sim.put(
            "/sys/fs/cgroup/kubepods.slice/cgroup.events",
            "populated 1\n",
        );
        sim.log();
        sim
    }

    pub fn put(&self, path: &str, text: &str) {
        self.fake.borrow_mut().put(path, text);
    }

    pub fn text(&self, path: &str) -> String {
        self.fake.borrow().text(path)
    }

    /// All that was done since the last call, apart from saving records.
    pub fn log(&self) -> Vec<String> {
        std::mem::take(&mut self.fake.borrow_mut().log)
            .into_iter()
            .filter(|line| !line.starts_with("save "))
            .collect()
    }

    pub fn systemctl(&self) -> Vec<String> {
        self.fake.borrow_mut().take_systemctl()
    }

    pub fn options(&self, mode: Mode) -> Options<'_> {
        let facts = Facts {
            hardware: &self.hardware,
            hardware_is_the_nodes: true,
            live: true,
        };
        let [kubelet, containerd, docker] =
            [self.kubelet_version, "1.7", "20.10"].map(|version| version.parse().ok());
        let (versions, now) = (
            Versions {
                kubelet,
                containerd,
                docker,
            },
            jiff::Timestamp::UNIX_EPOCH,
        );
        Options {
            scope: Scope::Node,
            mode,
            facts,
            versions,
            prober: self,
            timing: Timing::default(),
            drained: self.drained,
            retry: self.retry,
            now,
        }
    }

    pub fn converge(&self, toml: &str, mode: Mode) -> Result<Converged, Failure> {
        converge(&mut self.clone(), &profile(toml), self.options(mode))
    }

    /// The reasons of the failures.
    pub fn apply(&self, toml: &str) -> String {
        reasons(&self.converge(toml, Mode::Apply).unwrap())
    }

    /// The file as the running program read it.
    pub fn seen(&self, component: Component) -> String {
        let path = [CONTAINERD, DAEMON, "", KUBELET][component as usize];
        let fake = self.fake.borrow();
        let seen = fake
            .seen_by
            .get(&component.unit())
            .and_then(|files| files.get(Path::new(path)));
        String::from_utf8(seen.cloned().unwrap_or_default()).unwrap()
    }

    fn answer(&self, component: Component) -> Result<(), Failure> {
        if self.seen(component).contains("deaf") {
            Err(Failure::new(Reason::Unhealthy, "no answer"))
        } else {
            Ok(())
        }
    }
}

pub fn reasons(done: &Converged) -> String {
    let reason = |outcome: &Outcome| {
        if let Outcome::Failed(failure) = outcome {
            Some(failure.reason.to_string())
        } else {
            None
        }
    };
    done.report
        .steps
        .iter()
        .filter_map(|step| reason(&step.outcome))
        .collect::<Vec<_>>()
        .join(" ")
}

impl Prober for Sim {
    fn kubelet(&self, _: SocketAddr) -> Result<(), Failure> {
        self.answer(Component::Kubelet)
    }

    fn cri(&self, _: &Path) -> Result<(), Failure> {
        self.answer(Component::Containerd)
    }

    fn docker(&self, _: &Path) -> Result<DockerStatus, Failure> {
        let live_restore = self
            .seen(Component::Docker)
            .contains("\"live-restore\": true");
        self.answer(Component::Docker).map(|()| DockerStatus {
            live_restore,
            running_containers: 1,
        })
    }

    fn docker_reloaded_at(&self, _: &Path) -> Result<u64, Failure> {
        let accepted = !self.seen(Component::Docker).contains("ignored");
        Ok(if accepted {
            self.fake.borrow().log.len() as u64
        } else {
            0
        })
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
        self.fake.borrow().list(directory)
    }
}

impl Machine for Sim {
    fn unit(&self, name: &UnitName) -> Result<UnitState, Failure> {
        let state = self.fake.borrow().unit(name)?;
        let seen = Component::ALL
            .into_iter()
            .find(|component| component.unit() == *name)
            .map(|component| self.seen(component));
        Ok(match seen.unwrap_or_default() {
            seen if seen.contains("exits") => UnitState {
                active: false,
                failed: true,
                main_pid: 0,
                ..state
            },
            seen if seen.contains("flaps") => UnitState {
                main_pid: 1000 + self.elapsed().as_secs() as u32 / 10,
                ..state
            },
            _ => state,
        })
    }

    fn is_live(&self) -> bool {
        true
    }

    fn packages(&self) -> Result<BTreeMap<String, String>, Failure> {
        self.fake.borrow().packages()
    }

    fn query(&self, command: &Command) -> Result<Finished, Failure> {
        let log = "I0101 starting, with failSwapOn\nE0101 command failed: no such policy\n";
        Ok(Finished {
            stdout: if command.program == "journalctl" {
                log.into()
            } else {
                String::new()
            },
            ..Finished::default()
        })
    }

    fn perform(&mut self, action: &Action) -> Result<Option<Finished>, Failure> {
        let done = self.fake.borrow_mut().perform(action)?;
        for component in Component::ALL
            .into_iter()
            .filter(|component| self.seen(*component).contains("exits"))
        {
            self.fake
                .borrow_mut()
                .units
                .entry(component.unit())
                .and_modify(|unit| unit.active = false);
        }
        Ok(done)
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
