//! The name of a step, in reports and in the progress of a pass.

use serde::{Deserialize, Serialize};

/// How Salt names a state; the profile's steps are named the same way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepLabel {
    /// `file`, of `file.managed`.
    pub module: String,
    /// `managed`, of `file.managed`.
    pub function: String,
    pub id: String,
    /// What the state acts on, such as a path. It is the ID unless it is given.
    pub name: String,
    /// The file that declares it.
    pub sls: String,
}

impl StepLabel {
    /// `state` is `module.function`.
    pub fn new(sls: &str, id: &str, state: &str, name: &str) -> Self {
        let (module, function) = state.split_once('.').unwrap_or((state, ""));

        Self {
            module: module.into(),
            function: function.into(),
            id: id.into(),
            name: name.into(),
            sls: sls.into(),
        }
    }

    /// Its key in salt-call's JSON.
    pub fn key(&self) -> String {
        [&*self.module, &self.id, &self.name, &self.function].join("_|-")
    }
}
