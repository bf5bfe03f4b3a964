//! `cmd.run`, `cmd.script` and their waiting forms.

use std::rc::Rc;

use plimsoll_core::machine::{Action, Attachment, Command, Contents, Finished};
use plimsoll_core::resource::{Changes, Context, Plan, Resource, Verdict};
use plimsoll_core::{Failure, Reason};
use serde_json::Value as Json;

use super::file_source::{FileSource, SourceContents};
use super::{BuildResult, DeclaredState, PlanResult, deferred, without_dry_run_changes};
use crate::error::Error;
use crate::functions::CommandOptions;
use crate::python::{Dict, Value, json, shell_words, string_list};
use crate::tree::Tree;

struct Run {
    tree: Rc<Tree>,
    /// For a script, its arguments.
    line: String,
    shown: String,
    script: Option<FileSource>,
    launch: CommandOptions,
    waits: bool,
    /// The command says on its last line whether it changed anything.
    stateful: bool,
    /// Run in place of the command in a dry run.
    rehearsal: Option<String>,
    hide_output: bool,
    ignore_timeout: bool,
    success_output: [Vec<String>; 2],
}

pub(super) fn build(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let (params, function) = (state.params, &*state.chunk.function);
    let waits = function.starts_with("wa");
    let stateful = params.take("stateful");
    let rehearsal = stateful
        .as_sequence()
        .and_then(|options| options.first()?.dict().ok()?.get("test_name"))
        .map(|line| line.to_string());
    params.accept("output_loglevel quiet ignore_retcode use_vt");
    let mut run = Run {
        tree: state.tree.clone(),
        line: state.name.clone(),
        shown: state.name.trim().to_owned(),
        script: None,
        launch: CommandOptions::read(params)?,
        waits,
        stateful: stateful.is(&Value::Bool(true)) || matches!(stateful, Value::List(_)),
        rehearsal,
        hide_output: params.flag("hide_output", false),
        ignore_timeout: params.flag("ignore_timeout", false),
        success_output: ["success_stdout", "success_stderr"]
            .map(|key| string_list(&params.take(key))),
    };
    if function.ends_with("script") {
        let (address, arguments) = state.name.split_once(' ').unwrap_or((&state.name, ""));
        run.line = match params.take("args") {
            list @ Value::List(_) => literal(string_list(&list))?,
            _ => literal(shell_words::split(
                &params
                    .nonempty("args")
                    .unwrap_or_else(|| arguments.to_owned()),
            )?)?,
        };
        if let Some(line) = &mut run.rehearsal {
            *line = literal(shell_words::split(line)?.into_iter().skip(1).collect())?;
        }
        let source = params
            .take("source")
            .given()
            .cloned()
            .unwrap_or_else(|| address.into());
        let script = FileSource::unverified(state, &source)?;
        params.accept("context defaults");
        let variables = if params.take("template").is_true() {
            params.rest()
        } else {
            Dict::default()
        };
        run.script = Some(script.templated(state, None, variables)?);
    }
    if run.script.is_none() && params.take("template").is_true() {
        return Err(Error::unsupported(
            "`template` is supported only for scripts; the SLS file is already a template",
        ));
    }
    state.always_changes = !waits && !run.stateful;
    Ok(Rc::new(run))
}

/// Salt gives a script its arguments without a shell.
fn literal(words: Vec<String>) -> Result<String, Error> {
    Ok(shlex::try_join(words.iter().map(String::as_str)).map_err(|_| "an argument holds a NUL")?)
}

impl Run {
    fn command(
        &self,
        context: &Context<'_>,
        line: &str,
        script: Option<(Contents, String)>,
    ) -> Result<Command, Failure> {
        let Some((contents, suffix)) = script else {
            return self.launch.line(context.machine, &self.tree, line);
        };
        let command = self.launch.line(
            context.machine,
            &self.tree,
            &format!("\"${}\" {line}", Attachment::VARIABLE),
        )?;
        let owner = self.launch.account(context.machine)?.map(|user| user.uid);
        Ok(Command {
            attachment: Some(Attachment {
                contents,
                directory: self.launch.directory.clone(),
                suffix,
                owner,
            }),
            ..command
        })
    }

    fn judge(&self, finished: &Finished) -> Verdict {
        let said = |(wanted, output): (&Vec<String>, &String)| {
            wanted.iter().any(|text| output.contains(text))
        };
        let succeeded = self.launch.succeeded(finished.code)
            || self
                .success_output
                .iter()
                .zip([&finished.stdout, &finished.stderr])
                .any(said);
        let code = if succeeded { 0 } else { finished.code };
        let shown = if self.hide_output {
            Finished {
                code,
                ..Finished::default()
            }
        } else {
            Finished {
                code,
                ..finished.clone()
            }
        };
        let changes = shown.as_changes();
        let result = shown
            .or_failure(Reason::CommandFailed, "run", &format!("`{}`", self.shown))
            .map(|_| format!("run `{}`", self.shown));
        if !self.stateful {
            return Verdict { result, changes };
        }
        let unreadable = |cause| {
            Err(Failure::cannot(
                Reason::BadCommandOutput,
                "read the outcome of",
                format!("`{}`", self.shown),
                cause,
            ))
        };
        match read_statement(finished.stdout.trim_end()) {
            Ok((changed, comment)) => Verdict {
                result: result.map(|usual| comment.unwrap_or(usual)),
                changes: if changed { changes } else { Changes::new() },
            },
            Err(Misstatement::Shape) => Verdict {
                result: unreadable(
                    "its last line must be `changed=yes comment='...'`, or its output a JSON object",
                ),
                changes,
            },
            Err(Misstatement::Value) => Verdict {
                result: unreadable(
                    "it must give `changed` as yes or no, in a JSON object or as pairs",
                ),
                changes: Changes::new(),
            },
        }
    }
}

enum Misstatement {
    Shape,
    Value,
}

/// Whether a stateful command says that it changed something, and its comment.
fn read_statement(output: &str) -> Result<(bool, Option<String>), Misstatement> {
    let statement = match serde_json::from_str(output) {
        Ok(Json::Object(entries)) => json::from_object(&entries),
        Ok(_) => return Err(Misstatement::Value),
        Err(_) => {
            let words = shlex::split(output.lines().last().unwrap_or_default())
                .ok_or(Misstatement::Shape)?;
            let pairs = words.iter().map(|word| {
                word.split_once('=')
                    .filter(|(_, value)| !value.contains('='))
            });
            pairs.collect::<Option<Dict>>().ok_or(Misstatement::Shape)?
        }
    };
    let changed = match statement
        .get("changed")
        .map_or("no".into(), |value| value.to_string().to_lowercase())
        .as_str()
    {
        "true" | "yes" | "1" => true,
        "false" | "no" | "0" => false,
        _ => return Err(Misstatement::Value),
    };
    Ok((
        changed,
        statement.get("comment").map(|comment| comment.to_string()),
    ))
}

impl Resource for Run {
    fn plan(&self, context: &Context<'_>) -> PlanResult {
        if self.waits && !context.notified {
            return Ok(Plan::Holds("nothing that it watches has changed".into()));
        }
        if !context.machine.is_live() {
            return Ok(deferred());
        }
        let change = |actions| {
            Plan::change(
                format!("run `{}`", self.shown),
                [("cmd", self.shown.as_str().into())],
                actions,
            )
        };
        let line = match &self.rehearsal {
            Some(line) if context.dry_run => line,
            _ if context.dry_run && (self.stateful || self.script.is_some()) => {
                return Ok(without_dry_run_changes(context, change(Vec::new())));
            }
            _ if context.dry_run => return Ok(change(Vec::new())),
            _ => &self.line,
        };
        let script = match self.script.as_ref().map(|script| {
            script
                .obtain(context, None)
                .map(|got| (got, script.extension()))
        }) {
            None => None,
            Some(Ok((SourceContents::Ready(contents), suffix))) => Some((contents, suffix)),
            Some(Ok((SourceContents::NotYet(plan), _))) => return Ok(plan),
            Some(Ok((SourceContents::InPlace, _))) => {
                return Err(Failure::new(Reason::Internal, "a script has no place"));
            }
            // Salt counts this as a run that failed.
            Some(Err(failure)) => {
                return Ok(Plan::Says(Verdict {
                    result: Err(failure),
                    changes: Finished {
                        code: 1,
                        ..Finished::default()
                    }
                    .as_changes(),
                }));
            }
        };
        let command = self.command(context, line, script)?;
        if !context.dry_run {
            return Ok(change(vec![Action::Run(command)]));
        }
        let verdict = self.judge(&context.machine.query(&command)?);
        Ok(if verdict.result.is_ok() && !verdict.changes.is_empty() {
            change(Vec::new())
        } else {
            Plan::Says(verdict)
        })
    }

    fn conclude(&self, ended: &Result<Finished, Failure>) -> Option<Verdict> {
        match ended {
            Ok(finished) => Some(self.judge(finished)),
            Err(failure) if failure.reason == Reason::CommandTimedOut => {
                let changes = Finished {
                    code: (!self.ignore_timeout).into(),
                    stdout: failure.message.clone(),
                    stderr: String::new(),
                }
                .as_changes();
                let overran = Failure {
                    message: format!("`{}`: {failure}", self.shown),
                    ..failure.clone()
                };
                Some(Verdict {
                    result: if self.ignore_timeout {
                        Ok(overran.message)
                    } else {
                        Err(overran)
                    },
                    changes,
                })
            }
            Err(_) => None,
        }
    }
}
