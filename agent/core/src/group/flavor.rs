//! A flavor, and what Nova's scheduler asks of Placement for one server of it.
//! The rules are those of `ResourceRequest`:
//! <https://opendev.org/openstack/nova/src/tag/34.0.0/nova/scheduler/utils.py>

use std::collections::BTreeMap;

use super::NodeNeeds;

pub(super) const MAX_CPUS: i64 = 8192;

/// A flavor's extra specs, or an image's properties.
pub type Properties = BTreeMap<String, String>;

/// Each setting that stands for a trait: its extra spec, its value, and the trait. An image spells
/// the setting with `_` for `:`. A trait that starts with `!` is forbidden.
const IMPLIED_TRAITS: &str = "\
hw:cpu_thread_policy isolate !HW_CPU_HYPERTHREADING
hw:cpu_thread_policy require HW_CPU_HYPERTHREADING
hw:firmware_stateless true COMPUTE_SECURITY_STATELESS_FIRMWARE
hw:maxphysaddr_mode emulate COMPUTE_ADDRESS_SPACE_EMULATED
hw:maxphysaddr_mode passthrough COMPUTE_ADDRESS_SPACE_PASSTHROUGH
hw:pci_numa_affinity_policy socket COMPUTE_SOCKET_PCI_NUMA_AFFINITY
hw:tpm_version 1.2 COMPUTE_SECURITY_TPM_1_2
hw:tpm_version 2.0 COMPUTE_SECURITY_TPM_2_0
os:secure_boot required COMPUTE_SECURITY_UEFI_SECURE_BOOT";

/// A Nova flavor.
#[derive(Clone, Debug, Default)]
pub struct Flavor {
    pub id: String,
    pub name: String,
    pub vcpus: i64,
    pub ram_mib: i64,
    pub disk_gib: i64,
    /// Ephemeral disk and swap.
    pub scratch_gib: i64,
    /// `None` if the cloud keeps them from us. The flavor may then be bare metal, or ask for
    /// anything else.
    pub extra_specs: Option<Properties>,
}

/// What one server needs of a host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PlacementRequest {
    /// May be spread over the providers of one host.
    pub unnamed: RequestGroup,
    /// Each must come from a single provider: `resources1:…` and `trait1:…`.
    pub named: Vec<RequestGroup>,
    /// Whether two named groups may share a provider: `none` or `isolate`.
    pub group_policy: Option<String>,
    /// The host must be in one of these, if there are any. They make up an availability zone.
    pub aggregates: Vec<String>,
}

/// Resources and traits that go together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RequestGroup {
    suffix: String,
    /// By resource class.
    pub resources: BTreeMap<String, i64>,
    pub required: Vec<String>,
    pub forbidden: Vec<String>,
}

impl Flavor {
    /// What Nova asks for a server of this flavor and an image with these properties. Without the
    /// extra specs it is only the flavor's size.
    pub fn placement_request(&self, needs: &NodeNeeds, image: &Properties) -> PlacementRequest {
        let mut request = PlacementRequest::default();
        for (key, value) in self.extra_specs.iter().flatten() {
            request.add_extra_spec(key, value);
        }

        self.add_traits(&mut request.unnamed, image);
        self.add_pinned_cpus(&mut request.unnamed, image);
        if self.setting("hw:mem_encryption", image) == "true" {
            request.unnamed.set("MEM_ENCRYPTION_CONTEXT", 1);
        }
        self.add_sizes(&mut request, needs);

        // A bare-metal flavor sets the usual classes to zero.
        for group in request.named.iter_mut().chain([&mut request.unnamed]) {
            group.resources.retain(|_, amount| *amount > 0);
        }
        request.named.retain(|group| !group.is_empty());
        request
    }

    /// What one server counts for under unified limits, by resource class.
    pub fn classes(&self, needs: &NodeNeeds) -> BTreeMap<String, i64> {
        let request = self.placement_request(needs, &Properties::new());
        request.merged().resources
    }

    /// The first custom resource class that it asks for. Ironic gives each kind of machine one.
    pub fn custom_class(&self) -> Option<String> {
        // Only an extra spec can name one, so the rest of the request is not worked out.
        let mut request = PlacementRequest::default();
        for (key, value) in self.extra_specs.as_ref()? {
            request.add_extra_spec(key, value);
        }

        let mut classes = request.merged().resources.into_iter();
        let (class, _) = classes.find(|(class, n)| class.starts_with("CUSTOM_") && *n > 0)?;
        Some(class)
    }

    /// Whether it asks for one unit of a custom class and nothing else, as Ironic requires.
    pub fn is_bare_metal(&self) -> bool {
        let classes = self.classes(&NodeNeeds::default());
        self.custom_class().is_some() && classes.into_values().eq([1])
    }

    /// Flavors of the same pool draw on the same machines.
    pub fn pool(&self) -> String {
        self.custom_class().unwrap_or_else(|| self.name.clone())
    }

    /// The extra spec, or else the image's property of that name, in lower case. Empty if unset.
    fn setting(&self, spec: &str, image: &Properties) -> String {
        let own = self.extra_specs.as_ref().and_then(|specs| specs.get(spec));
        let value = own.or_else(|| image.get(&spec.replace(':', "_")));
        value.map_or(String::new(), |value| value.to_ascii_lowercase())
    }

    fn add_traits(&self, group: &mut RequestGroup, image: &Properties) {
        // An image can require a trait, but not forbid one.
        for (key, value) in image {
            if let Some(name) = key.strip_prefix("trait:")
                && value == "required"
            {
                group.add_trait(name, value);
            }
        }

        for row in IMPLIED_TRAITS.lines() {
            let mut words = row.split(' ');
            if let (Some(spec), Some(value), Some(name)) =
                (words.next(), words.next(), words.next())
                && self.setting(spec, image) == value
            {
                match name.strip_prefix('!') {
                    Some(name) => group.add_trait(name, "forbidden"),
                    None => group.add_trait(name, "required"),
                }
            }
        }
    }

    fn add_pinned_cpus(&self, group: &mut RequestGroup, image: &Properties) {
        let pinned = match self.setting("hw:cpu_policy", image).as_str() {
            "dedicated" => self.vcpus,
            "mixed" => {
                let mut mask = self.setting("hw:cpu_dedicated_mask", image);
                if mask.is_empty() {
                    mask = self.setting("hw:cpu_realtime_mask", image);
                }

                let pinned = cpus_in_mask(&mask, self.vcpus);
                group.set("VCPU", self.vcpus.saturating_sub(pinned));
                pinned
            }
            _ => return,
        };

        let has_emulator_cpu = self.setting("hw:emulator_threads_policy", image) == "isolate";
        group.set("PCPU", pinned.saturating_add(has_emulator_cpu.into()));
    }

    /// The flavor's own size stands for each class that no group has named, even with a zero.
    fn add_sizes(&self, request: &mut PlacementRequest, needs: &NodeNeeds) {
        let named = request.merged().resources;
        let boots_from_volume = needs.boot_volume.gib > 0;
        let root_gib = if boots_from_volume { 0 } else { self.disk_gib };

        if !named.contains_key("VCPU") && !named.contains_key("PCPU") {
            request.unnamed.set("VCPU", self.vcpus);
        }
        if !named.contains_key("MEMORY_MB") {
            request.unnamed.set("MEMORY_MB", self.ram_mib);
        }
        if !named.contains_key("DISK_GB") {
            let disk_gib = root_gib.saturating_add(self.scratch_gib);
            request.unnamed.set("DISK_GB", disk_gib);
        }
    }
}

impl PlacementRequest {
    /// All of its groups as one.
    pub fn merged(&self) -> RequestGroup {
        let mut all = self.unnamed.clone();
        for group in &self.named {
            for (class, amount) in &group.resources {
                let before = all.resources.get(class).copied().unwrap_or(0);
                all.set(class, before.saturating_add(*amount));
            }
            all.required.extend_from_slice(&group.required);
            all.forbidden.extend_from_slice(&group.forbidden);
        }
        all
    }

    /// As Nova does, this passes over a spec that it cannot make sense of.
    fn add_extra_spec(&mut self, key: &str, value: &str) {
        if key == "group_policy" && matches!(value, "none" | "isolate") {
            self.group_policy = Some(value.to_owned());
        }
        let Some((kind, name)) = key.split_once(':') else {
            return;
        };

        if let Some(suffix) = kind.strip_prefix("trait") {
            self.group(suffix).add_trait(name, value);
        } else if let Some(suffix) = kind.strip_prefix("resources")
            && let Ok(amount @ 0..) = value.trim().parse()
            && is_placement_name(name)
        {
            self.group(suffix).set(name, amount);
        }
    }

    fn group(&mut self, suffix: &str) -> &mut RequestGroup {
        if suffix.is_empty() {
            return &mut self.unnamed;
        }

        let known = self.named.iter().position(|group| group.suffix == suffix);
        let position = known.unwrap_or(self.named.len());
        if known.is_none() {
            self.named.push(RequestGroup {
                suffix: suffix.to_owned(),
                ..RequestGroup::default()
            });
        }
        &mut self.named[position]
    }
}

impl RequestGroup {
    fn set(&mut self, class: &str, amount: i64) {
        self.resources.insert(class.to_owned(), amount);
    }

    fn add_trait(&mut self, name: &str, kind: &str) {
        let traits = match kind {
            "required" => &mut self.required,
            "forbidden" => &mut self.forbidden,
            _ => return,
        };
        if !traits.iter().any(|known| known == name) {
            traits.push(name.to_owned());
        }
    }

    fn is_empty(&self) -> bool {
        self.resources.is_empty() && self.required.is_empty() && self.forbidden.is_empty()
    }
}

fn is_placement_name(name: &str) -> bool {
    let is_allowed = |byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_');
    !name.is_empty() && name.bytes().all(is_allowed)
}

/// How many of a server's CPUs a mask such as `0-3,^1` holds. One that starts with `^` takes away
/// from all of them.
fn cpus_in_mask(mask: &str, vcpus: i64) -> i64 {
    let mut count = 0;
    for cpu in 0..vcpus.min(MAX_CPUS) {
        let mut is_included = mask.trim().starts_with('^');
        let mut is_excluded = false;

        for rule in mask.split(',').map(str::trim) {
            match rule.strip_prefix('^') {
                Some(range) => is_excluded |= range_holds(range, cpu),
                None => is_included |= range_holds(rule, cpu),
            }
        }
        count += i64::from(is_included && !is_excluded);
    }
    count
}

fn range_holds(range: &str, cpu: i64) -> bool {
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) => (first..=last).contains(&cpu),
        _ => false,
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    const ZEROS: &str = "resources:VCPU=0 resources:MEMORY_MB=0 resources:DISK_GB=0";

    fn properties(pairs: &str) -> Properties {
        let pairs = pairs.split(' ').filter_map(|pair| pair.split_once('='));
        pairs.map(|(key, it)| (key.into(), it.into())).collect()
    }

    fn flavor(specs: &str) -> Flavor {
        Flavor {
            name: "f".into(),
            vcpus: 8,
            ram_mib: 1024,
            disk_gib: 9,
            extra_specs: Some(properties(specs)),
            ..Flavor::default()
        }
    }

    /// A flavor of 8 cores that asks only for one `CUSTOM_GOLD`, and for what `specs` add.
    pub fn gold(specs: &str) -> Flavor {
        flavor(&format!("{ZEROS} resources:CUSTOM_GOLD=1 {specs}"))
    }

    /// Each group's resources and traits, the unnamed one first.
    fn asked(specs: &str, image: &str) -> String {
        let request = flavor(specs).placement_request(&NodeNeeds::default(), &properties(image));

        let mut groups = Vec::new();
        for group in [&request.unnamed].into_iter().chain(&request.named) {
            let resources = group.resources.iter();
            let mut words: Vec<_> = resources.map(|(class, n)| format!("{class}:{n}")).collect();
            words.extend(group.required.clone());
            words.extend(group.forbidden.iter().map(|name| format!("!{name}")));
            groups.push(words.join(" "));
        }
        groups.join(" | ")
    }

    #[test]
    fn a_class_in_any_group_replaces_the_flavor_s_size() {
        assert_eq!(asked("", ""), "DISK_GB:9 MEMORY_MB:1024 VCPU:8");
        assert_eq!(
            asked(
                "resources1:VCPU=2 resources_gpu:VGPU=1 trait_gpu:X=required",
                ""
            ),
            "DISK_GB:9 MEMORY_MB:1024 | VCPU:2 | VGPU:1 X"
        );
        assert_eq!(
            asked(
                &format!("{ZEROS} resources1:CUSTOM_A=1 resources2:CUSTOM_B=0"),
                ""
            ),
            " | CUSTOM_A:1"
        );
    }

    #[test]
    fn specs_that_nova_ignores_are_ignored() {
        let specs = "resources:VCPU=-1 resources:custom_a=1 resources:VGPU=one trait:X=preferred";
        assert_eq!(asked(specs, "trait:Y=forbidden"), asked("", ""));
    }

    #[test]
    fn the_image_and_the_hw_settings_add_traits() {
        assert_eq!(
            asked(
                &format!("{ZEROS} trait:A=forbidden hw:cpu_thread_policy=isolate"),
                "trait:B=required os_secure_boot=required"
            ),
            "B COMPUTE_SECURITY_UEFI_SECURE_BOOT !A !HW_CPU_HYPERTHREADING"
        );
    }

    #[test]
    fn pinned_cpus_are_another_class() {
        for (specs, image, cpus) in [
            ("", "hw_cpu_policy=dedicated", "PCPU:8"),
            ("resources:PCPU=4", "", "PCPU:4"),
            (
                "hw:cpu_policy=dedicated hw:emulator_threads_policy=isolate",
                "",
                "PCPU:9",
            ),
            (
                "hw:cpu_policy=mixed hw:cpu_dedicated_mask=0-3,^1",
                "",
                "PCPU:3 VCPU:5",
            ),
            (
                "hw:cpu_policy=mixed hw:cpu_realtime_mask=^0-1",
                "",
                "PCPU:6 VCPU:2",
            ),
        ] {
            assert_eq!(
                asked(specs, image),
                format!("DISK_GB:9 MEMORY_MB:1024 {cpus}")
            );
        }
    }

    #[test]
    fn a_virtual_machine_with_a_custom_device_is_not_bare_metal() {
        assert!(gold("").is_bare_metal());
        assert!(!flavor("resources:CUSTOM_FPGA=1").is_bare_metal());
        assert!(!Flavor::default().is_bare_metal());
    }
}
