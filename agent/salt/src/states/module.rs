//! `module.run` and `module.wait`, for a table of common calls and every function that templates have.

use std::path::PathBuf;

use plimsoll_core::machine::{Action, Attributes, Command, Source, Verb};
use plimsoll_core::resource::{Context, ModuleName, Plan, SysctlName, Verdict, missing_parents};
use plimsoll_core::systemd::UnitName;
use plimsoll_core::{Failure, Reason};

use super::{
    BuildResult, DeclaredState, PlanBuilder, closure_resource, deferred, service,
    without_dry_run_changes,
};
use crate::error::{Result, bail};
use crate::functions::{self, RenderSession, inspect_target};
use crate::python::{CallArgs, Value, json, list_contains, string_list};
use crate::tree::RootKind;

const CHANGING: &str = "service.start service.stop service.restart service.reload service.force_reload service.enable \
    service.disable service.mask service.unmask service.systemctl_reload systemd_service.systemctl_reload file.remove \
    file.mkdir file.touch file.copy file.rename file.symlink file.write sysctl.assign kmod.load mount.swapoff \
    file.append pkg.refresh_db test.sleep";

struct Call {
    function: String,
    args: CallArgs,
}

pub(super) fn build(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let given = state.params.rest();
    let is_call = |key: &Value| key.to_string().contains('.');
    let is_legacy = given.is_empty() || !given.keys().iter().all(is_call);
    let calls = if !is_legacy {
        given
            .entries()
            .iter()
            .map(|(function, items)| Call::listed(&function.to_string(), items))
            .collect()
    } else {
        // The older form: the state's name is the function, and `m_name` stands for its `name`.
        let named: crate::python::Dict = given
            .entries()
            .into_iter()
            .map(|(key, value)| (key.to_string().trim_start_matches("m_").to_owned(), value))
            .collect();
        named
            .remove(&"kwargs".into())
            .and_then(|more| more.dict().ok().cloned())
            .inspect(|more| named.update(more));
        vec![Call {
            function: state.name.clone(),
            args: CallArgs {
                positional: Vec::new(),
                named,
            },
        }]
    };
    for call in calls
        .iter()
        .filter(|call| !call.changes() && !functions::exists(&call.function))
    {
        state
            .builder
            .diagnostics
            .error(functions::unsupported_error(&call.function).at(&state.chunk.origin));
    }
    let (waits, tree) = (*state.chunk.function != *"run", state.tree.clone());
    state.always_changes = !waits;
    closure_resource(move |context| {
        let (names, mut work) = (
            calls
                .iter()
                .map(|call| call.function.as_str())
                .collect::<Vec<_>>()
                .join(", "),
            PlanBuilder::default(),
        );
        if waits && !context.notified {
            return Ok(Plan::Holds("nothing that it watches has changed".into()));
        } else if !context.machine.is_live() {
            return Ok(deferred());
        } else if context.dry_run {
            return Ok(without_dry_run_changes(
                context,
                Plan::change(format!("call {names}"), [], Vec::new()),
            ));
        }
        for call in &calls {
            if call.changes() {
                tree.package_lists_are_fresh
                    .set(tree.package_lists_are_fresh.get() && call.function != "pkg.refresh_db");
                work.add(
                    &call.function,
                    true,
                    call.actions(context)
                        .map_err(|error| error.context(&call.function))?,
                );
                continue;
            }
            let answer = functions::call(
                &mut RenderSession::new(&tree, RootKind::States, Some(context.machine)),
                &call.function,
                &call.args,
            )?;
            if answer.is(&Value::Bool(false))
                || answer
                    .dict()
                    .is_ok_and(|answer| answer.get("retcode").is_some_and(|code| code.is_true()))
            {
                return Ok(Plan::Says(Verdict {
                    result: Err(Failure::new(
                        Reason::CallFailed,
                        format!("`{}` failed", call.function),
                    )),
                    changes: is_legacy
                        .then(|| ("ret".to_owned(), json::to_json(&answer)))
                        .into_iter()
                        .collect(),
                }));
            }
            work.add(&call.function, json::to_json(&answer), []);
        }
        Ok(work.into_plan("call", names))
    })
}

impl Call {
    /// Mappings among the items are keyword arguments.
    fn listed(function: &str, items: &Value) -> Self {
        let mut args = CallArgs::default();
        for item in items.given().map(Value::one_or_many).unwrap_or_default() {
            if let Value::Dict(named) = &item {
                args.named.update(named)
            } else {
                args.positional.push(item)
            }
        }
        Self {
            function: function.split(':').next().unwrap_or(function).to_owned(),
            args,
        }
    }

    fn changes(&self) -> bool {
        list_contains(CHANGING, &self.function)
    }

    fn actions(&self, context: &Context<'_>) -> Result<Vec<Action>> {
        let (args, (module, function)) = (
            &self.args,
            self.function.split_once('.').unwrap_or_default(),
        );
        let only = |name| args.bind([name]).and_then(|[value]| value.text());
        Ok(vec![match (module, function) {
            (_, "systemctl_reload") => args.bind([]).map(|_| Action::ReloadUnits)?,
            ("service", _) => {
                return control(context, function, UnitName::try_from(only("name")?)?);
            }
            ("file", _) => return self.file_actions(context, function),
            ("sysctl", _) => {
                let [name, value] = args.bind(["name", "value"])?;
                Action::SetSysctl {
                    name: SysctlName::try_from(name.text()?)?,
                    value: value.text()?,
                }
            }
            ("kmod", _) => Action::LoadModule {
                name: ModuleName::try_from(only("mod")?)?,
            },
            ("mount", _) => Action::Tool(Command::new("swapoff", ["--".to_owned(), only("name")?])),
            ("test", _) => Action::Wait(std::time::Duration::from_secs(
                args.bind(["length"])?[0].int()?.max(0) as u64,
            )),
            _ => return Ok(Vec::new()),
        }])
    }

    fn file_actions(&self, context: &Context<'_>, function: &str) -> Result<Vec<Action>> {
        let keys = match function {
            "copy" | "rename" => ["src", "dst"],
            "symlink" => ["src", "path"],
            "mkdir" => ["dir_path", ""],
            "touch" => ["name", ""],
            _ => ["path", "args"],
        };
        let mut args = self.args.clone();
        if keys[1] == "args" && args.positional.len() > 2 {
            let lines = args.positional.split_off(1);
            args.positional.push(lines.into());
        }
        let [first, second] = args.bind(keys)?;
        let absolute = |value: &Value| {
            Some(PathBuf::from(value.text()?))
                .filter(|path| path.is_absolute() && path.file_name().is_some())
                .ok_or(crate::error::Error::from("the path must be absolute"))
        };
        let write = |path, contents: String| Action::Write {
            path,
            contents: contents.into_bytes(),
            attributes: Attributes::default(),
        };
        Ok(vec![match function {
            "remove" if context.machine.inspect(&absolute(&first)?)?.is_none() => {
                bail!("there is no file {first}")
            }
            "append" => {
                let old = crate::tree::decode_utf8(
                    &absolute(&first)?,
                    context
                        .machine
                        .read(&absolute(&first)?)?
                        .ok_or("there is no such file")?,
                )?;
                let added: String = string_list(second.defined()?)
                    .iter()
                    .map(|line| format!("{line}\n"))
                    .collect();
                write(
                    context.machine.resolve(&absolute(&first)?)?,
                    super::file::edit::with_final_newline(&old, "\n") + &added,
                )
            }
            "remove" => Action::Remove {
                path: absolute(&first)?,
            },
            "mkdir" => {
                return Ok(missing_parents(
                    context.machine,
                    &absolute(&first)?.join("x"),
                    Attributes::default(),
                )?);
            }
            "touch" if inspect_target(context.machine, &absolute(&first)?)?.is_some() => {
                Action::SetTimes {
                    path: absolute(&first)?,
                    accessed: None,
                    modified: None,
                }
            }
            "touch" => write(absolute(&first)?, String::new()),
            "write" => write(
                absolute(&first)?,
                string_list(second.defined()?)
                    .iter()
                    .map(|line| format!("{line}\n"))
                    .collect(),
            ),
            "symlink" => Action::Link {
                path: absolute(&second)?,
                target: first.text()?.into(),
            },
            "rename" => Action::Rename {
                from: absolute(&first)?,
                path: absolute(&second)?,
            },
            _ => {
                let Some(original) = inspect_target(context.machine, &absolute(&first)?)? else {
                    bail!("there is no file {first}")
                };
                Action::Copy {
                    source: Source::Inside(absolute(&first)?),
                    path: absolute(&second)?,
                    attributes: Attributes::of(&original),
                }
            }
        }])
    }
}

fn control(context: &Context<'_>, function: &str, unit: UnitName) -> Result<Vec<Action>> {
    let verb = match function {
        "mask" | "unmask" => {
            return Ok(
                if let Plan::Change(change) = service::masking(context, &unit, function == "mask")?
                {
                    change.actions
                } else {
                    Vec::new()
                },
            );
        }
        "start" => Verb::Start,
        "stop" => Verb::Stop,
        "enable" => Verb::Enable,
        "disable" => Verb::Disable,
        "reload" => Verb::Reload,
        _ => Verb::Restart,
    };
    Ok(context
        .machine
        .unit(&unit)?
        .stale
        .then_some(Action::ReloadUnits)
        .into_iter()
        .chain([Action::Control { verb, unit }])
        .collect())
}
