//! What came of a step's action. A command and the controller may share the record, so by the time
//! that an answer is noted the record may be about something else.

use jiff::Timestamp;

use super::{ClusterRecord, SendFailure, Victim};
use crate::Failure;

/// The answer to a [`ControllerAction`](super::ControllerAction), where it belongs in the record.
pub enum ActionAnswer {
    /// Magnum did not accept the resize.
    NotAccepted { group: String, error: SendFailure },
    /// With the pods that are still in the way.
    Drained { obstacles: Vec<String> },
    /// The member's Node has its cordon.
    Cordoned { group: String, member: Victim },
}

impl ActionAnswer {
    /// Whether a drain has finished, so that the next step has something to send.
    pub fn is_drained(&self) -> bool {
        matches!(self, Self::Drained { obstacles } if obstacles.is_empty())
    }

    /// Fails if the action did.
    pub fn into_result(self) -> Result<(), Failure> {
        match self {
            Self::NotAccepted { group, error } => Err(error.cannot("resize", &group)),
            Self::Drained { .. } | Self::Cordoned { .. } => Ok(()),
        }
    }
}

impl ClusterRecord {
    /// `asked` is the record as the step left it. An answer that another writer has overtaken since
    /// is dropped, and the next step asks again if it needs to.
    pub fn note_answer(&mut self, answer: &ActionAnswer, asked: &Self, now: Timestamp) {
        match answer {
            ActionAnswer::NotAccepted { error, .. } if self.has_request_of(asked) => {
                self.send_failed(error);
            }
            // Any write may have been for a new cordon, before which pods may have come back.
            ActionAnswer::Drained { obstacles } if self == asked => {
                self.repair_drained(obstacles, now);
            }
            ActionAnswer::Cordoned { group, member } => self.repairs.cordoned(group, member),
            ActionAnswer::NotAccepted { .. } | ActionAnswer::Drained { .. } => {}
        }
    }

    /// A retraction leaves the serial as it is, so the requests are compared too.
    fn has_request_of(&self, asked: &Self) -> bool {
        let mut both = self.intent.iter().zip(&asked.intent);
        self.serial == asked.serial && both.any(|(now, then)| now.is_copy_of(then))
    }
}
