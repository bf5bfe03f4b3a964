//! The `iptables` states: rules, chains and policies, in the running kernel.
//!
//! Copies <https://github.com/saltstack/salt/blob/v3008.4/salt/states/iptables.py>

mod rule;
mod save;

use std::cell::Cell;

use plimsoll_core::Reason;
use plimsoll_core::engine::{PlanContext, ResourcePlan};
use plimsoll_core::machine::{Action, Command, Machine};

use self::save::SavedRules;
use super::plan::{PlanBuilder, unchanged};
use super::tool::{ask, one_word, tool, tool_resource};
use super::{BuildResult, DeclaredState, PlanResult, RunResult};
use crate::error::{Error, Result, bail};

/// What a state asks of its chain. A rule is the words that follow the chain's name.
enum Wish {
    Append(Vec<String>),
    /// The position counts from 1, or back from the end if it is negative.
    Insert(i64, Vec<String>),
    Delete(Vec<String>),
    Policy(String),
    Chain,
    NoChain,
    Flush,
}

struct IptablesState {
    name: String,
    /// `iptables` or `ip6tables`.
    program: &'static str,
    table: String,
    /// Empty for a flush of the whole table.
    chain: String,
    wish: Wish,
    saved: Option<SavedRules>,
    /// Whether this step has changed the kernel's rules, and has only the saving left to do.
    has_changed: Cell<bool>,
}

/// Builds any of them.
pub fn build(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let program = match params.text("family").as_deref() {
        None | Some("ipv4") => "iptables",
        Some("ipv6") => "ip6tables",
        Some(_) => bail!("`family` must be `ipv4` or `ipv6`"),
    };
    let table = one_word(&params.text("table").unwrap_or("filter".into()), "table")?;

    let (chain, saved) = match state.function() {
        "chain_present" | "chain_absent" => (one_word(&state.name, "name")?, None),
        "flush" => match params.nonempty("chain") {
            Some(chain) => (one_word(&chain, "chain")?, None),
            None => (String::new(), None),
        },
        _ => (
            one_word(&params.required("chain")?, "chain")?,
            SavedRules::read(state, program)?,
        ),
    };

    // Last, since a rule is made of every argument that is left.
    let wish = read_wish(state)?;
    state.always_changes = matches!(wish, Wish::Flush);

    let iptables = IptablesState {
        name: state.name.clone(),
        program,
        table,
        chain,
        wish,
        saved,
        has_changed: Cell::new(false),
    };
    tool_resource(move |context| iptables.plan(context))
}

fn read_wish(state: &DeclaredState<'_, '_>) -> Result<Wish> {
    let params = state.params;
    Ok(match state.function() {
        "chain_present" => Wish::Chain,
        "chain_absent" => Wish::NoChain,
        "flush" => Wish::Flush,
        "set_policy" => Wish::Policy(one_word(&params.required("policy")?, "policy")?),
        "insert" => match params.int("position")? {
            None | Some(0) => bail!("give the rule a `position`, counted from 1"),
            Some(position) => Wish::Insert(position, rule::words(params.rest())?),
        },
        "append" => {
            // Salt leaves it out of the command that it runs.
            params.accept("position");
            Wish::Append(rule::words(params.rest())?)
        }
        _ if params.has("position") => {
            return Err(Error::unsupported(
                "`position` of `iptables.delete` is not supported, since each pass would delete \
                 another rule; describe the rule",
            ));
        }
        _ => Wish::Delete(rule::words(params.rest())?),
    })
}

impl IptablesState {
    /// What is saved is the kernel's own listing, so the change is made first, as a preparation.
    fn plan(&self, context: &PlanContext<'_>) -> PlanResult {
        let mut plan = PlanBuilder::default();
        let Some(saved) = self.saved.as_ref().filter(|_| !context.dry_run) else {
            let actions = self.actions(context.machine)?;
            if !actions.is_empty() {
                plan.add(self.program, self.name.as_str(), actions);
            }
            return Ok(plan.into_plan("change the firewall for", &self.name));
        };

        let Some(prepared) = context.prepared.first() else {
            let mut actions = self.actions(context.machine)?;
            self.has_changed.set(!actions.is_empty());

            // As in Salt, bringing the file up to date is not reported as a change.
            if actions.is_empty() {
                actions = saved.actions(context)?;
            }
            if actions.is_empty() {
                return Ok(unchanged(&self.name));
            }
            return Ok(ResourcePlan::Prepare(actions));
        };

        prepared.clone()?;
        if self.has_changed.get() {
            plan.add(self.program, self.name.as_str(), saved.actions(context)?);
        }
        Ok(plan.into_plan("change the firewall for", &self.name))
    }

    /// What it takes to make the kernel's rules as declared.
    fn actions(&self, machine: &dyn Machine) -> RunResult<Vec<Action>> {
        let commands = match &self.wish {
            Wish::Append(rule) if !self.has_rule(machine, rule)? => vec![self.command("-A", rule)],
            Wish::Delete(rule) if self.has_rule(machine, rule)? => vec![self.command("-D", rule)],
            Wish::Insert(position, rule) if !self.has_rule(machine, rule)? => {
                let mut words = rule.clone();
                words.insert(0, self.counted_from_start(machine, *position)?.to_string());
                vec![self.command("-I", &words)]
            }
            Wish::Policy(policy) if !self.has_policy(machine, policy)? => {
                vec![self.command("-P", std::slice::from_ref(policy))]
            }
            Wish::Chain if self.listing(machine)?.is_none() => vec![self.command("-N", &[])],
            Wish::NoChain if self.listing(machine)?.is_some() => {
                vec![self.command("-F", &[]), self.command("-X", &[])]
            }
            Wish::Flush => vec![self.command("-F", &[])],
            _ => Vec::new(),
        };
        Ok(commands.into_iter().map(Action::Tool).collect())
    }

    fn command(&self, verb: &str, words: &[String]) -> Command {
        let mut command = tool(self.program, &["--wait", "-t", &self.table, verb]);
        if !self.chain.is_empty() {
            command.arguments.push(self.chain.clone());
        }
        command.arguments.extend_from_slice(words);
        command
    }

    fn has_rule(&self, machine: &dyn Machine, rule: &[String]) -> RunResult<bool> {
        Ok(self.look(machine, &self.command("-C", rule))?.is_some())
    }

    fn has_policy(&self, machine: &dyn Machine, policy: &str) -> RunResult<bool> {
        let listing = ask(machine, &self.command("-S", &[]))?;
        let wanted = format!("-P {} {policy}", self.chain);
        Ok(listing.lines().any(|line| line == wanted))
    }

    /// As in Salt, -1 puts the rule before the last one.
    fn counted_from_start(&self, machine: &dyn Machine, position: i64) -> RunResult<i64> {
        if position > 0 {
            return Ok(position);
        }
        let listing = self.listing(machine)?.unwrap_or_default();
        let rules = listing.lines().filter(|line| line.starts_with("-A"));
        Ok((rules.count() as i64 + position + 1).max(1))
    }

    /// `None` if there is no such chain.
    fn listing(&self, machine: &dyn Machine) -> RunResult<Option<String>> {
        self.look(machine, &self.command("-S", &[]))
    }

    /// `None` if the rule, its chain or the chain that it jumps to does not exist. Any other
    /// failure, such as a bad option or a lack of privilege, says nothing about the rules.
    fn look(&self, machine: &dyn Machine, command: &Command) -> RunResult<Option<String>> {
        let output = machine.query(command)?;
        let lacks_target = ["does not exist", "Couldn't load target"]
            .iter()
            .any(|complaint| output.stderr.contains(complaint));
        if output.code == 1 || (output.code == 2 && lacks_target) {
            return Ok(None);
        }
        output
            .or_failure(Reason::ToolFailed, "ask", self.program)
            .map(Some)
    }
}
