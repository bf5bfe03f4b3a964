use crate::support::{json, plimsoll};

#[test]
fn bad_usage_exits_1_with_an_error_document() {
    let (exit, document) = json(plimsoll().arg("no-such-command"));
    assert_eq!((exit, &document["error"]["reason"]), (1, &"BadUsage".into()));
}
