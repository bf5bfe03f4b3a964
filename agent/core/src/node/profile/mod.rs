//! Turns a [`Profile`] into the files that a node should have. It owns keys, not files: it starts
//! from the node as it would be with nothing of plimsoll's, and adds what is wished now.

mod edit;
mod graph;
mod join;
mod kernel;
mod kubelet;
mod owned;
mod preflight;
mod runtime;
mod spec;
mod units;
mod wishes;

use std::path::{Path, PathBuf};

use serde_json::Value;

pub(super) use graph::{label, packages};
pub(super) use owned::Owned;
pub(super) use preflight::{Consent, has_pods, needs_drain};
pub use spec::{KernelSpec, KubeletSpec, Profile, RuntimeSpec, Scope};

use self::edit::Edit;
use self::kernel::Kernel;
use self::spec::ProgramSpec;
use self::wishes::Wishes;
use super::effective::Node;
use super::{Component, Facts, Finding, Key, Versions};
use crate::Failure;
use crate::machine::{Files, Machine, Overlay, Verb};
use crate::systemd::Unit;

pub(super) struct Situation<'a> {
    pub scope: Scope,
    pub facts: Facts<'a>,
    pub versions: Versions,
    /// The node was running before plimsoll came, so it gets only what the profile spells out.
    pub adopted: bool,
    pub owned: &'a Owned,
}

pub(super) struct Plan {
    /// The programs to keep running, in starting order.
    pub components: Vec<Component>,
    pub owned: Owned,
    edits: Vec<Edit>,
    /// The edits that differ from what is on disk.
    changing: Vec<PathBuf>,
    kernel: Kernel,
    directories: Vec<PathBuf>,
    /// To delete while the kubelet is stopped.
    checkpoints: Vec<PathBuf>,
    /// What must be in force afterwards.
    keys: Vec<(Component, Key, Value)>,
    flags: Vec<(Component, String, String)>,
    removed_flags: Vec<(Component, String)>,
    /// What stood in the way of planning.
    obstacles: Vec<Finding>,
}

impl Plan {
    pub fn new(
        machine: &dyn Machine,
        profile: &Profile,
        situation: &Situation<'_>,
    ) -> Result<Self, Failure> {
        let mut base = without_plimsoll(machine, situation)?;
        let found = Node::read(&base, situation.versions)?;
        let wrapped = found
            .program(Component::Kubelet)
            .invocation
            .as_ref()
            .is_some_and(|found| found.program.is_none());
        let adopted = situation.adopted || wrapped || situation.scope != Scope::Node;
        let endpoint = profile
            .kubelet
            .config
            .get("containerRuntimeEndpoint")
            .and_then(Value::as_str);
        let choice = runtime::choose(&found, &profile.runtime, endpoint, adopted);
        let mut plan = Self {
            components: components(profile, &choice, situation.scope),
            owned: Owned::default(),
            edits: Vec::new(),
            changing: Vec::new(),
            kernel: Kernel::default(),
            directories: Vec::new(),
            checkpoints: Vec::new(),
            keys: Vec::new(),
            flags: Vec::new(),
            removed_flags: Vec::new(),
            obstacles: Vec::new(),
        };
        if situation.scope == Scope::Node {
            plan.add_units(machine, &found, &mut base)?;
            plan.kernel = kernel::plan(
                machine,
                &profile.kernel,
                adopted,
                (situation.owned, &mut plan.owned),
            )?;
        }
        let node = Node::read(&base, situation.versions)?;
        let setting = kubelet::Setting {
            files: &base,
            hardware: situation.facts.hardware,
            version: situation.versions.kubelet,
            adopted,
        };
        for wishes in wish(&node, profile, &choice, &setting)? {
            if plan.components.contains(&wishes.base.component) {
                let starts_after = choice
                    .cri
                    .filter(|_| wishes.base.component == Component::Kubelet && !adopted);
                plan.add_program(machine, &base, &wishes, starts_after, adopted, situation)?;
            }
        }
        plan.put_back_the_rest(machine, &base, &node, situation.owned)?;
        for edit in &plan.edits {
            if machine.read(&edit.path)? != edit.contents {
                plan.changing.push(edit.path.clone());
            }
        }
        Ok(plan)
    }

    /// A program gets a unit of ours only while it has none of its own.
    fn add_units(
        &mut self,
        files: &dyn Files,
        found: &Node,
        base: &mut Overlay<'_>,
    ) -> Result<(), Failure> {
        for program in self
            .components
            .iter()
            .map(|component| found.program(*component))
        {
            let (component, path) = (program.component, units::unit_path(program.component));
            let binary = program
                .binary
                .as_deref()
                .or((component == Component::Kubelet).then_some(Path::new("/usr/bin/kubelet")));
            let unit = binary
                .filter(|_| program.unit.is_none())
                .map(|binary| units::unit(component, binary));
            if unit.is_some() || is_ours(files, &path)? {
                base.put(&path, unit.as_deref().map(str::as_bytes))?;
                self.edits.push(Edit::new(path, unit, Some(component)));
            }
        }
        Ok(())
    }

    fn add_program(
        &mut self,
        files: &dyn Files,
        base: &dyn Files,
        wishes: &Wishes<'_>,
        starts_after: Option<Component>,
        adopted: bool,
        situation: &Situation<'_>,
    ) -> Result<(), Failure> {
        let component = wishes.base.component;
        let config = wishes
            .flag_outcome("config")
            .filter(|_| component == Component::Kubelet)
            .map(|path| Path::new("/").join(path));
        if let Some(path) = config.as_ref().or(wishes.base.config_path.as_ref()) {
            self.edits.extend(edit::configuration(
                files,
                base,
                wishes,
                path,
                adopted,
                (situation.owned, &mut self.owned),
            )?);
        }
        for file in &wishes.files {
            let edit = Edit::new(
                &file.path,
                Some(file.contents.clone()),
                file.restarts.then_some(component),
            );
            self.edits
                .push(if file.secret { edit.secret() } else { edit });
        }
        self.edits.extend(edit::environment(files, wishes)?);
        let path = units::drop_in_path(component);
        match units::drop_in(wishes, starts_after) {
            Ok(text) if text.is_some() || is_ours(files, &path)? => {
                self.edits.push(Edit::new(path, text, Some(component)))
            }
            Ok(_) => {}
            Err(obstacle) => self.obstacles.push(*obstacle),
        }
        if wishes
            .wished(&Key::of(&["staticPodPath"]))
            .is_some_and(|path| path == kubelet::MANIFESTS)
        {
            self.directories.push(kubelet::MANIFESTS.into());
        }
        self.keys.extend(
            wishes
                .keys
                .iter()
                .map(|(key, value)| (component, key.clone(), value.clone())),
        );
        self.flags.extend(
            wishes
                .flags
                .iter()
                .map(|(name, value)| (component, name.clone(), value.clone())),
        );
        let removed = wishes
            .remove_flags
            .iter()
            .filter(|name| wishes.flags.iter().all(|(added, _)| added != *name));
        self.removed_flags
            .extend(removed.map(|name| (component, name.clone())));
        Ok(())
    }

    /// Files whose keys are no longer wished at all, because their program or their path has changed.
    fn put_back_the_rest(
        &mut self,
        files: &dyn Files,
        base: &dyn Files,
        node: &Node,
        owned: &Owned,
    ) -> Result<(), Failure> {
        for path in owned.files.keys() {
            if self.edits.iter().all(|edit| edit.path != *path) && files.exists(path)? {
                let reader = self
                    .components
                    .iter()
                    .find(|component| node.program(**component).config_path.as_ref() == Some(path));
                self.edits.push(Edit {
                    shown: edit::Shown::Nothing,
                    ..Edit::new(path, base.read_text(path)?, reader.copied())
                });
            }
        }
        Ok(())
    }

    /// The node's files once the plan is carried out.
    pub fn outcome<'a>(&self, files: &'a dyn Files) -> Result<Overlay<'a>, Failure> {
        let mut after = Overlay::new(files);
        for edit in &self.edits {
            after.put(&edit.path, edit.contents.as_deref())?;
        }
        self.checkpoints
            .iter()
            .try_for_each(|path| after.put(path, None))?;
        Ok(after)
    }

    pub fn restarts(&self, component: Component) -> bool {
        self.edits.iter().any(|edit| {
            edit.affects == Some((component, Verb::Restart)) && self.changing.contains(&edit.path)
        })
    }
}

fn is_ours(files: &dyn Files, path: &Path) -> Result<bool, Failure> {
    let is_link = files.resolve(path)?.file_name() != path.file_name();
    Ok(!is_link
        && files.read(path)?.is_some_and(|bytes| {
            bytes.starts_with(&units::HEADER.as_bytes()[.."# Written by plimsoll".len()])
        }))
}

fn without_plimsoll<'a>(
    files: &'a dyn Files,
    situation: &Situation<'_>,
) -> Result<Overlay<'a>, Failure> {
    let mut base = Overlay::new(files);
    for component in Component::ALL {
        if situation.scope == Scope::Node && is_ours(files, &units::unit_path(component))? {
            base.put(&units::unit_path(component), None)?;
        }
        if [Scope::Node, Scope::Only(component)].contains(&situation.scope) {
            base.put(&units::drop_in_path(component), None)?;
        }
    }
    for (path, ledger) in &situation.owned.files {
        let current = ledger.current(files, path)?;
        base.put(
            path,
            Some(
                current
                    .rewritten(&ledger.reverted(&current.value))?
                    .as_bytes(),
            ),
        )?;
    }
    Ok(base)
}

fn components(profile: &Profile, choice: &runtime::Choice, scope: Scope) -> Vec<Component> {
    let is_managed = |component: &Component| match (scope, component) {
        (Scope::Only(only), _) => only == *component,
        (_, Component::Kubelet) => true,
        (_, Component::Docker) => choice.manages_docker,
        (_, Component::Containerd) if profile.runtime.containerd != ProgramSpec::default() => true,
        _ => choice.cri == Some(*component),
    };
    Component::ALL.into_iter().filter(is_managed).collect()
}

fn wish<'a>(
    node: &'a Node,
    profile: &Profile,
    choice: &runtime::Choice,
    setting: &kubelet::Setting<'_>,
) -> Result<[Wishes<'a>; 4], Failure> {
    let [mut containerd, mut docker, mut cri_dockerd, mut kubelet] = Component::ALL
        .map(|component| Wishes::given(node.program(component), profile.given(component)));
    let serves_cri = choice.cri == Some(Component::Containerd);
    let driver = runtime::cgroup_driver(&kubelet, if serves_cri { &containerd } else { &docker });
    let driver = Some(driver.as_str()).filter(|_| !setting.adopted || choice.sets_endpoint);
    if let Some(driver) = driver {
        kubelet.default(Key::of(&["cgroupDriver"]), driver);
    }
    if let Some(cri) = choice.cri.filter(|_| choice.sets_endpoint) {
        kubelet::use_endpoint(
            &mut kubelet,
            &runtime::cri_socket(cri, &containerd),
            setting.version,
        );
    }
    kubelet::wish(&mut kubelet, &profile.kubelet, setting)?;
    runtime::wish_containerd(
        &mut containerd,
        &profile.runtime,
        driver.filter(|_| serves_cri),
    );
    runtime::wish_docker(&mut docker, driver);
    if let Some(image) = &profile.runtime.sandbox_image {
        cri_dockerd.need_flag("pod-infra-container-image", image);
    }
    Ok([containerd, docker, cri_dockerd, kubelet])
}

/// Whether restarting containerd restarts dockerd too, as it does under Docker's own packages.
pub(super) fn is_tied_to_containerd(docker: &Unit) -> bool {
    ["Requires", "BindsTo", "PartOf"]
        .iter()
        .flat_map(|key| docker.values("Unit", key))
        .any(|list| list.value.contains("containerd"))
}
