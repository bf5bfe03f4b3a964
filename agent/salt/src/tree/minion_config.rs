//! Reads `/etc/salt/minion` and the files that it includes, and `/etc/salt/grains`.
//!
//! `minion_config` and `include_config` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/config/__init__.py>

use std::path::{Component, Path, PathBuf};

use indexmap::IndexMap;
use plimsoll_core::machine::Files;
use plimsoll_core::yaml::{YamlError, YamlKind};

use crate::error::{Result, SourceLocation, bail};
use crate::python::{Dict, Value, glob, nested, string_list, yaml};

const MINION: &str = "/etc/salt/minion";
const GRAINS: &str = "/etc/salt/grains";
const DEFAULT_INCLUDE: &str = "minion.d/*.conf";
const MAX_FILES: usize = 200;

/// The options that a node's files set. A node without Salt has none.
#[derive(Default)]
pub struct MinionConfig {
    pub options: Dict,
    /// Where each option was last set.
    pub origins: IndexMap<String, SourceLocation>,
}

impl MinionConfig {
    /// A file that is missing sets nothing. One that cannot be read is an error.
    pub fn read(files: &dyn Files) -> Result<Self> {
        let mut reader = ConfigReader::new(files);
        let main = Path::new(MINION);
        let options = reader.mapping(main)?;

        let by_default = options.get("default_include");
        let by_name = options.get("include");
        for patterns in [by_default.or(Some(DEFAULT_INCLUDE.into())), by_name] {
            options.update(&reader.included(&patterns.unwrap_or_default(), main)?);
        }

        if let Some(grains) = options.get("grains")
            && grains.is_true()
            && grains.dict().is_err()
            && let Some(origin) = reader.origins.get("grains")
        {
            return Err(origin.error("`grains` must be a mapping"));
        }
        Ok(Self {
            options,
            origins: reader.origins,
        })
    }

    /// `None` unless the option is set to something that Python takes as true.
    pub fn get(&self, option: &str) -> Option<Value> {
        self.options.get(option).filter(Value::is_true)
    }

    /// Whether the option is set to something that Python takes as true.
    pub fn is_on(&self, option: &str) -> bool {
        self.get(option).is_some()
    }
}

/// The grains in `/etc/salt/grains`, which need not exist.
pub fn read_grains_file(files: &dyn Files) -> Result<Dict> {
    ConfigReader::new(files).mapping(Path::new(GRAINS))
}

struct ConfigReader<'a> {
    files: &'a dyn Files,
    origins: IndexMap<String, SourceLocation>,
    files_read: usize,
}

impl<'a> ConfigReader<'a> {
    fn new(files: &'a dyn Files) -> Self {
        Self {
            files,
            origins: IndexMap::new(),
            files_read: 0,
        }
    }

    /// One file, without what it includes.
    fn mapping(&mut self, path: &Path) -> Result<Dict> {
        let file: std::rc::Rc<str> = path.to_string_lossy().into();
        self.files_read += 1;
        if self.files_read > MAX_FILES {
            bail!(
                "{file}: the minion's configuration is past the limit of {MAX_FILES} files; \
                 look for one that includes itself"
            );
        }

        let origin = |line| SourceLocation {
            file: file.clone(),
            line,
        };
        let located = |error: YamlError| origin(error.line).error(error.problem);

        let options = Dict::default();
        let text = self.files.read_text(path)?.unwrap_or_default();
        let Some(node) = yaml::document(&text).map_err(located)? else {
            return Ok(options);
        };
        if !matches!(node.kind, YamlKind::Mapping { .. })
            && yaml::to_plain_value(&node).map_err(located)?.is_true()
        {
            return Err(origin(node.line).error("this file must be a mapping, of `key: value`"));
        }

        for entry in yaml::entries(&node).map_err(located)? {
            self.origins
                .insert(entry.key.to_string(), origin(entry.line));
            let value = yaml::to_plain_value(entry.value).map_err(located)?;
            options.set(entry.key, value);
        }
        Ok(options)
    }

    /// The files that match, merged deeply and with their lists joined. The result then replaces
    /// whole options of the file that includes them.
    fn included(&mut self, patterns: &Value, from: &Path) -> Result<Dict> {
        let merged = Dict::default();
        if !patterns.is_true() {
            return Ok(merged);
        }

        for pattern in string_list(patterns) {
            for path in self.matching(&from.with_file_name(pattern))? {
                let options = self.mapping(&path)?;
                let nested = options.get("include").unwrap_or_default();
                options.update(&self.included(&nested, &path)?);
                nested::merge(&merged, &options, true)?;
            }
        }
        Ok(merged)
    }

    /// As Python's `glob`, sorted: a wildcard does not match a leading dot.
    fn matching(&self, pattern: &Path) -> Result<Vec<PathBuf>> {
        let mut paths = vec![PathBuf::new()];
        for part in pattern.components() {
            let name = part.as_os_str().to_string_lossy();
            if !matches!(part, Component::Normal(_)) || !glob::is_pattern(&name) {
                paths.iter_mut().for_each(|path| path.push(part));
                continue;
            }

            let mut found = Vec::new();
            for directory in &paths {
                for entry in self.files.list(directory)? {
                    let is_hidden = entry.starts_with('.') && !name.starts_with('.');
                    if !is_hidden && glob::matches(&name, &entry) {
                        found.push(directory.join(entry));
                    }
                }
            }
            paths = found;
        }
        Ok(paths)
    }
}
