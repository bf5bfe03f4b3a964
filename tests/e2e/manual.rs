//! The examples and links in the README and `docs/`, and the page of reason codes.

use std::fs;
use std::path::{Path, PathBuf};

use plimsoll_core::Reason;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{json, plimsoll, write};

/// When this variable is set, `docs/reasons.md` is written before it is compared.
const REWRITE: &str = "PLIMSOLL_WRITE_REASONS";

const REASONS_HEAD: &str = "\
# Reason codes

<!-- Written from agent/core/src/reason.rs. Edit the meanings there. -->

Every failure and every condition has a `reason`, a CamelCase code that does not change, and a `message` that names the
object and the fix. Match on the reason, never on the message. `plimsoll explain CODE` prints a code's meaning.
";

fn project() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(project().join("docs")).unwrap();
    docs.map(|entry| entry.unwrap().path())
        .chain([project().join("README.md")])
        .collect()
}

/// The fenced blocks in one language, from every page.
fn blocks(language: &str) -> Vec<String> {
    let first_line = format!("{language}\n");

    let mut found = Vec::new();
    for page in pages() {
        let text = fs::read_to_string(page).unwrap();
        for block in text.split("```").skip(1).step_by(2) {
            found.extend(block.strip_prefix(&first_line).map(str::to_owned));
        }
    }

    assert!(!found.is_empty(), "no {language} examples");
    found
}

#[test]
fn every_configuration_is_accepted() {
    for example in blocks("toml") {
        let root = tempfile::tempdir().unwrap();
        write(root.path().join("etc/plimsoll/plimsoll.toml"), &example);

        let (exit, document) = json(plimsoll().args(["check", "--root"]).arg(root.path()));
        assert_eq!(exit, 0, "{example}{document}");
    }
}

#[test]
fn every_state_file_applies() {
    for example in blocks("yaml") {
        let temp = tempfile::tempdir().unwrap();
        write(temp.path().join("salt/example.sls"), &example);

        let arguments = ["apply", "example", "--file-root", "salt", "--root", "node"];
        let (exit, document) = json(plimsoll().current_dir(&temp).args(arguments));
        assert_eq!(exit, 0, "{example}{document}");
    }
}

/// Most need a cloud or a live node, so `--help` ends each one, after its words have been parsed.
#[test]
fn every_command_line_is_understood() {
    let examples = blocks("sh").concat() + &blocks("console").concat();

    for line in examples.lines() {
        let Some(words) = line.trim_start_matches("$ ").strip_prefix("plimsoll ") else {
            continue;
        };
        let words = words
            .split_whitespace()
            .take_while(|word| !["#", "|", ">", "\\"].contains(word));

        let output = plimsoll().args(words).arg("--help").output().unwrap();
        assert!(output.status.success(), "{line}");
    }
}

/// The node that the transcripts were made on.
fn example_node() -> TempDir {
    let root = tempfile::tempdir().unwrap();
    let start =
        "ExecStart=/usr/bin/kubelet --kubeconfig=/k --config=/var/lib/kubelet/config.yaml $ARGS";

    for (path, text) in [
        (
            "lib/systemd/system/kubelet.service",
            &*format!("[Service]\nEnvironmentFile=/etc/default/kubelet\n{start}\n"),
        ),
        (
            "etc/default/kubelet",
            "# By hand.\nARGS=--network-plugin=cni --max-pods=20\n",
        ),
        (
            "var/lib/kubelet/config.yaml",
            "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 30\n",
        ),
    ] {
        write(root.path().join(path), text);
    }
    root
}

/// What the docs show after `$ plimsoll COMMAND`.
pub fn transcript(command: &str) -> String {
    let prompt = format!("$ plimsoll {command}\n");
    let blocks = blocks("console");

    let shown = blocks.iter().find_map(|block| block.strip_prefix(&prompt));
    shown.unwrap().to_owned()
}

/// What the command prints for the node under `root`.
fn printed(command: &str, root: &Path) -> String {
    let mut run = plimsoll();
    run.args(command.split(' '))
        .args(["--kubelet-version=1.34", "--root"])
        .arg(root);
    String::from_utf8(run.output().unwrap().stdout).unwrap()
}

#[test]
fn the_transcripts_of_check_and_explain_are_what_they_print() {
    let root = example_node();

    for command in ["check", "explain maxPods"] {
        let printed = printed(command, root.path());

        // The count of warnings depends on this machine.
        let shown = transcript(command);
        let before_counts = shown.split("errors: ").next().unwrap();
        assert!(printed.starts_with(before_counts), "{printed}");
    }
}

/// Runs the commands in `directory`, and fails unless a page shows them with what they printed.
fn assert_is_shown(commands: [&str; 2], directory: &Path) {
    let mut session = String::new();
    for command in commands {
        let mut run = plimsoll();
        run.current_dir(directory).args(command.split(' '));
        let printed = String::from_utf8(run.output().unwrap().stdout).unwrap();
        session += &format!("$ plimsoll {command}\n{printed}");
    }

    assert!(blocks("console").contains(&session), "{session}");
}

#[test]
fn the_transcript_of_a_tree_is_what_it_prints() {
    let temp = tempfile::tempdir().unwrap();
    let examples = blocks("yaml");
    let states = examples.iter().find(|it| it.starts_with("# salt/worker"));
    write(temp.path().join("salt/worker.sls"), states.unwrap());

    let apply = "apply worker --file-root salt --root node";
    assert_is_shown([apply, apply], temp.path());
}

#[test]
fn the_transcript_of_a_refusal_is_what_it_prints() {
    let temp = tempfile::tempdir().unwrap();
    let node = temp.path().join("node");
    fs::rename(example_node(), &node).unwrap();
    write(node.join("k"), "");
    write(
        node.join("etc/default/kubelet"),
        "# By hand.\nARGS=--max-pods=20\n",
    );
    let profile = "kubelet = {adopt = true, config.maxPods = 210}";
    write(node.join("etc/plimsoll/plimsoll.toml"), profile);

    assert_is_shown(["apply --root node", "explain Overridden"], temp.path());
}

/// The anchor that GitHub makes of a heading's line.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim();
    let kept: String = words
        .chars()
        .filter(|c| c.is_alphanumeric() || " -_".contains(*c))
        .collect();
    kept.to_lowercase().replace(' ', "-")
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, section) = link.split_once('#').unwrap_or((link, ""));
    let target = match file {
        "" => page.to_owned(),
        _ => page.with_file_name(file),
    };
    if section.is_empty() || !target.exists() {
        return target.exists();
    }

    let text = fs::read_to_string(target).unwrap();
    text.lines()
        .any(|line| line.starts_with('#') && anchor(line) == section)
}

#[test]
fn every_link_leads_somewhere() {
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let links = text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next());

        for link in links.filter(|link| !link.contains("://")) {
            assert!(leads_somewhere(&page, link), "{}: {link}", page.display());
        }
    }
}

/// What `docs/reasons.md` should hold.
fn reasons_page() -> String {
    let mut page = REASONS_HEAD.to_owned();

    for topic in Reason::TOPICS {
        page += &format!("\n## {}\n\n{}\n\n", topic.title, topic.introduction);
        page += "| Reason | Meaning |\n|---|---|\n";
        for reason in topic.reasons {
            page += &format!("| `{reason}` | {} |\n", reason.meaning().unwrap());
        }
    }
    page
}

#[test]
fn every_reason_code_is_explained() {
    let path = project().join("docs/reasons.md");
    if std::env::var_os(REWRITE).is_some() {
        fs::write(&path, reasons_page()).unwrap();
    }

    assert!(
        fs::read_to_string(&path).unwrap() == reasons_page(),
        "docs/reasons.md differs from agent/core/src/reason.rs. To write it again, run:\n\
         {REWRITE}=1 cargo test --workspace --all-features --test e2e every_reason_code"
    );
}

fn explain(key: &str, root: &Path) -> (i32, Value) {
    json(plimsoll().args(["explain", key, "--root"]).arg(root))
}

#[test]
fn explain_gives_a_code_its_meaning_and_a_setting_none() {
    let root = example_node();
    let meaning = Reason::NeedsDrain.meaning().unwrap();

    let table = printed("explain NeedsDrain", root.path());
    assert_eq!(table, format!("NeedsDrain: {meaning}\n"));

    let document = json!({"key": "NeedsDrain", "sources": [], "default": null, "unread": [], "meaning": meaning});
    assert_eq!(explain("NeedsDrain", root.path()), (0, document));

    let (_, setting) = explain("maxPods", root.path());
    assert_eq!(setting["sources"][0]["value"], 30);
    assert_eq!(setting.get("meaning"), None);
}

#[test]
fn a_misspelt_code_is_said_to_be_none() {
    let table = printed("explain NeedDrain", example_node().path());

    assert!(table.ends_with("it is no reason code\n"), "{table}");
}

#[test]
fn a_setting_that_is_spelt_like_a_code_is_explained_as_a_setting() {
    let root = example_node();
    let config = root.path().join("var/lib/kubelet/config.yaml");
    let text = fs::read_to_string(&config).unwrap();
    write(config, text + "featureGates: {Paused: true}\n");

    let table = printed("explain Paused", root.path());

    assert!(
        table.starts_with("kubelet: featureGates.Paused = true"),
        "{table}"
    );
}

#[test]
fn a_code_is_explained_on_a_node_whose_files_cannot_be_read() {
    let root = example_node();
    let config = root.path().join("var/lib/kubelet/config.yaml");
    fs::remove_file(&config).unwrap();
    std::os::unix::fs::symlink("config.yaml", config).unwrap();

    let (exit, _) = explain("maxPods", root.path());
    assert_eq!(exit, 1);

    let document = json!({"key": "LinkLoop", "meaning": Reason::LinkLoop.meaning()});
    assert_eq!(explain("LinkLoop", root.path()), (0, document));
}
