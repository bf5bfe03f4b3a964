//! A parsed template.

use std::rc::Rc;

use crate::python::Value;

pub type Name = Rc<str>;
pub type Body = Vec<Statement>;

pub struct Template {
    /// For messages.
    pub file: Rc<str>,
    pub body: Body,
    pub ends_in_newline: bool,
    /// Each `salt['module.function']` that is spelled out, with its line.
    pub functions: Vec<(String, usize)>,
    /// Each filter, with its line.
    pub filters: Vec<(Name, usize)>,
    /// Each template that is imported or included by a name that is spelled out.
    pub imports: Vec<Name>,
}

pub struct Statement {
    pub line: usize,
    pub action: Action,
}

pub enum Action {
    Text(Rc<str>),
    Print(Expr),
    Do(Expr),
    If(Vec<(Expr, Body)>, Body),
    For(Rc<For>),
    Set(Target, Expr),
    With(Vec<(Target, Expr)>, Body),
    Include {
        name: Expr,
        optional: bool,
        with_context: bool,
    },
    /// `{% from module import name as alias %}`.
    From(Expr, Vec<(Name, Name)>),
    Extends(Expr),
    Block(Rc<Macro>),
    Break,
    Continue,
}

pub struct For {
    pub target: Target,
    pub items: Expr,
    pub condition: Option<Expr>,
    pub body: Body,
    pub otherwise: Body,
}

pub struct Macro {
    pub name: Name,
    pub file: Rc<str>,
    pub parameters: Vec<(Name, Option<Expr>)>,
    /// Whether the body mentions `varargs` or `kwargs`.
    pub takes_more: bool,
    pub body: Body,
}

pub enum Target {
    Name(Name),
    Attribute(Name, Name),
    Tuple(Vec<Target>),
}

pub enum Expr {
    Literal(Value),
    Name(Name),
    List(Vec<Expr>),
    Tuple(Vec<Expr>),
    /// Keys and values by turns.
    Dict(Vec<Expr>),
    Attribute(Box<Expr>, Name),
    Index(Box<[Expr; 2]>),
    Slice(Box<[Expr; 4]>),
    Call(Box<Expr>, Vec<Argument>),
    Filter(Box<Expr>, Name, Vec<Argument>),
    Test(Box<Expr>, Name, Vec<Argument>),
    Not(Box<Expr>),
    /// Arithmetic, `and` or `or`.
    Binary(&'static str, Box<[Expr; 2]>),
    Compare(Box<Expr>, Vec<(&'static str, Expr)>),
    /// The condition, then the two results.
    Choice(Box<[Expr; 3]>),
    /// What a body prints.
    Capture(Body),
    Macro(Rc<Macro>),
    Import {
        name: Box<Expr>,
        with_context: bool,
    },
}

pub enum Argument {
    Positional(Expr),
    Named(Name, Expr),
    Spread(Expr),
    SpreadNamed(Expr),
}
