//! Jinja's expressions, from the loosest operator to the tightest.

use super::Parser;
use crate::error::Result;
use crate::jinja::lexer::Token;
use crate::jinja::syntax::{CallArgument, Expr, Name};
use crate::python::{UndefinedKind, Value};

/// By precedence, loosest first. In Jinja all of them, even `**`, group to the left.
const ARITHMETIC: [&[&str]; 4] = [&["+", "-"], &["~"], &["*", "/", "//", "%"], &["**"]];

impl Parser {
    /// Expressions with commas between them and no brackets around.
    /// Without `with_conditional`, an `if` is left for the statement to read.
    pub fn tuple(&mut self, with_conditional: bool) -> Result<Expr> {
        let first = self.tuple_item(with_conditional)?;
        if !self.next_is(",") {
            return Ok(first);
        }

        let mut items = vec![first];
        while self.eat(",") && !["}}", "%}", ")"].iter().any(|end| self.next_is(end)) {
            items.push(self.tuple_item(with_conditional)?);
        }
        Ok(Expr::Tuple(items))
    }

    fn tuple_item(&mut self, with_conditional: bool) -> Result<Expr> {
        if with_conditional {
            self.expression()
        } else {
            self.logic("or")
        }
    }

    /// One expression, which may be `a if b else c`.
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
            value = Expr::Conditional([condition, value, otherwise].into());
        }

        self.depth = depth;
        Ok(value)
    }

    /// Items with commas between them, up to and with `close`. A last comma is allowed.
    pub fn separated<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") && !self.next_is(close) {
                return Err(self.unexpected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    /// A chain of `or`, or of `and`.
    fn logic(&mut self, operator: &'static str) -> Result<Expr> {
        let depth = self.depth;

        let mut left = self.logic_operand(operator)?;
        while self.eat(operator) {
            self.deepen()?;
            left = Expr::Binary(operator, [left, self.logic_operand(operator)?].into());
        }

        self.depth = depth;
        Ok(left)
    }

    fn logic_operand(&mut self, operator: &str) -> Result<Expr> {
        if operator == "or" {
            self.logic("and")
        } else {
            self.negation()
        }
    }

    /// `not`, or a chain of comparisons.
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
        if self.next_is("not") && *self.peek(1) == Token::Name("in".into()) {
            self.next += 2;
            return Some("not in");
        }
        ["==", "!=", "<", "<=", ">", ">=", "in"]
            .into_iter()
            .find(|operator| self.eat(operator))
    }

    /// The operators at this level of [`ARITHMETIC`]; past the last, one value and its filters.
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

    /// `-x` is read as `0 - x`.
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
        let token = self.peek(0).clone();
        self.next += 1;

        Ok(match token {
            Token::Name(name) => match &*name {
                "true" | "True" => Expr::Literal(Value::Bool(true)),
                "false" | "False" => Expr::Literal(Value::Bool(false)),
                "none" | "None" => Expr::Literal(Value::None),
                _ => Expr::Name(name),
            },
            // Texts side by side are one text.
            Token::Literal(Value::Str(first)) => {
                let mut text = first.to_string();
                while let Token::Literal(Value::Str(more)) = self.peek(0) {
                    text.push_str(more);
                    self.next += 1;
                }
                Expr::Literal(text.into())
            }
            Token::Literal(number) => Expr::Literal(number),
            Token::Symbol("(") if self.eat(")") => Expr::Tuple(Vec::new()),
            Token::Symbol("(") => self
                .tuple(true)
                .and_then(|inner| self.expect(")").map(|()| inner))?,
            Token::Symbol("[") => Expr::List(self.separated("]", Self::expression)?),
            Token::Symbol("{") => {
                let entries = self.separated("}", Self::dict_entry)?;
                Expr::Dict(entries.into_iter().flatten().collect())
            }
            _ => {
                self.next -= 1;
                return Err(self.unexpected("a value"));
            }
        })
    }

    fn dict_entry(&mut self) -> Result<[Expr; 2]> {
        let key = self.expression()?;
        self.expect(":")?;
        Ok([key, self.expression()?])
    }

    /// Any run of `.name`, `[key]` and `(arguments)`.
    fn postfix(&mut self, mut value: Expr) -> Result<Expr> {
        while let Some(symbol) = [".", "[", "("].into_iter().find(|symbol| self.eat(symbol)) {
            self.deepen()?;
            value = match (symbol, self.peek(0).clone()) {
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
        let start = self.slice_bound()?;
        let subscript = if self.eat(":") {
            let stop = self.slice_bound()?;
            self.eat(":");
            Expr::Slice([value, start, stop, self.slice_bound()?].into())
        } else {
            Expr::Index([value, start].into())
        };
        self.expect("]").map(|()| subscript)
    }

    /// One that is left out is `None`.
    fn slice_bound(&mut self) -> Result<Expr> {
        if self.next_is(":") || self.next_is("]") {
            return Ok(Expr::Literal(Value::None));
        }
        self.expression()
    }

    fn arguments(&mut self) -> Result<Vec<CallArgument>> {
        self.separated(")", |parser| {
            Ok(if parser.eat("*") {
                CallArgument::Unpack(parser.expression()?)
            } else if parser.eat("**") {
                CallArgument::UnpackNamed(parser.expression()?)
            } else if *parser.peek(1) == Token::Symbol("=") {
                let name = parser.name()?;
                parser.next += 1;
                CallArgument::Named(name, parser.expression()?)
            } else {
                CallArgument::Positional(parser.expression()?)
            })
        })
    }

    /// A filter's name and arguments, after its `|`.
    pub fn filter(&mut self) -> Result<(Name, Vec<CallArgument>)> {
        let name = self.name()?;
        self.template.filters.push((name.clone(), self.line()));

        let arguments = if self.eat("(") {
            self.arguments()?
        } else {
            Vec::new()
        };
        Ok((name, arguments))
    }

    /// Any run of `|filter`, `is test` and `(arguments)`.
    fn filters(&mut self, mut value: Expr) -> Result<Expr> {
        while let Some(symbol) = ["|", "is", "("].into_iter().find(|symbol| self.eat(symbol)) {
            self.deepen()?;
            value = match symbol {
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

        // One argument needs no brackets: `is divisibleby 3`.
        let has_operand = matches!(
            self.peek(0),
            Token::Name(_) | Token::Literal(_) | Token::Symbol("[" | "{")
        ) && !["else", "or", "and", "if"]
            .iter()
            .any(|word| self.next_is(word));
        let arguments = if self.eat("(") {
            self.arguments()?
        } else if has_operand {
            vec![CallArgument::Positional(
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
