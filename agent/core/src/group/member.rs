//! One member of a group. Heat's status does not say whether a member has a machine, so it is
//! joined with what Nova and Kubernetes know; in doubt a member counts as alive.

use serde::Serialize;

use super::{Launch, MachineFacts, NodeHealth, NodeTemplate};
use crate::Reason;

/// How Nova, Cinder and Neutron word a refusal for quota, in lower case.
const QUOTA_WORDS: [&str; 6] = [
    "quota exceeded",
    "overquota",
    "over limit",
    "overlimit",
    "limitexceeded",
    "exceedsavailablequota",
];

/// A place in a node group, which may or may not have a server and a Node.
#[derive(Clone, Debug, Default)]
pub struct Member {
    /// What `nodes_to_remove` takes: the stack index, or under Cluster API the server's UUID.
    pub id: String,
    pub server_id: Option<String>,
    /// A server that Heat still names and Nova no longer has.
    pub lost_server_id: Option<String>,
    pub name: String,
    pub state: MemberState,
    pub problem: Option<MemberProblem>,
    /// Nothing on it can answer: its server is off, broken or gone.
    pub is_down: bool,
    /// Nova says that its server is switched off or gone, so it cannot be writing to a volume.
    pub is_off: bool,
    pub node: Option<MemberNode>,
    pub machine: MachineFacts,
}

/// Where a member is in its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MemberState {
    #[default]
    Running,
    /// It may be serving pods, so it is removed only on request; but it goes first.
    Degraded,
    Creating,
    Deleting,
    Failed,
    /// It was made, and neither Nova nor a Node says whether it runs. It counts as alive.
    Unknown,
}

/// What is wrong with a member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberProblem {
    pub cause: FailureCause,
    pub message: String,
    /// The member is known to have no machine.
    pub vacant: bool,
}

/// Why a member is not running as it should.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureCause {
    QuotaExceeded,
    NoValidHost,
    /// It got a server, which never became a good Node.
    JoinFailed,
    /// Its server was deleted behind Heat's back.
    ServerMissing,
    /// The stack failed before Heat came to it, or Cluster API never got a server for it.
    NeverStarted,
    Other,
}

/// A Nova server.
#[derive(Clone, Debug)]
pub struct Server {
    pub id: String,
    pub name: String,
    /// Nova's: `ACTIVE`, `BUILD`, `ERROR` and so on.
    pub status: String,
    pub is_deleting: bool,
    pub fault: String,
    pub launch: Launch,
}

/// What Nova knows of a member's server.
#[derive(Clone, Copy, Debug)]
pub enum ServerLookup<'a> {
    Server(&'a Server),
    /// Nova says that there is none.
    Nothing,
    /// Nova did not answer.
    Unknown,
}

/// A resource of the group's nested stack.
#[derive(Clone, Debug)]
pub struct StackMember<'a> {
    pub index: &'a str,
    pub name: String,
    pub status: &'a str,
    pub reason: &'a str,
    /// The server that `refs_map` gives.
    pub reference: Option<&'a str>,
    /// It is on Heat's list of removed indices.
    pub is_retired: bool,
    pub stack_is_busy: bool,
}

/// A member's Kubernetes Node.
#[derive(Clone, Debug, Default)]
pub struct MemberNode {
    pub name: String,
    pub is_ready: bool,
    /// `None` until an agent has published one.
    pub verdict: Option<JoinVerdict>,
    /// What another machine like this one would look like. Kept for a few nodes only.
    pub template: Option<Box<NodeTemplate>>,
    pub health: NodeHealth,
}

/// What a member's agent made of its hardware.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JoinVerdict {
    Joined,
    /// It joined with less than it should have.
    Short(String),
    /// It refused to join.
    Failed(String),
}

impl MemberState {
    /// Every state.
    pub const ALL: [Self; 6] = [
        Self::Running,
        Self::Degraded,
        Self::Creating,
        Self::Deleting,
        Self::Failed,
        Self::Unknown,
    ];

    /// As tables, JSON and metrics spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Degraded => "degraded",
            Self::Creating => "creating",
            Self::Deleting => "deleting",
            Self::Failed => "failed",
            Self::Unknown => "unknown",
        }
    }
}

impl FailureCause {
    /// The shortage that a message of the cloud speaks of.
    fn named_in(message: &str) -> Option<Self> {
        let message = message.to_ascii_lowercase();
        if message.contains("no valid host") {
            return Some(Self::NoValidHost);
        }

        let is_quota = QUOTA_WORDS.iter().any(|words| message.contains(words));
        is_quota.then_some(Self::QuotaExceeded)
    }

    /// The reason code that users see.
    pub fn code(self) -> Reason {
        match self {
            Self::QuotaExceeded => Reason::QuotaExceeded,
            Self::NoValidHost => Reason::NoValidHost,
            Self::JoinFailed => Reason::JoinFailed,
            Self::ServerMissing => Reason::ServerMissing,
            Self::NeverStarted => Reason::NeverStarted,
            Self::Other => Reason::MemberFailed,
        }
    }
}

impl StackMember<'_> {
    /// Heat never finished making it.
    fn was_never_made(&self) -> bool {
        matches!(self.status, "CREATE_FAILED" | "INIT_COMPLETE")
    }

    /// Whether it is known to have no machine.
    fn is_vacant(&self, lookup: ServerLookup<'_>) -> bool {
        match lookup {
            ServerLookup::Nothing => true,
            ServerLookup::Server(server) => self.was_never_made() && server.status == "ERROR",
            ServerLookup::Unknown => self.was_never_made() && self.reference.is_none(),
        }
    }

    fn condition(
        &self,
        server: Option<&Server>,
        vacant: bool,
    ) -> (MemberState, Option<MemberProblem>) {
        use FailureCause::{JoinFailed, NeverStarted, Other, ServerMissing};
        use MemberState::{Creating, Degraded, Deleting, Failed, Unknown};

        let status = self.status;
        let is_building = server.is_some_and(|server| server.status == "BUILD");
        let has_failed = status.ends_with("_FAILED");
        let told = format!("{} {}", self.reason, server.map_or("", |it| &it.fault));

        let (state, cause, message) = match status {
            "DELETE_FAILED" => (Deleting, Other, self.reason),
            _ if status == "DELETE_IN_PROGRESS" || self.is_retired => return (Deleting, None),
            "CREATE_IN_PROGRESS" => return (Creating, None),
            "INIT_COMPLETE" if self.stack_is_busy => return (Creating, None),
            "INIT_COMPLETE" if vacant => (Failed, NeverStarted, "the stack failed before it began"),
            _ if status.ends_with("_IN_PROGRESS") && (vacant || is_building) => {
                return (Creating, None);
            }
            "CREATE_FAILED" if server.is_some() && !vacant => (Failed, JoinFailed, &*told),
            _ if has_failed && (vacant || self.was_never_made()) => (Failed, Other, &*told),
            _ if has_failed => (Degraded, Other, &*told),
            _ if vacant => (Failed, ServerMissing, "Nova has no server for it"),
            _ => return server.map_or((Unknown, None), Server::condition),
        };

        let problem = MemberProblem {
            cause: FailureCause::named_in(message).unwrap_or(cause),
            message: message.trim().into(),
            vacant,
        };
        (state, Some(problem))
    }
}

impl Member {
    /// Joins a resource of Heat's with its server. `None` for one that is deleted but still listed.
    pub fn in_stack(entry: StackMember<'_>, lookup: ServerLookup<'_>) -> Option<Self> {
        if entry.status == "DELETE_COMPLETE" {
            return None;
        }

        let server = match lookup {
            ServerLookup::Server(server) => Some(server),
            ServerLookup::Nothing | ServerLookup::Unknown => None,
        };
        let (state, problem) = entry.condition(server, entry.is_vacant(lookup));
        let reference = entry.reference.map(str::to_owned);
        let mut member = Self {
            id: entry.index.to_owned(),
            name: entry.name,
            state,
            problem,
            ..Self::default()
        };

        match lookup {
            ServerLookup::Server(server) => {
                member.server_id = Some(server.id.clone());
                member.name = server.name.clone();
                member.is_down = server.is_down();
                member.is_off = server.is_off();
            }
            ServerLookup::Nothing => {
                member.lost_server_id = reference;
                member.is_down = true;
                member.is_off = true;
            }
            ServerLookup::Unknown => member.server_id = reference,
        }
        Some(member)
    }

    /// Under Cluster API a member is just its server.
    pub fn of_server(server: &Server) -> Self {
        let never_ran = server.launch == Launch::Never;
        let (state, problem) = match server.condition() {
            _ if server.is_deleting => (MemberState::Deleting, None),
            (_, Some(problem)) if never_ran || problem.cause != FailureCause::Other => {
                (MemberState::Failed, Some(problem))
            }
            condition => condition,
        };

        Self {
            id: server.id.clone(),
            server_id: Some(server.id.clone()),
            name: server.name.clone(),
            state,
            problem,
            is_down: server.is_down(),
            is_off: server.is_off(),
            machine: MachineFacts {
                launch: server.launch,
                ..MachineFacts::default()
            },
            ..Self::default()
        }
    }

    /// A Machine whose server Nova does not list. Until it has had one, it goes by its own name.
    pub fn of_machine(name: &str, server_id: Option<&str>) -> Self {
        Self {
            id: server_id.unwrap_or(name).to_owned(),
            server_id: server_id.map(str::to_owned),
            name: name.to_owned(),
            state: match server_id {
                Some(_) => MemberState::Unknown,
                None => MemberState::Creating,
            },
            ..Self::default()
        }
    }

    /// Takes in what its Node says. The autoscaler deletes a failed member undrained, so one with a
    /// ready Node is only degraded.
    pub fn attach(&mut self, node: MemberNode) {
        use FailureCause::{JoinFailed, Other};
        use MemberState::{Degraded, Failed, Running, Unknown};

        if self.state == Unknown {
            self.state = Running;
        }

        match (self.state, &node.verdict) {
            (Failed, _) if node.is_ready && !self.is_vacant() => self.state = Degraded,
            (Running, Some(JoinVerdict::Failed(why))) if node.is_ready => {
                self.demote(Degraded, JoinFailed, why)
            }
            (Running, Some(JoinVerdict::Failed(why))) => self.demote(Failed, JoinFailed, why),
            (Running, Some(JoinVerdict::Short(why))) => self.demote(Degraded, Other, why),
            (Running, _) if !node.is_ready => self.demote(Degraded, Other, "its Node is not ready"),
            _ => {}
        }
        self.node = Some(node);
    }

    fn demote(&mut self, state: MemberState, cause: FailureCause, message: &str) {
        self.state = state;
        self.problem = Some(MemberProblem {
            cause,
            message: message.into(),
            vacant: false,
        });
    }

    /// It failed, and is known to have no machine.
    pub fn is_vacant(&self) -> bool {
        self.state == MemberState::Failed
            && self.problem.as_ref().is_some_and(|problem| problem.vacant)
    }

    /// It is vacant and never had a server, so Heat's next update tries to build it.
    pub(super) fn was_never_built(&self) -> bool {
        self.is_vacant() && self.lost_server_id.is_none()
    }

    /// It is ordered, and no quota counts it yet.
    pub(super) fn awaits_server(&self) -> bool {
        self.state == MemberState::Creating && self.server_id.is_none()
    }

    /// It is being created or deleted.
    pub(super) fn is_moving(&self) -> bool {
        matches!(self.state, MemberState::Creating | MemberState::Deleting)
    }

    /// It may be serving pods.
    pub fn is_alive(&self) -> bool {
        matches!(
            self.state,
            MemberState::Running | MemberState::Degraded | MemberState::Unknown
        )
    }

    /// The cause of its problem, if it has one.
    pub fn cause(&self) -> Option<FailureCause> {
        self.problem.as_ref().map(|problem| problem.cause)
    }

    pub(super) fn verdict(&self) -> Option<&JoinVerdict> {
        self.node.as_ref()?.verdict.as_ref()
    }

    /// The id of its server, whether or not Nova still has that.
    pub fn known_server(&self) -> Option<&str> {
        self.server_id.as_deref().or(self.lost_server_id.as_deref())
    }

    /// The server in a provider ID, which may hold a region: `openstack://region/UUID`.
    pub fn server_in(provider_id: &str) -> Option<&str> {
        provider_id
            .strip_prefix("openstack://")?
            .rsplit('/')
            .next()
            .filter(|id| !id.is_empty())
    }

    pub(super) fn has_server(&self, id: &str) -> bool {
        self.known_server()
            .is_some_and(|known| known.eq_ignore_ascii_case(id))
    }

    /// Whether `text` is its stack index, server UUID, provider ID or node name.
    pub(super) fn answers_to(&self, text: &str) -> bool {
        self.id == text
            || self.has_server(Self::server_in(text).unwrap_or(text))
            || (!text.is_empty() && self.name.eq_ignore_ascii_case(text))
            || self.node.as_ref().is_some_and(|node| node.name == text)
    }
}

impl Server {
    fn is_off(&self) -> bool {
        matches!(&*self.status, "SHUTOFF" | "SHELVED" | "SHELVED_OFFLOADED")
    }

    fn is_down(&self) -> bool {
        matches!(
            &*self.status,
            "ERROR" | "SHUTOFF" | "PAUSED" | "SUSPENDED" | "SHELVED" | "SHELVED_OFFLOADED"
        )
    }

    fn condition(&self) -> (MemberState, Option<MemberProblem>) {
        if self.status == "BUILD" {
            return (MemberState::Creating, None);
        }
        if !self.is_down() {
            return (MemberState::Running, None);
        }

        let message = match self.fault.trim() {
            "" => format!("its server is {}", self.status),
            fault => format!("its server is {}: {fault}", self.status),
        };
        let problem = MemberProblem {
            cause: FailureCause::named_in(&message).unwrap_or(FailureCause::Other),
            message,
            vacant: false,
        };
        (MemberState::Degraded, Some(problem))
    }
}

#[cfg(test)]
mod tests {
    use super::MemberState::{Creating, Degraded, Failed, Running};
    use super::ServerLookup::{Nothing, Unknown};
    use super::*;

    fn server(status: &str) -> Server {
        Server {
            id: "u".into(),
            name: "w".into(),
            status: status.into(),
            is_deleting: false,
            fault: String::new(),
            launch: Launch::Unknown,
        }
    }

    /// The member's state, and whether it is vacant.
    fn judge(
        status: &str,
        reference: Option<&str>,
        lookup: ServerLookup<'_>,
        stack_is_busy: bool,
    ) -> (MemberState, bool) {
        let entry = StackMember {
            index: "0",
            name: String::new(),
            status,
            reason: "",
            reference,
            is_retired: false,
            stack_is_busy,
        };
        let member = Member::in_stack(entry, lookup).unwrap();
        (member.state, member.is_vacant())
    }

    #[test]
    fn a_server_that_is_down_is_described_with_the_fault_that_nova_gives() {
        let problem = |server: Server| server.condition().1.unwrap().message;
        assert_eq!(problem(server("SHUTOFF")), "its server is SHUTOFF");

        let unplaced = Server {
            fault: "No valid host was found. ".into(),
            ..server("ERROR")
        };
        assert_eq!(
            problem(unplaced),
            "its server is ERROR: No valid host was found."
        );
    }

    #[test]
    fn only_a_member_known_to_have_no_machine_is_vacant() {
        let active = ServerLookup::Server(&server("ACTIVE"));
        let broken = ServerLookup::Server(&server("ERROR"));
        let named = Some("u");
        let unknown = MemberState::Unknown;

        for (status, reference, lookup, is_busy, expected) in [
            ("UPDATE_COMPLETE", named, active, false, (Running, false)),
            ("UPDATE_IN_PROGRESS", named, active, true, (Running, false)),
            ("UPDATE_FAILED", named, active, false, (Degraded, false)),
            ("UPDATE_FAILED", None, Unknown, false, (Degraded, false)),
            ("UPDATE_COMPLETE", named, broken, false, (Degraded, false)),
            ("CREATE_COMPLETE", named, Unknown, false, (unknown, false)),
            ("CREATE_COMPLETE", named, Nothing, false, (Failed, true)),
            ("CREATE_FAILED", named, active, false, (Failed, false)),
            ("CREATE_FAILED", named, Unknown, false, (Failed, false)),
            ("CREATE_FAILED", named, broken, false, (Failed, true)),
            ("CREATE_FAILED", None, Nothing, false, (Failed, true)),
            ("INIT_COMPLETE", None, Nothing, false, (Failed, true)),
            ("INIT_COMPLETE", None, Nothing, true, (Creating, false)),
        ] {
            let found = judge(status, reference, lookup, is_busy);
            assert_eq!(found, expected, "{status} {reference:?} {lookup:?}");
        }
    }
}
