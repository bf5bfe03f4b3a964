//! The execution functions that templates and guards may call. None of them changes the machine,
//! unless a command that it is given does.

pub mod accounts;
mod cmd;
mod command_options;
mod dig;
mod files;
mod fileserver;
mod lookup;
mod matchers;
mod merging;
mod mine;
mod minion_data;
mod network;
pub mod package_version;
mod random;
mod renderers;
mod salt_names;
mod serializer;
mod session;
mod slsutil;
mod stat;
mod system;

pub use self::command_options::CommandOptions;
pub use self::matchers::matches_target;
pub use self::renderers::run_renderers;
pub use self::salt_names::{SALT_FUNCTIONS, SALT_STATES};
pub use self::serializer::Serializer;
pub use self::session::RenderSession;
pub use self::stat::{inspect_target, is_directory};
use crate::error::{Error, Result};
use crate::python::{CallArgs, Value, has_word, work};
use crate::tree::Tree;

const NEED_A_MASTER: [&str; 6] = ["mine", "publish", "saltutil", "event", "sdb", "vault"];

fn names() -> impl Iterator<Item = &'static str> {
    lookup::NAMES.split(' ').chain(system::NAMES.split(' '))
}

/// Whether plimsoll has the function `module.name` on every machine.
pub fn exists(name: &str) -> bool {
    has_word(lookup::NAMES, name) || has_word(system::NAMES, name)
}

/// What a template's `name in salt` gives. The name may also be a module's.
pub fn is_defined(tree: &Tree, name: &str) -> bool {
    let is_ours = exists(name) || names().any(|ours| ours.split('.').next() == Some(name));
    if is_ours {
        return true;
    }

    // As in Salt. If the template goes on to call it, that is refused.
    let is_salts = SALT_FUNCTIONS.has_everywhere(name) && tree.notes.allows_newer_rule();
    if is_salts {
        let message = format!("Salt has the function `{name}`, and plimsoll cannot call it");
        tree.notes.warn(message);
    } else if SALT_FUNCTIONS.may_have(name) || tree.python.check_function(name).is_err() {
        let message = format!("Salt may have `{name}`, and here it counts as missing");
        tree.notes.warn(message);
    }

    // Templates used to find every module.
    is_salts || (!name.contains('.') && !tree.notes.allows_newer_rule())
}

/// Fails, with a hint, unless the function can be called in this tree.
pub fn check_supported(tree: &Tree, name: &str) -> Result<()> {
    tree.python.check_function(name)?;

    let is_supported = exists(name)
        || (has_word(dig::NAMES, name) && tree.notes.allows_newer_rule())
        || (name == mine::NAME && mine::is_empty(tree)?);
    if is_supported {
        Ok(())
    } else {
        Err(unsupported_error(name))
    }
}

fn unsupported_error(name: &str) -> Error {
    if NEED_A_MASTER
        .iter()
        .any(|module| name.split('.').next() == Some(module))
    {
        return Error::unsupported(format!(
            "the function `{name}` needs a Salt master or its services; pass the value in the pillar"
        ));
    }
    if name == "random.get_str" {
        return Error::unsupported(
            "the function `random.get_str` is not supported, since a text that stayed the same \
             could be guessed; pass the secret in the pillar",
        );
    }

    let hint = SALT_FUNCTIONS.hint(name, &names().collect::<Vec<_>>());
    Error::unsupported(format!("the function `{name}` is not supported{hint}"))
}

/// Calls `salt[name]`, or a filter that depends on the machine. An error names the function.
pub fn call(session: &mut RenderSession<'_>, name: &str, args: &CallArgs) -> Result<Value> {
    work::spend(steps_of(name))?;

    let result = if crate::jinja::MACHINE_FILTERS.contains(&name) {
        files::filter(session.machine()?, name, args)
    } else if crate::jinja::RANDOM_FILTERS.contains(&name) {
        random::call(session, name, args)
    } else {
        check_supported(session.tree, name)?;
        if has_word(lookup::NAMES, name) {
            lookup::call(session, name, args)
        } else if name == mine::NAME {
            mine::get(session.tree, args)
        } else {
            system::call(session, name, args)
        }
    };

    session.tree.notes.check()?;
    let result = result.map_err(|error| error.context(format!("`{name}`")))?;

    // These go through all that they are given, however deep.
    if !matches!(module_of(name), "pillar" | "grains" | "config") {
        for argument in &args.positional {
            work::spend(8 * argument.size()?.steps())?;
            work::spend_on_making(&Value::None, argument)?;
        }
        work::spend(result.as_str().map_or(0, str::len) / 8)?;
    }
    Ok(result)
}

fn module_of(function: &str) -> &str {
    function.split('.').next().unwrap_or_default()
}

/// What a call costs a template, whatever its arguments.
fn steps_of(function: &str) -> usize {
    match module_of(function) {
        "cmd" | "pkg" | "service" | "cp" | "dig" => work::PROGRAM,
        "pillar" | "grains" | "config" | "log" | "test" => work::FUNCTION,
        _ => work::MACHINE_FUNCTION,
    }
}
