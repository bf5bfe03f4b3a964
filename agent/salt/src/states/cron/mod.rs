//! `cron.present`, `absent`, `env_present` and `env_absent`, through the `crontab` command.
//!
//! Copies <https://github.com/saltstack/salt/blob/v3008.4/salt/states/cron.py>, and `set_job` and
//! its kin in <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/cron.py>

mod table;

use std::ops::RangeInclusive;

use plimsoll_core::engine::{PlanContext, ResourcePlan};
use plimsoll_core::machine::Action;
use plimsoll_core::{Failure, Reason};

use self::table::{Crontab, Job};
use super::accounts::account_name;
use super::plan::PlanBuilder;
use super::tool::{one_word, tool, tool_resource, whole};
use super::{BuildResult, DeclaredState, RunResult};
use crate::error::{Result, bail};
use crate::functions::accounts;
use crate::python::Value;
use crate::python::random::Random;

/// The fields of a schedule, and what `random` may choose for each. Every month has 28 days.
const FIELDS: [(&str, RangeInclusive<i64>); 5] = [
    ("minute", 0..=59),
    ("hour", 0..=23),
    ("daymonth", 1..=28),
    ("month", 1..=12),
    ("dayweek", 0..=6),
];

/// What stays of a schedule's field that a job already has.
enum Keep {
    Nothing,
    /// For `random`: anything but `*`.
    AnyChoice,
    /// For a range to choose from, such as `10:20`.
    Within(RangeInclusive<i64>),
}

/// Builds `cron.present`.
pub fn present(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let mut job = named_job(state)?;
    job.is_disabled = state.params.flag("commented", false);
    if let Some(comment) = state.params.text("comment") {
        for line in comment.split('\n') {
            job.add_comment(line);
        }
    }

    // A random choice is this node's own for this job, and so the same after a rebuild.
    let seed = format!("{} {}", state.tree.id(), job.identifier);
    let mut random = Random::seeded(&seed.into())?;
    let mut kept = Vec::new();
    for (key, range) in FIELDS {
        let written = state.params.text(key).unwrap_or("*".into());
        let (field, keep) = choose(one_word(&written.to_lowercase(), key)?, range, &mut random)?;
        job.schedule.push(field);
        kept.push(keep);
    }

    if let Some(special) = state.params.text("special") {
        if !special.starts_with('@') {
            bail!("`special` must be a word such as `@reboot`");
        }
        job.schedule = vec![one_word(&special, "special")?];
        kept.clear();
    }
    edit_crontab(state, true, Box::new(move |it| set_job(it, &job, &kept)))
}

fn choose(field: String, all: RangeInclusive<i64>, random: &mut Random) -> Result<(String, Keep)> {
    let ends = field.split_once(':');
    let (range, keep) = match ends.map(|(a, b)| (a.parse::<u8>(), b.parse::<u8>())) {
        Some((Ok(a), Ok(b))) => {
            let range = i64::from(a.min(b))..=i64::from(a.max(b));
            (range.clone(), Keep::Within(range))
        }
        _ if field == "random" => (all, Keep::AnyChoice),
        _ => return Ok((field, Keep::Nothing)),
    };

    let chosen = range.start() + random.below(range.end() - range.start() + 1)?;
    Ok((chosen.to_string(), keep))
}

/// A job that changes goes to the end. It keeps its comment, unless the state gives one.
fn set_job(table: &mut Crontab, wanted: &Job, kept: &[Keep]) {
    let mut new = wanted.clone();
    if let Some(at) = table.jobs.iter().position(|job| is_same(job, wanted)) {
        let old = &table.jobs[at];
        if new.comment.is_none() {
            new.comment = old.comment.clone();
        }

        for (index, (keep, field)) in kept.iter().zip(&old.schedule).enumerate() {
            let stays = match keep {
                Keep::Nothing => false,
                Keep::AnyChoice => field != "*" && !old.is_special(),
                Keep::Within(range) => field.parse().is_ok_and(|it| range.contains(&it)),
            };
            if stays {
                new.schedule[index] = field.clone();
            }
        }

        if new.write() == old.write() {
            return;
        }
        table.jobs.remove(at);
    }
    table.jobs.push(new);
}

/// Builds `cron.absent`. As in Salt, a job such as `@reboot` goes only if `special` names it.
pub fn absent(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let wanted = named_job(state)?;
    let special = state.params.text("special");

    // Salt allows them, so that `present` can be turned into `absent` by one word.
    state
        .params
        .accept("minute hour daymonth month dayweek comment commented");

    let remove = move |table: &mut Crontab| {
        table.jobs.retain(|job| {
            let its_special = job.schedule.first().filter(|_| job.is_special());
            !is_same(job, &wanted) || its_special != special.as_ref()
        });
    };
    edit_crontab(state, false, Box::new(remove))
}

/// Builds `cron.env_present` and `cron.env_absent`.
pub fn variable(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let start = format!("{}=", one_word(state.name.trim(), "name")?);

    let mut line = None;
    if state.function() == "env_present" {
        let value = state.params.text("value").filter(|it| !it.is_empty());
        line = Some(one_line(
            start.clone() + value.as_deref().unwrap_or("\"\""),
        )?);
    }

    let adds = line.is_some();
    let edit = move |table: &mut Crontab| {
        if !line.as_ref().is_some_and(|it| table.variables.contains(it)) {
            table.variables.retain(|old| !old.starts_with(&start));
            table.variables.extend(line.clone());
        }
    };
    edit_crontab(state, adds, Box::new(edit))
}

/// The command, and the identifier, which is the command unless the state says otherwise.
fn named_job(state: &DeclaredState<'_, '_>) -> Result<Job> {
    let command = one_line(state.name.trim().to_owned())?;
    let identifier = match state.params.take("identifier") {
        Value::None if state.params.has("identifier") => String::new(),
        Value::None | Value::Bool(false) => command.clone(),
        given => one_line(given.to_string())?,
    };

    Ok(Job {
        command,
        identifier,
        ..Job::default()
    })
}

fn one_line(text: String) -> Result<String> {
    if text.contains(['\n', '\r']) {
        bail!("a crontab's command, identifier or value must be one line");
    }
    Ok(text)
}

/// A job without an identifier is known by its command.
fn is_same(found: &Job, wanted: &Job) -> bool {
    if found.identifier.is_empty() {
        found.command == wanted.command
    } else {
        found.identifier == wanted.identifier
    }
}

/// Without `needs_user`, a user who does not exist has nothing to edit.
fn edit_crontab(
    state: &DeclaredState<'_, '_>,
    needs_user: bool,
    edit: Box<dyn Fn(&mut Crontab)>,
) -> BuildResult {
    let user = account_name(&state.params.nonempty("user").unwrap_or("root".into()))?;
    let name = state.name.clone();

    tool_resource(move |context| {
        let mut table = match accounts::user(context.machine, &user)? {
            Some(_) => read(context, &user)?,
            None if needs_user => return Err(accounts::not_found("user", &user)),
            None => Crontab::default(),
        };

        let before = table.write();
        edit(&mut table);
        Ok(install(&user, &name, &before, table.write()))
    })
}

fn install(user: &str, name: &str, before: &str, after: String) -> ResourcePlan {
    let mut plan = PlanBuilder::default();
    if after != before {
        let mut command = tool("crontab", &["-u", user, "-"]);
        command.input = Some(after);
        plan.add(user, name, [Action::Tool(command)]);
    }
    plan.into_plan("edit", format!("the crontab of {user}"))
}

/// Salt takes a crontab that it cannot read for an empty one, and then replaces it.
fn read(context: &PlanContext<'_>, user: &str) -> RunResult<Crontab> {
    let output = context
        .machine
        .query(&tool("crontab", &["-u", user, "-l"]))?;
    if output.code != 0 && output.stderr.contains("no crontab for") {
        return Ok(Crontab::default());
    }

    let text = output.or_failure(Reason::ToolFailed, "read the crontab of", user)?;
    if text.contains(char::REPLACEMENT_CHARACTER) {
        let message = format!("the crontab of {user} is not UTF-8");
        return Err(Failure::new(Reason::WrongFileType, message));
    }
    Ok(Crontab::parse(&whole(text, "crontab")?))
}
