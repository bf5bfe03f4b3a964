//! Jinja's expressions, from the loosest operator to the tightest.

use super::lexer::Token;
use super::parser::Parser;
use super::syntax::{Argument, Expr, Name};
use crate::error::Result;
use crate::python::{UndefinedKind, Value};

const ARITHMETIC: [&[&str]; 4] = [&["+", "-"], &["~"], &["*", "/", "//", "%"], &["**"]];

impl Parser {
    /// Expressions with commas between them and no brackets around.
    pub fn tuple(&mut self, with_choice: bool) -> Result<Expr> {
        let item = |parser: &mut Self| {
            if with_choice {
                parser.expression()
            } else {
                parser.logic("or")
            }
        };
        let first = item(self)?;
        if !self.sees(",") {
            return Ok(first);
        }
        let mut items = vec![first];
        while self.eat(",") && !["}}", "%}", ")"].iter().any(|end| self.sees(end)) {
            items.push(item(self)?);
        }
        Ok(Expr::Tuple(items))
    }

    pub fn expression(&mut self) -> Result<Expr> {
        let depth = self.depth;
        // Brackets cost the parser far more stack than a chain does.
        self.depth += 3;
        self.deepen()?;
        let mut value = self.logic("or")?;
        while self.eat("if") {
            self.deepen()?;
            let condition = self.logic("or")?;
            let otherwise = if self.eat("else") {
                self.expression()?
            } else {
                Expr::Literal(Value::Undefined(UndefinedKind::Blank))
            };
            value = Expr::Choice([condition, value, otherwise].into());
        }
        self.depth = depth;
        Ok(value)
    }

    pub fn separated<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") && !self.sees(close) {
                return Err(self.unexpected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    fn logic(&mut self, operator: &'static str) -> Result<Expr> {
        let depth = self.depth;
        let operand = |parser: &mut Self| {
            if operator == "or" {
                parser.logic("and")
            } else {
                parser.negation()
            }
        };
        let mut left = operand(self)?;
        while self.eat(operator) {
            self.deepen()?;
            left = Expr::Binary(operator, [left, operand(self)?].into());
        }
        self.depth = depth;
        Ok(left)
    }

    fn negation(&mut self) -> Result<Expr> {
        if self.eat("not") {
            self.deepen()?;
            return Ok(Expr::Not(self.negation()?.into()));
        }
        let first = self.arithmetic(0)?;
        let mut rest = Vec::new();
        while let Some(operator) = self.comparison() {
            rest.push((operator, self.arithmetic(0)?));
        }
        Ok(if rest.is_empty() {
            first
        } else {
            Expr::Compare(first.into(), rest)
        })
    }

    fn comparison(&mut self) -> Option<&'static str> {
        if self.sees("not") && *self.ahead(1) == Token::Name("in".into()) {
            self.next += 2;
            return Some("not in");
        }
        ["==", "!=", "<", "<=", ">", ">=", "in"]
            .into_iter()
            .find(|operator| self.eat(operator))
    }

    fn arithmetic(&mut self, level: usize) -> Result<Expr> {
        let Some(operators) = ARITHMETIC.get(level) else {
            let depth = self.depth;
            let value = self.signed().and_then(|value| self.filters(value));
            self.depth = depth;
            return value;
        };
        let mut left = self.arithmetic(level + 1)?;
        while let Some(operator) = operators.iter().find(|operator| self.eat(operator)) {
            self.deepen()?;
            left = Expr::Binary(operator, [left, self.arithmetic(level + 1)?].into());
        }
        Ok(left)
    }

    fn signed(&mut self) -> Result<Expr> {
        if let Some(sign) = ["-", "+"].into_iter().find(|sign| self.eat(sign)) {
            self.deepen()?;
            return Ok(Expr::Binary(
                sign,
                [Expr::Literal(Value::Int(0)), self.signed()?].into(),
            ));
        }
        self.primary().and_then(|value| self.postfix(value))
    }

    fn primary(&mut self) -> Result<Expr> {
        let token = self.ahead(0).clone();
        self.next += 1;
        Ok(match token {
            Token::Name(name) => match &*name {
                "true" | "True" => Expr::Literal(Value::Bool(true)),
                "false" | "False" => Expr::Literal(Value::Bool(false)),
                "none" | "None" => Expr::Literal(Value::None),
                _ => Expr::Name(name),
            },
            Token::Literal(Value::Str(first)) => {
                let mut text = first.to_string();
                while let Token::Literal(Value::Str(more)) = self.ahead(0) {
                    text.push_str(more);
                    self.next += 1;
                }
                Expr::Literal(text.into())
            }
            Token::Literal(number) => Expr::Literal(number),
            Token::Mark("(") if self.eat(")") => Expr::Tuple(Vec::new()),
            Token::Mark("(") => self
                .tuple(true)
                .and_then(|inner| self.expect(")").map(|()| inner))?,
            Token::Mark("[") => Expr::List(self.separated("]", Self::expression)?),
            Token::Mark("{") => {
                let entry = |parser: &mut Self| {
                    Ok([
                        parser.expression()?,
                        parser.expect(":").and_then(|()| parser.expression())?,
                    ])
                };
                Expr::Dict(self.separated("}", entry)?.into_iter().flatten().collect())
            }
            _ => {
                self.next -= 1;
                return Err(self.unexpected("a value"));
            }
        })
    }

    fn postfix(&mut self, mut value: Expr) -> Result<Expr> {
        while let Some(mark) = [".", "[", "("].into_iter().find(|mark| self.eat(mark)) {
            self.deepen()?;
            value = match (mark, self.ahead(0).clone()) {
                (".", Token::Literal(index @ Value::Int(_))) => {
                    self.next += 1;
                    Expr::Index([value, Expr::Literal(index)].into())
                }
                (".", _) => Expr::Attribute(value.into(), self.name()?),
                ("[", _) => self.subscript(value)?,
                _ => {
                    if let Some(function) = salt_function(&value).filter(|name| name.contains('.'))
                    {
                        self.template.functions.push((function, self.line()));
                    }
                    Expr::Call(value.into(), self.arguments()?)
                }
            };
        }
        Ok(value)
    }

    fn subscript(&mut self, value: Expr) -> Result<Expr> {
        let bound = |parser: &mut Self| match parser.sees(":") || parser.sees("]") {
            true => Ok(Expr::Literal(Value::None)),
            false => parser.expression(),
        };
        let start = bound(self)?;
        let subscript = if self.eat(":") {
            let stop = bound(self)?;
            self.eat(":");
            Expr::Slice([value, start, stop, bound(self)?].into())
        } else {
            Expr::Index([value, start].into())
        };
        self.expect("]").map(|()| subscript)
    }

    fn arguments(&mut self) -> Result<Vec<Argument>> {
        self.separated(")", |parser| {
            Ok(if parser.eat("*") {
                Argument::Spread(parser.expression()?)
            } else if parser.eat("**") {
                Argument::SpreadNamed(parser.expression()?)
            } else if *parser.ahead(1) == Token::Mark("=") {
                let name = parser.name()?;
                parser.next += 1;
                Argument::Named(name, parser.expression()?)
            } else {
                Argument::Positional(parser.expression()?)
            })
        })
    }

    pub fn filter(&mut self) -> Result<(Name, Vec<Argument>)> {
        let name = self.name()?;
        self.template.filters.push((name.clone(), self.line()));
        Ok((
            name,
            if self.eat("(") {
                self.arguments()?
            } else {
                Vec::new()
            },
        ))
    }

    fn filters(&mut self, mut value: Expr) -> Result<Expr> {
        while let Some(mark) = ["|", "is", "("].into_iter().find(|mark| self.eat(mark)) {
            self.deepen()?;
            value = match mark {
                "|" => self
                    .filter()
                    .map(|(name, arguments)| Expr::Filter(value.into(), name, arguments))?,
                "is" => self.test(value)?,
                _ => Expr::Call(value.into(), self.arguments()?),
            };
        }
        Ok(value)
    }

    fn test(&mut self, value: Expr) -> Result<Expr> {
        let negated = self.eat("not");
        let name = self.name()?;
        let has_operand = matches!(
            self.ahead(0),
            Token::Name(_) | Token::Literal(_) | Token::Mark("[" | "{")
        ) && !["else", "or", "and", "if"]
            .iter()
            .any(|word| self.sees(word));
        let arguments = if self.eat("(") {
            self.arguments()?
        } else if has_operand {
            vec![Argument::Positional(
                self.primary().and_then(|operand| self.postfix(operand))?,
            )]
        } else {
            Vec::new()
        };
        let test = Expr::Test(value.into(), name, arguments);
        Ok(if negated {
            Expr::Not(test.into())
        } else {
            test
        })
    }
}

/// `module.function`, for `salt['module.function']` and `salt.module.function`.
fn salt_function(callee: &Expr) -> Option<String> {
    let (base, part) = match callee {
        Expr::Name(name) => return (**name == *"salt").then(String::new),
        Expr::Attribute(base, name) => (&**base, name),
        Expr::Index(parts) => match &**parts {
            [base, Expr::Literal(Value::Str(name))] => (base, name),
            _ => return None,
        },
        _ => return None,
    };
    salt_function(base).map(|module| {
        if module.is_empty() {
            part.to_string()
        } else {
            format!("{module}.{part}")
        }
    })
}
