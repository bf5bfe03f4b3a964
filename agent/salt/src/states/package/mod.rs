//! The `pkg` states. Adjacent ones share a transaction, and each still reports its own packages.

mod holds;
mod removal;
mod versions;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use plimsoll_core::machine::packages::{Manager, Options};
use plimsoll_core::machine::{Action, Attachment, Command, Contents, Machine};
use plimsoll_core::resource::{Context, PackageName, Plan};
use plimsoll_core::{Failure, Reason};
use serde_json::json;

pub(super) use self::holds::held;
use self::holds::plan_holds;
pub(super) use self::removal::removed;
use self::versions::{candidate, meets, offered};
use super::file_source::FileSource;
use super::{BuildResult, DeclaredState, PlanBuilder, PlanResult, live_resource};
use crate::error::bail;
use crate::functions::package_version;
use crate::python::Value;
use crate::tree::Tree;

type Outcome<T> = std::result::Result<T, Failure>;
type Versions = BTreeMap<String, String>;

#[derive(Clone)]
enum Demand {
    Any,
    Version(String),
    Latest,
    File(Rc<FileSource>),
}

#[derive(Clone)]
struct Wanted {
    name: String,
    demand: Demand,
}

pub struct PackageTransaction {
    options: Options,
    members: RefCell<Vec<Wanted>>,
    /// Its first state has run, so the requisites of all of them hold.
    is_cleared: Cell<bool>,
    /// What was installed before the shared transaction, once that has been tried.
    before: RefCell<Option<Versions>>,
}

/// The names under `pkgs`, or else the state's own, each with its version.
fn listed(state: &DeclaredState<'_, '_>, key: &'static str) -> Vec<(String, Value)> {
    let (version, many) = (state.params.take("version"), state.params.take(key));
    let pair = |item: &Value| {
        item.dict()
            .ok()
            .and_then(|single| single.entries().pop())
            .unwrap_or((item.clone(), Value::None))
    };
    let pairs = many.given().map_or_else(
        || vec![(state.name.as_str().into(), version)],
        |many| many.one_or_many().iter().map(pair).collect(),
    );
    pairs
        .into_iter()
        .map(|(name, version)| (name.to_string(), version))
        .collect()
}

struct Install {
    tree: Rc<Tree>,
    wanted: Vec<Wanted>,
    options: Options,
    refresh: Option<bool>,
    hold: Option<bool>,
    batch: Option<Rc<PackageTransaction>>,
    opens_batch: bool,
    /// What was installed when this attempt began, and how far it has come.
    before: RefCell<Versions>,
    stage: Cell<Stage>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Begun,
    Refreshed,
    Shared,
    Installed,
}

pub(super) fn installed(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    params.accept("skip_suggestions normalize ignore_epoch cache_valid_time watch_flags force_yes");
    let (from_files, at_least) = (
        params.take("sources").is_true(),
        params.flag("allow_updates", false),
    );
    let mut wanted = Vec::new();
    for (name, detail) in listed(state, if from_files { "sources" } else { "pkgs" }) {
        let demand = match detail
            .given()
            .map(Value::to_string)
            .filter(|version| !version.is_empty())
        {
            _ if from_files => Demand::File(FileSource::unverified(state, &detail)?.into()),
            version
                if *state.chunk.function == *"latest" || version.as_deref() == Some("latest") =>
            {
                Demand::Latest
            }
            Some(version) if at_least && !version.starts_with(['<', '>', '=', '!']) => {
                Demand::Version(format!(">={version}"))
            }
            version => version.map_or(Demand::Any, Demand::Version),
        };
        if name.ends_with('-') {
            bail!("`{name}` is no package's name; apt would take it as an order to remove one");
        }
        wanted.push(Wanted {
            name: PackageName::try_from(name)?.to_string(),
            demand,
        });
    }
    let options = Options {
        repository: params.nonempty("fromrepo").or(params.nonempty("repo")),
        enabled_repositories: params.nonempty("enablerepo"),
        disabled_repositories: params.nonempty("disablerepo"),
        ignored_excludes: params.nonempty("disableexcludes"),
        unverified: params.flag("skip_verify", false),
        without_recommends: !params.flag("install_recommends", true),
        moves_holds: params.flag("update_holds", false) || params.switch("hold") == Some(false),
        takes_new_configuration: params.flag("force_conf_new", false),
        removes_nothing: false,
    };
    let is_conditional = ["onlyif", "unless", "creates", "listen_in"]
        .iter()
        .any(|key| params.has(key));
    let is_plain = |wanted: &Wanted| matches!(wanted.demand, Demand::Any | Demand::Version(_));
    let batch =
        (!is_conditional && !state.only_reaction && wanted.iter().all(is_plain)).then(|| {
            let open = state
                .builder
                .batch
                .take()
                .filter(|batch| batch.options == options);
            let batch = open.unwrap_or_else(|| {
                Rc::new(PackageTransaction {
                    options: options.clone(),
                    members: RefCell::default(),
                    is_cleared: Cell::new(false),
                    before: RefCell::default(),
                })
            });
            batch.members.borrow_mut().extend(wanted.clone());
            batch
        });
    state.builder.batch = batch.clone().filter(|_| !params.has("failhard"));
    let opens_batch = batch
        .as_ref()
        .is_some_and(|batch| batch.members.borrow().len() == wanted.len());
    let (refresh, hold) = (params.switch("refresh"), params.switch("hold"));
    let install = Install {
        tree: state.tree.clone(),
        wanted,
        options,
        refresh,
        hold,
        batch,
        opens_batch,
        before: RefCell::default(),
        stage: Cell::new(Stage::Begun),
    };
    live_resource(move |context| install.plan(context, Manager::of(context.machine)?))
}

impl Install {
    fn plan(&self, context: &Context<'_>, manager: Manager) -> PlanResult {
        let (machine, now) = (context.machine, context.machine.packages()?);
        if context.prepared.is_empty() {
            self.stage.set(Stage::Begun);
            self.batch
                .iter()
                .filter(|_| self.opens_batch)
                .for_each(|batch| batch.is_cleared.set(true));
            self.before.replace(
                self.batch
                    .as_ref()
                    .and_then(|batch| batch.before.borrow().clone())
                    .unwrap_or_else(|| now.clone()),
            );
        }
        let lacking = self.lacking(machine, manager, &self.wanted, &now)?;
        if !context.dry_run
            && let Some(command) = self.next_command(machine, manager, &lacking, &now)?
        {
            return Ok(Plan::Prepare(command));
        }
        let mut work = PlanBuilder::default();
        let before = self.before.borrow();
        if context.dry_run {
            lacking.iter().for_each(|wanted| {
                work.add(
                    &wanted.name,
                    json!({"old": now.get(&wanted.name), "new": "installed"}),
                    [],
                )
            });
        } else if let Some(first) = lacking.first() {
            context
                .prepared
                .last()
                .cloned()
                .unwrap_or(Ok(()))
                .map_err(|failure| {
                    Failure::cannot(Reason::PackageFailed, "install", &first.name, failure)
                })?;
            // One that is still not listed, though the install succeeded, is a name that another package provides.
            if let Some(wrong) = lacking.iter().find(|wanted| now.contains_key(&wanted.name)) {
                return Err(Failure::cannot(
                    Reason::PackageFailed,
                    "install",
                    &wrong.name,
                    format!("it stays at {}; see whether it is held", now[&wrong.name]),
                ));
            }
        }
        for Wanted { name, .. } in self
            .wanted
            .iter()
            .filter(|wanted| before.get(&wanted.name) != now.get(&wanted.name))
        {
            work.add(
                name,
                json!({"old": before.get(name).map_or("", String::as_str), "new": now.get(name)}),
                [],
            );
        }
        let names: Vec<String> = self
            .wanted
            .iter()
            .map(|wanted| wanted.name.clone())
            .collect();
        self.hold.map_or(Ok(()), |hold| {
            plan_holds(machine, manager, &names, hold, &mut work)
        })?;
        Ok(work.into_plan("install", names.join(", ")))
    }

    /// Refreshes the lists, tries the shared transaction, and then its own: each once, and only if need be.
    fn next_command(
        &self,
        machine: &dyn Machine,
        manager: Manager,
        lacking: &[&Wanted],
        now: &Versions,
    ) -> Outcome<Option<Vec<Action>>> {
        let reach = |stage| self.stage.get() < stage && self.stage.replace(stage) < stage;
        let looks_ahead = !lacking.is_empty()
            || self
                .wanted
                .iter()
                .any(|wanted| matches!(wanted.demand, Demand::Latest));
        if looks_ahead
            && reach(Stage::Refreshed)
            && self
                .refresh
                .unwrap_or(!self.tree.package_lists_are_fresh.get())
        {
            // Stale lists may still hold the packages, so only the install's own result counts.
            self.tree.package_lists_are_fresh.set(true);
            return Ok(Some(vec![Action::Tool(manager.refresh())]));
        }
        if lacking.is_empty() {
            return Ok(None);
        }
        if let Some(batch) = self.batch.as_ref().filter(|batch| {
            reach(Stage::Shared) && batch.is_cleared.get() && batch.before.borrow().is_none()
        }) {
            batch.before.replace(Some(now.clone()));
            let members = batch.members.borrow();
            let all = self.lacking(machine, manager, &members, now)?;
            if let (true, Ok(commands)) = (
                all.len() > lacking.len(),
                self.install(machine, manager, &all),
            ) {
                return Ok(Some(commands));
            }
        }
        reach(Stage::Installed)
            .then(|| self.install(machine, manager, lacking))
            .transpose()
    }

    fn lacking<'a>(
        &self,
        machine: &dyn Machine,
        manager: Manager,
        among: &'a [Wanted],
        now: &Versions,
    ) -> Outcome<Vec<&'a Wanted>> {
        let lacks = |wanted: &Wanted| -> Outcome<bool> {
            let Some(found) = now.get(&wanted.name) else {
                return Ok(true);
            };
            Ok(match &wanted.demand {
                Demand::Any => false,
                Demand::Version(demand) => !meets(manager, found, demand),
                Demand::Latest => candidate(machine, manager, &self.options, &wanted.name)?
                    .is_some_and(|newest| package_version::compare(found, &newest).is_lt()),
                Demand::File(file_source) => file_source
                    .local_path(machine)?
                    .map(|file| manager.version_in(machine, &file))
                    .transpose()?
                    .is_some_and(|packed| packed != *found),
            })
        };
        among
            .iter()
            .filter_map(|wanted| {
                lacks(wanted)
                    .map(|lacks| lacks.then_some(wanted))
                    .transpose()
            })
            .collect()
    }

    fn install(
        &self,
        machine: &dyn Machine,
        manager: Manager,
        wanted: &[&Wanted],
    ) -> Outcome<Vec<Action>> {
        let (mut targets, mut actions) = (Vec::new(), Vec::new());
        for Wanted { name, demand } in wanted {
            let unavailable = |what: &str| {
                Failure::cannot(
                    Reason::PackageNotFound,
                    "install",
                    name,
                    format!("no repository offers {what}"),
                )
            };
            match demand {
                Demand::Any => targets.push(name.clone()),
                Demand::Latest => targets.push(
                    manager.pinned(
                        name,
                        &candidate(machine, manager, &self.options, name)?
                            .ok_or_else(|| unavailable("it"))?,
                    ),
                ),
                Demand::Version(demand) => {
                    let offered = offered(machine, manager, &self.options, name)?;
                    let version = offered
                        .iter()
                        .find(|version| meets(manager, version, demand));
                    targets.push(manager.pinned(
                        name,
                        version.ok_or_else(|| {
                            unavailable(&format!(
                                "{demand}, only [{}]",
                                offered[..offered.len().min(5)].join(", ")
                            ))
                        })?,
                    ));
                }
                Demand::File(file_source) => match file_source.local_path(machine)? {
                    Some(file) => targets.push(file.display().to_string()),
                    None => actions.extend(install_download(
                        machine,
                        manager.install(&self.options, Vec::new()),
                        file_source,
                    )?),
                },
            }
        }
        actions.extend(
            (!targets.is_empty()).then(|| Action::Tool(manager.install(&self.options, targets))),
        );
        Ok(actions)
    }
}

/// A package manager takes a file only by a name with the right ending.
fn install_download(
    machine: &dyn Machine,
    install: Command,
    file_source: &FileSource,
) -> Outcome<Vec<Action>> {
    let source = file_source.source(machine)?.clone();
    let plimsoll_core::machine::Source::Download(url) = source.clone() else {
        return Ok(Vec::new());
    };
    let script = [
        "-c".to_owned(),
        format!("exec \"$0\" \"$@\" \"${}\"", Attachment::VARIABLE),
        install.program.clone(),
    ];
    let attachment = Some(Attachment {
        contents: Contents::Of(source),
        directory: None,
        suffix: file_source.extension(),
        owner: None,
    });
    let command = Command {
        program: "/bin/sh".into(),
        arguments: script
            .into_iter()
            .chain(install.arguments.clone())
            .collect(),
        attachment,
        ..install
    };
    Ok(vec![
        Action::Download(url.clone()),
        Action::Tool(command),
        Action::DiscardDownload(url),
    ])
}
