//! One line of apt's `sources.list`: `deb [options] uri suite components...`.

use std::fmt;

/// Two are equal if they differ only in spacing, comments, or being commented out.
#[derive(PartialEq)]
pub struct AptSource {
    /// `deb` or `deb-src`.
    pub kind: String,
    /// Each is `name=value`.
    pub options: Vec<String>,
    pub uri: String,
    pub suite: String,
    pub components: Vec<String>,
}

impl AptSource {
    /// A line that is commented out is read too.
    pub fn parse(line: &str) -> Option<Self> {
        let line = line.trim_start_matches(['#', ' ', '\t']);
        let line = line.split('#').next()?;

        let (kind, rest) = line.split_once([' ', '\t'])?;
        if !matches!(kind, "deb" | "deb-src") {
            return None;
        }
        let (options, rest) = match rest.trim_start().strip_prefix('[') {
            Some(bracketed) => bracketed.split_once(']')?,
            None => ("", rest),
        };

        let mut words = rest.split_whitespace().map(str::to_owned);
        Some(Self {
            kind: kind.to_owned(),
            options: options.split_whitespace().map(str::to_owned).collect(),
            uri: words.next()?,
            suite: words.next()?,
            components: words.collect(),
        })
    }

    /// Whether the line is for the same suite of the same repository.
    pub fn shares_suite_with(&self, line: &str) -> bool {
        Self::parse(line).is_some_and(|other| self.has_suite_of(&other))
    }

    /// Whether this takes the line's place. Another line may carry the suite's other components.
    pub fn replaces(&self, line: &str) -> bool {
        let Some(other) = Self::parse(line) else {
            return false;
        };

        let overlaps = other
            .components
            .iter()
            .any(|component| self.components.contains(component));
        self.has_suite_of(&other) && (overlaps || other.components.is_empty())
    }

    /// What is left of a line once this source is taken out of it: the components that this does
    /// not name. A line for other architectures stays whole.
    pub fn taken_from(&self, line: &str) -> Option<String> {
        let ours = Self::parse(line).filter(|other| {
            self.has_suite_of(other) && self.option("arch=") == other.option("arch=")
        });
        let Some(mut rest) = ours else {
            return Some(line.to_owned());
        };

        let before = rest.components.len();
        rest.components
            .retain(|component| !self.components.contains(component));
        match rest.components.len() {
            0 => None,
            left if left == before => Some(line.to_owned()),
            _ if line.trim_start().starts_with('#') => Some(format!("# {rest}\n")),
            _ => Some(format!("{rest}\n")),
        }
    }

    fn has_suite_of(&self, other: &Self) -> bool {
        self.kind == other.kind
            && self.uri.trim_end_matches('/') == other.uri.trim_end_matches('/')
            && self.suite == other.suite
    }

    /// The file of its key, if it names one.
    pub fn signed_by(&self) -> Option<&str> {
        self.option("signed-by=")
    }

    fn option(&self, prefix: &str) -> Option<&str> {
        self.options
            .iter()
            .find_map(|option| option.strip_prefix(prefix))
    }

    /// With no values, the line keeps the option as it is.
    pub fn set_option(&mut self, name: &str, values: &[String]) {
        if values.is_empty() {
            return;
        }
        self.options
            .retain(|option| option.split('=').next() != Some(name));
        self.options.push(format!("{name}={}", values.join(",")));
    }
}

impl fmt::Display for AptSource {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.kind)?;
        if !self.options.is_empty() {
            write!(out, " [{}]", self.options.join(" "))?;
        }
        write!(out, " {} {}", self.uri, self.suite)?;
        for component in &self.components {
            write!(out, " {component}")?;
        }
        Ok(())
    }
}
