//! What Salt prints is checked by the recorded cases in `tests/trees`. These are about bad
//! templates.

use proptest::prelude::*;

use super::*;
use crate::python::{Dict, work};

/// Every template includes itself.
struct Mirror;

impl TemplateHost for Mirror {
    fn template(&mut self, path: &str) -> Result<Option<Rc<Template>>> {
        Ok(Some(parse(path.into(), "{% include 'again' %}")?.into()))
    }

    fn variable(&mut self, _: &str) -> Option<Value> {
        None
    }

    fn has_function(&self, _: &str) -> bool {
        false
    }

    fn call(&mut self, _: &str, _: CallArgs) -> Result<Value> {
        Ok(Value::None)
    }

    fn refuse(&mut self, _: Error) {}
}

fn rendered(source: &str) -> Result<RenderedText> {
    render(
        &parse("a.sls".into(), source)?,
        Dict::default(),
        &mut Mirror,
    )
}

/// The error of a template that must fail.
fn complaint(source: &str) -> String {
    let source = source.to_owned();

    // The limits are set for the main thread's stack.
    let thread = std::thread::Builder::new().stack_size(8 << 20);
    thread
        .spawn(move || rendered(&source).err().unwrap().to_string())
        .unwrap()
        .join()
        .unwrap()
}

#[test]
fn an_error_names_its_line() {
    assert_eq!(
        complaint("a\r\n{# b\r\n#}{{ c }}"),
        "a.sls:3: `c` is undefined"
    );
    assert_eq!(
        complaint("\n{% if 1 %}\n"),
        "a.sls:2: this block is never closed; add `{% endif %}`"
    );
    assert_eq!(
        complaint("{% macro m() %}\n{{ 1 + '' }}{% endmacro %}\n{{ m() }}"),
        "a.sls:2: `+` cannot join an integer and text"
    );
}

#[test]
fn a_break_with_no_loop_to_leave_does_not_drop_the_rest() {
    for source in [
        "{% if 1 %}{% break %}{% endif %}rest",
        "{% for x in [] %}{% else %}{% continue %}{% endfor %}",
        "{% for x in [1] %}{% set y %}{% break %}{% endset %}{% endfor %}",
        "{% for x in [1] %}{% macro m() %}{% break %}{% endmacro %}{% endfor %}",
    ] {
        assert!(complaint(source).contains("must be in a `for`"), "{source}");
    }

    assert!(complaint("{{ 'a: 1\\n: 2'|load_yaml }}").contains("line 2: a key is missing"));
}

#[test]
fn each_line_of_output_knows_the_line_that_made_it() {
    let out =
        rendered("{% for n in [1, 2] -%}\nx{{ n }}:\n  {{ 'a\\nb' }}\n{% endfor -%}\nend").unwrap();

    let sources: Vec<_> = (1..=7).map(|line| out.source_line(line)).collect();
    assert_eq!(sources, [2, 3, 3, 2, 3, 3, 5]);
}

/// A template that feeds a value to `step` again and again.
fn doubled(start: &str, step: &str) -> String {
    format!(
        "{{% set n = namespace(v={start}) %}}{{% for _ in range(999) %}}{{% set n.v = {step} %}}{{% endfor %}}"
    )
}

#[test]
fn what_would_never_end_or_fill_memory_is_refused() {
    for source in [
        "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}".to_owned(),
        "{% include 'again' %}".to_owned(),
        "{{ 'a' * 99999999999 }}".to_owned(),
        "{{ range(99999999999) }}".to_owned(),
        format!("{{{{ {}1{} }}}}", "(".repeat(9999), ")".repeat(9999)),
        format!("{{{{ 1{} }}}}", " + 1".repeat(9999)),
        "{% if 1 %}".repeat(9999),
        doubled("'a'", "n.v ~ n.v"),
        doubled("[]", "[n.v]"),
    ] {
        assert!(complaint(&source).contains("limit"), "{source:.60}");
    }

    assert!(complaint("{% set l = [] %}{% do l.append([l]) %}").contains("cannot contain itself"));
}

#[test]
fn an_integer_past_64_bits_is_never_cut_short() {
    for source in [
        "'18446744073709551615'|int",
        "1e20|to_num",
        "'%d' % 1e20",
        "'8Z'|human_to_bytes",
        "'::/64'|network_size",
    ] {
        assert!(
            complaint(&format!("{{{{ {source} }}}}")).contains("does not fit in 64 bits"),
            "{source}"
        );
    }

    assert_eq!(
        rendered("{{ '18446744073709551615'|load_json }}")
            .unwrap()
            .text,
        "18446744073709551615"
    );
}

/// Fragments that random templates are put together from.
const PIECES: [&str; 44] = [
    "{{",
    "}}",
    "{%",
    "%}",
    "{#",
    "-",
    "+",
    "%",
    "**",
    "//",
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    ",",
    ":",
    ".",
    "|",
    "'",
    "\\",
    "é",
    "\n",
    " 0 ",
    "9223372036854775807",
    "1e999",
    "'%5.2f{0}'",
    "'é'",
    "[1,'a']",
    " if ",
    " in ",
    " is ",
    " for x ",
    " raw ",
    " set x = ",
    "|round",
    "|batch",
    "|indent",
    "|sort",
    "|yaml",
    ".format",
    ".split",
    ".center",
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_template_gives_text_or_a_located_error(
        pieces in prop::collection::vec(prop::sample::select(&PIECES[..]), 0..7)
    ) {
        for source in [pieces.concat(), format!("{{{{ 'é'{} }}}}", pieces.concat())] {
            if let Err(error) = rendered(&source) {
                prop_assert!(error.to_string().starts_with("a.sls:"), "{error}");
            }
        }
    }
}

#[test]
fn work_that_hides_in_one_expression_is_counted() {
    let values = "{% set text = 'ab ' * 9000 %}{% set list = range(2000) | list %}";

    for body in [
        "{% for j in range(400) %}{% endfor %}",
        "{% for j in list %}{% break %}{% endfor %}",
        "{% do text | upper %}",
        "{% do text.replace('a', 'b') %}",
        "{% do list | sort %}",
        "{% do list | yaml %}",
        "{% do list ~ '' %}",
        "{% do list | select('in', list) %}",
        "{% do list | compare_lists(list) %}",
        r"{% do 'a' | regex_search('\\w' ~ i) %}",
        r"{% do ('a' * 12) | regex_search('^(a|a?)+\\1(?=b)') %}",
    ] {
        let repeated = |turns| {
            let _budget = work::Budget::open(100_000);
            rendered(&format!(
                "{values}{{% for i in range({turns}) %}}{body}{{% endfor %}}"
            ))
        };

        assert!(repeated(0).is_ok());
        let error = repeated(100).err().map(|error| error.to_string());
        assert!(error.is_some_and(|error| error.contains("steps")), "{body}");
    }
}

#[test]
fn a_loop_pays_for_its_pattern_once() {
    let _budget = work::Budget::open(100_000);
    let repeated = r"{% for i in range(1000) %}{% do 'a' | regex_search('\\w') %}{% endfor %}";

    assert!(rendered(repeated).is_ok());
}

#[test]
fn a_search_that_must_backtrack_much_still_finds_its_match() {
    let search = r"{{ ('a' * 5000 ~ 'bb') | regex_search('(b)\\1') }}";

    assert_eq!(rendered(search).unwrap().text, "('b',)");
}
