//! Evaluates expressions.

use std::rc::Rc;

use super::objects::{self, Object, Scope, object};
use super::render::Renderer;
use super::syntax::{Argument, Expr, Macro};
use super::{MACHINE_FILTERS, RenderedText, filters, predicates};
use crate::error::{Result, bail};
use crate::python::{CallArgs, Dict, Value, ValueSize, ops};

impl Renderer<'_> {
    pub fn holds(&mut self, condition: &Expr, scope: &Rc<Scope>) -> Result<bool> {
        // These give a generator, which is true even when it is empty.
        let is_lazy = |name: &str| {
            matches!(
                name,
                "select" | "reject" | "selectattr" | "rejectattr" | "map"
            )
        };
        let is_true = self.evaluate(condition, scope)?.defined()?.is_true();
        Ok(is_true || matches!(condition, Expr::Filter(_, name, _) if is_lazy(name)))
    }

    pub fn evaluate(&mut self, expr: &Expr, scope: &Rc<Scope>) -> Result<Value> {
        self.enter()?;
        let value = match expr {
            Expr::Literal(value) => Ok(value.clone()),
            Expr::Name(name) => {
                let found = scope
                    .get(name)
                    .or_else(|| self.host.variable(name))
                    .or_else(|| objects::global(name));
                Ok(found.unwrap_or_else(|| Value::missing(format!("`{name}` is undefined"))))
            }
            Expr::List(items) => self.each(items, scope).map(Value::from),
            Expr::Tuple(items) => self.each(items, scope).map(Value::tuple),
            Expr::Dict(parts) => self.each(parts, scope).and_then(|parts| dict(&parts)),
            Expr::Attribute(value, name) => self
                .evaluate(value, scope)
                .and_then(|value| objects::attribute(&value, name)),
            Expr::Index(parts) => {
                let container = self.evaluate(&parts[0], scope);
                container.and_then(|container| {
                    objects::item(&container, &self.operand(&parts[1], scope)?)
                })
            }
            Expr::Slice(parts) => self
                .each(&**parts, scope)
                .and_then(|parts| ops::slice(&parts[0], [1, 2, 3].map(|at| parts[at].clone()))),
            Expr::Call(first, arguments)
            | Expr::Filter(first, _, arguments)
            | Expr::Test(first, _, arguments) => self.invocation(expr, first, arguments, scope),
            Expr::Not(condition) => self
                .holds(condition, scope)
                .map(|holds| Value::Bool(!holds)),
            Expr::Binary(operator, operands) => self.binary(operator, operands, scope),
            Expr::Compare(first, rest) => self.compare(first, rest, scope).map(Value::Bool),
            Expr::Choice(parts) => self
                .holds(&parts[0], scope)
                .and_then(|holds| self.evaluate(&parts[if holds { 1 } else { 2 }], scope)),
            Expr::Capture(body) => self.capture(body, scope),
            Expr::Macro(definition) => Ok(Object::Macro(definition.clone(), scope.clone()).into()),
            Expr::Import { name, with_context } => self.import(name, false, *with_context, scope),
        };
        self.leave();
        if let (
            Ok(made),
            Expr::Slice(_)
            | Expr::Call(..)
            | Expr::Filter(..)
            | Expr::Binary(..)
            | Expr::Capture(_),
        ) = (&value, expr)
        {
            self.spend(ValueSize::of_surface(made).steps())?;
        }
        value
    }

    /// For a value that will be walked whole.
    pub fn operand(&mut self, expr: &Expr, scope: &Rc<Scope>) -> Result<Value> {
        self.evaluate(expr, scope)
            .and_then(|value| self.weighed(value))
    }

    fn each(&mut self, items: &[Expr], scope: &Rc<Scope>) -> Result<Vec<Value>> {
        items.iter().map(|item| self.operand(item, scope)).collect()
    }

    fn binary(
        &mut self,
        operator: &str,
        [left, right]: &[Expr; 2],
        scope: &Rc<Scope>,
    ) -> Result<Value> {
        let left = self.evaluate(left, scope)?;
        match operator {
            "and" | "or" if left.defined()?.is_true() == (operator == "or") => Ok(left),
            "and" | "or" => self.evaluate(right, scope),
            _ => ops::arithmetic(operator, &self.weighed(left)?, &self.operand(right, scope)?),
        }
    }

    fn compare(&mut self, first: &Expr, rest: &[(&str, Expr)], scope: &Rc<Scope>) -> Result<bool> {
        let mut left = self.operand(first, scope)?;
        for (operator, right) in rest {
            let right = self.evaluate(right, scope)?;
            let is_lookup = operator.ends_with("in") && matches!(right, Value::Dict(_));
            let right = if is_lookup {
                right
            } else {
                self.weighed(right)?
            };
            let holds = match object(&right) {
                Some(Object::Salt(_)) => self.host.has_function(left.str()?) == (*operator == "in"),
                _ => ops::relation(operator, &left, &right)?,
            };
            if !holds {
                return Ok(false);
            }
            left = right;
        }
        Ok(true)
    }

    fn invocation(
        &mut self,
        whole: &Expr,
        first: &Expr,
        arguments: &[Argument],
        scope: &Rc<Scope>,
    ) -> Result<Value> {
        let first = self.evaluate(first, scope)?;
        let is_walked = match whole {
            Expr::Filter(_, name, _) => !matches!(&**name, "default" | "d" | "length" | "traverse"),
            Expr::Test(_, name, _) => !arguments.is_empty() || matches!(&**name, "lower" | "upper"),
            _ => false,
        };
        let (first, mut args) = (
            if is_walked {
                self.weighed(first)?
            } else {
                first
            },
            CallArgs::default(),
        );
        for argument in arguments {
            match argument {
                Argument::Positional(value) => args.positional.push(self.operand(value, scope)?),
                Argument::Named(name, value) => {
                    args.named.set(name.clone(), self.operand(value, scope)?)
                }
                Argument::Spread(values) => args
                    .positional
                    .extend(self.operand(values, scope)?.items()?),
                Argument::SpreadNamed(values) => {
                    args.named.update(self.operand(values, scope)?.dict()?)
                }
            }
        }
        let result = match whole {
            Expr::Filter(_, name, _) if MACHINE_FILTERS.contains(&&**name) => {
                args.positional.insert(0, first);
                self.host.call(name, args)
            }
            Expr::Filter(_, name, _) => filters::apply(name, &first, &args)
                .map_err(|error| error.context(format!("filter `{name}`"))),
            Expr::Test(_, name, _) => match (object(&first), &**name) {
                (Some(Object::Salt(function)), "defined" | "undefined")
                    if function.contains('.') =>
                {
                    Ok((self.host.has_function(function) == (&**name == "defined")).into())
                }
                _ => predicates::apply(name, &first, &args).map(Value::Bool),
            },
            _ => self.call(&first, args),
        };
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
                if !matches!(&**name, "append" | "extend") {
                    self.spend(ValueSize::of_surface(receiver).steps())?;
                }
                objects::call_method(receiver, name, args)
                    .map_err(|error| error.context(format!("`{name}`")))
            }
            Some(Object::Global(name)) => objects::call_global(name, args),
            Some(Object::Salt(name)) => self.host.call(name, args),
            Some(Object::Joiner(separator, used)) => Ok(if used.replace(true) {
                separator.clone()
            } else {
                "".into()
            }),
            Some(Object::Loop(state)) => {
                let mut out = RenderedText::default();
                self.repeat(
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

    fn call_macro(
        &mut self,
        definition: &Macro,
        closure: &Rc<Scope>,
        args: CallArgs,
    ) -> Result<Value> {
        let (scope, mut positional) = (closure.child(), args.positional.into_iter());
        for (name, default) in &definition.parameters {
            let value = match (
                positional
                    .next()
                    .or_else(|| args.named.remove(&name.clone().into())),
                default,
            ) {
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
        if definition.takes_more {
            scope.variables.set("varargs", Value::tuple(positional));
            scope.variables.set("kwargs", args.named);
        } else if positional.next().is_some() || !args.named.is_empty() {
            bail!(
                "the macro `{}` was given an argument that it does not take",
                definition.name
            );
        }
        let mut out = RenderedText::default();
        self.in_file(&definition.file, &definition.body, &scope, &mut out)?;
        Ok(out.text.into())
    }
}

fn dict(parts: &[Value]) -> Result<Value> {
    let entries = parts
        .chunks(2)
        .map(|pair| Ok((pair[0].hashable()?.clone(), pair[1].clone())));
    entries.collect::<Result<Dict>>().map(Value::from)
}
