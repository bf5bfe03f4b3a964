//! An edit changes the keys that it is asked to, and no other byte.

use proptest::prelude::*;
use serde_json::json;

use super::*;

fn edited(format: Format, text: &str, change: impl FnOnce(&mut Value)) -> Result<String, Failure> {
    let document = Document::parse(Path::new("/file"), format, text).unwrap();
    let mut wanted = document.value.clone();
    change(&mut wanted);
    document.rewritten(&wanted)
}

#[test]
fn yaml_keeps_comments_order_and_spelling() {
    let text = "\
# head
maxPods: 110  # why
clusterDNS:
- 10.0.0.1
# about auth
auth:
    x: 'yes'
    gone: 1
flow: {a: 1}
";

    let result = edited(Format::Yaml, text, |value| {
        value["maxPods"] = 30.into();
        value["clusterDNS"] = json!(["::1"]);
        value["flow"]["b"] = "1".into();
        value["auth"] = json!({"x": "yes", "new": {"on": false}});
    });

    let expected = r#"# head
maxPods: 30  # why
clusterDNS:
  - "::1"
# about auth
auth:
    x: 'yes'
    new:
      "on": false
flow:
  a: 1
  b: "1"
"#;
    assert_eq!(result.unwrap(), expected);
}

#[test]
fn line_ends_are_kept() {
    let old_mac = edited(Format::Yaml, "a: 1\rb: 2", |value| value["b"] = 3.into());
    assert_eq!(old_mac.unwrap(), "a: 1\nb: 3\n");

    let windows = edited(Format::Yaml, "a: 1\r\nb: 2", |value| value["c"] = 3.into());
    assert_eq!(windows.unwrap(), "a: 1\r\nb: 2\r\nc: 3\r\n");
}

#[test]
fn an_edit_that_an_alias_would_spread_is_refused() {
    let result = edited(Format::Yaml, "a: &shared\n  x: 1\nb: *shared\n", |value| {
        value["a"]["x"] = 2.into()
    });
    assert_eq!(result.unwrap_err().reason, Reason::EditUnsafe);
}

#[test]
fn toml_keeps_comments_and_inline_tables() {
    let text = r#"# head
version = 2 # why

[plugins."a.b"]
options = { x = false }
"#;

    let result = edited(Format::Toml, text, |value| {
        value["version"] = 3.into();
        value["plugins"]["a.b"]["options"]["x"] = true.into();
        value["plugins"]["c.d"] = json!({"e": {"f": ["g"]}});
    });

    let expected = r#"# head
version = 3 # why

[plugins."a.b"]
options = { x = true }

[plugins."c.d".e]
f = ["g"]
"#;
    assert_eq!(result.unwrap(), expected);
}

#[test]
fn a_syntax_error_names_its_line() {
    for (format, text) in [
        (Format::Json, "{\n\"debug\": true,}"),
        (Format::Toml, "a = 1\na = 2"),
        (Format::Yaml, "a: 1\nb: c: d"),
    ] {
        let finding = Document::parse(Path::new("/file"), format, text).unwrap_err();
        assert_eq!(finding.line, Some(2), "{text}");
    }
}

fn table_of(values: BoxedStrategy<Value>) -> impl Strategy<Value = Value> {
    prop::collection::btree_map("[abn]|a\\.b", values, 0..4)
        .prop_map(|entries| entries.into_iter().collect())
}

/// Small nested tables, whose text is hard to quote.
fn tables() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        any::<bool>().prop_map(Value::from),
        (0..99).prop_map(Value::from),
        "[a1 :#'\"\né-]{0,4}|yes|1e3".prop_map(Value::from)
    ];
    let value = leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            table_of(inner.clone()),
            prop::collection::vec(inner, 0..3).prop_map(Value::from)
        ]
    });
    table_of(value.boxed())
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn any_table_can_be_edited_into_any_other(first in tables(), second in tables()) {
        for format in [Format::Yaml, Format::Json, Format::Toml] {
            let text = edited(format, "", |value| *value = first.clone()).unwrap();
            let text = edited(format, &text, |value| *value = second.clone()).unwrap();

            let read_back = Document::parse(Path::new("/file"), format, &text).unwrap();
            prop_assert_eq!(&read_back.value, &second);
        }
    }
}

#[test]
fn a_file_in_braces_keeps_its_style_and_its_comments() {
    let text = r#"---
# head
{
  kind: "a, \"b\" }", # why
  maxPods: 3,
  gone: [1, {a: 'it''s }'}],
  inner: {a: 1},
  empty: {},
  last: true # no comma
}
"#;

    let result = edited(Format::Yaml, text, |value| {
        value["kind"] = "c".into();
        value["maxPods"] = 9.into();
        value.as_object_mut().unwrap().shift_remove("gone");
        value["inner"]["b"] = json!(["x"]);
        value["empty"]["on"] = "1".into();
        value["new"] = json!({"a": 1});
    });

    let expected = r#"---
# head
{
  kind: "c", # why
  maxPods: 9,
  inner: {a: 1, b: ["x"]},
  empty: {"on": "1"},
  last: true, # no comma
  new: {"a":1},
}
"#;
    assert_eq!(result.unwrap(), expected);
}

#[test]
fn what_yaml_1_1_takes_for_a_line_break_is_escaped() {
    let result = edited(Format::Yaml, "", |value| {
        value["a\u{2028}"] = json!(["b\u{85}\u{7f}é"]);
    });
    assert_eq!(result.unwrap(), "\"a\\u2028\":\n  - \"b\\u0085\\u007fé\"\n");
}
