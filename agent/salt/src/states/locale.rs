//! `locale.system` and `locale.present`.
//!
//! Copies <https://github.com/saltstack/salt/blob/v3008.4/salt/states/locale.py>, and `set_locale`
//! and `gen_locale` in <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/localemod.py>

use std::path::Path;

use plimsoll_core::engine::PlanContext;
use plimsoll_core::machine::Action;
use plimsoll_core::{Failure, Reason};

use super::config_file::{persist, with_line};
use super::plan::{PlanBuilder, unchanged};
use super::resource::closure_resource;
use super::tool::{ask, run, tool, tool_resource};
use super::{BuildResult, DeclaredState, PlanResult};
use crate::error::{Result, bail};

/// Where Debian and its kin list the locales to generate.
const WANTED: &str = "/etc/locale.gen";
const SUPPORTED: &str = "/usr/share/i18n/SUPPORTED";

/// Builds `locale.system`, which sets `LANG` in the file that `localectl` reads.
pub fn system(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let name = state.name.clone();
    check_word(&name)?;

    let (file, line) = if state.os_family() == "Debian" {
        ("/etc/default/locale", format!("LANG=\"{name}\""))
    } else {
        ("/etc/locale.conf", format!("LANG={name}"))
    };
    let edit = move |text: &str| {
        with_line(text, &line, &|old| language(old).is_some(), &|old| {
            language(old) == Some(&name)
        })
    };
    closure_resource(move |context| persist(context, Path::new(file), &edit))
}

fn language(line: &str) -> Option<&str> {
    let value = line.trim().strip_prefix("LANG=")?;
    Some(value.trim_matches(['"', '\'']))
}

/// Builds `locale.present`. The name may be followed by a character map, as in `de_DE ISO-8859-1`.
pub fn present(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let (name, charmap) = match state.name.split_once(' ') {
        Some((name, charmap)) => (name, check_word(charmap)?),
        None => (state.name.as_str(), parts(&state.name).1),
    };
    let name = check_word(name)?.to_owned();
    let charmap = charmap.to_owned();

    tool_resource(move |context| plan_present(context, &name, &charmap))
}

fn plan_present(context: &PlanContext<'_>, name: &str, charmap: &str) -> PlanResult {
    let machine = context.machine;
    let available = ask(machine, &tool("locale", &["-a"]))?;
    if available.lines().any(|it| normal(it) == normal(name)) {
        return Ok(unchanged(&name));
    }

    if !machine.exists(Path::new(WANTED))? {
        let source = parts(name).0;
        let arguments = ["--force", "--quiet", "-i", source, "-f", charmap, name];
        return Ok(run(tool("localedef", &arguments), "generate", &name));
    }

    let entry = format!("{name} {charmap}");
    let supported = machine.read_text(Path::new(SUPPORTED))?;
    if !supported.is_some_and(|text| text.lines().any(|line| line == entry)) {
        let cause = format!("it is not listed in {SUPPORTED}");
        return Err(Failure::cannot(
            Reason::InvalidState,
            "generate",
            entry,
            cause,
        ));
    }

    let is_ours = |line: &str| line.trim().trim_start_matches(['#', ' ']) == entry;
    let edit = |text: &str| with_line(text, &entry, &is_ours, &|line| line.trim() == entry);

    let mut plan = PlanBuilder::default();
    plan.include(WANTED, persist(context, Path::new(WANTED), &edit)?);
    plan.add("locale", name, [Action::Tool(tool("locale-gen", &[]))]);
    Ok(plan.into_plan("generate", name))
}

/// Shells read the file that it goes into.
fn check_word(word: &str) -> Result<&str> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-.@".contains(c);
    if word.is_empty() || word.starts_with('-') || !word.chars().all(is_allowed) {
        bail!("`name` must be a locale, such as en_US.UTF-8");
    }
    Ok(word)
}

/// `de_DE` and `UTF-8`, of `de_DE.UTF-8@euro`. The second may be empty.
fn parts(name: &str) -> (&str, &str) {
    let (rest, _modifier) = name.split_once('@').unwrap_or((name, ""));
    rest.split_once('.').unwrap_or((rest, ""))
}

/// `locale -a` prints `en_US.UTF-8` as `en_US.utf8`.
fn normal(name: &str) -> String {
    name.to_ascii_lowercase().replace('-', "")
}
