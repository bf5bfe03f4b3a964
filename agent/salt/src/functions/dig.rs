//! `dig.A` and `dig.AAAA`, through the program of that name.
//!
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/dig.py>

use std::net::IpAddr;

use plimsoll_core::Reason;
use plimsoll_core::machine::{Command, Machine};

use crate::error::{Result, bail};
use crate::python::{CallArgs, Value};

/// Parted by spaces.
pub const NAMES: &str = "dig.A dig.AAAA";

/// The addresses in a name's records of one type. A look-up that fails is an error, where Salt
/// gives an empty list.
pub fn call(machine: &dyn Machine, record_type: &str, args: &CallArgs) -> Result<Value> {
    let [host, server] = args.bind(["host", "nameserver"])?;
    let host = host.text()?;
    if host.starts_with(['-', '+', '@']) {
        bail!("`{host}` is not a host name");
    }

    let mut words = vec!["+short".to_owned(), host.clone(), record_type.to_owned()];
    if let Some(server) = server.given() {
        words.push(format!("@{server}"));
    }
    let output = machine.query(&Command::new("dig", words))?;
    let answer = output.or_failure(Reason::ToolFailed, "look up", &host)?;

    // The aliases that led to them are listed too.
    let addresses = answer.lines().filter(|it| it.parse::<IpAddr>().is_ok());
    Ok(addresses.collect())
}
