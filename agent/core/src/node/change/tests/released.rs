//! The node's record, as the release of format 1 wrote it.

use serde_json::{Value, json};

use crate::node::change::record::NodeRecord;

macro_rules! stored {
    ($moment:literal) => {
        include_str!(concat!(
            "../../../../../../tests/fixtures/format-1/node/",
            $moment,
            "/var/lib/plimsoll/node.json"
        ))
    };
}

/// The command line shows most of it, but not all that an interrupted change needs to be undone.
#[test]
fn no_field_is_lost_between_reading_and_writing() {
    for text in [
        stored!("interrupted"),
        stored!("rolled-back"),
        stored!("waiting"),
    ] {
        let stored: Value = serde_json::from_str(text).unwrap();

        let record: NodeRecord = serde_json::from_value(stored["record"].clone()).unwrap();

        assert_eq!(json!(record), stored["record"]);
    }
}
