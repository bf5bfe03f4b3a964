//! What the targets in `fuzz/` call. Each takes any text, and panics only if a parser breaks a
//! promise.

mod machine;

use plimsoll_core::engine::{Mode, converge};

use self::machine::MemoryMachine;
use crate::functions::{self, RenderSession, package_version};
use crate::python::regex::{self, Regex, RegexFlags};
use crate::python::{CallArgs, Dict, Value, format, glob, textwrap, yaml};
use crate::states::IniFile;
use crate::tree::{RootKind, Tree};

/// Parts are divided by a line of `@@`, and those that are missing are empty.
fn parts<const N: usize>(text: &str) -> [&str; N] {
    let mut parts = text.splitn(N, "\n@@\n");
    [(); N].map(|()| parts.next().unwrap_or_default())
}

/// A template, and one that it may import as `b`.
pub fn jinja(text: &str) {
    let [main, other] = parts(text);
    let Ok(tree) = Tree::new(MemoryMachine::of(&[("/salt/b", other)]).input()) else {
        return;
    };
    let Ok(template) = crate::jinja::parse("a".into(), main) else {
        return;
    };

    let _ = RenderSession::new(&tree, RootKind::States, None).render(&template, Dict::default());
}

/// What is written can be read again.
pub fn salt_yaml(text: &str) {
    let Ok(value) = yaml::load(text) else { return };
    for flow in [true, false] {
        let _ = yaml::YamlStyle {
            flow: Some(flow),
            ..yaml::YamlStyle::FILTER
        }
        .dump(&value);
    }
    assert_eq!(yaml::load(&yaml::double_quoted(text)), Ok(text.into()));
}

/// A format or a pattern, a text and a replacement.
pub fn python(text: &str) {
    let [pattern, subject, replacement] = parts(text);
    format_values(pattern, subject);
    match_patterns(pattern, subject, replacement);

    let order = package_version::compare(pattern, subject);
    assert_eq!(order, package_version::compare(subject, pattern).reverse());

    let lines = textwrap::wrap(subject, 7, true, true);
    assert!(lines.iter().all(|line| line.chars().count() <= 7));
}

fn format_values(pattern: &str, subject: &str) {
    let values = vec![
        subject.into(),
        Value::Int(-42),
        Value::Float(0.5),
        vec![Value::None].into(),
    ];
    let named = Dict::from_iter([("a", subject)]);

    for operand in values
        .iter()
        .cloned()
        .chain([Value::tuple(values.clone()), named.clone().into()])
    {
        let _ = format::percent(pattern, &operand);
    }

    let _ = format::braces(
        pattern,
        &CallArgs {
            positional: values,
            named,
        },
    );
}

fn match_patterns(pattern: &str, subject: &str, replacement: &str) {
    let _ = Regex::new(pattern, RegexFlags::NONE)
        .and_then(|regex| regex.replace(subject, replacement, 0));

    let found = Regex::new(&regex::escape(subject), RegexFlags::NONE)
        .and_then(|regex| regex.is_match(subject));
    assert_eq!(found, Ok(true));

    assert!(glob::is_pattern(pattern) || glob::matches(pattern, subject) == (pattern == subject));
}

/// A compound target.
pub fn matchers(text: &str) {
    let Ok(tree) = Tree::new(MemoryMachine::of(&[]).input()) else {
        return;
    };

    let holds = |target: &str| functions::matches_target(&tree, "compound", &target.into());
    if let (Ok(plain), Ok(negated)) = (holds(text), holds(&format!("not ( {text} )"))) {
        assert_ne!(plain, negated);
    }
}

/// An INI file: a key that is set is there when the file is written.
pub fn ini(text: &str) {
    let mut ini = IniFile::parse(text, "=");
    ini.set("section", "key", "value");
    assert!(ini.write(true).lines().any(|line| line == "key = value"));
}

/// An SLS file, the contents of `/file`, a pillar file and a second SLS file: compiled, and given a
/// dry run.
pub fn tree(text: &str) {
    let [main, file, pillar, other] = parts(text);
    let top = "base: {'*': [a]}";
    let files = [
        ("/salt/top.sls", top),
        ("/salt/a.sls", main),
        ("/salt/b.sls", other),
        ("/file", file),
        ("/pillar/top.sls", top),
        ("/pillar/a.sls", pillar),
    ];
    let mut machine = MemoryMachine::of(&files);

    if let Ok(compiled) = crate::compile(machine.input(), &[], &machine) {
        assert!(converge(&compiled.graph, &mut machine, Mode::DryRun).is_ok());
    }
}

#[cfg(test)]
#[path = "../../../../fuzz/mutations.rs"]
mod mutations;

#[cfg(test)]
mutations::seeded_tests!(jinja, salt_yaml, python, matchers, ini, tree);
