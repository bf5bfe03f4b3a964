//! A state's arguments, which remember whether anything took them.
//!
//! What nothing took is refused, as by `format_call` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/utils/args.py>

use std::cell::{Cell, RefCell};
use std::time::Duration;

use super::StateArg;
use crate::error::{Error, Result, SourceLocation, bail, did_you_mean};
use crate::python::{Dict, Value, has_word};

/// Handled before a state is built.
pub const ORDERING_KEYWORDS: &str = "order require require_any require_in watch watch_any watch_in prereq prereq_in onfail onfail_any \
    onfail_all onfail_in onchanges onchanges_any onchanges_in listen listen_in use use_in";
/// What any state may carry, whatever its function.
pub const GUARD_KEYWORDS: &str = "onlyif unless creates check_cmd retry failhard cmd_opts_exclude";

/// Reading an argument marks it as taken; [`Self::unused`] gives the rest.
pub struct StateParams {
    args: Vec<(StateArg, Cell<bool>)>,
    /// Every key that was asked for.
    known: RefCell<Vec<&'static str>>,
}

impl StateParams {
    /// With none taken yet.
    pub fn new(args: Vec<StateArg>) -> Self {
        let args = args
            .into_iter()
            .map(|arg| (arg, Cell::new(false)))
            .collect();
        Self {
            args,
            known: Vec::with_capacity(64).into(),
        }
    }

    /// For arguments that come from no line of their own.
    pub fn from_dict(named: &Dict) -> Self {
        let origin = SourceLocation {
            file: "".into(),
            line: 0,
        };

        let mut args = Vec::new();
        for (key, value) in named.entries() {
            args.push(StateArg {
                key: key.to_string().into(),
                value,
                origin: origin.clone(),
            });
        }
        Self::new(args)
    }

    /// Counts these keys, parted by spaces, as taken.
    pub fn accept(&self, keys: &str) {
        for (arg, taken) in &self.args {
            if has_word(keys, &arg.key) {
                taken.set(true);
            }
        }
    }

    /// `Value::None` if it was not given.
    pub fn take(&self, key: &'static str) -> Value {
        self.known.borrow_mut().push(key);
        let Some((arg, taken)) = self.args.iter().find(|(arg, _)| *arg.key == *key) else {
            return Value::None;
        };
        taken.set(true);
        arg.value.clone()
    }

    /// Whether it was written, even as `None`. This does not take it.
    pub fn has(&self, key: &str) -> bool {
        self.args.iter().any(|(arg, _)| *arg.key == *key)
    }

    /// Any value but `None`, as Python's `str` would write it.
    pub fn text(&self, key: &'static str) -> Option<String> {
        self.take(key).given().map(Value::to_string)
    }

    /// Empty text and `False` count as not given.
    pub fn nonempty(&self, key: &'static str) -> Option<String> {
        let value = self.take(key);
        value.is_true().then(|| value.to_string())
    }

    /// As [`Self::text`], but it must be given.
    pub fn required(&self, key: &'static str) -> Result<String> {
        Ok(self
            .text(key)
            .ok_or_else(|| format!("the argument `{key}` is missing"))?)
    }

    /// By Python's truth, so a written `None` is false whatever the default.
    pub fn flag(&self, key: &'static str, default: bool) -> bool {
        let value = self.take(key);
        if self.has(key) {
            value.is_true()
        } else {
            default
        }
    }

    /// By Python's truth, unless it is `None` or was left out.
    pub fn switch(&self, key: &'static str) -> Option<bool> {
        self.take(key).given().map(Value::is_true)
    }

    /// For the few arguments where Salt reads `'False'` and `'0'` as false.
    pub fn lenient_switch(&self, key: &'static str) -> Option<bool> {
        let text = self.text(key)?;
        Some(
            text.eq_ignore_ascii_case("true") || text.parse().is_ok_and(|number: f64| number > 0.0),
        )
    }

    /// A whole number, or text that spells one.
    pub fn int(&self, key: &'static str) -> Result<Option<i64>> {
        let Some(text) = self.text(key) else {
            return Ok(None);
        };
        match text.parse() {
            Ok(number) => Ok(Some(number)),
            Err(_) => bail!("`{key}` must be a whole number"),
        }
    }

    /// It may have a fraction. The number 0 counts as not given.
    pub fn seconds(&self, key: &'static str) -> Result<Option<Duration>> {
        let Some(text) = self.nonempty(key) else {
            return Ok(None);
        };
        match text.parse::<f64>().map(Duration::try_from_secs_f64) {
            Ok(Ok(time)) => Ok(Some(time)),
            _ => bail!("`{key}` must be a number of seconds"),
        }
    }

    /// A mapping, or a list of mappings taken together.
    pub fn mapping(&self, key: &'static str) -> Result<Dict> {
        let all = Dict::default();
        let value = self.take(key);
        if !value.is_true() {
            return Ok(all);
        }

        for part in value.one_or_many() {
            let part = part
                .dict()
                .map_err(|error| error.context(format!("`{key}`")))?;
            all.update(part);
        }
        Ok(all)
    }

    /// The digits are octal, however YAML typed them.
    pub fn mode(&self, key: &'static str) -> Result<Option<u32>> {
        let Some(text) = self.text(key).filter(|text| !text.is_empty()) else {
            return Ok(None);
        };

        let digits = text.trim_matches(['"', '\'']).trim_start_matches("0o");
        match u32::from_str_radix(digits, 8) {
            Ok(mode @ ..=0o7777) => Ok(Some(mode)),
            _ => bail!("`{key}` must be octal digits, such as 0644"),
        }
    }

    /// Takes `encoding` and `encoding_errors`, and refuses any encoding but UTF-8.
    pub fn require_utf8(&self) -> Result<()> {
        self.accept("encoding_errors");
        match self
            .nonempty("encoding")
            .filter(|name| name.to_lowercase().replace(['-', '_'], "") != "utf8")
        {
            Some(other) => Err(Error::unsupported(format!(
                "the encoding `{other}` is not supported; only UTF-8 is"
            ))),
            None => Ok(()),
        }
    }

    /// The arguments that nothing took.
    pub fn unused(&self) -> Vec<&StateArg> {
        self.args
            .iter()
            .filter(|(_, taken)| !taken.get())
            .map(|(arg, _)| arg)
            .collect()
    }

    /// Takes all that is left.
    pub fn rest(&self) -> Dict {
        let left = self.args.iter().filter(|(_, taken)| !taken.replace(true));
        left.map(|(arg, _)| (arg.key.clone(), arg.value.clone()))
            .collect()
    }

    /// A hint for a key that nothing took, from those that were asked for.
    pub fn did_you_mean(&self, key: &str) -> String {
        let known = self.known.borrow();
        let keywords = ORDERING_KEYWORDS
            .split(' ')
            .chain(GUARD_KEYWORDS.split(' '));
        did_you_mean(key, known.iter().copied().chain(keywords))
    }
}
