//! Salt's usual grains, from local files and system calls alone: no name is ever looked up.
//! Each group is measured when a tree first reads one of its grains.
//!
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/grains/core.py>

mod devices;
mod distribution;
mod hardware;
mod network;
mod resolver;
mod routes;
mod system;

use std::cell::{Cell, OnceCell};
use std::net::IpAddr;
use std::path::Path;
use std::rc::Rc;

use plimsoll_core::machine::Files;

use super::minion_config::MinionConfig;
use super::own_python::OwnPython;
use super::{TreeInput, TreeNotes};
use crate::error::Result;
use crate::python::{Dict, has_word};

/// What only system calls can tell.
#[derive(Default)]
pub struct SystemFacts {
    pub hostname: String,
    /// `uname -r`, `-v` and `-m`.
    pub kernel_release: String,
    pub kernel_version: String,
    pub architecture: String,
    pub addresses: Vec<InterfaceAddress>,
}

/// One address of a network interface.
pub struct InterfaceAddress {
    pub interface: String,
    pub ip: IpAddr,
}

type Measure = fn(&Dict, &GrainSource) -> Result<()>;

/// Only root may read these, and Salt leaves them out for anyone else.
const FOR_ROOT_ONLY: &str = "serialnumber uuid";

/// The grains that are measured together. A template that loops over the grains sees this order.
const GROUPS: [(&str, Measure); 22] = [
    (
        "kernel kernelrelease kernelversion cpuarch saltversion init saltversioninfo",
        system::add_kernel,
    ),
    ("systemd", system::add_systemd),
    ("machine_id", system::add_machine_id),
    (
        "os os_family osfullname osrelease oscodename osarch osfinger lsb_distrib_id \
         lsb_distrib_release lsb_distrib_codename osmajorrelease osrelease_info",
        distribution::add,
    ),
    ("id", network::add_id),
    (
        "host nodename localhost fqdn domain fqdn_ip4 fqdn_ip6",
        network::add_names,
    ),
    (
        "ip4_interfaces ipv4 ip6_interfaces ipv6 ip_interfaces hwaddr_interfaces",
        network::add_addresses,
    ),
    ("num_cpus cpu_model cpu_flags", hardware::add_processors),
    ("mem_total swap_total", hardware::add_memory),
    ("manufacturer productname", hardware::add_product),
    (FOR_ROOT_ONLY, hardware::add_identity),
    ("virtual", hardware::add_virtualization),
    ("uid shell", system::add_user),
    // `TreeRules::Earlier` has none of those below.
    ("ip_gw ip4_gw ip6_gw", routes::add),
    ("dns", resolver::add),
    ("disks ssds", devices::add_disks),
    ("mdadm fibre_channel_host", devices::add_storage),
    ("num_gpus gpus", devices::add_gpus),
    ("kernelparams", system::add_kernel_parameters),
    (
        "biosversion biosvendor boardname biosreleasedate efi efi-secure-boot",
        hardware::add_firmware,
    ),
    ("server_id master append_domain", network::add_minion),
    ("ps path systempath", system::add_environment),
];
const EARLIER_GROUPS: usize = 13;

/// Salt has these too, on some machines or on all. Most describe its own Python process.
const NOT_MEASURED: &str = "ca_truststore cwd fqdns gid groupname locale_info \
    lsb_distrib_description lvm package pid pythonexecutable pythonpath pythonversion saltpath \
    selinux transactional username virtual_subtype zmqversion";

/// What the grains are measured from, and those that have been.
pub struct GrainSource {
    input: Rc<TreeInput>,
    config: Rc<MinionConfig>,
    python: Rc<OwnPython>,
    notes: Rc<TreeNotes>,
    facts: OnceCell<SystemFacts>,
    measured: [OnceCell<Result<Dict>>; GROUPS.len()],
    is_complete: Cell<bool>,
}

impl GrainSource {
    /// Measures nothing yet.
    pub fn new(
        input: Rc<TreeInput>,
        config: Rc<MinionConfig>,
        python: Rc<OwnPython>,
        notes: Rc<TreeNotes>,
    ) -> Self {
        Self {
            input,
            config,
            python,
            notes,
            facts: OnceCell::new(),
            measured: Default::default(),
            is_complete: Cell::new(false),
        }
    }

    /// The grains: `written` and, where that lacks one, what is measured.
    pub fn under(self: Rc<Self>, written: Dict) -> Dict {
        written.on_demand(move |grains, name| match name {
            Some(name) => self.supply(grains, name),
            None => self.supply_all(grains),
        })
    }

    /// Adds one grain, or says why a grain that Salt would have is missing.
    pub fn supply(&self, grains: &Dict, name: &str) {
        let Some(group) = GROUPS.iter().position(|(names, _)| has_word(names, name)) else {
            return self.note_unknown(name);
        };

        match self.measure(group) {
            Some(Ok(measured)) => {
                if let Some(value) = measured.get(name) {
                    grains.set(name, value);
                }
            }
            Some(Err(error)) => {
                let message = format!("the grain `{name}` is unknown: {error}");
                if has_word(FOR_ROOT_ONLY, name) && self.input.uid != 0 {
                    self.notes.warn(message);
                } else {
                    self.notes.refuse(message);
                }
            }
            None => {}
        }
    }

    fn note_unknown(&self, name: &str) {
        let fix = "set it in /etc/salt/grains or under `[salt] grains`";
        if let Some(file) = self.python.source_of_grain(name) {
            self.notes.refuse(format!(
                "the grain `{name}` needs {file}, and a tree's own Python is not supported; {fix}"
            ));
        } else if has_word(NOT_MEASURED, name) {
            self.notes.warn(format!(
                "Salt measures the grain `{name}`, and plimsoll does not; {fix}"
            ));
        }
    }

    fn supply_all(&self, grains: &Dict) {
        self.notes
            .warn("this reads all the grains, and Salt has more than plimsoll".into());
        if self.is_complete.replace(true) {
            return;
        }

        let held = grains.copy();
        grains.clear();
        for group in 0..GROUPS.len() {
            match self.measure(group) {
                Some(Ok(measured)) => grains.update(measured),
                Some(Err(error)) => self.notes.warn(format!("some grains are unknown: {error}")),
                None => {}
            }
        }
        grains.update(&held);
    }

    /// `None` if the rules in force lack the group.
    fn measure(&self, group: usize) -> Option<&Result<Dict>> {
        if group >= EARLIER_GROUPS && !self.notes.allows_newer_rule() {
            return None;
        }

        Some(self.measured[group].get_or_init(|| {
            let (_, measure) = GROUPS[group];
            let grains = Dict::default();
            measure(&grains, self).map(|()| grains)
        }))
    }

    fn facts(&self) -> &SystemFacts {
        self.facts.get_or_init(&self.input.facts)
    }

    /// A file of the managed machine; `None` if it is missing.
    fn system(&self, path: &str) -> Result<Option<String>> {
        read_trimmed(&*self.input.inside, Path::new(path))
    }

    /// A file under `proc/` or `sys/`; `None` if it is missing, as in an image or a chroot.
    fn kernel(&self, path: &str) -> Result<Option<String>> {
        read_trimmed(&*self.input.outside, &self.input.sysroot.join(path))
    }

    /// The names in a directory under `sys/`, sorted.
    fn list_kernel(&self, path: &str) -> Result<Vec<String>> {
        Ok(self.input.outside.list(&self.input.sysroot.join(path))?)
    }

    fn kernel_has(&self, path: &str) -> Result<bool> {
        Ok(self.input.outside.exists(&self.input.sysroot.join(path))?)
    }
}

/// Firmware is free to put any bytes in its names.
fn read_trimmed(files: &dyn Files, path: &Path) -> Result<Option<String>> {
    let Some(bytes) = files.read(path)? else {
        return Ok(None);
    };
    let text = String::from_utf8_lossy(&bytes);
    Ok(Some(text.trim_start_matches('\u{feff}').trim().to_owned()))
}

/// The value on the first line that has this key, without its quotes.
fn value_in<'a>(text: &'a str, key: &str, separator: char) -> Option<&'a str> {
    text.lines()
        .filter_map(|line| line.split_once(separator))
        .find(|(name, _)| name.trim() == key)
        .map(|(_, value)| value.trim().trim_matches(['"', '\'']))
}
