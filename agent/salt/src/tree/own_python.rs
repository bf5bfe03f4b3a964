//! The Python files that Salt would load from a tree. plimsoll runs none, so a tree is refused
//! where it uses one. Their text is only searched for the names that they may define.
//!
//! <https://docs.saltproject.io/en/latest/topics/development/modules/index.html>

use std::path::PathBuf;

use plimsoll_core::machine::{FileKind, Machine};

use super::TreeNotes;
use super::roots::RootFiles;
use crate::error::{Error, Result};
use crate::python::has_word;

/// The folders whose files take effect without being named, or can take the place of Salt's own.
/// What is in the others, such as `_utils` and `_pillar`, only these or an option can call.
const FOLDERS: [&str; 6] = [
    "_modules",
    "_states",
    "_grains",
    "_renderers",
    "_serializers",
    "_matchers",
];

/// The renderers, serializers and matchers that plimsoll has.
const BUILT_IN: &str = "jinja yaml json glob_match list_match pcre_match grain_match \
    grain_pcre_match pillar_match pillar_pcre_match pillar_exact_match ipcidr_match compound_match";

/// Every such file of a tree.
pub struct OwnPython(Vec<PythonFile>);

struct PythonFile {
    folder: &'static str,
    /// From the top of the root.
    path: String,
    /// Its file's name, and any that it gives itself.
    module_names: Vec<String>,
    /// Kept only for grains.
    text: String,
}

impl OwnPython {
    /// `outside` is the machine that holds the roots.
    pub fn find(roots: &RootFiles, outside: &dyn Machine) -> Result<Self> {
        let mut files = Vec::new();
        for folder in FOLDERS {
            for (name, _) in roots.walk(folder, false)? {
                let Some(stem) = name.strip_suffix(".py") else {
                    continue;
                };
                let path = format!("{folder}/{name}");
                let place: Option<PathBuf> = roots.locate(&path, &FileKind::File)?;
                let Some(place) = place else { continue };

                let bytes = outside.read(&place)?.unwrap_or_default();
                let mut text = String::from_utf8_lossy(&bytes).into_owned();
                let mut module_names = virtual_names(&text);
                module_names.extend(stem.split('/').next().map(str::to_owned));
                if folder != "_grains" {
                    text = String::new();
                }

                files.push(PythonFile {
                    folder,
                    path,
                    module_names,
                    text,
                });
            }
        }
        Ok(Self(files))
    }

    /// Warns of the files that Salt may use though no state names them, and refuses those that
    /// every run would use.
    pub fn screen(&self, is_salt_module: fn(&str) -> bool, notes: &TreeNotes) -> Vec<Error> {
        let mut refusals = Vec::new();
        for file in &self.0 {
            let path = &file.path;
            let mut names = file.module_names.iter();

            let warning = match file.folder {
                "_grains" => "the grains that this Python file gives Salt are missing here",
                "_modules" if names.any(|name| is_salt_module(name)) => {
                    "this Python file changes one of Salt's own modules, and is not run here"
                }
                "_modules" | "_states" => continue,
                _ => {
                    if names.any(|name| has_word(BUILT_IN, name)) {
                        refusals.push(Error::unsupported(format!(
                            "{path}:1: a tree's own Python cannot take the place of Salt's here"
                        )));
                    }
                    continue;
                }
            };
            notes.report(&format!("{path}:1: {warning}").into());
        }
        refusals
    }

    /// Fails if the execution function `module.name` would be the tree's own.
    pub fn check_function(&self, name: &str) -> Result<()> {
        self.check(name, "_modules")
    }

    /// Fails if the state `module.name` would be the tree's own, or would work through it.
    pub fn check_state(&self, name: &str) -> Result<()> {
        self.check(name, "_states _modules")
    }

    fn check(&self, name: &str, folders: &str) -> Result<()> {
        let module = name.split('.').next().unwrap_or(name);
        let defines_it = |file: &&PythonFile| {
            has_word(folders, file.folder) && file.module_names.iter().any(|own| own == module)
        };

        match self.0.iter().find(defines_it) {
            None => Ok(()),
            Some(file) => Err(Error::unsupported(format!(
                "`{name}` needs {}, and a tree's own Python is not supported",
                file.path
            ))),
        }
    }

    /// The file under `_grains` that spells this name in quotes, if one does.
    pub fn source_of_grain(&self, grain: &str) -> Option<&str> {
        let spells_it = |file: &&PythonFile| {
            ['"', '\'']
                .iter()
                .any(|quote| file.text.contains(&format!("{quote}{grain}{quote}")))
        };
        self.0.iter().find(spells_it).map(|file| &*file.path)
    }
}

/// What `__virtualname__` is set to, and the texts that `__virtual__` returns.
fn virtual_names(source: &str) -> Vec<String> {
    let mut names = Vec::new();
    let mut is_in_virtual = false;
    for line in source.lines() {
        if line.starts_with("def ") {
            is_in_virtual = line.starts_with("def __virtual__");
        }

        let gives_name = line.starts_with("__virtualname__")
            || (is_in_virtual && line.trim_start().starts_with("return"));
        if gives_name {
            names.extend(line.split(['"', '\'']).nth(1).map(str::to_owned));
        }
    }
    names
}
