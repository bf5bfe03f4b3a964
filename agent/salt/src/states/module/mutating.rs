//! The execution functions that change the machine, which `module.run` has and templates do not.
//!
//! The `file` and `service` ones copy the functions of the same names in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/file.py> and
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/systemd_service.py>

use std::path::PathBuf;
use std::time::Duration;

use plimsoll_core::engine::{PlanContext, ResourcePlan};
use plimsoll_core::machine::packages::PackageManager;
use plimsoll_core::machine::{
    Action, Attributes, Command, ContentSource, FileKind, Machine, ModuleName, SysctlName, Verb,
};
use plimsoll_core::systemd::UnitName;

use crate::error::{Result, bail};
use crate::functions::inspect_target;
use crate::python::{CallArgs, Value, has_word, string_list};
use crate::states::file::{make_directories, with_final_newline};
use crate::states::service;
use crate::tree::decode_utf8;

const FUNCTIONS: &str = "service.start service.stop service.restart service.reload \
    service.force_reload service.enable service.disable service.mask service.unmask \
    service.systemctl_reload systemd_service.systemctl_reload file.remove file.mkdir file.touch \
    file.copy file.rename file.symlink file.write file.append sysctl.assign kmod.load \
    mount.swapoff pkg.refresh_db test.sleep";

/// Whether `module.function` is one of these.
pub fn exists(name: &str) -> bool {
    has_word(FUNCTIONS, name)
}

/// What a call does. `name` must be one that [`exists`].
pub fn actions(context: &PlanContext<'_>, name: &str, args: &CallArgs) -> Result<Vec<Action>> {
    let (module, function) = name.split_once('.').unwrap_or_default();

    let action = match (module, function) {
        (_, "systemctl_reload") => {
            args.bind([])?;
            Action::ReloadUnits
        }
        ("service", _) => {
            let unit = UnitName::try_from(only_argument(args, "name")?)?;
            return service_actions(context, function, unit);
        }
        ("file", _) => return file_actions(context.machine, function, args),
        ("sysctl", _) => {
            let [name, value] = args.bind(["name", "value"])?;
            Action::SetSysctl {
                name: SysctlName::try_from(name.text()?)?,
                value: value.text()?,
            }
        }
        ("kmod", _) => Action::LoadModule {
            name: ModuleName::try_from(only_argument(args, "mod")?)?,
        },
        ("mount", _) => {
            let device = only_argument(args, "name")?;
            Action::Tool(Command::new("swapoff", ["--".to_owned(), device]))
        }
        ("test", _) => {
            let [seconds] = args.bind(["length"])?;
            Action::Wait(Duration::from_secs(seconds.int()?.max(0) as u64))
        }
        // `pkg.refresh_db`.
        _ => Action::Tool(PackageManager::of(context.machine)?.refresh()),
    };
    Ok(vec![action])
}

fn only_argument(args: &CallArgs, name: &'static str) -> Result<String> {
    let [value] = args.bind([name])?;
    value.text()
}

fn service_actions(
    context: &PlanContext<'_>,
    function: &str,
    unit: UnitName,
) -> Result<Vec<Action>> {
    let verb = match function {
        "mask" | "unmask" => {
            return match service::plan_mask(context, &unit, function == "mask")? {
                ResourcePlan::Change(change) => Ok(change.actions),
                _ => Ok(Vec::new()),
            };
        }
        "start" => Verb::Start,
        "stop" => Verb::Stop,
        "enable" => Verb::Enable,
        "disable" => Verb::Disable,
        "reload" => Verb::Reload,
        _ => Verb::Restart,
    };

    let mut actions = Vec::new();
    if context.machine.unit(&unit)?.stale {
        actions.push(Action::ReloadUnits);
    }
    if function == "force_reload" {
        // It reloads a unit that can be reloaded, and starts none that is stopped.
        let command = Command::new("systemctl", ["force-reload", unit.as_str()]);
        actions.push(Action::Tool(command));
    } else {
        actions.push(Action::Control { verb, unit });
    }
    Ok(actions)
}

fn file_actions(machine: &dyn Machine, function: &str, args: &CallArgs) -> Result<Vec<Action>> {
    let [first, second] = bind_file_arguments(function, args)?;
    if function == "symlink" {
        let path = absolute(&second)?;
        let target = PathBuf::from(first.text()?);
        return match machine.inspect(&path)? {
            None => Ok(vec![Action::Link { path, target }]),
            Some(found) if found.kind == FileKind::Link(target) => Ok(Vec::new()),
            Some(_) => bail!("{second} is in the way"),
        };
    }

    let path = absolute(&first)?;
    let action = match function {
        "mkdir" => return Ok(make_directories(machine, &path)?),
        "remove" if machine.inspect(&path)?.is_none() => bail!("there is no file {first}"),
        "remove" => Action::Remove { path },
        "touch" if inspect_target(machine, &path)?.is_none() => {
            write(machine.resolve(&path)?, String::new())
        }
        "touch" => Action::SetTimes {
            path,
            accessed: None,
            modified: None,
        },
        "write" => write(machine.resolve(&path)?, as_lines(&second)?),
        "append" => {
            let old = machine.read(&path)?.ok_or("there is no such file")?;
            let old = decode_utf8(&path, old)?;
            let new = with_final_newline(&old, "\n") + &as_lines(&second)?;
            write(machine.resolve(&path)?, new)
        }
        "rename" => Action::Rename {
            from: path,
            path: absolute(&second)?,
        },
        // `file.copy`.
        _ => {
            let Some(original) = inspect_target(machine, &path)? else {
                bail!("there is no file {first}")
            };
            Action::Copy {
                source: ContentSource::Inside(path),
                path: machine.resolve(&absolute(&second)?)?,
                attributes: Attributes::of(&original),
            }
        }
    };
    Ok(vec![action])
}

fn bind_file_arguments(function: &str, args: &CallArgs) -> Result<[Value; 2]> {
    let names = match function {
        "copy" | "rename" => ["src", "dst"],
        "symlink" => ["src", "path"],
        "mkdir" => ["dir_path", ""],
        "touch" => ["name", ""],
        _ => ["path", "args"],
    };

    // Python's `*args`: all that follows the path is one list of lines.
    let mut args = args.clone();
    if names[1] == "args" && args.positional.len() > 2 {
        let lines = args.positional.split_off(1);
        args.positional.push(lines.into());
    }
    args.bind(names)
}

/// `/` is refused too.
fn absolute(value: &Value) -> Result<PathBuf> {
    let path = PathBuf::from(value.text()?);
    if !path.is_absolute() || path.file_name().is_none() {
        bail!("the path must be absolute");
    }
    Ok(path)
}

fn as_lines(lines: &Value) -> Result<String> {
    let lines = string_list(lines.defined()?);
    Ok(lines.iter().map(|line| format!("{line}\n")).collect())
}

fn write(path: PathBuf, contents: String) -> Action {
    Action::Write {
        path,
        contents: contents.into_bytes(),
        attributes: Attributes::default(),
    }
}
