//! What a node should be, from the configuration, the bundle and the flags together.
//! Every way into a pass resolves it here, so that they all apply the same thing.

use std::path::Path;

use plimsoll_core::Failure;
use plimsoll_core::node::Profile;
use plimsoll_host::bundle::{PILLAR, TREE};
use plimsoll_host::machine::Host;
use plimsoll_host::state::StateDir;

use super::{BundledProfile, Config, GlobalArgs, SaltTree, TargetArgs, TreeArgs};
use crate::exit::CommandError;

/// All that a pass is to apply, and where.
pub struct DesiredState {
    pub target: TargetArgs,
    pub state: StateDir,
    /// With the bundle's sections in place of the file's.
    pub config: Config,
    pub tree: Option<SaltTree>,
    has_bundled_profile: bool,
}

impl DesiredState {
    /// Reads the configuration and the bundle in use, or the staged one that is `on_trial`.
    /// Without `tree_args`, no tree is looked for.
    pub fn resolve(
        global: &GlobalArgs,
        target: &TargetArgs,
        tree_args: Option<&TreeArgs>,
        on_trial: Option<u64>,
    ) -> Result<Self, CommandError> {
        let mut desired = Self {
            target: target.clone(),
            state: global.state(target.root()),
            config: global.config(target.root())?,
            tree: None,
            has_bundled_profile: false,
        };

        let bundle = desired.config.bundle.locate(&desired.state, on_trial);
        if let Some(directory) = bundle.map_err(CommandError::bad_input)? {
            desired
                .take_bundle(&directory)
                .map_err(CommandError::bad_input)?;
        }
        if let Some(tree_args) = tree_args {
            desired.tree = tree_args
                .resolve(&desired.config.salt)
                .map_err(CommandError::bad_input)?;
        }
        Ok(desired)
    }

    /// A tree takes the place of the node's own profile, unless `[salt]` asks for both. It never
    /// takes that of one that came in a bundle.
    pub fn includes_profile(&self) -> bool {
        self.tree.is_none() || self.has_bundled_profile || self.config.salt.with_profile
    }

    /// For a configuration whose profile is not applied.
    pub fn warn_of_unused_profile(&self) {
        if !self.includes_profile() && self.config.profile() != Profile::default() {
            tracing::warn!(
                "the Salt tree takes the place of [kubelet], [runtime], [kernel], [registries], \
                 [proxy] and [programs], which are not applied; set `with_profile = true` in [salt] \
                 to apply both"
            );
        }
    }

    /// The machine, or the offline root.
    pub fn host(&self) -> Host {
        Host::new(self.target.root(), self.state.clone())
    }

    /// Each section of the bundle's profile replaces the configuration's, and so do its tree and
    /// pillar.
    fn take_bundle(&mut self, directory: &Path) -> Result<(), Failure> {
        let config = &mut self.config;

        if let Some(profile) = BundledProfile::read(directory)? {
            self.has_bundled_profile = true;
            if let Some(kubelet) = profile.kubelet {
                config.kubelet = kubelet.or_join_of(&config.kubelet);
            }
            if let Some(runtime) = profile.runtime {
                config.runtime = runtime;
            }
            if let Some(kernel) = profile.kernel {
                config.kernel = kernel;
            }
            if let Some(registries) = profile.registries {
                config.registries = registries;
            }
            if let Some(proxy) = profile.proxy {
                config.proxy = proxy;
            }
            if let Some(programs) = profile.programs {
                config.programs = programs;
            }
        }

        if directory.join(TREE).is_dir() {
            config.salt.file_roots = vec![directory.join(TREE)];
        }
        if directory.join(PILLAR).is_dir() {
            config.salt.pillar_roots = vec![directory.join(PILLAR)];
        }
        Ok(())
    }
}
