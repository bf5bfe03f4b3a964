//! Bounds the memory that a tree takes: many values that are each within their limit could still
//! fill the machine.
//!
//! Where there is no `/proc`, as in a chroot, memory cannot be measured and this bound does not
//! hold, since an image must still build there. A `/proc` that fails to be read is an error.

use std::cell::Cell;
use std::path::Path;
use std::rc::Rc;

use plimsoll_core::machine::Machine;

use crate::error::{Result, bail};
use crate::python::{Dict, Value};

const MAX_MEMORY_MIB: usize = 512;
const STEPS_BETWEEN_CHECKS: usize = 16 << 10;

/// Measures the process every so many steps.
pub struct MemoryLimit {
    /// The machine where plimsoll runs.
    host: Rc<dyn Machine>,
    /// Since memory was last measured.
    steps: Cell<usize>,
}

impl MemoryLimit {
    pub fn new(host: Rc<dyn Machine>) -> Self {
        Self {
            host,
            steps: Cell::new(0),
        }
    }

    /// A step is one of a template's, or the making of one node or value.
    pub fn spend(&self, steps: usize) -> Result<()> {
        self.steps.set(self.steps.get() + steps);
        if self.steps.get() < STEPS_BETWEEN_CHECKS {
            return Ok(());
        }
        self.check()
    }

    /// Fails if the process has ever been past the limit.
    pub fn check(&self) -> Result<()> {
        if let Some(kibibytes) = peak_kibibytes(&*self.host)?
            && kibibytes > MAX_MEMORY_MIB << 10
        {
            // So that all further work fails at its first step.
            self.steps.set(STEPS_BETWEEN_CHECKS);
            bail!("the tree takes more than the limit of {MAX_MEMORY_MIB} MiB of memory");
        }

        self.steps.set(0);
        Ok(())
    }

    /// For what reads YAML.
    pub fn count_node(&self) -> std::result::Result<(), String> {
        self.spend(1).map_err(|error| error.to_string())
    }

    /// As [`Dict::deep_copy`], within the limit.
    pub fn deep_copy(&self, dict: &Dict) -> Result<Dict> {
        let copy = dict.copy();
        for (key, value) in dict.entries() {
            copy.set(key, self.copy_value(&value)?);
        }
        Ok(copy)
    }

    fn copy_value(&self, value: &Value) -> Result<Value> {
        self.spend(1)?;

        match value {
            Value::Dict(dict) => self.deep_copy(dict).map(Value::Dict),
            Value::List(items) => items
                .borrow()
                .iter()
                .map(|item| self.copy_value(item))
                .collect(),
            _ => Ok(value.deep_copy()),
        }
    }
}

/// The most that the process has held in memory. `None` if the system does not tell.
fn peak_kibibytes(host: &dyn Machine) -> Result<Option<usize>> {
    let Some(status) = host.read(Path::new("/proc/self/status"))? else {
        return Ok(None);
    };

    // The name of the process, which is in the same file, need not be UTF-8.
    let status = String::from_utf8_lossy(&status);
    let Some(amount) = status.lines().find_map(|line| line.strip_prefix("VmHWM:")) else {
        return Ok(None);
    };
    match amount.trim_end_matches("kB").trim().parse::<usize>() {
        Ok(kibibytes) => Ok(Some(kibibytes)),
        Err(_) => bail!("cannot read `VmHWM` in /proc/self/status: it is not a number"),
    }
}
