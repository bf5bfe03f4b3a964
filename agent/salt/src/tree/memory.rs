//! Bounds the memory that a tree takes: many values that are each within their limit could still
//! fill the machine.
//!
//! Where there is no `/proc`, as in a chroot, memory cannot be measured and this bound does not
//! hold, since an image must still build there. A `/proc` that fails to be read is an error.

use std::cell::Cell;
use std::path::Path;

use plimsoll_core::machine::Machine;

use crate::error::{Result, bail};

const MAX_MEMORY_MIB: usize = 512;
const STEPS_BETWEEN_CHECKS: usize = 16 << 10;

/// Measures the process every so many steps.
#[derive(Default)]
pub struct MemoryLimit {
    /// The steps of all templates since memory was last measured.
    steps: Cell<usize>,
}

impl MemoryLimit {
    /// `host` is the machine where plimsoll runs.
    pub fn spend(&self, steps: usize, host: &dyn Machine) -> Result<()> {
        self.steps.set(self.steps.get() + steps);
        if self.steps.get() < STEPS_BETWEEN_CHECKS {
            return Ok(());
        }
        self.steps.set(0);

        if let Some(mebibytes) = resident_mebibytes(host)?
            && mebibytes > MAX_MEMORY_MIB
        {
            bail!("the tree takes more than the limit of {MAX_MEMORY_MIB} MiB of memory");
        }
        Ok(())
    }
}

/// `None` if the system does not tell.
fn resident_mebibytes(host: &dyn Machine) -> Result<Option<usize>> {
    let Some(status) = host.read(Path::new("/proc/self/status"))? else {
        return Ok(None);
    };

    // The name of the process, which is in the same file, need not be UTF-8.
    let status = String::from_utf8_lossy(&status);
    let Some(amount) = status.lines().find_map(|line| line.strip_prefix("VmRSS:")) else {
        return Ok(None);
    };
    match amount.trim_end_matches("kB").trim().parse::<usize>() {
        Ok(kibibytes) => Ok(Some(kibibytes >> 10)),
        Err(_) => bail!("cannot read `VmRSS` in /proc/self/status: it is not a number"),
    }
}
