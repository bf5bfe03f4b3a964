//! `cloud.conf`, read as Kubernetes' OpenStack provider reads it: git's syntax, not plain INI, so
//! `;` and `#` start a comment anywhere outside double quotes.
//!
//! The keys are in
//! <https://github.com/kubernetes/cloud-provider-openstack/blob/a0a8b01b95e03d72c793f6e58738476efed5acad/pkg/client/client.go>,
//! and the syntax in
//! <https://github.com/go-gcfg/gcfg/blob/bf6a13274e638b65158eced37fe57b04c5b1838e/doc.go>.

use std::collections::BTreeMap;

/// The `[Global]` section, under the keys that `clouds.yaml` uses.
///
/// An error is a line's number and its fault. It never quotes the line, which may hold a password.
pub fn parse(text: &str) -> Result<BTreeMap<String, String>, (usize, &'static str)> {
    let mut reader = GlobalSectionReader::default();

    let mut lines = text.lines().zip(1..);
    while let Some((line, number)) = lines.next() {
        let mut next_lines = lines.by_ref().map(|(line, _)| line);
        reader
            .read_line(line.trim(), &mut next_lines)
            .map_err(|problem| (number, problem))?;
    }

    Ok(with_trustee_as_user(reader.values))
}

#[derive(Default)]
struct GlobalSectionReader {
    values: BTreeMap<String, String>,
    /// `None` before the first section.
    in_global: Option<bool>,
}

impl GlobalSectionReader {
    fn read_line<'a>(
        &mut self,
        line: &'a str,
        next_lines: &mut dyn Iterator<Item = &'a str>,
    ) -> Result<(), &'static str> {
        if line.contains('\r') {
            return Err(
                "lines end in a bare carriage return; save the file with Unix line endings",
            );
        }
        if line.is_empty() || line.starts_with([';', '#']) {
            return Ok(());
        }

        if let Some(header) = line.strip_prefix('[') {
            let (section, _) = header
                .split_once(']')
                .ok_or("the section's name lacks its `]`")?;
            self.in_global = Some(section.trim().eq_ignore_ascii_case("global"));
            return Ok(());
        }

        // A bare name sets a boolean. The value is read in any section, since it may take more
        // lines.
        let (key, rest) = line.split_at(line.find(['=', ';', '#']).unwrap_or(line.len()));
        let value = unquote(rest.strip_prefix('=').unwrap_or("true"), next_lines);

        match self.in_global {
            None => Err("expected a section, such as [Global], before this line"),
            Some(false) => Ok(()),
            Some(true) => {
                self.values.insert(normalise_key(key)?, value?);
                Ok(())
            }
        }
    }
}

fn normalise_key(written: &str) -> Result<String, &'static str> {
    let key = written.trim().to_ascii_lowercase().replace('-', "_");
    if !key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err("expected `name = value`");
    }
    Ok(clouds_yaml_key(&key).to_owned())
}

/// A trustee logs in only through a trust. Without one, the provider ignores it.
fn with_trustee_as_user(mut values: BTreeMap<String, String>) -> BTreeMap<String, String> {
    let has_trust = values.get("trust_id").is_some_and(|id| !id.is_empty());

    for (trustee_key, user_key) in [("trustee_id", "user_id"), ("trustee_password", "password")] {
        if let Some(value) = values.remove(trustee_key)
            && !value.is_empty()
            && has_trust
        {
            values.insert(user_key.to_owned(), value);
        }
    }
    values
}

/// Takes from `next_lines` while a line ends in a backslash.
fn unquote<'a>(
    written: &'a str,
    next_lines: &mut dyn Iterator<Item = &'a str>,
) -> Result<String, &'static str> {
    let mut value = String::new();
    let mut is_quoted = false;
    // The value's length without unquoted spaces at its end, which are dropped.
    let mut significant = 0;

    let mut chars = written.trim_start().chars();
    while let Some(c) = chars.next() {
        match c {
            '"' => is_quoted = !is_quoted,
            ';' | '#' if !is_quoted => break,
            '\\' => match chars.next() {
                Some('n') => value.push('\n'),
                Some('t') => value.push('\t'),
                Some(escaped @ ('"' | '\\')) => value.push(escaped),
                None if !is_quoted => chars = next_lines.next().unwrap_or_default().chars(),
                _ => return Err("a backslash must be written as two, inside double quotes"),
            },
            _ => value.push(c),
        }
        if is_quoted || !c.is_whitespace() {
            significant = value.len();
        }
    }

    if is_quoted {
        return Err("a double quote is not closed");
    }
    value.truncate(significant);
    Ok(value)
}

fn clouds_yaml_key(key: &str) -> &str {
    match key {
        "region" => "region_name",
        "ca_file" => "cacert",
        "cert_file" => "cert",
        "key_file" => "key",
        "tls_insecure" => "insecure",
        "os_endpoint_type" => "interface",
        "tenant_domain_id" => "project_domain_id",
        "tenant_domain_name" => "project_domain_name",
        same => same,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn values(pairs: [(&str, &str); 2]) -> BTreeMap<String, String> {
        pairs.map(|(key, value)| (key.into(), value.into())).into()
    }

    #[test]
    fn quotes_comments_and_case_are_read_as_the_provider_reads_them() {
        let text = "; note\r\n[global]\r\nRegion = one ; two\r\npassword=\" a#b\\\"= \" \r\n[Other]\r\nregion=x\r\n";

        let expected = values([("password", " a#b\"= "), ("region_name", "one")]);
        assert_eq!(parse(text), Ok(expected));
    }

    #[test]
    fn a_fault_is_named_with_its_line() {
        let unclosed = parse("[Global]\npassword=\"abc");
        assert_eq!(unclosed, Err((2, "a double quote is not closed")));

        let yaml = parse("[Global]\nauth-url: http://a");
        assert_eq!(yaml, Err((2, "expected `name = value`")));

        let no_section = parse("auth-url=http://a");
        assert_eq!(no_section.unwrap_err().0, 1);
    }

    #[test]
    fn a_value_may_go_on_and_the_trustee_wins_wherever_it_stands() {
        let text = "[Global]\ntrustee-id=t\\\r\nu\nuser-id=u\ntrust-id=1\n";

        let expected = values([("trust_id", "1"), ("user_id", "tu")]);
        assert_eq!(parse(text), Ok(expected));
    }

    #[test]
    fn a_trustee_without_a_trust_is_ignored() {
        let text = "[Global]\ntrustee-id=t\ntrustee-password=p\nuser-id=u\nuse-clouds ; a=b\n";

        let expected = values([("use_clouds", "true"), ("user_id", "u")]);
        assert_eq!(parse(text), Ok(expected));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_quoted_password_reads_back(
            password in "[a ;#=\\[\"'\\\\\n\té]{0,12}",
            end in "( ?[;#].{0,3})?\r?\n?",
        ) {
            prop_assume!(!end.trim_end().contains('\r'));
            let quoted = password.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");

            let read = parse(&format!("[Global]\npassword = \"{quoted}\"{end}")).unwrap();

            prop_assert_eq!(&read["password"], &password);
        }

        #[test]
        fn any_text_is_read_or_refused_at_one_of_its_lines(
            text in "[a \\[\\];#=\"\\\\\r\né]{0,30}",
        ) {
            let text = format!("[Global]\n{text}");

            if let Err((line, _)) = parse(&text) {
                prop_assert!((2..=text.lines().count()).contains(&line));
            }
        }
    }
}
