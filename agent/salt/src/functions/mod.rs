//! The execution functions that templates and guards may call. None of them changes the machine,
//! unless a command that it is given does.

pub mod accounts;
mod cmd;
mod command_options;
mod files;
mod fileserver;
mod lookup;
mod matchers;
mod merging;
mod minion_data;
mod network;
pub mod package_version;
mod renderers;
mod serializer;
mod session;
mod slsutil;
mod stat;
mod system;

pub use self::command_options::CommandOptions;
pub use self::matchers::matches_target;
pub use self::renderers::run_renderers;
pub use self::serializer::Serializer;
pub use self::session::RenderSession;
pub use self::stat::{inspect_target, is_directory};
use crate::error::{Error, Result, did_you_mean};
use crate::python::{CallArgs, Value, has_word};

const NEED_A_MASTER: [&str; 6] = ["mine", "publish", "saltutil", "event", "sdb", "vault"];

fn names() -> impl Iterator<Item = &'static str> {
    lookup::NAMES.split(' ').chain(system::NAMES.split(' '))
}

/// Whether plimsoll has the function `module.name`.
pub fn exists(name: &str) -> bool {
    has_word(lookup::NAMES, name) || has_word(system::NAMES, name)
}

/// The refusal of a function that plimsoll lacks, with a hint.
pub fn unsupported_error(name: &str) -> Error {
    if NEED_A_MASTER
        .iter()
        .any(|module| name.split('.').next() == Some(module))
    {
        return Error::unsupported(format!(
            "the function `{name}` needs a Salt master or its services; pass the value in the pillar"
        ));
    }
    Error::unsupported(format!(
        "the function `{name}` is not supported{}",
        did_you_mean(name, names())
    ))
}

/// Calls `salt[name]`, or a filter that looks at the machine. An error names the function.
pub fn call(session: &mut RenderSession<'_>, name: &str, args: &CallArgs) -> Result<Value> {
    let result = if has_word(lookup::NAMES, name) {
        lookup::call(session, name, args)
    } else if crate::jinja::MACHINE_FILTERS.contains(&name) {
        files::filter(session.machine()?, name, args)
    } else if exists(name) {
        system::call(session, name, args)
    } else {
        return Err(unsupported_error(name));
    };
    result.map_err(|error| error.context(format!("`{name}`")))
}
