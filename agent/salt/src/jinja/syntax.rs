//! A parsed template.

use std::rc::Rc;

use crate::python::Value;

pub type Name = Rc<str>;
pub type Body = Vec<Statement>;

/// A template's statements, and what can be known of it without running it.
pub struct Template {
    /// For messages.
    pub file: Rc<str>,
    pub body: Body,
    /// The body lacks the source's last newline, which Salt puts back after rendering.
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
    pub kind: StatementKind,
}

pub enum StatementKind {
    Text(Rc<str>),
    Print(Expr),
    Do(Expr),
    /// Each condition with its body, then the `else`.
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
    /// `{% block %}`, which a derived template may replace.
    Block(Rc<Macro>),
    Break,
    Continue,
}

/// `{% for target in items if condition %}body{% else %}otherwise{% endfor %}`.
pub struct For {
    pub target: Target,
    pub items: Expr,
    pub condition: Option<Expr>,
    pub body: Body,
    pub otherwise: Body,
}

/// A macro, a block, or the body of a `{% call %}`.
pub struct Macro {
    pub name: Name,
    pub file: Rc<str>,
    /// Each with its default.
    pub parameters: Vec<(Name, Option<Expr>)>,
    /// Whether the body mentions `varargs` or `kwargs`.
    pub takes_varargs: bool,
    pub body: Body,
}

/// What is assigned to.
pub enum Target {
    Name(Name),
    /// A namespace and its field.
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
    /// The container, then the key.
    Index(Box<[Expr; 2]>),
    /// The container, then start, stop and step.
    Slice(Box<[Expr; 4]>),
    Call(Box<Expr>, Vec<CallArgument>),
    Filter(Box<Expr>, Name, Vec<CallArgument>),
    Test(Box<Expr>, Name, Vec<CallArgument>),
    Not(Box<Expr>),
    /// Arithmetic, `and` or `or`.
    Binary(&'static str, Box<[Expr; 2]>),
    /// A chain such as `a < b <= c`.
    Compare(Box<Expr>, Vec<(&'static str, Expr)>),
    /// The condition, then the two results.
    Conditional(Box<[Expr; 3]>),
    /// What a body prints.
    Capture(Body),
    Macro(Rc<Macro>),
    Import {
        name: Box<Expr>,
        with_context: bool,
    },
}

pub enum CallArgument {
    Positional(Expr),
    Named(Name, Expr),
    /// `*values`.
    Unpack(Expr),
    /// `**mapping`.
    UnpackNamed(Expr),
}
