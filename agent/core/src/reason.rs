//! The reason codes. Programs match on their names, so a name never changes and never goes away.
//!
//! To add one, put it under its topic, with one or two whole sentences as its doc comment. That
//! comment is also what `plimsoll explain` prints and what `docs/reasons.md` lists.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A group of codes, which is one section of `docs/reasons.md`.
pub struct ReasonTopic {
    pub title: &'static str,
    /// Markdown, with links relative to `docs/`.
    pub introduction: &'static str,
    pub reasons: &'static [Reason],
}

/// Defines [`Reason`] and its tables. Names and meanings are each one string, a line to a code,
/// since an array of strings would cost a pointer, a length and a relocation for every entry.
macro_rules! reasons {
    ($($title:literal: $introduction:literal { $($(#[doc = $meaning:literal])+ $name:ident,)+ })+) => {
        /// Why something failed, or what state it is in, as one CamelCase word.
        #[derive(Clone, PartialEq, Eq, Hash)]
        pub enum Reason {
            $($($(#[doc = $meaning])+ $name,)+)+
            /// A code that only a newer plimsoll knows, kept as it came.
            Other(Box<str>),
        }

        /// Numbers the known codes as [`Reason`] does, so that finding a line needs no branch.
        enum Row {
            $($($name,)+)+
        }

        const NAMES: &str = concat!($($(stringify!($name), "\n",)+)+);
        const MEANINGS: &str = concat!($($($($meaning,)+ "\n",)+)+);

        impl Reason {
            /// Every code that this version knows.
            pub const ALL: &[Self] = &[$($(Self::$name,)+)+];

            /// The same codes, by topic.
            pub const TOPICS: &[ReasonTopic] = &[$(ReasonTopic {
                title: $title,
                introduction: $introduction,
                reasons: &[$(Self::$name,)+],
            },)+];

            /// A known code's line in the tables, or an unknown code's text.
            fn line(&self) -> Result<usize, &str> {
                match self {
                    $($(Self::$name => Ok(Row::$name as usize),)+)+
                    Self::Other(code) => Err(code),
                }
            }
        }
    };
}

reasons! {
    "Input and local files": "Sizes and counts are bounded: see [limits](limits.md)." {
        /// The command line is wrong.
        BadUsage,
        /// This binary was built without Salt or without the controller.
        NotInThisBuild,
        /// `--root` names no directory that can be used.
        BadRoot,
        /// The configuration does not parse, or has a key or a value that is not allowed.
        InvalidConfig,
        /// A YAML file does not parse.
        InvalidYaml,
        /// A file that must be text is not UTF-8.
        NotUtf8,
        /// No unit, package, module or sysctl can have this name.
        InvalidName,
        /// The text is not a version, such as 1.34.3.
        InvalidVersion,
        /// A file that is needed does not exist.
        FileNotFound,
        /// A file or a directory cannot be read, or is larger than its limit.
        ReadFailed,
        /// A file or a directory cannot be written.
        WriteFailed,
        /// A path leads through too many symbolic links.
        LinkLoop,
        /// containerd's `imports` name more files than the limit.
        TooManyImports,
        /// The state directory cannot be written or locked.
        StateUnwritable,
        /// A stored record does not parse.
        StateCorrupt,
        /// A stored record is from a newer plimsoll. Upgrade this one.
        StateTooNew,
        /// plimsoll itself is at fault.
        Internal,
    }

    "States": "See [Salt trees](salt.md)." {
        /// The Salt tree does not compile.
        InvalidTree,
        /// The top file gives this machine no states.
        NoStates,
        /// Salt would fail the state too, or it would remove its own source or the whole machine.
        InvalidState,
        /// The state did not run, because one that it needs failed.
        RequisiteFailed,
        /// The pass was asked to stop before it had finished.
        Cancelled,
        /// A state was interrupted, and its `onlyif` keeps it from finishing.
        Unfinished,
        /// The action needs a running system, and nothing runs under `--root`.
        OfflineRoot,
        /// The command exited with a code that means failure.
        CommandFailed,
        /// The command could not be started.
        CommandNotRun,
        /// The command passed its time limit, and was killed.
        CommandTimedOut,
        /// A `stateful` command did not say what it changed.
        BadCommandOutput,
        /// The state's `check_cmd` failed.
        CheckFailed,
        /// A function that `module.run` called failed.
        CallFailed,
        /// A `test` state failed, as it was told to.
        TestFailed,
        /// `test.check_pillar` found a key missing, or of the wrong type.
        PillarIncomplete,
        /// A file's template does not render.
        TemplateFailed,
        /// The state's source does not exist.
        SourceNotFound,
        /// A remote source has neither `source_hash` nor `skip_verify`.
        SourceUnverified,
        /// `source_hash` gives no usable sum, or the algorithm is unknown.
        BadHash,
        /// The source's sum differs from `source_hash`, or a program's from its `sha256`.
        HashMismatch,
        /// The directory above the path does not exist.
        ParentMissing,
        /// Another kind of file is at the path.
        WrongFileType,
        /// `file.exists` or `file.missing` does not hold.
        NotAsDeclared,
        /// No line of the file matches the pattern.
        PatternNotFound,
        /// The file lacks a marker of the block.
        MarkerNotFound,
        /// `file.line` does not find the place for its line.
        LineNotPlaced,
        /// The archive is damaged or too large, or cannot be written out.
        ExtractFailed,
        /// The archive would write outside its destination.
        UnsafeArchive,
        /// The archive has no single top directory, which `enforce_toplevel` demands.
        ArchiveHasNoTop,
        /// There is no such user or group.
        UnknownAccount,
        /// A user's id or group would change without consent.
        AccountConflict,
        /// The package manager failed.
        PackageFailed,
        /// No repository offers the package, or that version of it.
        PackageNotFound,
        /// There is no such systemd unit.
        UnitNotFound,
        /// The unit is masked, so it cannot start.
        UnitMasked,
        /// `systemctl` failed.
        SystemdFailed,
        /// This kernel has no such parameter.
        SysctlUnknown,
        /// The kernel refuses the parameter's value.
        SysctlFailed,
        /// The kernel module does not load.
        ModuleFailed,
        /// Another device is mounted there.
        MountPointBusy,
        /// `useradd`, `mount` or another tool failed.
        ToolFailed,
        /// A state failed, and gave no reason of its own.
        StateFailed,
    }

    "Findings of `check`": "[Checking a node](check.md) says which are errors and which are warnings." {
        /// A program's file does not parse, or a unit has two `ExecStart=`.
        MalformedFile,
        /// A flag, an import or `EnvironmentFile=` names a file that is not there.
        MissingFile,
        /// A unit starts a program that is not there.
        ProgramMissing,
        /// The program's own validator refuses its file.
        RefusedByProgram,
        /// A kubelet file lacks the right `kind` or `apiVersion`.
        WrongKind,
        /// A value is of a type that the program refuses.
        WrongType,
        /// The program refuses the value.
        InvalidValue,
        /// The program has no such key.
        UnknownKey,
        /// The program has no such key, but has one that is spelt nearly so.
        MisspelledKey,
        /// The key is in a place where the program does not read it.
        MisplacedKey,
        /// Only a later version of the program has the key.
        KeyTooNew,
        /// This version of the program no longer takes the key.
        ObsoleteKey,
        /// The kubelet exits on this flag, or on a word that belongs to no flag.
        UnknownFlag,
        /// The flag has been removed from the kubelet.
        RemovedFlag,
        /// The feature gate has been removed from the kubelet.
        RemovedFeatureGate,
        /// The kubelet has no such feature gate, or not yet.
        UnknownFeatureGate,
        /// The kubelet starts, but its `resolvConf` is missing or its `clusterDNS` is no address.
        PodDnsBroken,
        /// One of the kubelet's certificates has expired, or soon will.
        CertificateExpiring,
        /// `protectKernelDefaults` is on, and the sysctls that it demands are not set, or not at boot.
        KernelDefaultsUnmet,
        /// The kubelet and the runtime are set to different cgroup drivers.
        CgroupDriverMismatch,
        /// The machine uses cgroup v1, which the kubelet refuses, by default from 1.35.
        CgroupV1,
        /// The kernel was booted without the memory cgroup.
        NoMemoryCgroup,
        /// Swap is on, and `failSwapOn` is not false.
        SwapOn,
        /// The kubelet is set to reserve what the machine does not have.
        ReservationUnmet,
        /// A static CPU or memory policy is set, and nothing is reserved for it.
        StaticPolicyNeedsReservation,
        /// The CPU manager's checkpoint does not fit the policy or the hardware.
        CpuCheckpointInvalid,
        /// The memory manager's checkpoint does not fit the policy or the hardware.
        MemoryCheckpointInvalid,
        /// A kubelet with no kubeconfig is set to ask the API server about its callers.
        WebhookWithoutServer,
        /// No runtime listens at the kubelet's endpoint.
        SocketNotServed,
        /// containerd is set to run without its CRI service.
        CriDisabled,
        /// The file's `version` is newer than this containerd reads.
        LayoutTooNew,
        /// containerd needs the plugin's whole name here.
        InvalidPluginName,
        /// containerd's default runtime has no table.
        RuntimeUndefined,
        /// containerd's default runtime has no `runtime_type`.
        RuntimeTypeMissing,
        /// An option of dockerd is both in `daemon.json` and a flag.
        OptionSetTwice,
        /// The kubelet's release does not go with containerd's or the API server's, or containerd does
        /// not support the step to the declared release.
        VersionSkew,
        /// dockerd has mirrors, but pods are pulled by containerd, which has none.
        MirrorUnused,
        /// The node's runtime cannot do what the profile asks of it.
        NotForThisRuntime,
        /// `no_proxy` does not cover the kubelet's API server.
        ApiServerProxied,
        /// dockerd's log driver is neither built in nor an installed plugin.
        LogDriverMissing,
        /// Setting one hard eviction threshold switched the others off.
        EvictionDefaultsLost,
        /// On containerd 1.x, an import wipes a plugin's settings from another file.
        ImportReplacesTable,
        /// dockerd's data root or storage driver hides images that are on disk.
        ImagesHidden,
        /// Some rules were not checked. The message says why.
        RulesSkipped,
        /// There is no kubelet and no runtime to check.
        NothingFound,
    }

    "The node profile": "See [the node profile](node.md)." {
        /// `[kubelet.join]` or a deployment's input is incomplete or malformed.
        InvalidJoin,
        /// The change would stop or strand what runs on the node. Drain it, then run `plimsoll
        /// apply --drained`.
        NeedsDrain,
        /// The kernel's arguments change only with a reboot. Drain the node, then run `plimsoll
        /// apply --reboot`.
        NeedsReboot,
        /// The boot loader cannot boot other kernel arguments just once, so they are not tried.
        CannotTryBoot,
        /// The machine did not come up with the new kernel arguments, and is back on the old.
        BootFailed,
        /// The machine was told to reboot, and did not.
        RebootFailed,
        /// Something stronger than the managed file, such as a flag, sets the key.
        Overridden,
        /// The program is started through a shell or a container, which this flag or path cannot pass.
        CannotPassFlag,
        /// plimsoll has set the node up itself, or has written files that `adopt` cannot spell out.
        CannotAdopt,
        /// The kubelet's unit expects a join, and the profile neither makes one nor waits for one.
        LeftStandalone,
        /// The Node has registered, so the kubelet cannot change its taints. `kubectl taint` can.
        TaintsNotApplied,
        /// The key cannot be changed alone, because of a YAML anchor or a repeated key.
        EditUnsafe,
        /// The kubelet or the runtime does not work.
        Unhealthy,
        /// The kubelet and the runtime answer, but a new pod does not start.
        PodDoesNotStart,
        /// The runtime answers, but does not serve CRI v1.
        NoCriService,
        /// The change was undone, or `plimsoll rollback` holds the node at an earlier generation.
        RolledBack,
        /// The old configuration was put back, and does not work either.
        RollbackFailed,
        /// `rollback` has no such good generation to go back to.
        NoSuchGeneration,
    }

    "Upgrades": "See [upgrades](upgrades.md)." {
        /// The program's file is not for this machine's architecture, or none is declared for it.
        WrongArchitecture,
        /// The file reports another version than the declared one, or is not the one that runs.
        WrongVersion,
        /// The file is no executable that runs here, and no archive that holds one.
        NotAProgram,
    }

    "Capacity": "See [capacity](capacity.md)." {
        /// Nothing that is expected of the machine is missing.
        HardwareComplete,
        /// A part is missing. Repair it, or run `plimsoll capacity --accept-hardware`.
        HardwareShortfall,
        /// The Node's capacity and allocatable match the machine.
        NodeCurrent,
        /// The Node or its kubelet disagrees with the machine, usually until the kubelet is restarted.
        NodeStale,
        /// More is reserved than the machine has, so the kubelet will not start.
        ReservationExceedsCapacity,
        /// `reservedSystemCPUs` names a CPU that is not online, so the kubelet will not start.
        ReservedCpusOffline,
        /// EDAC has counted uncorrected memory errors since boot.
        MemoryErrors,
        /// No part of the machine is known to have failed.
        HardwareSound,
        /// A filesystem of the kubelet's or the runtime's is read-only, fails a write, or hangs.
        FilesystemUnwritable,
        /// An NVMe disk gives a critical warning, or a disk's driver has given up on it.
        DiskFailing,
        /// A software RAID array lacks a member.
        RaidDegraded,
        /// A PCIe device has had a fatal error since the boot.
        PcieErrors,
        /// A physical port that had a link, or a member of a bond, has none.
        LinkDown,
        /// The machine has less of a part than is expected of it.
        PartMissing,
        /// The agent's reading of the machine does not end.
        ReadHangs,
        /// The file is no KubeletConfiguration, or has a value that the kubelet refuses.
        InvalidKubeletConfig,
        /// A deployment's `expected_<part>` or `on_shortfall` input is malformed.
        InvalidInput,
        /// The sysroot has no list of CPUs, or no `MemTotal`.
        NoInventory,
        /// Neither the kubelet nor `[capacity]` names a kubeconfig.
        NoKubeconfig,
        /// The kubelet's kubeconfig does not exist yet.
        KubeletNotJoined,
        /// The API server has no Node for this machine.
        NodeNotRegistered,
        /// The Node's `plimsoll/capacity` is damaged, or from a newer plimsoll.
        BadAnnotation,
        /// The directory for `--capture` is not empty, or cannot be written.
        CaptureFailed,
    }

    "The agent": "See [the agent](agent.md)." {
        /// The node is as declared.
        Converged,
        /// A pass is changing the node.
        Converging,
        /// Changes are pending, and without `manage = true` the agent makes none.
        Observing,
        /// No pass has finished since the agent started.
        NoPassYet,
        /// The agent waits on a peer, or for its turn. The message names which.
        Waiting,
        /// `wait_for_join` is set, and no other program has joined the kubelet yet.
        AwaitingJoin,
        /// The last pass failed, and the agent will try again.
        WillRetry,
        /// Nothing is failing.
        AsExpected,
        /// `plimsoll pause` keeps the agent from changing anything.
        Paused,
        /// The node is leaving the cluster.
        Leaving,
        /// The machine is shutting down, so nothing is repaired.
        ShuttingDown,
        /// Someone stopped a unit, and repairs wait for a while. From a state: the unit stopped
        /// after it started.
        UnitStopped,
        /// Several things fail, for different reasons. The message lists them.
        MultipleErrors,
        /// A step or a wait has lasted `patience_seconds`.
        NoProgress,
        /// A pass was killed after `step_limit_seconds` on one step.
        PassTimedOut,
        /// A pass ended without a result that can be read.
        PassCrashed,
        /// A pass could not be started.
        PassNotRun,
        /// `pause` took hold, but the running pass had not ended after 10 minutes.
        PassRunning,
        /// Something else keeps changing a managed file, so repairs are slowed.
        ContestedFile,
        /// A managed unit keeps stopping, so repairs are slowed.
        UnitKeepsFailing,
        /// Nothing answers on the agent's socket.
        AgentUnreachable,
        /// Another agent uses the state directory.
        AlreadyRunning,
        /// The address or the socket cannot be listened on.
        ListenFailed,
    }

    "Heat": "See [Heat](heat.md)." {
        /// The settings for polling Heat are incomplete or malformed.
        InvalidHeatSettings,
        /// Heat is set to send a deployment, or to hear its answer, in a way that plimsoll does not
        /// support.
        UnsupportedTransport,
        /// The deployment would change the node, which needs `manage = true`.
        NotManaged,
    }

    "Bundles and rollouts": "See [bundles and rollouts](fleet.md)." {
        /// The bundle has no signature.
        BundleUnsigned,
        /// The signature is malformed or by another key, or the bundle was altered.
        BundleSignatureInvalid,
        /// The bundle's serial is not above that of the newest one that the node has accepted.
        BundleReplayed,
        /// The file is not a bundle, or is past a limit.
        BundleInvalid,
        /// The bundle could not be unpacked into the state directory.
        BundleNotUnpacked,
        /// There is no bundle to work from.
        BundleMissing,
        /// The unpacked bundle has changed on the node's disk, and waits to be fetched again.
        BundleDamaged,
        /// The node waits for its turn in a rollout.
        Queued,
        /// No agent says on the Node that it is available or failing.
        NoReport,
        /// The agent has stopped renewing its conditions on the Node.
        AgentSilent,
        /// The node was granted a change, and did not report within `--node-timeout`.
        NodeSilent,
        /// The Node was not Ready again within `--node-timeout`.
        NodeNotReady,
        /// The Node could not be drained within `--node-timeout`.
        DrainTimedOut,
    }

    "Peers": "These come from a request to any HTTP API." {
        /// No OpenStack credential was found.
        NoCloud,
        /// `clouds.yaml` has no cloud of that name, or none was chosen.
        UnknownCloud,
        /// The OpenStack credential is incomplete or malformed.
        InvalidCloudConfig,
        /// The kubeconfig cannot be used.
        InvalidKubeconfig,
        /// A certificate or its key cannot be read or used.
        InvalidCertificate,
        /// A URL, a header or the proxy is malformed. Nothing was sent.
        InvalidRequest,
        /// No connection or TLS session could be made. Nothing was sent.
        Unreachable,
        /// The cloud's catalog lacks the service. Nothing was sent.
        NoEndpoint,
        /// The request may have arrived, but no whole answer did.
        NoAnswer,
        /// The reply is too large, is not what the API sends, or is a redirect that may not be
        /// followed.
        BadReply,
        /// The peer does not accept the credential (HTTP 401).
        Unauthorized,
        /// The credential may not do this (HTTP 403).
        Forbidden,
        /// The peer has no such object (HTTP 404).
        NotFound,
        /// Someone else changed or holds the object (HTTP 409).
        Conflict,
        /// The peer refuses the request for now (HTTP 429).
        RateLimited,
        /// The peer refused the request with another 4xx status.
        RequestRejected,
        /// The peer failed with a 5xx status.
        ServerError,
    }

    "Resizes": "See [resizing](resizing.md)." {
        /// The group has reached the size that was granted.
        Resized,
        /// The group is as requested already.
        Unchanged,
        /// The resize would be sent, were this not a dry run.
        DryRun,
        /// The resize is under way.
        Progressing,
        /// The wait ran out before the group had been read.
        Starting,
        /// An earlier resize of the cluster has not ended.
        EarlierResize,
        /// Magnum or Heat is still working on the cluster.
        ClusterBusy,
        /// No cluster has that name.
        UnknownCluster,
        /// Several clusters have that name. Give the UUID.
        AmbiguousCluster,
        /// The cluster has no such node group.
        UnknownNodeGroup,
        /// The node group holds the masters.
        MasterGroup,
        /// What was given to `--remove` fits two members. Give a server's UUID.
        AmbiguousMember,
        /// Node groups need Magnum's API 1.9.
        MagnumTooOld,
        /// An empty group needs Magnum's API 1.10.
        ZeroUnsupported,
        /// A quota or another limit leaves no room for the server.
        QuotaExceeded,
        /// A limit could not be read, so the group does not grow.
        QuotaUnknown,
        /// The size is above the group's maximum.
        AboveMaximum,
        /// The size is below the group's minimum.
        BelowMinimum,
        /// The size would drop more members than `--remove` names.
        TooFewNamed,
        /// The cluster's Magnum driver cannot remove the members as asked.
        RemovalUnsupported,
        /// The driver could get the removal wrong until another member has joined or gone.
        RemovalWaiting,
        /// A member that is to stay may carry a delete mark, so Cluster API would take it instead.
        MemberMarked,
        /// Nova does not say which members run, so none is chosen to go. Name them.
        MembersUnknown,
        /// The names of two groups' servers cannot be told apart. Give a kubeconfig.
        AmbiguousServers,
        /// The kubeconfig is that of another cluster.
        WrongCluster,
        /// The kubeconfig leads to a cluster without Nodes, though members are running.
        NoNodes,
        /// The operator did not agree to a removal without a drain.
        Declined,
        /// plimsoll is setting the group's `max_node_count` against other writers, or waits for that
        /// to take hold.
        Fencing,
        /// The groups have their owner's `max_node_count` again.
        Unfenced,
        /// The resize would delete a member that was not named, or is otherwise unsound, so it was
        /// not sent.
        UnsafeResize,
        /// Magnum's own autoscaler drives the group.
        AutoscaledByMagnum,
        /// The cluster is in a status in which Magnum drops a resize.
        ClusterNotReady,
        /// Magnum reports a status that plimsoll does not know.
        UnknownStatus,
        /// A node that is to go could not be drained.
        DrainBlocked,
        /// Magnum took the resize, and it failed.
        ResizeFailed,
        /// Magnum took the resize, but the members never changed.
        RequestLost,
        /// Someone else resized the group.
        ChangedByOther,
        /// The cluster was deleted during the resize.
        ClusterDeleted,
        /// The node group no longer exists.
        GroupDeleted,
    }

    "Members of a group": "These say why a member failed, as `QuotaExceeded` also can." {
        /// Nova found no machine for the member's server.
        NoValidHost,
        /// The stack failed before Heat began to make the member, or Cluster API got no server for
        /// it in 10 minutes.
        NeverStarted,
        /// Nova has no server for the member.
        ServerMissing,
        /// The member has a server, but did not join the cluster.
        JoinFailed,
        /// The member failed for another reason. The message gives it.
        MemberFailed,
    }

    "The controller": "These are in its answers to the autoscaler, its record and its Events." {
        /// The controller sent a resize to Magnum.
        ResizeSent,
        /// The controller sent a resize again, as it had no effect.
        ResizeRepeated,
        /// The controller sent a resize that drops failed members.
        RepairSent,
        /// `manage_max` has no effect, as the driver takes the group's maximum from a label.
        MaximumIgnored,
        /// The controller set the group's `max_node_count`.
        MaximumSet,
        /// The controller took off delete marks that no removal had used in 5 minutes.
        MarksCleared,
        /// The controller answered Heat for a member that did not answer its own leave.
        LeaveCompleted,
        /// The group does not grow for a while after a failed join.
        BackingOff,
        /// The autoscaler, or `group resize --strict`, named a node that is not in the group.
        NotAMember,
        /// The autoscaler took a member for one that never joined, but it has a Node.
        NodeRegistered,
        /// The autoscaler asked to lower the target below the nodes that exist.
        WouldDeleteNodes,
        /// An order could not be taken back, so the target size that is reported leaves it out.
        OrderWrittenOff,
        /// The configuration keeps the autoscaler from the group.
        NotAutoscaled,
        /// The controller takes no more orders while 256 are waiting.
        TooManyOrders,
        /// An order was dropped after it had waited 15 minutes.
        OrderExpired,
        /// Another `group serve` has this cluster in the state directory.
        AlreadyServing,
        /// The controller could not renew its Lease, or another instance took it.
        LeaseLost,
    }

    "Repairs": "These say how far the [replacement of a member](repair.md) has got." {
        /// The member has a fault, which has not yet lasted for long enough to act on.
        FaultSeen,
        /// The member is sound again, or is no longer the controller's to replace, so it stays.
        FaultCleared,
        /// The member is being replaced. The message says what that waits for.
        Replacing,
        /// The member has gone, and a sound one has its place.
        Replaced,
        /// Another member is being replaced, and only one is at a time.
        ReplacementWaiting,
        /// The replacement was given up, and is not tried again. Mend the cause, then run `plimsoll
        /// group replace`.
        ReplacementFailed,
        /// So many workers are faulty together that the cause is unlikely to be their hardware.
        /// None is repaired until fewer are.
        TooManyFaults,
        /// As many replacements have begun in 24 hours as `max_per_day` allows.
        DailyLimitReached,
        /// The member's machine was removed for a fault before, and the cloud has handed it out
        /// again. It stays cordoned.
        MachineReturned,
        /// Replacing the member would lose a local PersistentVolume. Set `local_volumes`, or give
        /// `--delete-local-volumes`, to accept that.
        LocalVolumes,
        /// Something else looks after the member, so its fault is only reported.
        LeftAlone,
    }
}

/// Where each line of [`NAMES`] starts, and then where the last one ends.
static NAME_STARTS: [u16; Reason::ALL.len() + 1] = {
    let mut starts = [0; Reason::ALL.len() + 1];
    let mut line = 0;
    let mut offset = 0;

    while offset < NAMES.len() {
        if NAMES.as_bytes()[offset] == b'\n' {
            line += 1;
            starts[line] = offset as u16 + 1;
        }
        offset += 1;
    }
    starts
};

impl Reason {
    /// The code as JSON, metrics and Nodes spell it.
    pub fn as_str(&self) -> &str {
        match self.line() {
            Ok(line) => {
                let start = usize::from(NAME_STARTS[line]);
                let newline = usize::from(NAME_STARTS[line + 1]) - 1;
                &NAMES[start..newline]
            }
            Err(unknown) => unknown,
        }
    }

    /// One or two sentences for a person; `None` for a code that this version does not know.
    pub fn meaning(&self) -> Option<&'static str> {
        let line = self.line().ok()?;
        MEANINGS.split('\n').nth(line).map(str::trim_ascii_start)
    }
}

impl From<&str> for Reason {
    fn from(code: &str) -> Self {
        let known = Self::ALL.iter().find(|reason| reason.as_str() == code);
        known.cloned().unwrap_or_else(|| Self::Other(code.into()))
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}

/// The bare code. A derived one would put a second table of the names in the binary.
impl fmt::Debug for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// Alphabetical, so that the order of a listing does not depend on the order of the variants.
impl Ord for Reason {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.as_str().cmp(other.as_str())
    }
}

impl PartialOrd for Reason {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Reason {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|code| code.as_str().into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Every code that a release has given. Add to it with each release, and never take from it.
    const RELEASED: &str = "
        AboveMaximum AccountConflict AgentUnreachable AlreadyRunning AlreadyServing AmbiguousCluster
        AmbiguousMember ArchiveHasNoTop AsExpected AutoscaledByMagnum BackingOff BadAnnotation
        BadCommandOutput BadHash BadReply BadRoot BadUsage BelowMinimum BundleInvalid BundleMissing
        BundleNotUnpacked BundleReplayed BundleSignatureInvalid BundleUnsigned CallFailed Cancelled
        CannotPassFlag CaptureFailed CgroupDriverMismatch CgroupV1 ChangedByOther CheckFailed
        ClusterBusy ClusterDeleted ClusterNotReady CommandFailed CommandNotRun CommandTimedOut
        Conflict ContestedFile Converged Converging CpuCheckpointInvalid CriDisabled DrainBlocked
        DrainTimedOut DryRun EarlierResize EditUnsafe EvictionDefaultsLost ExtractFailed
        FileNotFound Forbidden GroupDeleted HardwareComplete HardwareShortfall HashMismatch
        ImagesHidden ImportReplacesTable Internal InvalidCertificate InvalidCloudConfig
        InvalidConfig InvalidHeatSettings InvalidInput InvalidJoin InvalidKubeconfig
        InvalidKubeletConfig InvalidName InvalidPluginName InvalidRequest InvalidState InvalidTree
        InvalidValue InvalidVersion InvalidYaml JoinFailed KeyTooNew KubeletNotJoined LayoutTooNew
        LeaseLost LeaveCompleted Leaving LineNotPlaced LinkLoop ListenFailed LogDriverMissing
        MagnumTooOld MalformedFile MarkerNotFound MasterGroup MaximumSet MemberFailed
        MemoryCheckpointInvalid MemoryErrors MisplacedKey MissingFile MisspelledKey ModuleFailed
        MountPointBusy MultipleErrors NeedsDrain NeverStarted NoAnswer NoCloud NoCriService
        NoEndpoint NoInventory NoKubeconfig NoPassYet NoProgress NoReport NoStates NoSuchGeneration
        NoValidHost NodeCurrent NodeNotReady NodeNotRegistered NodeRegistered NodeSilent NodeStale
        NotAMember NotAsDeclared NotFound NotManaged NotUtf8 NothingFound Observing ObsoleteKey
        OfflineRoot OptionSetTwice OrderExpired Overridden PackageFailed PackageNotFound
        ParentMissing PassCrashed PassNotRun PassRunning PassTimedOut PatternNotFound Paused
        PillarIncomplete ProgramMissing Progressing Queued QuotaExceeded QuotaUnknown RateLimited
        ReadFailed RefusedByProgram RemovalUnsupported RemovedFeatureGate RemovedFlag RepairSent
        RequestLost RequestRejected RequisiteFailed ReservationExceedsCapacity ReservationUnmet
        ReservedCpusOffline ResizeFailed ResizeRepeated ResizeSent Resized RollbackFailed RolledBack
        RulesSkipped RuntimeTypeMissing RuntimeUndefined ServerError ServerMissing ShuttingDown
        SocketNotServed SourceNotFound SourceUnverified Starting StateCorrupt StateFailed
        StateTooNew StateUnwritable StaticPolicyNeedsReservation SwapOn SysctlFailed SysctlUnknown
        SystemdFailed TemplateFailed TestFailed TooFewNamed TooManyImports TooManyOrders ToolFailed
        Unauthorized Unchanged Unhealthy UnitKeepsFailing UnitMasked UnitNotFound UnitStopped
        UnknownAccount UnknownCloud UnknownCluster UnknownFlag UnknownKey UnknownNodeGroup
        UnknownStatus Unreachable UnsafeArchive UnsafeResize UnsupportedTransport Waiting
        WebhookWithoutServer WillRetry WouldDeleteNodes WriteFailed WrongFileType WrongKind
        WrongType ZeroUnsupported
    ";

    #[test]
    fn no_released_code_has_gone() {
        for code in RELEASED.split_whitespace() {
            assert!(Reason::ALL.contains(&code.into()), "{code} has gone");
        }
    }

    #[test]
    fn a_known_code_survives_a_round_trip() {
        assert_eq!(json!(Reason::NeedsDrain), "NeedsDrain");

        for reason in Reason::ALL {
            let read: Reason = serde_json::from_value(json!(reason)).unwrap();
            assert_eq!(&read, reason);
        }
    }

    #[test]
    fn an_unknown_code_survives_a_round_trip_and_has_no_meaning() {
        for code in ["FromANewerRelease", "needsdrain", "Needs", ""] {
            let read: Reason = serde_json::from_value(json!(code)).unwrap();

            assert_eq!(read, Reason::Other(code.into()));
            assert_eq!(json!(read), code);
            assert_eq!(read.meaning(), None);
        }
    }

    #[test]
    fn every_meaning_is_one_or_two_whole_sentences() {
        for reason in Reason::ALL {
            let meaning = reason.meaning().unwrap();

            assert!(meaning.ends_with('.'), "{reason}: {meaning}");
            assert!(meaning.split(". ").count() <= 2, "{reason}: {meaning}");
        }
    }
}
