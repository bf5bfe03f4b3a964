//! Names each safeguard of the controller, so that the simulation can switch one off and show that
//! something then breaks. Outside tests they are always on.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Safeguard {
    OneRequestAtATime,
    OutwaitRepeats,
    DistrustOlderRead,
    IgnoreOlderRevision,
    AwaitOtherWriter,
    DebitOrdered,
    RecheckQuota,
    RecheckBeforeRepeat,
    SameServer,
    DriverLimits,
    RepairOnlyVacant,
    Repair,
}

#[cfg(test)]
thread_local! {
    pub(super) static SWITCHED_OFF: std::cell::Cell<Option<Safeguard>> = const { std::cell::Cell::new(None) };
}

impl Safeguard {
    #[cfg(not(test))]
    pub(super) fn is_on(self) -> bool {
        true
    }

    #[cfg(test)]
    pub(super) fn is_on(self) -> bool {
        SWITCHED_OFF.get() != Some(self)
    }
}
