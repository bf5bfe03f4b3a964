use crate::Reason;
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
    let text = "# head\nmaxPods: 110  # why\nclusterDNS:\n- 10.0.0.1\n# about auth\nauth:\n    x: 'yes'\n    gone: 1\nflow: {a: 1}\n";
    let result = edited(Format::Yaml, text, |value| {
        (value["maxPods"], value["clusterDNS"], value["flow"]["b"]) =
            (30.into(), json!(["::1"]), "1".into());
        value["auth"] = json!({"x": "yes", "new": {"on": false}});
    });
    let expected = "# head\nmaxPods: 30  # why\nclusterDNS:\n  - \"::1\"\n# about auth\nauth:\n    x: 'yes'\n    new:\n      \"on\": false\nflow:\n  a: 1\n  b: \"1\"\n";
    assert_eq!(result.unwrap(), expected);
}

#[test]
fn line_ends_are_kept() {
    assert_eq!(
        edited(Format::Yaml, "a: 1\rb: 2", |value| value["b"] = 3.into()).unwrap(),
        "a: 1\nb: 3\n"
    );
    assert_eq!(
        edited(Format::Yaml, "a: 1\r\nb: 2", |value| value["c"] = 3.into()).unwrap(),
        "a: 1\r\nb: 2\r\nc: 3\r\n"
    );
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
    let text = "# head\nversion = 2 # why\n\n[plugins.\"a.b\"]\noptions = { x = false }\n";
    let result = edited(Format::Toml, text, |value| {
        (value["version"], value["plugins"]["a.b"]["options"]["x"]) = (3.into(), true.into());
        value["plugins"]["c.d"] = json!({"e": {"f": ["g"]}});
    });
    let expected = "# head\nversion = 3 # why\n\n[plugins.\"a.b\"]\noptions = { x = true }\n\n[plugins.\"c.d\".e]\nf = [\"g\"]\n";
    assert_eq!(result.unwrap(), expected);
}

#[test]
fn a_syntax_error_names_its_line() {
    for (format, text) in [
        (Format::Json, "{\n\"debug\": true,}"),
        (Format::Toml, "a = 1\na = 2"),
        (Format::Yaml, "a: 1\nb: c: d"),
    ] {
        assert_eq!(
            Document::parse(Path::new("/file"), format, text)
                .unwrap_err()
                .line,
            Some(2),
            "{text}"
        );
    }
}

fn tables() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        any::<bool>().prop_map(Value::from),
        (0..99).prop_map(Value::from),
        "[a1 :#'\"\né-]{0,4}|yes|1e3".prop_map(Value::from)
    ];
    let table = |inner| {
        prop::collection::btree_map("[abn]|a\\.b", inner, 0..4)
            .prop_map(|entries| entries.into_iter().collect())
    };
    let value = leaf.prop_recursive(3, 12, 3, move |inner| {
        prop_oneof![
            table(inner.clone()),
            prop::collection::vec(inner, 0..3).prop_map(Value::from)
        ]
    });
    table(value.boxed())
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn any_table_can_be_edited_into_any_other(first in tables(), second in tables()) {
        for format in [Format::Yaml, Format::Json, Format::Toml] {
            let text = edited(format, "", |value| *value = first.clone()).unwrap();
            let text = edited(format, &text, |value| *value = second.clone()).unwrap();
            prop_assert_eq!(&Document::parse(Path::new("/file"), format, &text).unwrap().value, &second);
        }
    }
}
