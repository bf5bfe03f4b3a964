//! The `slsutil` functions that make or read text.
//!
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/slsutil.py>

use super::fileserver::read_url;
use super::renderers::render_text;
use super::{RenderSession, Serializer};
use crate::error::{Result, bail};
use crate::python::textwrap::wrap;
use crate::python::{CallArgs, Value, checked_width, methods};

// Salt's own words, so that a file that it wrote is not written again.
const BANNER_TITLE: &str = "THIS FILE IS MANAGED BY SALT - DO NOT EDIT";
const BANNER_TEXT: &str = "The contents of this file are managed by Salt. Any changes to this file may be overwritten automatically and without warning.";

const MAX_BANNER_COLUMNS: usize = 1000;
const MAX_PARAGRAPH_BYTES: usize = 100_000;

/// `serialize` or `deserialize`. The named arguments are the serializer's options.
pub fn serialize(function: &str, args: &CallArgs) -> Result<Value> {
    let [format, subject] = CallArgs::of(args.positional.clone()).bind(["serializer", "obj"])?;
    let format = Serializer::named(format.str()?)?;

    if function == "serialize" {
        Ok(format.write(&subject, &args.named)?.into())
    } else {
        format.read(subject.str()?)
    }
}

/// One of two words, by whether a value is true.
pub fn boolstr(args: &CallArgs) -> Result<Value> {
    let [value, yes, no] = args.bind(["value", "true", "false"])?;
    Ok(if value.is_true() {
        yes.or("true")
    } else {
        no.or("false")
    })
}

/// Renders a file or a string. Any other named argument is a variable of the template.
pub fn renderer(session: &mut RenderSession<'_>, args: &CallArgs) -> Result<Value> {
    let variables = args.named.copy();
    let path = variables.remove(&"path".into());
    let string = variables.remove(&"string".into());
    let pipeline = variables.remove(&"default_renderer".into());

    let text = match args.positional.first().or(path.as_ref()) {
        Some(path) => {
            read_url(session.tree, path)?.ok_or_else(|| format!("there is no file `{path}`"))?
        }
        None => string.ok_or("give a path or a string")?.text()?,
    };
    let pipeline = pipeline.map_or("jinja|yaml".into(), |named| named.to_string());
    render_text(session, &text, &pipeline, variables)
}

/// A boxed comment that says that a file is managed.
pub fn banner(args: &CallArgs) -> Result<String> {
    let [columns, mark, border, start, end, title, text, newline] = args.bind([
        "width",
        "commentchar",
        "borderchar",
        "blockstart",
        "blockend",
        "title",
        "text",
        "newline",
    ])?;
    let columns = checked_width(columns.or(72_i64).int()?)?.min(MAX_BANNER_COLUMNS);
    let mark = mark.or("#").text()?;

    let left = mark.trim_end();
    let right = mark.trim();
    let room = columns.saturating_sub(left.len() + right.len() + 2);
    if room == 0 {
        bail!("the banner is too narrow");
    }
    let margins = Margins { left, right, room };

    let border: String = border.or("#").str()?.chars().take(1).collect();
    let border = format!("{mark}{}{right}", border.repeat(room + 2));
    let padding = " ".repeat(columns.saturating_sub(2 * mark.len()));
    let spacer = format!("{mark}{padding}{mark}");
    let title = margins.paragraph(&title, BANNER_TITLE, "center")?;
    let text = margins.paragraph(&text, BANNER_TEXT, "ljust")?;

    let parts = [
        start.given().map(Value::to_string),
        Some(format!(
            "{border}\n{spacer}\n{title}{spacer}\n{text}{border}"
        )),
        end.given().map(Value::to_string),
        newline.is_true().then(String::new),
    ];
    Ok(parts.into_iter().flatten().collect::<Vec<_>>().join("\n"))
}

/// The sides of a banner, and the columns for text between them.
struct Margins<'a> {
    left: &'a str,
    right: &'a str,
    room: usize,
}

impl Margins<'_> {
    /// `alignment` names a method of Python's `str`.
    fn paragraph(&self, given: &Value, usual: &str, alignment: &str) -> Result<String> {
        let text = match given.given() {
            Some(text) => text.text()?,
            None => usual.to_owned(),
        };
        let text = text.replace('\n', " ");
        let text = &text[..text.floor_char_boundary(MAX_PARAGRAPH_BYTES)];

        let mut paragraph = String::new();
        for line in wrap(text, self.room, true, true) {
            let width = CallArgs::of(vec![self.room.into()]);
            let aligned = methods::call(&line.into(), alignment, &width)?;
            paragraph += &format!("{} {aligned} {}\n", self.left, self.right);
        }
        Ok(paragraph)
    }
}
