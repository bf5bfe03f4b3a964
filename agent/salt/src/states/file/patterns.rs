//! `include_pat` and `exclude_pat`: globs, or regular expressions after `E@`.
//!
//! Copies `check_include_exclude` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/utils/stringutils.py>

use crate::error::Result;
use crate::lowstate::StateParams;
use crate::python::regex::{Regex, RegexFlags};
use crate::python::{glob, string_list};

enum PathPattern {
    Glob(String),
    Regex(Regex),
}

/// The patterns of one argument.
pub struct PathPatterns(Vec<PathPattern>);

impl PathPatterns {
    /// Empty patterns are left out.
    pub fn read(params: &StateParams, key: &'static str) -> Result<Self> {
        let mut patterns = Vec::new();
        for pattern in string_list(&params.take(key)) {
            if let Some(regex) = pattern.strip_prefix("E@") {
                patterns.push(PathPattern::Regex(Regex::new(regex, RegexFlags::NONE)?));
            } else if !pattern.is_empty() {
                patterns.push(PathPattern::Glob(pattern));
            }
        }
        Ok(Self(patterns))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether any matches a path, given from the top of the state's directory.
    pub fn matches(&self, path: &str) -> Result<bool> {
        for pattern in &self.0 {
            let matches = match pattern {
                PathPattern::Glob(glob) => glob::matches(glob, path),
                PathPattern::Regex(regex) => regex.is_match(path)?,
            };
            if matches {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
