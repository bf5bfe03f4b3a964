//! Salt's usual grains, from local files and system calls alone: no name is ever looked up.

use std::net::IpAddr;
use std::path::Path;

use plimsoll_core::machine::Files;

use crate::python::{Dict, Value};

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

pub struct InterfaceAddress {
    pub interface: String,
    pub ip: IpAddr,
}

/// By the `ID` in os-release: Salt's `os` and `os_family`.
const DISTRIBUTIONS: [(&str, &str, &str); 14] = [
    ("debian", "Debian", "Debian"),
    ("ubuntu", "Ubuntu", "Debian"),
    ("rhel", "RedHat", "RedHat"),
    ("centos", "CentOS Stream", "RedHat"),
    ("rocky", "Rocky", "RedHat"),
    ("almalinux", "AlmaLinux", "RedHat"),
    ("fedora", "Fedora", "RedHat"),
    ("ol", "OEL", "RedHat"),
    ("amzn", "Amazon", "RedHat"),
    ("sles", "SUSE", "Suse"),
    ("suse", "SUSE", "Suse"),
    ("opensuse-leap", "SUSE", "Suse"),
    ("arch", "Arch", "Arch"),
    ("alpine", "Alpine", "Alpine"),
];

/// `kernel` is a directory that holds `proc/` and `sys/`, among the `outside` files.
pub fn measure(
    inside: &dyn Files,
    outside: &dyn Files,
    kernel: &Path,
    facts: &SystemFacts,
) -> Dict {
    let read = |files: &dyn Files, path: &Path| {
        files
            .read_text(path)
            .ok()
            .flatten()
            .map(|text| text.trim().to_owned())
    };
    let system = |path: &str| read(inside, Path::new(path));
    let hardware = |path: &str| read(outside, &kernel.join(path));
    let grains: Dict = [
        ("kernel", "Linux"),
        ("kernelrelease", &facts.kernel_release),
        ("kernelversion", &facts.kernel_version),
        ("cpuarch", &facts.architecture),
        ("saltversion", "3008.4"),
        ("init", "systemd"),
    ]
    .into_iter()
    .collect();
    grains.set(
        "saltversioninfo",
        [3008_i64, 4].into_iter().collect::<Value>(),
    );
    grains.set("systemd", Dict::default());
    if let Some(id) = system("/etc/machine-id") {
        grains.set("machine_id", id);
    }
    distribution(&grains, &system, &facts.architecture);
    names(&grains, &system, facts);
    addresses(&grains, facts, &hardware);
    resources(&grains, &hardware);
    grains
}

type Reader<'a> = &'a dyn Fn(&str) -> Option<String>;

fn value_in<'a>(text: &'a str, key: &str, separator: char) -> Option<&'a str> {
    let pairs = text.lines().filter_map(|line| line.split_once(separator));
    pairs
        .into_iter()
        .find(|(name, _)| name.trim() == key)
        .map(|(_, value)| value.trim().trim_matches(['"', '\'']))
}

fn distribution(grains: &Dict, system: Reader<'_>, architecture: &str) {
    let text = system("/etc/os-release")
        .or_else(|| system("/usr/lib/os-release"))
        .unwrap_or_default();
    let field = |key| value_in(&text, key, '=').unwrap_or_default();
    let known = |id: &str| DISTRIBUTIONS.iter().find(|known| known.0 == id);
    let full_name = field("NAME").trim_end_matches(" GNU/Linux");
    let os = known(field("ID")).map_or(full_name, |known| known.1);
    let family = known(field("ID"))
        .or_else(|| field("ID_LIKE").split(' ').find_map(known))
        .map_or(os, |known| known.2);
    let release = field("VERSION_ID");
    let numbers: Vec<i64> = release
        .split('.')
        .map_while(|part| part.parse().ok())
        .collect();
    let codename = Some(field("VERSION_CODENAME"))
        .filter(|name| !name.is_empty())
        .unwrap_or(field("PRETTY_NAME"));
    let packaged_as = match (family, architecture) {
        ("Debian", "x86_64") => "amd64",
        ("Debian", "aarch64") => "arm64",
        _ => architecture,
    };
    let series = if os == "Ubuntu" {
        release
    } else {
        release.split('.').next().unwrap_or(release)
    };
    let finger = format!(
        "{}-{series}",
        if family == "Debian" { os } else { full_name }
    );
    let texts = [
        ("os", os),
        ("os_family", family),
        ("osfullname", field("NAME")),
        ("osrelease", release),
        ("oscodename", codename),
        ("osarch", packaged_as),
        ("osfinger", &finger),
        ("lsb_distrib_id", field("NAME")),
        ("lsb_distrib_release", release),
        ("lsb_distrib_codename", codename),
    ];
    grains.update(&texts.into_iter().collect());
    if let Some(major) = numbers.first() {
        grains.set("osmajorrelease", *major);
    }
    grains.set(
        "osrelease_info",
        Value::tuple(numbers.into_iter().map(Value::Int)),
    );
}

fn names(grains: &Dict, system: Reader<'_>, facts: &SystemFacts) {
    let short = facts.hostname.split('.').next().unwrap_or_default();
    let hosts = system("/etc/hosts").unwrap_or_default();
    let rows = hosts.lines().map(|line| {
        line.split('#')
            .next()
            .unwrap_or(line)
            .split_whitespace()
            .collect::<Vec<_>>()
    });
    let rows: Vec<Vec<&str>> = rows
        .filter(|row| row.iter().skip(1).any(|name| *name == facts.hostname))
        .collect();
    let listed = rows.iter().flat_map(|row| &row[1..]).find(|name| {
        name.strip_prefix(short)
            .is_some_and(|rest| rest.starts_with('.'))
    });
    let fqdn = listed
        .copied()
        .filter(|_| short == facts.hostname)
        .unwrap_or(&facts.hostname);
    let id = system("/etc/salt/minion_id")
        .filter(|id| !id.is_empty())
        .unwrap_or_else(|| fqdn.to_owned());
    let domain = fqdn.split_once('.').map_or("", |(_, domain)| domain);
    let texts = [
        ("id", &*id),
        ("host", short),
        ("nodename", &facts.hostname),
        ("localhost", &facts.hostname),
        ("fqdn", fqdn),
        ("domain", domain),
    ];
    grains.update(&texts.into_iter().collect());
    for (grain, version_4) in [("fqdn_ip4", true), ("fqdn_ip6", false)] {
        let mut ips: Vec<IpAddr> = rows.iter().filter_map(|row| row[0].parse().ok()).collect();
        if ips.is_empty() {
            ips.extend(
                facts
                    .addresses
                    .iter()
                    .map(|address| address.ip)
                    .filter(|ip| !ip.is_loopback()),
            );
        }
        grains.set(
            grain,
            ips.iter()
                .filter(|ip| ip.is_ipv4() == version_4)
                .map(IpAddr::to_string)
                .collect::<Value>(),
        );
    }
}

fn addresses(grains: &Dict, facts: &SystemFacts, hardware: Reader<'_>) {
    let families = [
        ("ipv4", "ip4_interfaces", Some(true)),
        ("ipv6", "ip6_interfaces", Some(false)),
        ("", "ip_interfaces", None),
    ];
    let interfaces = || {
        facts
            .addresses
            .iter()
            .map(|address| address.interface.as_str())
    };
    for (list, by_interface, version_4) in families {
        let members = || {
            facts
                .addresses
                .iter()
                .filter(|address| version_4.is_none_or(|wanted| address.ip.is_ipv4() == wanted))
        };
        let on = |name: &str| {
            members()
                .filter(|address| address.interface == name)
                .map(|address| address.ip.to_string())
                .collect::<Value>()
        };
        grains.set(
            by_interface,
            interfaces().map(|name| (name, on(name))).collect::<Dict>(),
        );
        if !list.is_empty() {
            let sorted: std::collections::BTreeSet<IpAddr> =
                members().map(|address| address.ip).collect();
            grains.set(
                list,
                sorted.iter().map(IpAddr::to_string).collect::<Value>(),
            );
        }
    }
    let mac = |name| Some((name, hardware(&format!("sys/class/net/{name}/address"))?));
    grains.set(
        "hwaddr_interfaces",
        interfaces().filter_map(mac).collect::<Dict>(),
    );
}

fn resources(grains: &Dict, hardware: Reader<'_>) {
    let (cpus, memory) = (
        hardware("proc/cpuinfo").unwrap_or_default(),
        hardware("proc/meminfo").unwrap_or_default(),
    );
    let flags = value_in(&cpus, "flags", ':')
        .or_else(|| value_in(&cpus, "Features", ':'))
        .unwrap_or_default();
    grains.set(
        "num_cpus",
        cpus.lines()
            .filter(|line| line.starts_with("processor"))
            .count(),
    );
    grains.set(
        "cpu_model",
        value_in(&cpus, "model name", ':').unwrap_or("Unknown"),
    );
    grains.set("cpu_flags", flags.split_whitespace().collect::<Value>());
    for (grain, key) in [("mem_total", "MemTotal"), ("swap_total", "SwapTotal")] {
        let kibibytes = value_in(&memory, key, ':')
            .and_then(|amount| amount.trim_end_matches(" kB").parse::<i64>().ok());
        grains.set(grain, kibibytes.unwrap_or(0) / 1024);
    }
    for (grain, file) in [
        ("manufacturer", "sys_vendor"),
        ("productname", "product_name"),
        ("serialnumber", "product_serial"),
        ("uuid", "product_uuid"),
    ] {
        if let Some(value) = hardware(&format!("sys/class/dmi/id/{file}")) {
            grains.set(grain, value);
        }
    }
    let hosted = flags.split_whitespace().any(|flag| flag == "hypervisor");
    let vendor = hardware("sys/class/dmi/id/sys_vendor").unwrap_or_default();
    grains.set(
        "virtual",
        if !hosted {
            "physical"
        } else if vendor.contains("VMware") {
            "VMware"
        } else {
            "kvm"
        },
    );
}
