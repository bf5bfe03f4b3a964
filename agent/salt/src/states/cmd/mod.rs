//! `cmd.run`, `cmd.script` and their waiting forms.
//!
//! Copies `run`, `script`, `wait`, `wait_script` and `mod_watch` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/cmd.py>

mod stateful;

use std::rc::Rc;

use plimsoll_core::engine::{Changes, PlanContext, Resource, ResourcePlan, StepResult};
use plimsoll_core::machine::{Action, Attachment, Command, CommandOutput, Contents};
use plimsoll_core::{Failure, Reason};

use self::stateful::{StatefulError, StatefulOutput};
use super::file_source::{FileSource, SourceContents};
use super::plan::{deferred, failed_with_changes, not_notified, without_dry_run_changes};
use super::template::extra_arguments;
use super::{BuildResult, DeclaredState, PlanResult, RunResult};
use crate::error::{Error, Result};
use crate::functions::CommandOptions;
use crate::python::{Value, shell_words, string_list};
use crate::tree::Tree;

struct CommandState {
    tree: Rc<Tree>,
    /// The state's name, for reports.
    name: String,
    /// What the shell runs. For a script, its arguments.
    line: String,
    script: Option<FileSource>,
    options: CommandOptions,
    /// It runs only when something that it watches has changed.
    waits: bool,
    /// The command says on its last line whether it changed anything.
    stateful: bool,
    /// Salt's `test_name`: run in place of `line` in a dry run.
    dry_run_line: Option<String>,
    hide_output: bool,
    ignore_timeout: bool,
    /// Output that holds one of these means success, whatever the exit code.
    success_stdout: Vec<String>,
    success_stderr: Vec<String>,
}

/// Builds any of the `cmd` states.
pub fn run(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    params.accept("output_loglevel quiet ignore_retcode use_vt");

    let stateful = params.take("stateful");
    let mut command = CommandState {
        tree: state.tree.clone(),
        name: state.name.trim().to_owned(),
        line: state.name.clone(),
        script: None,
        options: CommandOptions::read(params)?,
        waits: matches!(state.function(), "wait" | "watch" | "wait_script"),
        stateful: stateful.is(&Value::Bool(true)) || matches!(stateful, Value::List(_)),
        dry_run_line: test_name(&stateful),
        hide_output: params.flag("hide_output", false),
        ignore_timeout: params.flag("ignore_timeout", false),
        success_stdout: string_list(&params.take("success_stdout")),
        success_stderr: string_list(&params.take("success_stderr")),
    };

    if matches!(state.function(), "script" | "wait_script") {
        command.read_script(state)?;
    } else if params.take("template").is_true() {
        return Err(Error::unsupported(
            "`template` is supported only for scripts; the SLS file is already a template",
        ));
    }

    state.always_changes = !command.waits && !command.stateful;
    Ok(Rc::new(command))
}

/// From `stateful: [test_name: ...]`.
fn test_name(stateful: &Value) -> Option<String> {
    let options = stateful.as_sequence()?;
    let line = options.first()?.dict().ok()?.get("test_name")?;
    Some(line.to_string())
}

/// Salt gives a script its arguments without a shell, so none may be expanded here.
fn quote_all(words: &[String]) -> Result<String> {
    shlex::try_join(words.iter().map(String::as_str)).map_err(|_| "an argument holds a NUL".into())
}

fn contains_any(output: &str, wanted: &[String]) -> bool {
    wanted.iter().any(|text| output.contains(text))
}

impl CommandState {
    /// A script's name is its address and arguments, unless `source` and `args` give them.
    fn read_script(&mut self, state: &mut DeclaredState<'_, '_>) -> Result<()> {
        let params = state.params;
        let (address, inline_arguments) = state.name.split_once(' ').unwrap_or((&state.name, ""));

        let arguments = match params.take("args") {
            list @ Value::List(_) => string_list(&list),
            text if text.is_true() => shell_words::split(&text.to_string())?,
            _ => shell_words::split(inline_arguments)?,
        };
        self.line = quote_all(&arguments)?;

        // The first word of `test_name` stands for the script.
        if let Some(line) = &mut self.dry_run_line {
            let words = shell_words::split(line)?;
            *line = quote_all(words.get(1..).unwrap_or_default())?;
        }

        let source = params.take("source");
        let source = source.given().cloned().unwrap_or_else(|| address.into());
        let script = FileSource::unverified(state, &source)?;
        self.script = Some(script.templated(state, None, extra_arguments(params))?);
        Ok(())
    }

    /// The script travels with the command, as a temporary file that belongs to its user.
    fn script_command(
        &self,
        context: &PlanContext<'_>,
        arguments: &str,
        contents: Contents,
        suffix: String,
    ) -> RunResult<Command> {
        let line = format!("\"${}\" {arguments}", Attachment::VARIABLE);
        let mut command = self.options.line(context.machine, &self.tree, &line)?;

        command.attachment = Some(Attachment {
            contents,
            directory: self.options.directory.clone(),
            suffix,
            owner: self.options.account(context.machine)?.map(|user| user.uid),
        });
        Ok(command)
    }

    fn change(&self, actions: Vec<Action>) -> ResourcePlan {
        let summary = format!("run `{}`", self.name);
        ResourcePlan::change(summary, [("cmd", self.name.as_str().into())], actions)
    }

    fn judge(&self, finished: &CommandOutput) -> StepResult {
        let succeeded = self.options.succeeded(finished.code)
            || contains_any(&finished.stdout, &self.success_stdout)
            || contains_any(&finished.stderr, &self.success_stderr);

        let mut reported = if self.hide_output {
            CommandOutput::default()
        } else {
            finished.clone()
        };
        reported.code = if succeeded { 0 } else { finished.code };

        let quoted = format!("`{}`", self.name);
        let changes = reported.as_changes();
        let result = reported
            .or_failure(Reason::CommandFailed, "run", &quoted)
            .map(|_| format!("run {quoted}"));

        let mut verdict = StepResult { result, changes };
        if self.stateful {
            reinterpret(&mut verdict, &finished.stdout, &quoted);
        }
        verdict
    }

    /// As in Salt, the notice of the timeout stands in for the output.
    fn timed_out(&self, failure: &Failure) -> StepResult {
        let reported = CommandOutput {
            code: (!self.ignore_timeout).into(),
            stdout: failure.message.clone(),
            stderr: String::new(),
        };

        let message = format!("`{}`: {failure}", self.name);
        let result = if self.ignore_timeout {
            Ok(message)
        } else {
            Err(Failure {
                message,
                ..failure.clone()
            })
        };
        StepResult {
            result,
            changes: reported.as_changes(),
        }
    }
}

/// Lets a stateful command's output decide its comment, and whether it changed anything.
fn reinterpret(verdict: &mut StepResult, stdout: &str, command: &str) {
    let cause = match StatefulOutput::parse(stdout.trim_end()) {
        Ok(output) => {
            if let (Ok(usual), Some(comment)) = (&mut verdict.result, output.comment) {
                *usual = comment;
            }
            if !output.changed {
                verdict.changes = Changes::new();
            }
            return;
        }
        Err(StatefulError::Syntax) => {
            "its last line must be `changed=yes comment='...'`, or its output a JSON object"
        }
        Err(StatefulError::Value) => {
            verdict.changes = Changes::new();
            "it must give `changed` as yes or no, in a JSON object or as pairs"
        }
    };

    verdict.result = Err(Failure::cannot(
        Reason::BadCommandOutput,
        "read the outcome of",
        command,
        cause,
    ));
}

/// Salt counts a script that it cannot get as a run that failed.
fn script_unavailable(failure: Failure) -> ResourcePlan {
    let reported = CommandOutput {
        code: 1,
        ..CommandOutput::default()
    };
    failed_with_changes(failure, reported.as_changes())
}

impl Resource for CommandState {
    fn plan(&self, context: &PlanContext<'_>) -> PlanResult {
        if self.waits && !context.notified {
            return Ok(not_notified());
        }
        if !context.machine.is_live() {
            return Ok(deferred());
        }

        let line = match &self.dry_run_line {
            _ if !context.dry_run => &self.line,
            Some(line) => line,
            None if self.stateful || self.script.is_some() => {
                return Ok(without_dry_run_changes(context, self.change(Vec::new())));
            }
            None => return Ok(self.change(Vec::new())),
        };

        let command = match &self.script {
            None => self.options.line(context.machine, &self.tree, line)?,
            Some(script) => match script.obtain(context, None) {
                Ok(SourceContents::Ready(contents)) => {
                    self.script_command(context, line, contents, script.extension())?
                }
                Ok(SourceContents::NotYet(plan)) => return Ok(plan),
                Ok(SourceContents::InPlace) => {
                    return Err(Failure::new(Reason::Internal, "a script has no place"));
                }
                Err(failure) => return Ok(script_unavailable(failure)),
            },
        };
        if !context.dry_run {
            return Ok(self.change(vec![Action::Run(command)]));
        }

        // `test_name` says whether the real command would change anything.
        let verdict = self.judge(&context.machine.query(&command)?);
        if verdict.result.is_ok() && !verdict.changes.is_empty() {
            Ok(self.change(Vec::new()))
        } else {
            Ok(ResourcePlan::Report(verdict))
        }
    }

    fn conclude(&self, ended: &RunResult<CommandOutput>) -> Option<StepResult> {
        match ended {
            Ok(finished) => Some(self.judge(finished)),
            Err(failure) if failure.reason == Reason::CommandTimedOut => {
                Some(self.timed_out(failure))
            }
            Err(_) => None,
        }
    }
}
