//! The command line that a unit starts a program with, and where each word of it comes from.
//! Variables that the line does not use are dropped at once: environment files hold passwords.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Assignment, Unit, environment, words};
use crate::machine::Files;
use crate::{Failure, glob};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Argument {
    pub text: String,
    pub file: PathBuf,
    pub line: usize,
    /// Set if it comes from a variable of an environment file.
    pub variable: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Invocation {
    pub start: Assignment,
    /// The program's path; `None` if a shell, a script or a container runs it.
    pub program: Option<String>,
    /// What follows the program.
    pub arguments: Vec<Argument>,
    /// False if a script starts the program, and so its flags cannot be seen.
    pub complete: bool,
    pub flaws: Vec<Flaw>,
}

/// What is wrong with an environment file.
#[derive(Clone, Debug)]
pub enum Flaw {
    /// The unit cannot start without it.
    Missing(PathBuf),
    /// systemd takes its byte order mark for a part of the first variable's name.
    Marked(PathBuf),
}

type Variables = BTreeMap<String, Argument>;

impl Invocation {
    /// `program` is a file name, such as `kubelet`. Gives `None` for a unit with no `ExecStart=`.
    pub fn of(files: &dyn Files, unit: &Unit, program: &str) -> Result<Option<Self>, Failure> {
        let Some(start) = unit.values("Service", "ExecStart").pop() else {
            return Ok(None);
        };
        let (variables, flaws) = read_variables(files, unit)?;
        let mut written = words::split(start.value.trim_start_matches(['-', '+', '!', ':', '@']));
        if start.value.starts_with('@') && written.len() > 1 {
            written.remove(1);
        }
        let is_program = |word: &str| {
            Path::new(word)
                .file_name()
                .is_some_and(|name| name == program)
        };
        let direct = written.first().filter(|first| is_program(first)).cloned();
        let is_shell = direct.is_none()
            && written.len() > 2
            && written[0].ends_with("sh")
            && written[1].ends_with('c');
        if is_shell {
            written = words::split(&written[2]);
        }
        let mut all: Vec<Argument> = written
            .iter()
            .flat_map(|word| expand(word, start, &variables, is_shell))
            .collect();
        // In `podman run --name kubelet IMAGE kubelet --v=2`, the program is the last such word that is no flag's value.
        let is_named =
            |at: &usize| is_program(&all[*at].text) && !all[*at].text.contains([':', '=']);
        let follows_flag = |at: &usize| {
            *at > 0 && all[at - 1].text.starts_with('-') && !all[at - 1].text.contains('=')
        };
        let named_at = match direct {
            Some(_) => Some(0),
            None => (0..all.len())
                .rev()
                .find(|at| is_named(at) && !follows_flag(at)),
        };
        let arguments = named_at.map(|at| all.split_off(at + 1)).unwrap_or_default();
        Ok(Some(Self {
            start: start.clone(),
            program: direct,
            arguments,
            complete: named_at.is_some(),
            flaws,
        }))
    }
}

/// Files win over `Environment=`, and later ones over earlier.
fn read_variables(files: &dyn Files, unit: &Unit) -> Result<(Variables, Vec<Flaw>), Failure> {
    let mut variables = Variables::new();
    for list in unit.values("Service", "Environment") {
        for (name, value) in words::split(&list.value)
            .iter()
            .filter_map(|word| word.split_once('='))
        {
            let text = value.replace("%%", "%");
            variables.insert(
                name.to_owned(),
                Argument {
                    text,
                    file: list.file.clone(),
                    line: list.line,
                    variable: None,
                },
            );
        }
    }
    let mut flaws = Vec::new();
    for named in unit.values("Service", "EnvironmentFile") {
        let pattern = Path::new(named.value.trim_start_matches('-'));
        // systemd skips any other line, a quoted path among them.
        let paths = if pattern.is_absolute() {
            glob::paths(files, pattern)?
        } else {
            Vec::new()
        };
        for path in paths {
            let Some(bytes) = files.read(&path)? else {
                let is_needed = !named.value.starts_with('-') && !named.value.contains(['*', '%']);
                flaws.extend(is_needed.then_some(Flaw::Missing(path)));
                continue;
            };
            for found in environment::parse(&String::from_utf8_lossy(&bytes)) {
                if found.name.starts_with('\u{feff}') && !found.name.contains(['#', ';']) {
                    flaws.push(Flaw::Marked(path.clone()));
                }
                let variable = Some(found.name.clone());
                variables.insert(
                    found.name,
                    Argument {
                        text: found.value,
                        file: path.clone(),
                        line: found.line,
                        variable,
                    },
                );
            }
        }
    }
    Ok((variables, flaws))
}

/// `$NAME` alone becomes its value's words; `${NAME}` is replaced in place, and only a shell splits it.
fn expand(word: &str, start: &Assignment, variables: &Variables, in_shell: bool) -> Vec<Argument> {
    let braced = word
        .strip_prefix("${")
        .and_then(|rest| rest.strip_suffix('}'))
        .filter(|_| in_shell);
    let alone = braced
        .or(word.strip_prefix('$'))
        .filter(|name| name.chars().all(|c| c.is_alphanumeric() || c == '_'));
    if let Some(name) = alone {
        let Some(variable) = variables.get(name) else {
            return Vec::new();
        };
        return words::split(&variable.text)
            .into_iter()
            .map(|text| Argument {
                text,
                ..variable.clone()
            })
            .collect();
    }
    let mut text = String::new();
    let word = word.replace("%%", "%");
    let mut rest = word.as_str();
    while let Some((before, after)) = rest.split_once('$') {
        text.push_str(before);
        if let Some((name, after)) = after
            .strip_prefix('{')
            .and_then(|inner| inner.split_once('}'))
        {
            text.push_str(variables.get(name).map_or("", |variable| &variable.text));
            rest = after;
        } else {
            text.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    vec![Argument {
        text: text + rest,
        file: start.file.clone(),
        line: start.line,
        variable: None,
    }]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::machine::fake::Fake;
    use crate::systemd::UnitName;

    fn invocation(files: &[(&str, &str)]) -> Invocation {
        let machine = Fake::with(files);
        let unit = Unit::load(&machine, &UnitName::known("kubelet.service"))
            .unwrap()
            .unwrap();
        Invocation::of(&machine, &unit, "kubelet").unwrap().unwrap()
    }

    fn texts(invocation: &Invocation) -> Vec<&str> {
        invocation
            .arguments
            .iter()
            .map(|argument| argument.text.as_str())
            .collect()
    }

    #[test]
    fn drop_ins_and_environment_files_apply_in_systemds_order() {
        let found = invocation(&[
            (
                "/lib/systemd/system/kubelet.service",
                "[Service]\nExecStart=/usr/bin/kubelet --old\n",
            ),
            (
                "/lib/systemd/system/kubelet.service.d/10-a.conf",
                "[Service]\nEnvironment=HIDDEN=--hidden\n",
            ),
            (
                "/etc/systemd/system/kubelet.service.d/10-a.conf",
                "[Service]\r\nEnvironment=\"A=--a=1 --b\" B=--lost\r\nEnvironmentFile=-/etc/default/kubelet\r\n\
                 ExecStart=\r\nExecStart=/usr/bin/kubelet $A \\\r\n# note\r\n  $B $HIDDEN --ip=${IP}\r\n",
            ),
            ("/etc/default/kubelet", "IP=::1\nB=--c\n"),
        ]);
        assert_eq!(texts(&found), ["--a=1", "--b", "--c", "--ip=::1"]);
        assert_eq!(
            (found.arguments[2].file.to_str(), found.arguments[2].line),
            (Some("/etc/default/kubelet"), 2)
        );
    }

    #[test]
    fn a_kubelet_in_podman_shows_its_own_flags_and_no_other_variable() {
        let found = invocation(&[
            (
                "/etc/systemd/system/kubelet.service",
                "[Service]\nEnvironmentFile=/etc/sysconfig/heat-params\nExecStart=/bin/bash -c '/usr/bin/podman run \
                 --name kubelet --volume /var/lib/kubelet:/var/lib/kubelet:rshared ${PREFIX:-k8s/}hyperkube:${TAG} \
                 kubelet $ARGS'\n",
            ),
            (
                "/etc/sysconfig/heat-params",
                "TRUSTEE_PASSWORD=\"hunter2\"\nARGS=\"--cert-dir /var/lib/kubelet --v=2\"\n",
            ),
        ]);
        assert_eq!(texts(&found), ["--cert-dir", "/var/lib/kubelet", "--v=2"]);
        assert!(found.program.is_none() && !format!("{found:?}").contains("hunter2"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_quoted_word_stays_one_word(word in "[a-z =$%{}\"'\\\\;\n\té]{0,12}") {
            let unit = format!("[Service]\nExecStart=/usr/bin/kubelet {}\n", words::quote(&word));
            let found = invocation(&[("/etc/systemd/system/kubelet.service", &unit)]);
            prop_assert_eq!(texts(&found), [word]);
        }
    }
}
