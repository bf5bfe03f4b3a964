//! Works out every file, directory and kernel setting that a profile calls for on one node.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::baseline::without_plimsoll;
use super::config_file::{ConfigEditor, environment_edits};
use super::containerd::{self, ContainerdContext};
use super::desired::DesiredProgram;
use super::edit::{DiffStyle, FileEdit};
use super::kernel::{KernelPlan, reset_by_kubelet};
use super::kubelet::{self, KubeletContext};
use super::overrides::ExpectedSettings;
use super::owned::{OwnedSettings, REVISION, ReplacedFile};
use super::pinned_image::PinnedImage;
use super::releases::{self, LinkEdit};
use super::runtime::{self, RuntimeChoice};
use super::spec::{Profile, ProfileScope, ProgramSpec};
use super::stale::StaleKubelet;
use super::{proxy, registries, units, wrapped};
use crate::Failure;
use crate::capacity::{HugePages, Labels};
use crate::machine::{Action, Attributes, Files, Machine, Overlay, Verb};
use crate::node::effective::NodeConfig;
use crate::node::programs::{Build, STORE};
use crate::node::{Component, Finding, HostFacts, Key, Versions};

/// Who sets the node up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::node) enum Standing {
    /// plimsoll does, with its defaults.
    Fresh,
    /// Another program did, so the node gets only what the profile spells out.
    Adopted,
    /// Another program will. Until it has, the kubelet gets nothing at all.
    AwaitingJoin,
}

/// What planning needs to know, besides the profile and the node's files.
pub(in crate::node) struct PlanInputs<'a> {
    pub scope: ProfileScope,
    pub facts: HostFacts<'a>,
    /// Those that the programs will have.
    pub versions: Versions,
    pub versions_before: Versions,
    /// The pools that the kubelet has reported on its Node. Empty if that is unknown.
    pub counted_huge_pages: &'a [HugePages],
    /// The releases of `[programs]`.
    pub builds: &'a [Build],
    pub standing: Standing,
    /// The operator says that nothing runs here that may not be stopped.
    pub drained: bool,
    /// The keys that plimsoll has set so far.
    pub owned: &'a OwnedSettings,
    /// Nobody asked for this pass, and an earlier release wrote the same profile. What this one
    /// would write otherwise must wait, since an upgrade alone restarts nothing.
    pub only_upgraded: bool,
    /// The same for any profile, which that release may have refused.
    pub just_upgraded: bool,
    /// A person or the controller has allowed this pass.
    pub is_asked: bool,
}

/// All that a profile wants of a node, whether or not the node has it already.
#[derive(Default)]
pub(in crate::node) struct ProfilePlan {
    /// What was declared.
    pub(super) profile: Profile,
    /// The programs to keep running, in starting order.
    pub components: Vec<Component>,
    /// The keys that plimsoll will own afterwards.
    pub owned: OwnedSettings,
    pub(super) edits: Vec<FileEdit>,
    pub(super) links: Vec<LinkEdit>,
    /// The executables that only a real pass would have fetched.
    unfetched: Vec<PathBuf>,
    /// Where the declared CNI plugins are linked. It need not exist yet.
    pub(super) plugin_directory: Option<PathBuf>,
    /// The paths of the edits and links that differ from what is on disk.
    pub changing: Vec<PathBuf>,
    pub(super) kernel: KernelPlan,
    pub(super) directories: Vec<PathBuf>,
    /// To delete while the kubelet is stopped.
    pub(super) checkpoints: Vec<PathBuf>,
    pub(super) expected: ExpectedSettings,
    /// What stood in the way of planning.
    pub(super) obstacles: Vec<Finding>,
    /// What the profile asks for, and gets only in part.
    pub(super) warnings: Vec<Finding>,
    /// The keys of containerd's that were not in force before, for containerd itself to confirm.
    pub new_containerd_keys: Vec<Key>,
    /// The runtime from which the kubelet is to get another cgroup driver, at its next start.
    pub(super) kubelet_follows: Option<Component>,
    pub(super) pinned_image: Option<PinnedImage>,
    /// Set if the kubelet is to be restarted although none of its files changes.
    pub stale_kubelet: Option<StaleKubelet>,
    /// The labels that the Node is to have. `None` leaves them as they are.
    pub labels: Option<Labels>,
}

impl ProfilePlan {
    /// Reads the node, and changes nothing.
    pub fn new(
        machine: &dyn Machine,
        profile: &Profile,
        inputs: &PlanInputs<'_>,
    ) -> Result<Self, Failure> {
        // Only a plan shows which keys are still desired. Those that are not, and that someone else
        // has changed, are the node's own again, and the rest of the plan may depend on them.
        let plan = Self::owning_all(machine, profile, inputs)?;
        match inputs.owned.without_keys_taken_over(machine, &plan.owned)? {
            Some(ref owned) => Self::owning_all(machine, profile, &PlanInputs { owned, ..*inputs }),
            None => Ok(plan),
        }
    }

    /// Takes every key of `inputs.owned` for plimsoll's to set, or to put back.
    fn owning_all(
        machine: &dyn Machine,
        profile: &Profile,
        inputs: &PlanInputs<'_>,
    ) -> Result<Self, Failure> {
        let mut baseline = without_plimsoll(machine, inputs.scope, inputs.owned)?;
        let found = NodeConfig::read(&baseline, inputs.versions)?;

        // A kubelet in a container, or a profile of one program, gets no defaults either.
        let adopted = inputs.standing != Standing::Fresh
            || found.program(Component::Kubelet).is_wrapped()
            || inputs.scope != ProfileScope::Node;
        let choice = RuntimeChoice::new(&found, profile, adopted);
        let mut plan = Self {
            profile: profile.clone(),
            components: managed_components(profile, &choice, inputs.scope),
            ..Self::default()
        };

        let as_found = inputs.standing != Standing::Fresh && profile.takes_node_as_found();
        if as_found {
            // The program that sets the node up may have yet to install its runtime.
            plan.components.retain(|it| {
                found.has(*it) || *it == Component::Kubelet || profile.declares_release_of(*it)
            });
        }
        if inputs.standing == Standing::AwaitingJoin {
            plan.components.retain(|it| *it != Component::Kubelet);
            plan.owned.keep_kubelets(inputs.owned);
        }

        plan.owned.revision = if inputs.only_upgraded {
            inputs.owned.revision
        } else {
            REVISION
        };

        if inputs.scope == ProfileScope::Node {
            plan.note(runtime::unmanaged_runtime(&found, profile, &choice));
            plan.add_units(machine, &found, &mut baseline, as_found)?;
            let before = inputs.owned;
            plan.kernel = KernelPlan::new(&profile.kernel, adopted, before)?;
            plan.owned.own_sysctls(machine, &profile.kernel, before)?;

            let reset = reset_by_kubelet(&profile.kernel);
            plan.note(reset.map(|it| it.error_if(!inputs.only_upgraded)));
            if inputs.standing != Standing::AwaitingJoin && !inputs.only_upgraded {
                plan.labels = Some(profile.labels());
            }
        }

        // The units that were just added give their programs a command line.
        let node = NodeConfig::read(&baseline, inputs.versions)?;
        let context = KubeletContext {
            files: &baseline,
            hardware: inputs.facts.hardware,
            version: inputs.versions.kubelet,
            adopted,
            as_found,
            owned: inputs.owned,
        };
        let editor = ConfigEditor {
            files: machine,
            baseline: &baseline,
            owned: inputs.owned,
            adopted,
            only_upgraded: inputs.only_upgraded,
        };
        for desired in desired_programs(&node, profile, &choice, &context, inputs)? {
            if plan.components.contains(&desired.component()) {
                plan.add_program(&editor, &desired, &choice)?;
                plan.obstacles
                    .extend(wrapped::obstacles(&desired, inputs.just_upgraded));
            }
        }
        plan.revert_abandoned_files(&editor, &node)?;
        plan.restore_whole_files(inputs.owned);

        for edit in &plan.edits {
            if machine.read(&edit.path)? != edit.contents {
                plan.changing.push(edit.path.clone());
            }
        }

        let has_releases = !inputs.builds.is_empty() || machine.exists(Path::new(STORE))?;
        if inputs.scope == ProfileScope::Node && has_releases {
            plan.add_releases(machine, inputs)?;
        }
        Ok(plan)
    }

    fn add_releases(&mut self, files: &dyn Files, inputs: &PlanInputs<'_>) -> Result<(), Failure> {
        let before = NodeConfig::read(files, inputs.versions_before)?;
        let after = NodeConfig::read(&self.files_after(files)?, inputs.versions)?;
        self.add_links(files, inputs.builds, &before, &after)?;

        for link in &self.links {
            if !link.holds(files)? {
                self.changing.push(link.path.clone());
            }
        }
        for build in inputs.builds {
            if !files.exists(&build.directory())? {
                self.unfetched.push(build.executable());
            }
        }
        Ok(())
    }

    /// The node's files once the plan is carried out.
    pub fn files_after<'a>(&self, files: &'a dyn Files) -> Result<Overlay<'a>, Failure> {
        let mut after = Overlay::new(files);
        for edit in self.edits.iter().chain(&self.kernel.files) {
            after.put(&edit.path, edit.contents.as_deref())?;
        }
        for path in &self.checkpoints {
            after.put(path, None)?;
        }
        if let Some(path) = self.plugin_directory.clone()
            && !files.exists(&path)?
        {
            let attributes = Attributes::default();
            after.apply(&Action::MakeDirectory { path, attributes })?;
        }
        for link in &self.links {
            after.apply(&link.action())?;
        }
        for path in &self.unfetched {
            after.put(path, Some(&[]))?;
        }
        Ok(after)
    }

    /// Whether any program's file or unit is to change.
    pub fn changes_files(&self) -> bool {
        !self.changing.is_empty()
    }

    /// Whether a file is to change that the program reads only when it starts.
    pub fn restarts(&self, component: Component) -> bool {
        self.verb_for(component) == Some(Verb::Restart)
    }

    /// `Reload` or `Restart`, whichever serves all of the program's files that are to change.
    pub fn verb_for(&self, component: Component) -> Option<Verb> {
        let mut links = self
            .links
            .iter()
            .filter(|it| self.changing.contains(&it.path));
        let is_replaced =
            links.any(|link| link.reader.is_some_and(|it| self.takes_up(component, it)));
        if is_replaced || (component == Component::Kubelet && self.stale_kubelet.is_some()) {
            return Some(Verb::Restart);
        }

        self.edits
            .iter()
            .filter(|edit| {
                edit.reader
                    .is_some_and(|reader| self.takes_up(component, reader))
            })
            .filter(|edit| self.changing.contains(&edit.path))
            .map(|edit| edit.on_change)
            .max()
    }

    /// Whether `component` must hear of a change to one of `reader`'s files.
    pub(super) fn takes_up(&self, component: Component, reader: Component) -> bool {
        reader == component
            || (component == Component::Kubelet && self.kubelet_follows == Some(reader))
    }

    /// An error refuses the plan.
    pub(super) fn note(&mut self, finding: Option<Finding>) {
        match finding {
            Some(error) if error.is_error() => self.obstacles.push(error),
            warning => self.warnings.extend(warning),
        }
    }

    /// A program gets a unit of ours only while it has none of its own, and no first one on a node
    /// that is taken `as_found`, unless the profile brings the program.
    fn add_units(
        &mut self,
        files: &dyn Files,
        found: &NodeConfig,
        baseline: &mut Overlay<'_>,
        as_found: bool,
    ) -> Result<(), Failure> {
        for &component in &self.components {
            let path = units::unit_path(component);
            let is_declared = self.profile.declares_release_of(component);
            let unit = units::unit_for(found.program(component), is_declared);

            if (unit.is_some() && (is_declared || !as_found)) || units::is_ours(files, &path)? {
                baseline.put(&path, unit.as_deref().map(str::as_bytes))?;
                self.edits.push(FileEdit::new(path, unit, Some(component)));
            }
        }
        Ok(())
    }

    fn add_program(
        &mut self,
        editor: &ConfigEditor<'_>,
        desired: &DesiredProgram<'_>,
        choice: &RuntimeChoice,
    ) -> Result<(), Failure> {
        let component = desired.component();

        if let Some(path) = desired.config_path() {
            let edits = editor.edits(desired, &path, &mut self.owned)?;
            self.edits.extend(edits);
        }
        self.edits.extend(desired.files.iter().cloned());
        self.add_whole_files(editor, desired)?;
        self.edits.extend(environment_edits(editor, desired)?);

        let follows_runtime = component == Component::Kubelet && !editor.adopted;
        let starts_after = choice.cri.filter(|_| follows_runtime);
        let path = units::drop_in_path(component);
        let current = editor.files.read(&path)?.unwrap_or_default();
        match units::drop_in(desired, starts_after, &String::from_utf8_lossy(&current)) {
            Ok(None) if !units::is_ours(editor.files, &path)? => {}
            Ok(text) => {
                let mut edit = FileEdit::new(path, text, Some(component));
                hide_secret_flags(editor, desired, &mut edit)?;
                self.edits.push(edit);
            }
            Err(obstacle) => self.obstacles.push(*obstacle),
        }

        // Whoever gave an adopted kubelet that path has done without the directory.
        let key = ["staticPodPath"];
        let static_pods = desired
            .desired_value(&Key::of(&key))
            .and_then(Value::as_str);
        let is_its_own = editor.adopted && desired.baseline.settings.text(&key) == static_pods;
        if static_pods == Some(kubelet::MANIFESTS) && !is_its_own {
            self.directories.push(kubelet::MANIFESTS.into());
        }

        for finding in &desired.findings {
            self.note(Some(finding.clone()));
        }
        self.expected.add(desired);
        Ok(())
    }

    /// Notes what each file was, so that it can be put back.
    fn add_whole_files(
        &mut self,
        editor: &ConfigEditor<'_>,
        desired: &DesiredProgram<'_>,
    ) -> Result<(), Failure> {
        for edit in &desired.whole_files {
            let reader = edit.reader;
            let mut edit = edit.clone();
            let mut original = editor.baseline.read_text(&edit.path)?;
            if units::is_ours(editor.baseline, &edit.path)? {
                original = None;
            }

            // Someone else's text may hold a password.
            let is_theirs =
                editor.files.exists(&edit.path)? && !units::is_ours(editor.files, &edit.path)?;
            if is_theirs && matches!(edit.diff, DiffStyle::Lines) {
                edit.diff = DiffStyle::Hidden;
            }
            if edit.mode.take().is_some() {
                editor.make_private(&mut edit)?;
            }

            self.owned
                .whole_files
                .insert(edit.path.clone(), ReplacedFile { original, reader });
            self.edits.push(edit);
        }
        Ok(())
    }

    /// Puts back the whole files that are desired no more.
    fn restore_whole_files(&mut self, before: &OwnedSettings) {
        for (path, file) in &before.whole_files {
            let is_kept = self.owned.whole_files.contains_key(path);
            if !is_kept && self.edits.iter().all(|edit| edit.path != *path) {
                self.edits.push(FileEdit {
                    diff: DiffStyle::Hidden,
                    ..FileEdit::new(path, file.original.clone(), file.reader)
                });
            }
        }
    }

    /// Files in which no key is desired any more, because their program or their path has changed.
    fn revert_abandoned_files(
        &mut self,
        editor: &ConfigEditor<'_>,
        node: &NodeConfig,
    ) -> Result<(), Failure> {
        for path in editor.owned.files.keys() {
            let is_planned = self.edits.iter().any(|edit| edit.path == *path);
            if is_planned || self.owned.files.contains_key(path) || !editor.files.exists(path)? {
                continue;
            }

            let original = editor.baseline.read_text(path)?;
            self.edits.push(FileEdit {
                diff: DiffStyle::Hidden,
                ..FileEdit::new(path, original, self.reader_of(path, node))
            });
        }
        Ok(())
    }

    /// The managed program whose main file this is.
    fn reader_of(&self, path: &Path, node: &NodeConfig) -> Option<Component> {
        let mut components = self.components.iter().copied();
        components.find(|it| node.program(*it).config_path.as_deref() == Some(path))
    }
}

/// A flag may hold a password, as a proxy's URL does. So may one that the drop-in is about to lose.
fn hide_secret_flags(
    editor: &ConfigEditor<'_>,
    desired: &DesiredProgram<'_>,
    drop_in: &mut FileEdit,
) -> Result<(), Failure> {
    let mut flags = desired.flags.iter();
    let has_secret = flags.any(|(name, value)| Key::of(&[name]).is_secret(&value.as_str().into()));
    let found = editor.files.inspect(&drop_in.path)?;

    if has_secret || found.is_some_and(|entry| entry.mode & 0o077 == 0) {
        drop_in.diff = DiffStyle::Hidden;
    }
    if has_secret {
        editor.make_private(drop_in)?;
    }
    Ok(())
}

fn managed_components(
    profile: &Profile,
    choice: &RuntimeChoice,
    scope: ProfileScope,
) -> Vec<Component> {
    if let ProfileScope::Only(component) = scope {
        return vec![component];
    }

    let configures_containerd = profile.runtime.containerd != ProgramSpec::default();
    let mut components = Component::ALL.to_vec();
    components.retain(|component| match component {
        Component::Kubelet => true,
        Component::Docker => choice.manages_docker,
        Component::Containerd if configures_containerd => true,
        Component::Containerd | Component::CriDockerd => choice.cri == Some(*component),
    });
    components
}

/// What the user gave for each program, and then what makes the programs work together.
fn desired_programs<'a>(
    node: &'a NodeConfig,
    profile: &Profile,
    choice: &RuntimeChoice,
    context: &KubeletContext<'_>,
    inputs: &PlanInputs<'_>,
) -> Result<[DesiredProgram<'a>; 4], Failure> {
    let [mut containerd, mut docker, mut cri_dockerd, mut kubelet] =
        Component::ALL.map(|it| DesiredProgram::new(node.program(it), profile.spec_of(it)));

    // An adopted node keeps its cgroup drivers, unless it is moving to another runtime.
    let uses_containerd = choice.cri == Some(Component::Containerd);
    let in_use = if uses_containerd {
        &containerd
    } else {
        &docker
    };
    let driver = runtime::cgroup_driver(&kubelet, in_use);
    let driver = (!context.adopted || choice.sets_endpoint).then_some(driver.as_str());

    if let Some(driver) = driver {
        kubelet.set_default(Key::of(&["cgroupDriver"]), driver);
    }
    if choice.sets_endpoint {
        let socket = runtime::cri_socket(choice.cri, &containerd);
        kubelet::use_endpoint(&mut kubelet, &socket, context.version);
    }
    kubelet::configure(&mut kubelet, &profile.kubelet, context)?;

    for program in [&mut containerd, &mut docker, &mut kubelet] {
        proxy::configure(program, &profile.proxy);
        releases::configure(program, &profile.programs, context.files)?;
    }

    let containerd_context = ContainerdContext {
        files: context.files,
        version: inputs.versions.containerd,
        driver: driver.filter(|_| uses_containerd),
        serves_kubelet: uses_containerd,
        as_found: context.as_found,
        owned: inputs.owned,
        only_upgraded: inputs.only_upgraded,
    };
    containerd::configure(&mut containerd, profile, &containerd_context)?;

    let docker_pulls = matches!(choice.cri, Some(Component::Docker | Component::CriDockerd));
    registries::configure_docker(&mut docker, &profile.registries, docker_pulls);
    if docker_pulls {
        registries::give_logins_to_kubelet(&mut kubelet, &profile.registries, context.files)?;
    }
    runtime::configure_docker(&mut docker, driver, context.as_found);
    if let Some(image) = &profile.runtime.sandbox_image {
        cri_dockerd.set_flag("pod-infra-container-image", image);
    }

    Ok([containerd, docker, cri_dockerd, kubelet])
}
