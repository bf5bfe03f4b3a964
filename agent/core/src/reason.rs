//! The reason codes. Programs match on their names, so a name never changes and never goes away.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

macro_rules! reasons {
    ($($name:ident,)*) => {
        /// Why something failed, or what state it is in, as one CamelCase word.
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub enum Reason {
            $($name,)*
            /// A code that only a newer plimsoll knows, kept as it came.
            Other(Box<str>),
        }

        impl Reason {
            /// Every code that this version knows.
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            /// The code as JSON, metrics and Nodes spell it.
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$name => stringify!($name),)*
                    Self::Other(code) => code,
                }
            }
        }
    };
}

reasons! {
    AboveMaximum,
    AccountConflict,
    AgentUnreachable,
    AlreadyRunning,
    AlreadyServing,
    AmbiguousCluster,
    AmbiguousMember,
    ArchiveHasNoTop,
    AsExpected,
    AutoscaledByMagnum,
    BackingOff,
    BadAnnotation,
    BadCommandOutput,
    BadHash,
    BadReply,
    BadRoot,
    BadUsage,
    BelowMinimum,
    BundleInvalid,
    BundleMissing,
    BundleNotUnpacked,
    BundleReplayed,
    BundleSignatureInvalid,
    BundleUnsigned,
    CallFailed,
    Cancelled,
    CannotPassFlag,
    CapacityStale,
    CaptureFailed,
    CgroupDriverMismatch,
    CgroupV1,
    ChangedByOther,
    CheckFailed,
    ClusterBusy,
    ClusterDeleted,
    ClusterNotReady,
    CommandFailed,
    CommandNotRun,
    CommandTimedOut,
    Conflict,
    ContestedFile,
    Converged,
    Converging,
    CpuCheckpointInvalid,
    CriDisabled,
    DrainBlocked,
    DrainTimedOut,
    DryRun,
    EarlierResize,
    EditUnsafe,
    EvictionDefaultsLost,
    ExtractFailed,
    FileNotFound,
    Forbidden,
    GroupDeleted,
    HardwareComplete,
    HardwareShortfall,
    HashMismatch,
    ImagesHidden,
    ImportReplacesTable,
    Internal,
    InvalidCertificate,
    InvalidCloudConfig,
    InvalidConfig,
    InvalidHeatSettings,
    InvalidInput,
    InvalidJoin,
    InvalidKubeconfig,
    InvalidKubeletConfig,
    InvalidName,
    InvalidPluginName,
    InvalidRequest,
    InvalidState,
    InvalidTree,
    InvalidValue,
    InvalidVersion,
    InvalidYaml,
    JoinFailed,
    KeyTooNew,
    KubeletNotJoined,
    LayoutTooNew,
    LeaseLost,
    LeaveCompleted,
    Leaving,
    LineNotPlaced,
    LinkLoop,
    ListenFailed,
    LogDriverMissing,
    MagnumTooOld,
    MalformedFile,
    MarkerNotFound,
    MasterGroup,
    MaximumSet,
    MemberFailed,
    MemoryCheckpointInvalid,
    MemoryErrors,
    MisplacedKey,
    MissingFile,
    MisspelledKey,
    ModuleFailed,
    MountPointBusy,
    MultipleErrors,
    NeedsDrain,
    NeverStarted,
    NoAnswer,
    NoCloud,
    NoCriService,
    NoEndpoint,
    NoInventory,
    NoKubeconfig,
    NoPassYet,
    NoProgress,
    NoReport,
    NoStates,
    NoSuchGeneration,
    NoValidHost,
    NodeCurrent,
    NodeNotReady,
    NodeNotRegistered,
    NodeRegistered,
    NodeSilent,
    NodeStale,
    NotAMember,
    NotAsDeclared,
    NotFound,
    NotManaged,
    NotUtf8,
    NothingFound,
    Observing,
    ObsoleteKey,
    OfflineRoot,
    OptionSetTwice,
    OrderExpired,
    Overridden,
    PackageFailed,
    PackageNotFound,
    ParentMissing,
    PassCrashed,
    PassNotRun,
    PassRunning,
    PassTimedOut,
    PatternNotFound,
    Paused,
    PillarIncomplete,
    ProgramMissing,
    Queued,
    QuotaExceeded,
    QuotaUnknown,
    RateLimited,
    ReadFailed,
    RefusedByProgram,
    RemovalUnsupported,
    RemovedFeatureGate,
    RemovedFlag,
    RepairSent,
    RequestLost,
    RequestRejected,
    RequisiteFailed,
    ReservationExceedsCapacity,
    ReservationUnmet,
    ReservedCpusOffline,
    ResizeFailed,
    ResizeRepeated,
    ResizeSent,
    Resized,
    RollbackFailed,
    RolledBack,
    RulesSkipped,
    RuntimeTypeMissing,
    RuntimeUndefined,
    ServerError,
    ServerMissing,
    ShuttingDown,
    SocketNotServed,
    SourceNotFound,
    SourceUnverified,
    Starting,
    StateCorrupt,
    StateFailed,
    StateTooNew,
    StateUnwritable,
    StaticPolicyNeedsReservation,
    SwapOn,
    SysctlFailed,
    SysctlUnknown,
    SystemdFailed,
    TemplateFailed,
    TestFailed,
    TooFewNamed,
    TooManyImports,
    TooManyOrders,
    ToolFailed,
    Unauthorized,
    Unchanged,
    Unhealthy,
    UnitFailed,
    UnitKeepsFailing,
    UnitMasked,
    UnitNotFound,
    UnitStopped,
    UnknownAccount,
    UnknownCloud,
    UnknownCluster,
    UnknownFlag,
    UnknownKey,
    UnknownNodeGroup,
    UnknownStatus,
    Unreachable,
    UnsafeArchive,
    UnsafeResize,
    UnsupportedTransport,
    Waiting,
    WebhookWithoutServer,
    WillRetry,
    WouldDeleteNodes,
    WriteFailed,
    WrongFileType,
    WrongKind,
    WrongType,
    ZeroUnsupported,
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
