//! The command line that a unit starts a program with, and where each word of it comes from.
//! Variables that the line does not use are dropped at once: environment files hold passwords.
//!
//! See
//! <https://www.freedesktop.org/software/systemd/man/latest/systemd.service.html#Command%20lines>.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Assignment, Unit, environment, specifiers, words};
use crate::machine::Files;
use crate::{Failure, glob};

/// A word of a command line, and the file and line that gave it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Argument {
    pub text: String,
    pub file: PathBuf,
    pub line: usize,
    /// Set if it comes from a variable of an environment file.
    pub variable: Option<String>,
}

/// How a unit starts one program.
#[derive(Clone, Debug)]
pub struct Invocation {
    /// The `ExecStart=` that counts.
    pub start: Assignment,
    /// The program's path; `None` if a shell, a script or a container runs it.
    pub program: Option<String>,
    /// What follows the program.
    pub arguments: Vec<Argument>,
    /// False if a script starts the program, and so its flags cannot be seen.
    pub complete: bool,
    /// Such as `v1.28.9`, if the program runs from a container image with a release for its tag.
    pub image_tag: Option<String>,
    /// Set if a wrapper starts the program, and the words of this variable are its last arguments.
    pub last_variable: Option<LastVariable>,
    /// The paths that its container shares with the machine. `None` if it is in no container.
    pub volumes: Option<Vec<PathBuf>>,
    /// Of all the variables that the unit sets. Their values are not kept.
    pub variable_names: Vec<String>,
    pub environment_file_faults: Vec<EnvironmentFileFault>,
}

/// A variable of an environment file, at the end of a command line.
#[derive(Clone, Debug)]
pub struct LastVariable {
    pub name: String,
    pub file: PathBuf,
    /// systemd writes its value into a shell's script, as it does for `${NAME}`.
    pub is_in_script: bool,
}

/// What is wrong with an environment file.
#[derive(Clone, Debug)]
pub enum EnvironmentFileFault {
    /// The unit cannot start without it.
    Missing(PathBuf),
    /// systemd takes its byte order mark for a part of the first variable's name.
    Marked(PathBuf),
    /// systemd skips this line, because it starts with `export`.
    Exported(PathBuf, usize),
}

impl Invocation {
    /// `program` is a file name, such as `kubelet`. Gives `None` for a unit with no `ExecStart=`.
    pub fn of(files: &dyn Files, unit: &Unit, program: &str) -> Result<Option<Self>, Failure> {
        let Some(start) = unit.values("Service", "ExecStart").pop() else {
            return Ok(None);
        };
        let environment = Environment::of(files, unit)?;

        let mut written = command_words(&specifiers::expand(&start.value, &unit.name));
        let direct_path = written
            .first()
            .filter(|first| has_file_name(first, program))
            .cloned();
        let in_shell = direct_path.is_none() && is_shell_command(&written);
        if in_shell {
            written = words::split(&written[2]);
        }

        let mut expanded = Vec::new();
        for word in &written {
            expanded.extend(environment.expand(word, start, in_shell));
        }

        let position = match direct_path {
            Some(_) => Some(0),
            None => position_in_wrapper(&expanded, program),
        };
        let arguments = match position {
            Some(at) => expanded.split_off(at + 1),
            None => Vec::new(),
        };

        let mut wrapper = expanded.iter().rev().filter(|_| direct_path.is_none());
        let image_tag = wrapper.find_map(|word| image_tag(&word.text, program));

        // After a `;`, a pipe or a redirection, the line is no longer the program's.
        let mut in_unit = arguments.iter().filter(|it| it.variable.is_none());
        let is_cut_short = in_unit.any(|it| it.text.contains([';', '|', '&', '>']));
        let is_open = direct_path.is_none() && position.is_some() && !is_cut_short;
        let last_word = written.last().filter(|_| is_open);

        Ok(Some(Self {
            start: start.clone(),
            last_variable: last_word.and_then(|word| environment.last_variable(word, in_shell)),
            volumes: volumes(&expanded),
            image_tag,
            variable_names: environment.variables.into_keys().collect(),
            program: direct_path,
            arguments,
            complete: position.is_some(),
            environment_file_faults: environment.faults,
        }))
    }
}

/// The value that a unit's processes get for one variable, and where it is set.
pub fn variable(files: &dyn Files, unit: &Unit, name: &str) -> Result<Option<Argument>, Failure> {
    Ok(Environment::of(files, unit)?.variables.remove(name))
}

/// The words of an `ExecStart=`, without the prefixes that tell systemd how to run them.
fn command_words(value: &str) -> Vec<String> {
    let mut written = words::split(value.trim_start_matches(['-', '+', '!', ':', '@']));

    // After `@`, the second word is the name that the program is told it has.
    if value.starts_with('@') && written.len() > 1 {
        written.remove(1);
    }
    written
}

fn has_file_name(word: &str, name: &str) -> bool {
    Path::new(word)
        .file_name()
        .is_some_and(|found| found == name)
}

/// Such as `/bin/bash -ec SCRIPT`.
fn is_shell_command(words: &[String]) -> bool {
    matches!(words, [shell, flags, _, ..] if shell.ends_with("sh") && flags.ends_with('c'))
}

/// In `podman run --name kubelet IMAGE kubelet --v=2`, the program is the last such word that is
/// no flag's value.
fn position_in_wrapper(words: &[Argument], program: &str) -> Option<usize> {
    (0..words.len()).rev().find(|&at| {
        let word = &words[at].text;
        let names_program = has_file_name(word, program) && !word.contains([':', '=']);
        let is_value = at > 0 && awaits_value(&words[at - 1].text);
        names_program && !is_value
    })
}

/// Of a word such as `registry.example/hyperkube:v1.28.9`, which names an image of the program.
fn image_tag(word: &str, program: &str) -> Option<String> {
    let without_digest = word.split('@').next()?;
    let (image, tag) = without_digest.rsplit('/').next()?.rsplit_once(':')?;

    let has_program =
        image.contains(program) || (program == "kubelet" && image.contains("hyperkube"));
    let is_release = tag.trim_start_matches('v').starts_with("1.");
    (has_program && is_release && !word.starts_with('-')).then(|| tag.to_owned())
}

/// Of `podman run --volume /a:/a:z IMAGE`, or the like. A volume that has another path inside is of
/// no use, since a setting must name one file to both plimsoll and the program.
fn volumes(wrapper: &[Argument]) -> Option<Vec<PathBuf>> {
    let engines = ["podman", "docker", "nerdctl"];
    let is_engine = |word: &Argument| engines.iter().any(|it| has_file_name(&word.text, it));
    let engine = wrapper.iter().position(is_engine)?;

    let mut shared = Vec::new();
    for word in &wrapper[engine..] {
        let mut parts = word.text.trim_start_matches("--volume=").split(':');
        if let Some(outside) = parts.next().filter(|path| path.starts_with('/'))
            && parts.next().map(Path::new) == Some(Path::new(outside))
        {
            shared.push(outside.into());
        }
    }
    Some(shared)
}

fn awaits_value(word: &str) -> bool {
    word.starts_with('-') && !word.contains('=')
}

/// The variables that a unit's command line can use.
#[derive(Default)]
struct Environment {
    variables: BTreeMap<String, Argument>,
    faults: Vec<EnvironmentFileFault>,
}

impl Environment {
    /// Files win over `Environment=`, and later ones over earlier.
    fn of(files: &dyn Files, unit: &Unit) -> Result<Self, Failure> {
        let mut environment = Self::default();
        for list in unit.values("Service", "Environment") {
            environment.add_list(list, unit);
        }
        for named in unit.values("Service", "EnvironmentFile") {
            environment.add_files(files, &specifiers::expand(&named.value, &unit.name))?;
        }
        Ok(environment)
    }

    fn add_list(&mut self, list: &Assignment, unit: &Unit) {
        for word in words::split(&specifiers::expand(&list.value, &unit.name)) {
            if let Some((name, value)) = word.split_once('=') {
                let argument = written_in(list, value.replace("%%", "%"));
                self.variables.insert(name.to_owned(), argument);
            }
        }
    }

    /// `named` is a path or a glob. With a `-` before it, it may be missing.
    fn add_files(&mut self, files: &dyn Files, named: &str) -> Result<(), Failure> {
        // systemd skips any other line, a quoted path among them.
        let pattern = Path::new(named.trim_start_matches('-'));
        if !pattern.is_absolute() {
            return Ok(());
        }

        let is_required = !named.starts_with('-') && !named.contains(['*', '%']);
        for path in glob::paths(files, pattern)? {
            match files.read(&path)? {
                Some(bytes) => self.add_file(&path, &String::from_utf8_lossy(&bytes)),
                None if is_required => self.faults.push(EnvironmentFileFault::Missing(path)),
                None => {}
            }
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path, text: &str) {
        for found in environment::parse(text) {
            if found.name.starts_with('\u{feff}') && !found.name.contains(['#', ';']) {
                self.faults
                    .push(EnvironmentFileFault::Marked(path.to_owned()));
            }
            if found.name.starts_with("export ") || found.name.starts_with("export\t") {
                let fault = EnvironmentFileFault::Exported(path.to_owned(), found.line);
                self.faults.push(fault);
            }

            let argument = Argument {
                text: found.value,
                file: path.to_owned(),
                line: found.line,
                variable: Some(found.name.clone()),
            };
            self.variables.insert(found.name, argument);
        }
    }

    /// `$NAME` alone becomes its value's words; `${NAME}` is replaced in place, and only a shell
    /// splits it.
    fn expand(&self, word: &str, start: &Assignment, in_shell: bool) -> Vec<Argument> {
        let Some(name) = variable_to_split(word, in_shell) else {
            return vec![written_in(start, self.substitute(word))];
        };
        let Some(variable) = self.variables.get(name) else {
            return Vec::new();
        };

        words::split(&variable.text)
            .into_iter()
            .map(|text| Argument {
                text,
                ..variable.clone()
            })
            .collect()
    }

    fn last_variable(&self, word: &str, in_shell: bool) -> Option<LastVariable> {
        let found = self.variables.get(variable_to_split(word, in_shell)?)?;
        Some(LastVariable {
            name: found.variable.clone()?,
            file: found.file.clone(),
            is_in_script: word.starts_with("${"),
        })
    }

    /// Replaces each `${NAME}`, `$$` and `%%`.
    fn substitute(&self, word: &str) -> String {
        let word = word.replace("%%", "%");
        let mut text = String::new();
        let mut rest = word.as_str();

        while let Some((before, after)) = rest.split_once('$') {
            text.push_str(before);

            let braced = after
                .strip_prefix('{')
                .and_then(|inner| inner.split_once('}'));
            if let Some((name, after)) = braced {
                let variable = self.variables.get(name);
                text.push_str(variable.map_or("", |variable| &variable.text));
                rest = after;
            } else {
                text.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
            }
        }
        text + rest
    }
}

/// The variable's name, if the word is one that is split into words.
fn variable_to_split(word: &str, in_shell: bool) -> Option<&str> {
    let mut name = word.strip_prefix('$')?;
    if in_shell && let Some(braced) = name.strip_prefix('{') {
        name = braced.strip_suffix('}')?;
    }

    let is_name = name.chars().all(|c| c.is_alphanumeric() || c == '_');
    is_name.then_some(name)
}

/// A word that stands in the unit itself.
fn written_in(assignment: &Assignment, text: String) -> Argument {
    Argument {
        text,
        file: assignment.file.clone(),
        line: assignment.line,
        variable: None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::machine::UnitName;
    use crate::machine::fake::FakeMachine;

    fn invocation(files: &[(&str, &str)]) -> Invocation {
        let machine = FakeMachine::with(files);
        let name = UnitName::known("kubelet.service");
        let unit = Unit::load(&machine, &name).unwrap().unwrap();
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
        assert_eq!(found.arguments[2].file, Path::new("/etc/default/kubelet"));
        assert_eq!(found.arguments[2].line, 2);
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
        assert!(found.program.is_none());
        assert!(!format!("{found:?}").contains("hunter2"));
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
