//! Calls filters, tests, macros, methods and functions.

use std::rc::Rc;

use super::Renderer;
use crate::error::{Result, bail};
use crate::jinja::objects::{self, Object, object};
use crate::jinja::output::RenderedText;
use crate::jinja::scope::Scope;
use crate::jinja::syntax::{CallArgument, Expr, Macro};
use crate::jinja::{MACHINE_FILTERS, RANDOM_FILTERS, filters, globals, predicates};
use crate::python::{CallArgs, Dict, Value, ValueSize, work};

impl Renderer<'_> {
    /// `whole` is a call, a filter or a test, and `first` is what it calls, filters or tests.
    pub fn invocation(
        &mut self,
        whole: &Expr,
        first: &Expr,
        arguments: &[CallArgument],
        scope: &Rc<Scope>,
    ) -> Result<Value> {
        let mut first = self.evaluate(first, scope)?;
        if walks_subject(whole) {
            first = self.charge_for(first)?;
        }

        let mut args = CallArgs::default();
        for argument in arguments {
            match argument {
                CallArgument::Positional(value) => {
                    args.positional.push(self.operand(value, scope)?)
                }
                CallArgument::Named(name, value) => {
                    args.named.set(name.clone(), self.operand(value, scope)?)
                }
                CallArgument::Unpack(values) => args
                    .positional
                    .extend(self.operand(values, scope)?.items()?),
                CallArgument::UnpackNamed(values) => {
                    args.named.update(self.operand(values, scope)?.dict()?)
                }
            }
        }

        let result = match whole {
            Expr::Filter(_, name, _)
                if MACHINE_FILTERS.contains(&&**name) || RANDOM_FILTERS.contains(&&**name) =>
            {
                args.positional.insert(0, first);
                self.host.call(name, args)
            }
            Expr::Filter(_, name, _) => filters::apply(name, &first, &args)
                .map_err(|error| error.context(format!("filter `{name}`"))),
            Expr::Test(_, name, _) => match (object(&first), &**name) {
                (Some(Object::Salt(function)), "defined" | "undefined") if !function.is_empty() => {
                    Ok((self.host.has_function(function) == (&**name == "defined")).into())
                }
                _ => predicates::apply(name, &first, &args).map(Value::Bool),
            },
            _ => self.call(&first, args),
        };

        // An empty mapping stands in for what is unsupported, so that the rest can be checked too.
        match result {
            Err(refusal) if refusal.is_unsupported() => {
                self.host.refuse(refusal.at(&self.at));
                Ok(Dict::default().into())
            }
            other => other,
        }
    }

    fn call(&mut self, callee: &Value, args: CallArgs) -> Result<Value> {
        match object(callee) {
            Some(Object::Macro(definition, scope)) => self.call_macro(definition, scope, args),
            // `salt.get(name)`.
            Some(Object::Method(receiver, _))
                if matches!(object(receiver), Some(Object::Salt(_))) =>
            {
                let [name, default] = args.bind(["key", "default"])?;
                let known = self.host.has_function(name.str()?);
                Ok(if known {
                    Object::Salt(name.to_string()).into()
                } else {
                    default.or(Value::None)
                })
            }
            Some(Object::Method(receiver, name)) => {
                if !matches!(&**name, "append" | "extend" | "startswith" | "endswith") {
                    self.spend(ValueSize::of_surface(receiver).steps())?;
                }
                let result = objects::call_method(receiver, name, args)
                    .map_err(|error| error.context(format!("`{name}`")))?;

                self.spend(work::CALL)?;
                if walks_receiver(receiver, name) {
                    work::spend_on_making(&result, receiver)?;
                }
                Ok(result)
            }
            Some(Object::Global(name)) => globals::call(name, args),
            Some(Object::Salt(name)) => self.host.call(name, args),
            Some(Object::Joiner(separator, used)) => Ok(if used.replace(true) {
                separator.clone()
            } else {
                "".into()
            }),
            // `loop(items)`, in a recursive loop.
            Some(Object::Loop(state)) => {
                let mut out = RenderedText::default();
                self.run_loop(
                    &state.statement,
                    &args.bind(["iterable"])?[0],
                    state.depth + 1,
                    &state.scope,
                    &mut out,
                )?;
                Ok(out.text.into())
            }
            _ => Err(callee.expected("a macro or a function")),
        }
    }

    /// Binds the arguments as [Jinja's
    /// `Macro`](<https://github.com/pallets/jinja/blob/3.1.6/src/jinja2/runtime.py>) does, and
    /// gives what the body prints.
    fn call_macro(
        &mut self,
        definition: &Macro,
        closure: &Rc<Scope>,
        args: CallArgs,
    ) -> Result<Value> {
        self.spend(work::SCOPE + definition.parameters.len())?;
        let scope = closure.child();
        let mut positional = args.positional.into_iter();
        for (name, default) in &definition.parameters {
            let given = positional
                .next()
                .or_else(|| args.named.remove(&name.clone().into()));
            let value = match (given, default) {
                (Some(given), _) => given,
                (None, Some(default)) => self.evaluate(default, &scope)?,
                (None, None) => Value::missing(format!(
                    "the macro `{}` was not given `{name}`",
                    definition.name
                )),
            };
            scope.variables.set(name.clone(), value);
        }

        if let Some(caller) = args.named.remove(&"caller".into()) {
            scope.variables.set("caller", caller);
        }
        if definition.takes_varargs {
            scope.variables.set("varargs", Value::tuple(positional));
            scope.variables.set("kwargs", args.named);
        } else if positional.next().is_some() || !args.named.is_empty() {
            bail!(
                "the macro `{}` was given an argument that it does not take",
                definition.name
            );
        }

        let mut out = RenderedText::default();
        self.run_in_file(&definition.file, &definition.body, &scope, &mut out)?;
        Ok(out.text.into())
    }
}

/// Whether a method goes through all of what it is called on.
fn walks_receiver(receiver: &Value, name: &str) -> bool {
    match receiver {
        Value::Str(_) => !matches!(name, "startswith" | "endswith"),
        Value::Dict(_) => matches!(name, "items" | "keys" | "values" | "copy" | "popitem"),
        _ => false,
    }
}

/// Whether a filter or a test may read all of its subject, and so costs by that value's size.
fn walks_subject(expr: &Expr) -> bool {
    match expr {
        Expr::Filter(_, name, _) => !matches!(&**name, "default" | "d" | "length" | "traverse"),
        Expr::Test(_, name, arguments) => {
            !arguments.is_empty() || matches!(&**name, "lower" | "upper")
        }
        _ => false,
    }
}
