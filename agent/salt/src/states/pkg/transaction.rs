//! One run of the package manager for several adjacent `pkg.installed` states.
//!
//! It is only a short cut. It is tried once, and then each state installs what it still lacks, so
//! a package that fails does not fail the others' states.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use plimsoll_core::machine::Action;
use plimsoll_core::machine::packages::InstallOptions;

use super::InstalledVersions;
use super::request::{DesiredVersion, Installer, PackageRequest};
use crate::states::{DeclaredState, RunResult};

/// What its states share.
pub struct PackageTransaction {
    options: InstallOptions,
    requests: RefCell<Vec<PackageRequest>>,
    /// Its first state has run, so the requisites of all of them hold.
    is_unblocked: Cell<bool>,
    /// What was installed before it, once it has been tried.
    before: RefCell<Option<InstalledVersions>>,
}

/// One state's part in a transaction.
pub struct TransactionShare {
    transaction: Rc<PackageTransaction>,
    is_first: bool,
}

impl TransactionShare {
    /// Joins the open transaction if it has the same options, or else opens another. `None` for a
    /// state that must install alone.
    pub fn join(
        state: &mut DeclaredState<'_, '_>,
        requests: &[PackageRequest],
        options: &InstallOptions,
    ) -> Option<Self> {
        let open = state.builder.transaction.take();
        if !can_share(state, requests) {
            return None;
        }

        let transaction = match open {
            Some(open) if open.options == *options => open,
            _ => Rc::new(PackageTransaction {
                options: options.clone(),
                requests: RefCell::default(),
                is_unblocked: Cell::new(false),
                before: RefCell::default(),
            }),
        };
        let is_first = transaction.requests.borrow().is_empty();
        transaction
            .requests
            .borrow_mut()
            .extend_from_slice(requests);

        // If this state fails hard, nothing after it may have been installed.
        if !state.params.has("failhard") && !state.tree.config.is_on("failhard") {
            state.builder.transaction = Some(transaction.clone());
        }
        Some(Self {
            transaction,
            is_first,
        })
    }

    /// Notes that this state's turn has come. Returns what was installed before the transaction,
    /// if an earlier state has tried it.
    pub fn begin(&self) -> Option<InstalledVersions> {
        if self.is_first {
            self.transaction.is_unblocked.set(true);
        }
        self.transaction.before.borrow().clone()
    }

    /// The actions that install for all the states, unless that has been tried, or would install
    /// no more than the `own_unmet` packages that this state lacks.
    pub fn attempt(
        &self,
        installer: &Installer<'_>,
        own_unmet: usize,
        installed: &InstalledVersions,
    ) -> RunResult<Option<Vec<Action>>> {
        let transaction = &self.transaction;
        if !transaction.is_unblocked.get() || transaction.before.borrow().is_some() {
            return Ok(None);
        }
        transaction.before.replace(Some(installed.clone()));

        let requests = transaction.requests.borrow();
        let unmet = installer.unmet(&requests, installed)?;
        if unmet.len() <= own_unmet {
            return Ok(None);
        }

        // A failure here may be another state's, and that state meets it again in its own turn.
        Ok(installer.install(&unmet).ok())
    }
}

fn can_share(state: &DeclaredState<'_, '_>, requests: &[PackageRequest]) -> bool {
    let is_conditional = ["onlyif", "unless", "creates", "listen_in"]
        .iter()
        .any(|key| state.params.has(key));
    let are_plain = requests.iter().all(|request| {
        matches!(
            request.version,
            DesiredVersion::Any | DesiredVersion::Constraint(_)
        )
    });
    !is_conditional && !state.is_listener && are_plain
}
