//! Salt's renderer pipelines, such as `jinja|yaml`.
//!
//! `compile_template` in <https://github.com/saltstack/salt/blob/v3008.4/salt/template.py>

use std::rc::Rc;

use super::RenderSession;
use crate::error::{Error, Result, SourceLocation};
use crate::jinja::{self, RenderedText};
use crate::python::{Dict, Value, yaml};

/// Runs Jinja if the `#!` line or the default asks for it, and says whether data is to be read from
/// the result.
pub fn run_renderers(
    session: &mut RenderSession<'_>,
    file: &Rc<str>,
    text: String,
    default: &str,
    variables: Dict,
) -> Result<(RenderedText, bool)> {
    let first_line = text.lines().next().unwrap_or_default();
    let pipeline = first_line
        .strip_prefix("#!")
        .filter(|rest| !rest.starts_with('/'))
        .unwrap_or(default)
        .trim();

    let stages: Vec<&str> = pipeline.split(['|', '_']).map(str::trim).collect();
    if !stages
        .iter()
        .all(|stage| matches!(*stage, "jinja" | "yaml" | "json"))
    {
        let refusal = Error::unsupported(format!(
            "the renderer `{pipeline}` is not supported; use jinja, yaml or json"
        ));
        return Err(refusal.at(&SourceLocation {
            file: file.clone(),
            line: 1,
        }));
    }

    let is_data = stages != ["jinja"];
    if !stages.contains(&"jinja") {
        return Ok((RenderedText::verbatim(text), is_data));
    }
    let template = jinja::parse(file.clone(), &text)?;
    Ok((session.render(&template, variables)?, is_data))
}

/// For `slsutil.renderer`.
pub fn render_text(
    session: &mut RenderSession<'_>,
    text: &str,
    default: &str,
    variables: Dict,
) -> Result<Value> {
    let file = "<rendered text>".into();
    let (rendered, is_data) = run_renderers(session, &file, text.to_owned(), default, variables)?;

    if is_data {
        yaml::load(&rendered.text)
    } else {
        Ok(rendered.text.into())
    }
}
