//! Names each safeguard of the controller, so that the simulation can switch one off and show that
//! something then breaks. Outside tests they are always on.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Safeguard {
    /// Nothing else is sent until the members show the last request.
    OneRequestAtATime,
    /// Nor while a second copy of it may still rebuild a failed member.
    OutwaitRepeats,
    /// Nor on a read that no longer shows it.
    DistrustOlderRead,
    /// A read from before the request cannot show it, even with the right count.
    IgnoreOlderRevision,
    /// Nothing is sent while somebody else's request has yet to show.
    AwaitOtherWriter,
    /// Members that have no server yet count against the quota.
    DebitOrdered,
    /// Queued growth is planned again before it is sent.
    RecheckQuota,
    /// A lost request is checked against a fresh read before it is repeated.
    RecheckBeforeRepeat,
    /// A victim is a member together with its server.
    SameServer,
    /// A driver is not asked for a removal that it would get wrong.
    DriverLimits,
    /// A repair drops only members that have no machine.
    RepairOnlyVacant,
    /// Broken groups are repaired at all.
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
