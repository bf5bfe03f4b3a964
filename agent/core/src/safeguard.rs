//! Names each safeguard of the agent and the controller, so that a simulation can switch one off
//! and show that something then breaks. Outside tests they are always on.

/// A rule without which a simulated node or group comes to harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Safeguard {
    // The agent's.
    /// A bundle that was put in use under a grant is applied under one too.
    BundleAwaitsGrantedPass,
    /// Under a controller, a bundle that changes the node waits for its grant.
    BundleNeedsGrant,
    /// A grant counts only while the Node can be read.
    ForgetGrantOnFailedRead,
    /// A grant on which the node has reported allows nothing more.
    GrantIsUsedOnce,
    /// A grant counts only beside the request that it answers.
    GrantNeedsRequest,
    /// A pause or a leave ends a bundle's trial.
    HoldEndsTrial,
    /// A join is answered only by a pass that saw its inputs.
    JoinAwaitsOwnPass,
    /// Nothing runs while the node is leaving.
    LeaveHoldsWork,
    /// Nor after a restart of the agent.
    LeaveOutlastsRestart,
    /// No pass starts during a shutdown, or just after someone has stopped a unit.
    MachineHoldsPass,
    /// A leave stops nothing during a pause.
    PauseHoldsLeave,
    /// Nothing runs during a pause.
    PauseHoldsWork,
    /// A node that has been changed once is known to have been, however the pass ended.
    RecordFirstChange,
    /// A leave that cannot ask systemd stops every unit.
    StopUnitsInDoubt,
    /// An answer is stored before it is sent.
    StoreAnswerFirst,
    /// A leave whose record cannot be read still holds the node.
    UnknownLeaveHolds,
    /// Heat is not polled until the ledger has been read.
    UnknownLedgerWaits,
    /// A node whose past cannot be read waits for its grant.
    UnknownPastNeedsGrant,
    /// A pause whose record cannot be read still holds the node.
    UnknownPauseHolds,

    // The controller's.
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
    /// A smaller size chooses nobody while Nova cannot say who runs.
    KnownBeforeChoosing,
    /// No names are sent while a Machine of the group may lack its provider ID.
    NamesNeedProviderIds,
    /// A server that has only just become active may still lack it.
    AwaitProviderId,
    /// A member that a request has named may be marked for as long as it stays.
    RememberMarks,
    /// A bare count is sent only while the members that stay are healthy.
    CountNeedsHealthyRest,
    /// Nor is anything removed under Cluster API while the Nodes fail to read.
    UnreadNodesWait,
    /// The autoscaler is offered no removal that would be refused.
    OfferOnlyGranted,
    /// An order that cannot be taken back is left out of the target size.
    WriteOff,
    /// A fence that is new or lower counts only once earlier requests have had time to land.
    OutwaitRivalBehindFence,
    /// Behind a fence, a group still grows to its owner's maximum.
    RecallOwnersMax,

    // Those of repairs.
    /// A fault that cleared between two reads is timed from its return.
    FlapRestartsClock,
    /// Faults are timed afresh after many have come together, or nobody has looked.
    OutageRestartsClock,
    /// Nothing is repaired while many members are faulty.
    StopWhenManyFail,
    /// A faulty member goes only once a sound one has come.
    DeliverFirst,
    /// A silent node's volumes are released only once its server is off.
    OffBeforeRelease,
    /// A replacement that has failed is not tried again.
    GiveUpOnce,
    /// A machine that was removed for a fault is not removed for one again.
    RememberMachines,
    RepairNamesVictims,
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
