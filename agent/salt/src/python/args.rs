//! Binds a call's arguments to parameters, as [Python
//! does](<https://docs.python.org/3/reference/expressions.html#calls>).

use super::{Dict, UndefinedKind, Value};
use crate::error::{Result, bail};

/// The arguments of one call.
#[derive(Clone, Default)]
pub struct CallArgs {
    pub positional: Vec<Value>,
    pub named: Dict,
}

impl CallArgs {
    /// Positional arguments only.
    pub fn of(positional: Vec<Value>) -> Self {
        Self {
            positional,
            named: Dict::default(),
        }
    }

    /// One value for each parameter. One that was left out is [`UndefinedKind::Argument`], and an
    /// error only if it is used.
    pub fn bind<const N: usize>(&self, parameters: [&'static str; N]) -> Result<[Value; N]> {
        let mut bound = parameters.map(|name| Value::Undefined(UndefinedKind::Argument(name)));
        self.fill(&parameters, &mut bound)?;
        Ok(bound)
    }

    /// Apart from `bind`, so that it is compiled once and not for each `N`.
    fn fill(&self, parameters: &[&str], bound: &mut [Value]) -> Result<()> {
        if self.positional.len() > parameters.len() {
            bail!(
                "takes at most {} arguments, not {}",
                parameters.len(),
                self.positional.len()
            );
        }

        bound[..self.positional.len()].clone_from_slice(&self.positional);

        for (name, value) in self.named.entries() {
            let index = parameters
                .iter()
                .position(|parameter| Some(*parameter) == name.as_str());
            match index {
                Some(index) if index >= self.positional.len() => bound[index] = value,
                Some(_) => bail!("the argument `{name}` is given twice"),
                None => bail!(
                    "the argument `{name}` is not supported; it takes: {}",
                    parameters.join(", ")
                ),
            }
        }

        Ok(())
    }
}
