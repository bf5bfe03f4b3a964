//! Evaluates expressions.

use std::rc::Rc;

use super::Renderer;
use crate::error::Result;
use crate::jinja::globals;
use crate::jinja::objects::{self, Object, object};
use crate::jinja::scope::Scope;
use crate::jinja::syntax::{Expr, Name};
use crate::python::{Dict, Value, ValueSize, ops, work};

impl Renderer<'_> {
    /// An undefined condition is an error.
    pub fn condition_holds(&mut self, condition: &Expr, scope: &Rc<Scope>) -> Result<bool> {
        let is_true = self.evaluate(condition, scope)?.defined()?.is_true();
        Ok(is_true || gives_generator(condition))
    }

    /// The value may be undefined: that is an error only for whoever uses it.
    pub fn evaluate(&mut self, expr: &Expr, scope: &Rc<Scope>) -> Result<Value> {
        self.enter()?;
        let value = match expr {
            Expr::Literal(value) => Ok(value.clone()),
            Expr::Name(name) => Ok(self.variable(name, scope)),
            Expr::List(items) => self.operands(items, scope).map(Value::from),
            Expr::Tuple(items) => self.operands(items, scope).map(Value::tuple),
            Expr::Dict(parts) => self.operands(parts, scope).and_then(|parts| dict(&parts)),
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
                .operands(&**parts, scope)
                .and_then(|parts| ops::slice(&parts[0], [1, 2, 3].map(|at| parts[at].clone()))),
            Expr::Call(first, arguments)
            | Expr::Filter(first, _, arguments)
            | Expr::Test(first, _, arguments) => self.invocation(expr, first, arguments, scope),
            Expr::Not(condition) => self
                .condition_holds(condition, scope)
                .map(|holds| Value::Bool(!holds)),
            Expr::Binary(operator, operands) => self.binary(operator, operands, scope),
            Expr::Compare(first, rest) => self.compare(first, rest, scope).map(Value::Bool),
            Expr::Conditional(parts) => self
                .condition_holds(&parts[0], scope)
                .and_then(|holds| self.evaluate(&parts[if holds { 1 } else { 2 }], scope)),
            Expr::Capture(body) => self.capture(body, scope),
            Expr::Macro(definition) => Ok(Object::Macro(definition.clone(), scope.clone()).into()),
            Expr::Import { name, with_context } => self.import(name, false, *with_context, scope),
        };
        self.leave();

        if let Ok(made) = &value
            && builds_value(expr)
        {
            self.spend(ValueSize::of_surface(made).steps())?;
        }
        value
    }

    fn variable(&mut self, name: &Name, scope: &Scope) -> Value {
        let found = scope
            .get(name)
            .or_else(|| self.host.variable(name))
            .or_else(|| globals::lookup(name));
        found.unwrap_or_else(|| Value::missing(format!("`{name}` is undefined")))
    }

    /// For a value that will be walked whole.
    pub fn operand(&mut self, expr: &Expr, scope: &Rc<Scope>) -> Result<Value> {
        self.evaluate(expr, scope)
            .and_then(|value| self.charge_for(value))
    }

    fn operands(&mut self, items: &[Expr], scope: &Rc<Scope>) -> Result<Vec<Value>> {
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
            _ => {
                let left = self.charge_for(left)?;
                let right = self.operand(right, scope)?;
                let result = ops::arithmetic(operator, &left, &right)?;

                // Joining texts only copies them. These print their operands.
                let prints = operator == "%" || work::length(&left) + work::length(&right) > 0;
                if prints && let Value::Str(text) = &result {
                    self.spend(text.len() / 2)?;
                }
                Ok(result)
            }
        }
    }

    /// A chain such as `a < b < c`, which stops at the first comparison that fails.
    fn compare(&mut self, first: &Expr, rest: &[(&str, Expr)], scope: &Rc<Scope>) -> Result<bool> {
        let mut left = self.operand(first, scope)?;
        for (operator, right) in rest {
            let right = self.evaluate(right, scope)?;

            // Finding a key does not walk the mapping, so it is not charged for.
            let is_lookup = operator.ends_with("in") && matches!(right, Value::Dict(_));
            let right = if is_lookup {
                right
            } else {
                self.charge_for(right)?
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
}

/// In Jinja these filters give a generator, which is true even when it is empty.
fn gives_generator(expr: &Expr) -> bool {
    let Expr::Filter(_, name, _) = expr else {
        return false;
    };
    matches!(
        &**name,
        "select" | "reject" | "selectattr" | "rejectattr" | "map"
    )
}

/// Whether the result is new, and so costs by its size.
fn builds_value(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::Slice(_) | Expr::Call(..) | Expr::Filter(..) | Expr::Binary(..) | Expr::Capture(_)
    )
}

/// From keys and values by turns.
fn dict(parts: &[Value]) -> Result<Value> {
    let entries = parts
        .chunks(2)
        .map(|pair| Ok((pair[0].hashable()?.clone(), pair[1].clone())));
    entries.collect::<Result<Dict>>().map(Value::from)
}
