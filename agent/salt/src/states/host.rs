//! `host.present`, `host.absent` and `host.only`. Lines are laid out as Salt lays them out.
//!
//! Copies <https://github.com/saltstack/salt/blob/v3008.4/salt/states/host.py> and
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/hosts.py>

use std::net::IpAddr;
use std::path::PathBuf;

use super::config_file::persist;
use super::file::with_final_newline;
use super::resource::path_resource;
use super::{BuildResult, DeclaredState};
use crate::error::{Result, bail};
use crate::python::string_list;

/// A line that gives names to an address.
struct HostLine<'a> {
    address: &'a str,
    names: Vec<&'a str>,
    /// Without its `#`. Empty if there is none.
    comment: &'a str,
}

/// Builds `host.present`.
pub fn present(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let names = host_names(&state.name)?;
    let addresses = addresses(state)?;
    for address in &addresses {
        check_address(address)?;
    }

    let clean = state.params.flag("clean", false);
    let comment = state.params.nonempty("comment").unwrap_or_default();
    if comment.contains(char::is_control) {
        bail!("`comment` must be one line");
    }

    edit_hosts(state, move |text| {
        let mut text = text.to_owned();
        for name in &names {
            for address in &addresses {
                text = with_name(&text, address, name, comment.trim());
            }
            if clean {
                text = without_name(&text, name, &|it| !addresses.iter().any(|ours| ours == it));
            }
        }
        text
    })
}

/// Builds `host.absent`.
pub fn absent(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let name = state.name.clone();
    let addresses = addresses(state)?;

    edit_hosts(state, move |text| {
        without_name(text, &name, &|it| addresses.iter().any(|ours| ours == it))
    })
}

/// Builds `host.only`, whose name is the address.
pub fn only(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let address = state.name.clone();
    check_address(&address)?;

    state.params.required("hostnames")?;
    let names = host_names(&string_list(&state.params.take("hostnames")).join(" "))?;
    edit_hosts(state, move |text| with_only(text, &address, &names))
}

fn edit_hosts(
    state: &DeclaredState<'_, '_>,
    edit: impl Fn(&str) -> String + 'static,
) -> BuildResult {
    let file = match state.module_option("hosts.file").given() {
        Some(path) => PathBuf::from(path.to_string()),
        None => PathBuf::from("/etc/hosts"),
    };
    path_resource(file, move |context, file| persist(context, file, &edit))
}

fn addresses(state: &DeclaredState<'_, '_>) -> Result<Vec<String>> {
    state.params.required("ip")?;
    Ok(string_list(&state.params.take("ip")))
}

fn check_address(address: &str) -> Result<()> {
    let (bare, zone) = address.split_once('%').unwrap_or((address, ""));
    if bare.parse::<IpAddr>().is_err() || zone.contains(char::is_whitespace) {
        bail!("{address:?} is not an IP address");
    }
    Ok(())
}

fn host_names(text: &str) -> Result<Vec<String>> {
    if text.contains('#') {
        bail!("a host's name cannot hold `#`");
    }
    Ok(text.split_whitespace().map(str::to_owned).collect())
}

impl<'a> HostLine<'a> {
    /// `None` for a comment or a blank line.
    fn parse(line: &'a str) -> Option<Self> {
        let (entry, comment) = line.split_once('#').unwrap_or((line, ""));
        let mut words = entry.split_whitespace();
        Some(Self {
            address: words.next()?,
            names: words.collect(),
            comment: comment.trim(),
        })
    }

    /// All that the text says of an address, as one line.
    fn merged(text: &'a str, address: &'a str) -> Self {
        let mut merged = Self {
            address,
            names: Vec::new(),
            comment: "",
        };
        for line in text.lines().filter_map(Self::parse) {
            if line.address == address {
                merged.names.extend(line.names);
                if !line.comment.is_empty() {
                    merged.comment = line.comment;
                }
            }
        }
        merged
    }

    fn write(&self) -> String {
        let entry = format!("{}\t\t{}", self.address, self.names.join(" "));
        match self.comment {
            "" => format!("{}\n", entry.trim_end()),
            comment => format!("{entry}\t\t# {comment}\n"),
        }
    }
}

/// If anything is to be added, Salt writes the whole file anew, with one line for each address.
fn with_name(text: &str, address: &str, name: &str, comment: &str) -> String {
    let mut ours = HostLine::merged(text, address);
    let has_name = ours.names.contains(&name);
    if has_name && (comment.is_empty() || comment == ours.comment) {
        return text.to_owned();
    }
    if !has_name {
        ours.names.push(name);
    }
    if !comment.is_empty() {
        ours.comment = comment;
    }

    let mut new = String::new();
    let mut written = Vec::new();
    for line in text.lines().map(str::trim).chain([address]) {
        match HostLine::parse(line) {
            None if line.is_empty() => {}
            None => new += &format!("{line}\n"),
            Some(line) if written.contains(&line.address) => {}
            Some(line) => {
                written.push(line.address);
                if line.address == address {
                    new += &ours.write();
                } else {
                    new += &HostLine::merged(text, line.address).write();
                }
            }
        }
    }
    new
}

/// Takes the name from each address that `is_meant` picks. A line that is left with none goes.
fn without_name(text: &str, name: &str, is_meant: &dyn Fn(&str) -> bool) -> String {
    let mut new = String::new();
    for old in text.split_inclusive('\n') {
        let line = HostLine::parse(old).filter(|it| is_meant(it.address));
        let Some(mut line) = line.filter(|line| line.names.contains(&name)) else {
            new += old;
            continue;
        };

        line.names.retain(|it| *it != name);
        if !line.names.is_empty() {
            let mark = if line.comment.is_empty() { "" } else { "# " };
            let names = line.names.join(" ");
            new += &format!("{}\t\t{names} {mark}{}\n", line.address, line.comment);
        }
    }
    new
}

/// The address's first line gets exactly these names, and its other lines go.
fn with_only(text: &str, address: &str, names: &[String]) -> String {
    if HostLine::merged(text, address).names == names {
        return text.to_owned();
    }

    let mut ours = String::new();
    if !names.is_empty() {
        ours = format!("{address}\t\t{}\n", names.join(" "));
    }

    let mut new = String::new();
    for old in with_final_newline(text, "\n").split_inclusive('\n') {
        if HostLine::parse(old).is_some_and(|line| line.address == address) {
            new += &std::mem::take(&mut ours);
        } else {
            new += old;
        }
    }
    new + &ours
}
