//! Names each safeguard of the agent and the controller, so that a simulation can switch one off and
//! show that something then breaks. Outside tests they are always on.

/// A rule without which a simulated node or group comes to harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Safeguard {
    // The agent's.
    BundleNeedsGrant,
    ForgetGrantOnFailedRead,
    GrantIsUsedOnce,
    GrantNeedsRequest,
    HoldEndsTrial,
    JoinAwaitsOwnPass,
    LeaveHoldsWork,
    LeaveOutlastsRestart,
    MachineHoldsPass,
    PauseHoldsLeave,
    PauseHoldsWork,
    RecordFirstChange,
    StopUnitsInDoubt,
    StoreAnswerFirst,
    UnknownLeaveHolds,
    UnknownLedgerWaits,
    UnknownPastNeedsGrant,
    UnknownPauseHolds,
}

#[cfg(test)]
thread_local! {
    /// The one safeguard that this test runs without.
    pub(crate) static SWITCHED_OFF: std::cell::Cell<Option<Safeguard>> = const { std::cell::Cell::new(None) };
}

impl Safeguard {
    #[cfg(not(test))]
    pub(crate) fn is_on(self) -> bool {
        true
    }

    #[cfg(test)]
    pub(crate) fn is_on(self) -> bool {
        SWITCHED_OFF.get() != Some(self)
    }
}
