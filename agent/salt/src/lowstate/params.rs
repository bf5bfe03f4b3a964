//! A state's arguments, which remember whether anything took them.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use super::StateArg;
use crate::error::{Error, Result, SourceLocation, bail, did_you_mean};
use crate::python::{Dict, Value, list_contains};

/// Handled before a state is built.
pub const ORDERING_KEYWORDS: &str = "order require require_any require_in watch watch_any watch_in prereq prereq_in onfail onfail_any \
    onfail_all onfail_in onchanges onchanges_any onchanges_in listen listen_in use use_in";
/// What any state may carry, whatever its function.
pub const GUARD_KEYWORDS: &str = "onlyif unless creates check_cmd retry failhard cmd_opts_exclude";

pub struct StateParams {
    args: Vec<(StateArg, Cell<bool>)>,
    /// Every key that was asked for.
    known: RefCell<Vec<&'static str>>,
}

impl StateParams {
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
        Self::new(
            named
                .entries()
                .into_iter()
                .map(|(key, value)| StateArg {
                    key: key.to_string().into(),
                    value,
                    origin: origin.clone(),
                })
                .collect(),
        )
    }

    /// Counts these keys, parted by spaces, as taken.
    pub fn accept(&self, keys: &str) {
        self.args
            .iter()
            .filter(|(arg, _)| list_contains(keys, &arg.key))
            .for_each(|(_, taken)| taken.set(true));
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

    pub fn has(&self, key: &str) -> bool {
        self.args.iter().any(|(arg, _)| *arg.key == *key)
    }

    pub fn text(&self, key: &'static str) -> Option<String> {
        self.take(key).given().map(Value::to_string)
    }

    /// Empty text and `False` count as not given.
    pub fn nonempty(&self, key: &'static str) -> Option<String> {
        Some(self.take(key))
            .filter(Value::is_true)
            .map(|value| value.to_string())
    }

    pub fn required(&self, key: &'static str) -> Result<String> {
        Ok(self
            .text(key)
            .ok_or_else(|| format!("the argument `{key}` is missing"))?)
    }

    pub fn flag(&self, key: &'static str, default: bool) -> bool {
        let value = self.take(key);
        if self.has(key) {
            value.is_true()
        } else {
            default
        }
    }

    pub fn switch(&self, key: &'static str) -> Option<bool> {
        self.take(key).given().map(Value::is_true)
    }

    /// For the few arguments where Salt reads `'False'` and `'0'` as false.
    pub fn lenient_switch(&self, key: &'static str) -> Option<bool> {
        let is_true = |text: String| {
            text.eq_ignore_ascii_case("true") || text.parse().is_ok_and(|number: f64| number > 0.0)
        };
        self.text(key).map(is_true)
    }

    pub fn int(&self, key: &'static str) -> Result<Option<i64>> {
        self.text(key)
            .map(|text| {
                text.parse()
                    .map_err(|_| format!("`{key}` must be a whole number").into())
            })
            .transpose()
    }

    pub fn seconds(&self, key: &'static str) -> Result<Option<Duration>> {
        let parse = |text: String| Duration::try_from_secs_f64(text.parse().ok()?).ok();
        self.nonempty(key)
            .map(|text| {
                parse(text).ok_or_else(|| format!("`{key}` must be a number of seconds").into())
            })
            .transpose()
    }

    /// A mapping, or a list of mappings taken together.
    pub fn mapping(&self, key: &'static str) -> Result<Dict> {
        let all = Dict::default();
        for part in Some(self.take(key))
            .filter(Value::is_true)
            .iter()
            .flat_map(Value::one_or_many)
        {
            all.update(
                part.dict()
                    .map_err(|error| error.context(format!("`{key}`")))?,
            );
        }
        Ok(all)
    }

    /// The digits are octal, however YAML typed them.
    pub fn mode(&self, key: &'static str) -> Result<Option<u32>> {
        let Some(text) = self.text(key).filter(|text| !text.is_empty()) else {
            return Ok(None);
        };
        match u32::from_str_radix(text.trim_matches(['"', '\'']).trim_start_matches("0o"), 8) {
            Ok(mode @ ..=0o7777) => Ok(Some(mode)),
            _ => bail!("`{key}` must be octal digits, such as 0644"),
        }
    }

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

    pub fn did_you_mean(&self, key: &str) -> String {
        did_you_mean(
            key,
            self.known
                .borrow()
                .iter()
                .copied()
                .chain(ORDERING_KEYWORDS.split(' '))
                .chain(GUARD_KEYWORDS.split(' ')),
        )
    }
}
