//! Where a template's variables live, by [Jinja's rules of scope][rules].
//!
//! [rules]: https://jinja.palletsprojects.com/en/stable/templates/#assignments

use std::rc::Rc;

use crate::python::{Dict, Value};

/// An assignment never reaches an outer scope, so one in a loop is lost after its turn.
pub struct Scope {
    pub variables: Dict,
    parent: Option<Rc<Scope>>,
}

impl Scope {
    pub fn root(variables: Dict) -> Rc<Self> {
        Rc::new(Self {
            variables,
            parent: None,
        })
    }

    pub fn child(self: &Rc<Self>) -> Rc<Self> {
        Rc::new(Self {
            variables: Dict::default(),
            parent: Some(self.clone()),
        })
    }

    /// From the innermost scope that has the name.
    pub fn get(&self, name: &str) -> Option<Value> {
        std::iter::successors(Some(self), |scope| scope.parent.as_deref())
            .find_map(|scope| scope.variables.get(name))
    }
}
