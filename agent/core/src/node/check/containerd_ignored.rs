//! The settings that containerd's files hold, and that its way of merging them leaves out.

use crate::Reason;
use crate::node::document::Document;
use crate::node::effective::Program;
use crate::node::effective::containerd::{CRI_PLUGIN, IMAGES_PLUGIN, Layout, RUNTIME_PLUGIN};
use crate::node::effective::containerd_merge::{
    Assignment, Fate, MergedFiles, WhyNotRead, is_zero, stated_layout,
};
use crate::node::{Finding, Version};

/// One warning for each file and cause, at the first setting that is lost.
pub(super) fn findings(program: &Program, version: Option<Version>) -> Vec<Finding> {
    let documents = &program.documents;
    let merged = MergedFiles::of_documents(documents, version);

    let mut findings: Vec<Finding> = Vec::new();
    let mut replaced = Vec::new();
    for lost in &merged.assignments {
        let in_force = merged
            .layout
            .spell(&lost.written)
            .find(&program.settings.value);
        if lost.value.is_object() || in_force == Some(lost.value) {
            continue;
        }

        let (message, fix) = match lost.fate {
            Fate::NotRead(WhyNotRead::Removed) if is_zero(lost.value) => continue,
            // A short name where the layout has none is a finding of its own.
            Fate::NotRead(_) if is_short_name_in_later_layout(lost, documents) => continue,
            Fate::NotRead(why) => not_read(lost, why, &documents[lost.file], version),
            Fate::Hidden { by }
                if in_force.is_none() && !merged.assignments[by].sets_bin_dirs() =>
            {
                hidden(lost, &merged.assignments[by], documents)
            }
            Fate::TableReplaced { by } if in_force.is_none() => {
                replaced.push((lost, &merged.assignments[by]));
                continue;
            }
            _ => continue,
        };

        let at = documents[lost.file].origin(&lost.written);
        if !findings
            .iter()
            .any(|it| it.file == at.file && it.message == message)
        {
            findings.push(Finding::warning(Reason::MisplacedKey, &at, message, fix));
        }
    }

    findings.extend(import_replaces_table(&replaced, documents));
    findings
}

fn is_short_name_in_later_layout(lost: &Assignment<'_>, documents: &[Document]) -> bool {
    lost.plugin() == Some("cri") && Layout::of(&documents[lost.file].value) > Layout(1)
}

/// The message and the fix.
fn not_read(
    lost: &Assignment<'_>,
    why: WhyNotRead,
    document: &Document,
    version: Option<Version>,
) -> (String, String) {
    let key = &lost.written;
    match why {
        WhyNotRead::OtherLayout(layout) => other_layout(lost, layout, document, version),
        WhyNotRead::OtherPlugin => (
            format!("containerd ignores `{key}`"),
            format!("move it to {}", Layout(3).spell(key)),
        ),
        WhyNotRead::NoRuntimes => (
            format!("containerd 2 ignores `{key}`, since that table has no `runtimes`"),
            format!("move it to {}", Layout(3).spell(key)),
        ),
        WhyNotRead::Removed => (
            format!("from 2.4, containerd ignores `{key}`"),
            "write the list `bin_dirs`".into(),
        ),
    }
}

fn other_layout(
    lost: &Assignment<'_>,
    layout: Layout,
    document: &Document,
    version: Option<Version>,
) -> (String, String) {
    let table = lost.plugin().unwrap_or(lost.written.first());
    let mut message = format!(
        "in layout {}, containerd ignores the settings under \"{table}\"",
        layout.0
    );

    let stated = stated_layout(&document.value).unwrap_or(Layout(1));
    let is_2x = version.is_none_or(|version| version.0 >= 2) && layout > Layout(2);
    if is_2x && stated < layout {
        message +=
            "; up to 2.2 it takes every file for the last `version` that any states, or for 3";
    }

    let fix = match table {
        "cri" | CRI_PLUGIN if stated == Layout(1) => {
            format!("put `version = 2` at the top of the file, and call the table \"{CRI_PLUGIN}\"")
        }
        "cri" | CRI_PLUGIN if layout > Layout(2) => {
            format!("move its keys under \"{RUNTIME_PLUGIN}\" and \"{IMAGES_PLUGIN}\"")
        }
        "cri" | CRI_PLUGIN => "give every file `version = 2`".into(),
        RUNTIME_PLUGIN | IMAGES_PLUGIN => format!("move its keys under \"{CRI_PLUGIN}\""),
        _ => "write it as `containerd config default` does".into(),
    };
    (message, fix)
}

fn hidden(lost: &Assignment<'_>, by: &Assignment<'_>, documents: &[Document]) -> (String, String) {
    let is_runtime = lost
        .written
        .0
        .get(2)
        .is_some_and(|name| name == "containerd");
    let length = if is_runtime { 4 } else { 3 };

    let message = format!(
        "containerd 2 ignores all of `{}`, since {} has `{}`",
        lost.written.prefix(length),
        documents[by.file].path.display(),
        by.written.prefix(length)
    );
    (message, "write both under one of the two names".into())
}

/// `replaced` holds each setting that is lost, and the import's that took its table's place.
fn import_replaces_table(
    replaced: &[(&Assignment<'_>, &Assignment<'_>)],
    documents: &[Document],
) -> Option<Finding> {
    let (first, by) = replaced.first()?;
    let at = documents[by.file].origin(&by.written.prefix(2));

    let names: Vec<&str> = replaced.iter().map(|(it, _)| it.written.last()).collect();
    let message = format!(
        "on containerd 1.x this import replaces the plugin's whole table, which loses {} from {}",
        names.join(", "),
        documents[first.file].path.display()
    );
    let fix = "keep all of one plugin's settings in one file";
    Some(Finding::warning(
        Reason::ImportReplacesTable,
        &at,
        message,
        fix,
    ))
}
