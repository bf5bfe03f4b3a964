//! The execution functions that templates and guards may call. None of them changes the machine,
//! unless a command that it is given does.

mod lookup;
mod merging;
mod network;
mod system;

use crate::error::{Error, Result, near_miss};
use crate::names::includes;
use crate::python::{Args, Value};
use crate::session::Session;

const NEED_A_MASTER: [&str; 6] = ["mine", "publish", "saltutil", "event", "sdb", "vault"];

fn names() -> impl Iterator<Item = &'static str> {
    lookup::NAMES.split(' ').chain(system::NAMES.split(' '))
}

pub fn exists(name: &str) -> bool {
    includes(lookup::NAMES, name) || includes(system::NAMES, name)
}

pub fn refusal(name: &str) -> Error {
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
        near_miss(name, names())
    ))
}

pub fn call(session: &mut Session<'_>, name: &str, args: &Args) -> Result<Value> {
    let result = if includes(lookup::NAMES, name) {
        lookup::call(session, name, args)
    } else if crate::jinja::ASK_THE_MACHINE.contains(&name) {
        system::filter(session.machine()?, name, args)
    } else if exists(name) {
        system::call(session, name, args)
    } else {
        return Err(refusal(name));
    };
    result.map_err(|error| error.about(format!("`{name}`")))
}
