//! The examples and links in the README and `docs/`.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{json, plimsoll, write};

fn project() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(project().join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    docs.chain([project().join("README.md")])
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

/// The fenced blocks in one language.
fn blocks(language: &str) -> Vec<String> {
    let fenced = |(_, text): (_, String)| {
        text.split("```")
            .skip(1)
            .step_by(2)
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let in_language =
        |block: String| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned());
    let found: Vec<String> = pages()
        .into_iter()
        .flat_map(fenced)
        .filter_map(in_language)
        .collect();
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
        let mut apply = plimsoll();
        apply.current_dir(&temp).args([
            "apply",
            "example",
            "--file-root",
            "salt",
            "--root",
            "node",
        ]);
        let (exit, document) = json(&mut apply);
        assert_eq!(exit, 0, "{example}{document}");
    }
}

/// Most need a cloud or a live node, so `--help` ends each one, after its words have been parsed.
#[test]
fn every_command_line_is_understood() {
    for line in [blocks("sh"), blocks("console")].concat().concat().lines() {
        let Some(words) = line.trim_start_matches("$ ").strip_prefix("plimsoll ") else {
            continue;
        };
        let words = words
            .split_whitespace()
            .take_while(|word| !["#", "|", ">", "\\"].contains(word));
        assert!(
            plimsoll()
                .args(words)
                .arg("--help")
                .output()
                .unwrap()
                .status
                .success(),
            "{line}"
        );
    }
}

#[test]
fn the_transcripts_of_check_and_explain_are_what_they_print() {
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
    for command in ["check", "explain maxPods"] {
        let prompt = format!("$ plimsoll {command}\n");
        let shown = blocks("console")
            .into_iter()
            .find_map(|block| Some(block.strip_prefix(&prompt)?.to_owned()));
        let mut run = plimsoll();
        run.args(command.split(' '))
            .args(["--kubelet-version=1.34", "--root"])
            .arg(root.path());
        let printed = String::from_utf8(run.output().unwrap().stdout).unwrap();
        // The count of warnings depends on this machine.
        assert!(
            printed.starts_with(shown.unwrap().split("errors: ").next().unwrap()),
            "{printed}"
        );
    }
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        let kept = heading
            .trim()
            .chars()
            .filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    for (page, text) in pages() {
        let links = text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let has_section = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| {
                    line.starts_with('#') && anchor(line.trim_start_matches('#')) == section
                })
            };
            assert!(
                target.exists() && (section.is_empty() || has_section()),
                "{}: {link}",
                page.display()
            );
        }
    }
}

fn sources(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    entries
        .flat_map(|path| {
            if path.is_dir() {
                sources(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

#[test]
fn every_reason_code_is_explained() {
    let manual: String = pages().into_iter().map(|(_, text)| text).collect();
    let mut codes = std::collections::BTreeSet::new();
    for path in sources(&project().join("agent")) {
        let name = path.strip_prefix(project()).unwrap().to_string_lossy();
        if ["tests", "fake", "simulation", "fuzzing"]
            .iter()
            .any(|word| name.contains(word))
        {
            continue;
        }
        let text = fs::read_to_string(&path).unwrap();
        let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for maker in [
            "Failure::new(",
            "Failure::cannot(",
            "Finding::error(",
            "Finding::warning(",
        ] {
            let code = |call: &str| {
                Some(
                    call.trim_start()
                        .strip_prefix('"')?
                        .split_once('"')?
                        .0
                        .to_owned(),
                )
            };
            codes.extend(product.split(maker).skip(1).filter_map(code));
        }
    }
    assert!(codes.len() > 100, "{codes:?}");
    codes.retain(|code| !manual.contains(&format!("`{code}`")));
    assert!(codes.is_empty(), "add these to docs/reasons.md: {codes:?}");
}
