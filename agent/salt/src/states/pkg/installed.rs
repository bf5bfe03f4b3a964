//! `pkg.installed` and `pkg.latest`.
//!
//! Copies `installed` and `latest` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/pkg.py>
//!
//! Each command is a [`ResourcePlan::Prepare`], after which the state is asked again. So its report
//! comes from what the package database then holds, and not from an exit code.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use plimsoll_core::engine::{PlanContext, ResourcePlan};
use plimsoll_core::machine::Action;
use plimsoll_core::machine::packages::{InstallOptions, PackageManager};
use plimsoll_core::{Failure, Reason};
use serde_json::json;

use super::InstalledVersions;
use super::held::{holds_to_release, plan_holds};
use super::request::{DesiredVersion, Installer, PackageRequest};
use super::transaction::TransactionShare;
use crate::lowstate::StateParams;
use crate::states::plan::PlanBuilder;
use crate::states::resource::live_resource;
use crate::states::{BuildResult, DeclaredState, PlanResult, RunResult};
use crate::tree::Tree;

struct InstalledState {
    tree: Rc<Tree>,
    requests: Vec<PackageRequest>,
    options: InstallOptions,
    /// With `None`, the lists are refreshed once in a run, and again after a repository changes.
    refresh: Option<bool>,
    hold: Option<bool>,
    share: Option<TransactionShare>,
    /// What was installed when this attempt began.
    before: RefCell<InstalledVersions>,
    /// The holds that this attempt has released for its install, and must put back.
    released: RefCell<Vec<String>>,
    stage: Cell<InstallStage>,
}

/// How far an attempt has come. It never goes back, so each command runs at most once.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum InstallStage {
    Begun,
    Refresh,
    SharedInstall,
    OwnInstall,
    HoldAgain,
}

/// Builds either state.
pub fn installed(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    params.accept("skip_suggestions normalize ignore_epoch cache_valid_time watch_flags force_yes");

    let requests = PackageRequest::read_all(state)?;
    let options = read_options(params);
    let share = TransactionShare::join(state, &requests, &options);

    let installed = InstalledState {
        tree: state.tree.clone(),
        requests,
        options,
        refresh: params.switch("refresh"),
        hold: params.switch("hold"),
        share,
        before: RefCell::default(),
        released: RefCell::default(),
        stage: Cell::new(InstallStage::Begun),
    };
    live_resource(move |context| installed.plan(context))
}

fn read_options(params: &StateParams) -> InstallOptions {
    InstallOptions {
        repository: params.nonempty("fromrepo").or(params.nonempty("repo")),
        enabled_repositories: params.nonempty("enablerepo"),
        disabled_repositories: params.nonempty("disablerepo"),
        ignored_excludes: params.nonempty("disableexcludes"),
        unverified: params.flag("skip_verify", false),
        without_recommends: !params.flag("install_recommends", true),
        with_recommends: params.flag("install_recommends", false),
        moves_holds: params.flag("update_holds", false) || params.switch("hold") == Some(false),
        takes_new_configuration: params.flag("force_conf_new", false),
        removes_nothing: false,
    }
}

impl InstalledState {
    fn plan(&self, context: &PlanContext<'_>) -> PlanResult {
        let machine = context.machine;
        let installer = Installer {
            machine,
            manager: PackageManager::of(machine)?,
            options: &self.options,
        };
        let installed = machine.packages()?;
        if context.prepared.is_empty() {
            self.begin(&installed);
        }

        let unmet = installer.unmet(&self.requests, &installed)?;
        let mut plan = PlanBuilder::default();
        if context.dry_run {
            for PackageRequest { name, .. } in unmet {
                let change = json!({"old": installed.get(name), "new": "installed"});
                plan.add(name, change, []);
            }
        } else if let Some(actions) = self.next_command(&installer, &unmet, &installed)? {
            return Ok(ResourcePlan::Prepare(actions));
        } else {
            let attempts = self.check_held_again(context.prepared)?;
            check_installed(attempts, &unmet, &installed)?;
        }
        self.report_changes(&installed, &mut plan);

        let names: Vec<String> = self
            .requests
            .iter()
            .map(|request| request.name.clone())
            .collect();
        if let Some(hold) = self.hold {
            plan_holds(machine, installer.manager, &names, hold, &mut plan)?;
        }
        Ok(plan.into_plan("install", names.join(", ")))
    }

    fn begin(&self, installed: &InstalledVersions) {
        let before_transaction = self.share.as_ref().and_then(TransactionShare::begin);
        self.before
            .replace(before_transaction.unwrap_or_else(|| installed.clone()));
        self.released.take();
        self.stage.set(InstallStage::Begun);
    }

    /// Moves on to a stage. False if the attempt has been there already.
    fn advance_to(&self, stage: InstallStage) -> bool {
        let is_new = self.stage.get() < stage;
        if is_new {
            self.stage.set(stage);
        }
        is_new
    }

    /// Refreshes the lists, tries the shared transaction, and then its own: each only if need be.
    fn next_command(
        &self,
        installer: &Installer<'_>,
        unmet: &[&PackageRequest],
        installed: &InstalledVersions,
    ) -> RunResult<Option<Vec<Action>>> {
        // Whether or not the install worked.
        let released = self.released.take();
        if !released.is_empty() && self.advance_to(InstallStage::HoldAgain) {
            let hold = installer.manager.hold(true, released);
            return Ok(Some(vec![Action::Tool(hold)]));
        }

        let wants_latest = self
            .requests
            .iter()
            .any(|request| matches!(request.version, DesiredVersion::Latest));
        let needs_lists = wants_latest || !unmet.is_empty();
        let lists_are_fresh = &self.tree.package_lists_are_fresh;
        if needs_lists
            && self.advance_to(InstallStage::Refresh)
            && self.refresh.unwrap_or(!lists_are_fresh.get())
        {
            // Stale lists may still hold the packages, so only the install's own result counts.
            lists_are_fresh.set(true);
            return Ok(Some(vec![Action::Tool(installer.manager.refresh())]));
        }
        if unmet.is_empty() {
            return Ok(None);
        }

        let in_the_way = self.holds_in_the_way(installer, unmet, installed)?;
        if let Some(share) = &self.share
            && in_the_way.is_empty()
            && self.advance_to(InstallStage::SharedInstall)
            && let Some(actions) = share.attempt(installer, unmet.len(), installed)?
        {
            return Ok(Some(actions));
        }

        if !self.advance_to(InstallStage::OwnInstall) {
            return Ok(None);
        }

        let mut actions = installer.install(unmet)?;
        if !in_the_way.is_empty() {
            let release = installer.manager.hold(false, in_the_way.clone());
            actions.insert(0, Action::Tool(release));
            self.released.replace(in_the_way);
        }
        Ok(Some(actions))
    }

    /// The state's own packages that are held at another version. Salt releases those for the
    /// install: with apt always, and with dnf if `update_holds` says so.
    fn holds_in_the_way(
        &self,
        installer: &Installer<'_>,
        unmet: &[&PackageRequest],
        installed: &InstalledVersions,
    ) -> RunResult<Vec<String>> {
        let mut names: Vec<String> = unmet.iter().map(|request| request.name.clone()).collect();
        names.retain(|name| installed.contains_key(name));

        // With `hold: False` the install passes over them, and they are released for good.
        let may_release = installer.manager == PackageManager::Apt || self.options.moves_holds;
        if names.is_empty() || !may_release || self.hold == Some(false) {
            return Ok(Vec::new());
        }

        let held = holds_to_release(installer.machine, installer.manager)?;
        names.retain(|name| held.contains(name));
        if !names.is_empty() && !self.tree.notes.allows_newer_rule() {
            names.clear();
        }
        Ok(names)
    }

    /// Fails if a hold could not be put back. Gives the results of the commands before that one.
    fn check_held_again<'a>(&self, results: &'a [RunResult<()>]) -> RunResult<&'a [RunResult<()>]> {
        match results.split_last() {
            Some((last, earlier)) if self.stage.get() == InstallStage::HoldAgain => {
                last.clone().map(|()| earlier)
            }
            _ => Ok(results),
        }
    }

    /// Lists each of its own packages whose version is not what it was.
    fn report_changes(&self, installed: &InstalledVersions, plan: &mut PlanBuilder) {
        let before = self.before.borrow();
        for PackageRequest { name, .. } in &self.requests {
            let old = before.get(name);
            let new = installed.get(name);
            if old != new {
                let old = old.map_or("", String::as_str);
                plan.add(name, json!({"old": old, "new": new}), []);
            }
        }
    }
}

/// Once every command has been tried, fails for a request that is still unmet.
fn check_installed(
    attempts: &[RunResult<()>],
    unmet: &[&PackageRequest],
    installed: &InstalledVersions,
) -> RunResult<()> {
    if let (Some(first), Some(Err(failure))) = (unmet.first(), attempts.last()) {
        return Err(Failure::cannot(
            Reason::PackageFailed,
            "install",
            &first.name,
            failure,
        ));
    }

    // One that is still not listed, though the install succeeded, is a name that another package
    // provides.
    for PackageRequest { name, .. } in unmet {
        if let Some(version) = installed.get(name) {
            let cause = format!("it stays at {version}; see whether it is held");
            return Err(Failure::cannot(
                Reason::PackageFailed,
                "install",
                name,
                cause,
            ));
        }
    }
    Ok(())
}
