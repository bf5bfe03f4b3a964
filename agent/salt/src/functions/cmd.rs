//! The `cmd` functions. As in Salt, a template's command runs in a dry run too.
//!
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/cmdmod.py>

use std::path::Path;

use plimsoll_core::machine::{FileKind, Machine};

use super::{CommandOptions, RenderSession, inspect_target};
use crate::error::{Result, bail};
use crate::lowstate::StateParams;
use crate::python::{CallArgs, Value, json};

const SEARCH_PATH: [&str; 6] = [
    "/usr/local/sbin",
    "/usr/local/bin",
    "/usr/sbin",
    "/usr/bin",
    "/sbin",
    "/bin",
];

/// Calls `cmd.FUNCTION`.
pub fn call(session: &mut RenderSession<'_>, function: &str, args: &CallArgs) -> Result<Value> {
    let machine = session.machine()?;
    Ok(match function {
        "which" => which(machine, args.bind(["cmd"])?[0].str()?)?.into(),
        "has_exec" => which(machine, args.bind(["cmd"])?[0].str()?)?
            .is_some()
            .into(),
        "which_bin" => which_of(machine, &args.bind(["cmds"])?[0])?.into(),
        _ => run(session, function, args)?,
    })
}

/// The path of a program, if it is installed.
pub fn which(machine: &dyn Machine, program: &str) -> Result<Option<String>> {
    for folder in SEARCH_PATH {
        let path = Path::new(folder).join(program);
        let found = inspect_target(machine, &path)?;
        if found.is_some_and(|found| found.kind == FileKind::File && found.mode & 0o111 != 0) {
            return Ok(Some(path.display().to_string()));
        }
    }
    Ok(None)
}

/// The path of the first of these programs that is installed.
fn which_of(machine: &dyn Machine, programs: &Value) -> Result<Option<String>> {
    for program in programs.items()? {
        if let Some(path) = which(machine, program.str()?)? {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

fn run(session: &mut RenderSession<'_>, function: &str, args: &CallArgs) -> Result<Value> {
    let machine = session.machine()?;
    let tree = session.tree;

    let named = args.named.copy();
    if let Some(directory) = args.positional.get(1) {
        named.set("cwd", directory.clone());
    }
    let params = StateParams::from_dict(&named);
    let line = match args.positional.first() {
        Some(line) => line.clone(),
        None => params.take("cmd"),
    };
    let uses_shell = params.flag("python_shell", function == "shell");
    let strips = params.flag("rstrip", true);
    params.accept("ignore_retcode output_loglevel quiet");
    let options = CommandOptions::read(&params)?;
    refuse_unused(&params, args)?;

    let words = match line.as_sequence() {
        Some(words) => words.iter().map(Value::text).collect::<Result<_>>()?,
        None if uses_shell && matches!(function, "run" | "shell") => {
            options.shell_words(tree, &format!("exec 2>&1\n{}", line.str()?))
        }
        None if uses_shell => options.shell_words(tree, line.str()?),
        None => crate::python::shell_words::split(line.str()?)?,
    };
    let output = machine.query(&options.command(machine, tree, words)?)?;
    session.command_failed = !options.succeeded(output.code);

    let text = match function {
        "retcode" => return Ok(Value::Int(output.code.into())),
        "run_all" => return Ok(json::from_object(&output.as_changes()).into()),
        "run_stdout" => output.stdout,
        "run_stderr" => output.stderr,
        _ => output.stdout + &output.stderr,
    };
    Ok(Value::from(if strips { text.trim_end() } else { &text }))
}

fn refuse_unused(params: &StateParams, args: &CallArgs) -> Result<()> {
    let unused = match params.unused().first() {
        Some(arg) => arg.key.clone(),
        None if args.positional.len() > 2 => "stdin".into(),
        None => return Ok(()),
    };
    bail!("the argument `{unused}` is not supported, or must be passed by name")
}
