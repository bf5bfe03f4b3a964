//! One member of a group. Heat's status does not say whether a member has a machine, so it is
//! joined with what Nova and Kubernetes know; in doubt a member counts as alive.

use crate::Reason;
use serde::Serialize;

use super::Template;

#[derive(Clone, Debug, Default)]
pub struct Member {
    /// What `nodes_to_remove` takes: the stack index, or under Cluster API the server's UUID.
    pub id: String,
    pub server_id: Option<String>,
    /// A server that Heat still names and Nova no longer has.
    pub lost_server_id: Option<String>,
    pub name: String,
    pub state: State,
    pub problem: Option<Problem>,
    /// Nothing on it can answer: its server is off, broken or gone.
    pub is_down: bool,
    pub node: Option<Node>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Running,
    /// It may be serving pods, so it is removed only on request; but it goes first.
    Degraded,
    Creating,
    Deleting,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub cause: Cause,
    pub message: String,
    /// The member is known to have no machine.
    pub vacant: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    QuotaExceeded,
    NoValidHost,
    JoinFailed,
    ServerMissing,
    NeverStarted,
    Other,
}

#[derive(Clone, Debug)]
pub struct Server {
    pub id: String,
    pub name: String,
    /// Nova's: `ACTIVE`, `BUILD`, `ERROR` and so on.
    pub status: String,
    pub is_deleting: bool,
    pub fault: String,
}

/// What Nova knows of a member's server.
#[derive(Clone, Copy, Debug)]
pub enum Found<'a> {
    Server(&'a Server),
    Nothing,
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

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub is_ready: bool,
    /// `None` until an agent has published one.
    pub verdict: Option<Verdict>,
    /// What another machine like this one would look like. Kept for a few nodes only.
    pub template: Option<Box<Template>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Joined,
    Short(String),
    Failed(String),
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Degraded => "degraded",
            Self::Creating => "creating",
            Self::Deleting => "deleting",
            Self::Failed => "failed",
        }
    }
}

impl Cause {
    fn of(message: &str) -> Option<Self> {
        let message = message.to_ascii_lowercase();
        let quota = [
            "quota exceeded",
            "overquota",
            "over limit",
            "overlimit",
            "limitexceeded",
            "exceedsavailablequota",
        ];
        if message.contains("no valid host") {
            Some(Self::NoValidHost)
        } else {
            quota
                .iter()
                .any(|sign| message.contains(sign))
                .then_some(Self::QuotaExceeded)
        }
    }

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

impl Member {
    /// `None` for one that is deleted but still listed.
    pub fn in_stack(entry: StackMember<'_>, found: Found<'_>) -> Option<Self> {
        let StackMember {
            status,
            reason,
            reference,
            ..
        } = entry;
        let server = if let Found::Server(server) = found {
            Some(server)
        } else {
            None
        };
        let nova = server.map_or("", |server| server.status.as_str());
        let is_gone = matches!(found, Found::Nothing);
        let never_made = matches!(status, "CREATE_FAILED" | "INIT_COMPLETE");
        let vacant = is_gone
            || (never_made && (nova == "ERROR" || (server.is_none() && reference.is_none())));
        let told = format!("{reason} {}", server.map_or("", |server| &server.fault));
        let problem = |otherwise, message: &str| {
            Some(Problem {
                cause: Cause::of(message).unwrap_or(otherwise),
                message: message.trim().into(),
                vacant,
            })
        };
        let (state, problem) = match status {
            "DELETE_COMPLETE" => return None,
            "DELETE_FAILED" => (State::Deleting, problem(Cause::Other, reason)),
            _ if status == "DELETE_IN_PROGRESS" || entry.is_retired => (State::Deleting, None),
            "CREATE_IN_PROGRESS" => (State::Creating, None),
            "INIT_COMPLETE" if entry.stack_is_busy => (State::Creating, None),
            "INIT_COMPLETE" if vacant => (
                State::Failed,
                problem(Cause::NeverStarted, "the stack failed before it began"),
            ),
            _ if status.ends_with("_IN_PROGRESS") && (vacant || nova == "BUILD") => {
                (State::Creating, None)
            }
            "CREATE_FAILED" if server.is_some() && !vacant => {
                (State::Failed, problem(Cause::JoinFailed, &told))
            }
            _ if status.ends_with("_FAILED") && (vacant || never_made) => {
                (State::Failed, problem(Cause::Other, &told))
            }
            _ if status.ends_with("_FAILED") => (State::Degraded, problem(Cause::Other, &told)),
            _ if vacant => (
                State::Failed,
                problem(Cause::ServerMissing, "Nova has no server for it"),
            ),
            _ => server.map_or((State::Running, None), Server::condition),
        };
        let named = reference.map(str::to_owned);
        Some(Self {
            id: entry.index.to_owned(),
            server_id: server
                .map(|server| server.id.clone())
                .or(named.clone().filter(|_| !is_gone)),
            lost_server_id: named.filter(|_| is_gone),
            name: server.map_or(entry.name, |server| server.name.clone()),
            state,
            problem,
            is_down: is_gone || server.is_some_and(Server::is_down),
            node: None,
        })
    }

    /// Under Cluster API a member is just its server.
    pub fn of_server(server: &Server) -> Self {
        let (state, problem) = match server.condition() {
            _ if server.is_deleting => (State::Deleting, None),
            (_, Some(problem)) if problem.cause != Cause::Other => (State::Failed, Some(problem)),
            condition => condition,
        };
        let (id, name) = (server.id.clone(), server.name.clone());
        Self {
            server_id: Some(id.clone()),
            id,
            name,
            state,
            problem,
            is_down: server.is_down(),
            ..Self::default()
        }
    }

    /// The autoscaler deletes a failed member undrained, so one with a ready Node is only degraded.
    pub fn attach(&mut self, node: Node) {
        let problem = |cause, message: &str| {
            Some(Problem {
                cause,
                message: message.into(),
                vacant: false,
            })
        };
        match (self.state, &node.verdict) {
            (State::Failed, _) if node.is_ready && !self.is_vacant() => {
                self.state = State::Degraded
            }
            (State::Running, Some(Verdict::Failed(why))) => {
                self.state = if node.is_ready {
                    State::Degraded
                } else {
                    State::Failed
                };
                self.problem = problem(Cause::JoinFailed, why);
            }
            (State::Running, Some(Verdict::Short(why))) => {
                (self.state, self.problem) = (State::Degraded, problem(Cause::Other, why));
            }
            (State::Running, _) if !node.is_ready => {
                (self.state, self.problem) = (
                    State::Degraded,
                    problem(Cause::Other, "its Node is not ready"),
                );
            }
            _ => {}
        }
        self.node = Some(node);
    }

    pub fn is_vacant(&self) -> bool {
        self.state == State::Failed && self.problem.as_ref().is_some_and(|problem| problem.vacant)
    }

    pub fn is_alive(&self) -> bool {
        matches!(self.state, State::Running | State::Degraded)
    }

    pub fn cause(&self) -> Option<Cause> {
        self.problem.as_ref().map(|problem| problem.cause)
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
        [&self.server_id, &self.lost_server_id]
            .into_iter()
            .flatten()
            .any(|known| known.eq_ignore_ascii_case(id))
    }

    pub(super) fn answers_to(&self, text: &str) -> bool {
        self.id == text
            || self.has_server(Self::server_in(text).unwrap_or(text))
            || (!text.is_empty() && self.name.eq_ignore_ascii_case(text))
            || self.node.as_ref().is_some_and(|node| node.name == text)
    }
}

impl Server {
    fn is_down(&self) -> bool {
        matches!(
            &*self.status,
            "ERROR" | "SHUTOFF" | "PAUSED" | "SUSPENDED" | "SHELVED" | "SHELVED_OFFLOADED"
        )
    }

    fn condition(&self) -> (State, Option<Problem>) {
        if !self.is_down() {
            return (
                if self.status == "BUILD" {
                    State::Creating
                } else {
                    State::Running
                },
                None,
            );
        }
        let message = format!("its server is {} {}", self.status, self.fault)
            .trim_end()
            .to_owned();
        (
            State::Degraded,
            Some(Problem {
                cause: Cause::of(&message).unwrap_or(Cause::Other),
                message,
                vacant: false,
            }),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_member_known_to_have_no_machine_is_vacant() {
        let server = |status: &str| Server {
            id: "u".into(),
            name: "w".into(),
            status: status.into(),
            is_deleting: false,
            fault: String::new(),
        };
        let (active, broken) = (server("ACTIVE"), server("ERROR"));
        for (status, reference, found, busy, expected) in [
            (
                "UPDATE_COMPLETE",
                Some("u"),
                Found::Server(&active),
                false,
                (State::Running, false),
            ),
            (
                "UPDATE_IN_PROGRESS",
                Some("u"),
                Found::Server(&active),
                true,
                (State::Running, false),
            ),
            (
                "UPDATE_FAILED",
                Some("u"),
                Found::Server(&active),
                false,
                (State::Degraded, false),
            ),
            (
                "UPDATE_FAILED",
                None,
                Found::Unknown,
                false,
                (State::Degraded, false),
            ),
            (
                "UPDATE_COMPLETE",
                Some("u"),
                Found::Server(&broken),
                false,
                (State::Degraded, false),
            ),
            (
                "CREATE_COMPLETE",
                Some("u"),
                Found::Unknown,
                false,
                (State::Running, false),
            ),
            (
                "CREATE_COMPLETE",
                Some("u"),
                Found::Nothing,
                false,
                (State::Failed, true),
            ),
            (
                "CREATE_FAILED",
                Some("u"),
                Found::Server(&active),
                false,
                (State::Failed, false),
            ),
            (
                "CREATE_FAILED",
                Some("u"),
                Found::Unknown,
                false,
                (State::Failed, false),
            ),
            (
                "CREATE_FAILED",
                Some("u"),
                Found::Server(&broken),
                false,
                (State::Failed, true),
            ),
            (
                "CREATE_FAILED",
                None,
                Found::Nothing,
                false,
                (State::Failed, true),
            ),
            (
                "INIT_COMPLETE",
                None,
                Found::Nothing,
                false,
                (State::Failed, true),
            ),
            (
                "INIT_COMPLETE",
                None,
                Found::Nothing,
                true,
                (State::Creating, false),
            ),
        ] {
            let name = String::new();
            let entry = StackMember {
                index: "0",
                name,
                status,
                reason: "",
                reference,
                is_retired: false,
                stack_is_busy: busy,
            };
            let member = Member::in_stack(entry, found).unwrap();
            assert_eq!(
                (member.state, member.is_vacant()),
                expected,
                "{status} {reference:?} {found:?}"
            );
        }
    }
}
