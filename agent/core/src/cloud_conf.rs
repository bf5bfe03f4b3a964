//! `cloud.conf`, read as Kubernetes' OpenStack provider reads it: git's syntax, not plain INI, so
//! `;` and `#` start a comment anywhere outside double quotes.

use std::collections::BTreeMap;

/// The `[Global]` section. An error never quotes its line, which may hold a password.
pub fn parse(text: &str) -> Result<BTreeMap<String, String>, (usize, &'static str)> {
    let (mut values, mut is_global) = (BTreeMap::new(), None);
    let mut lines = text.lines().zip(1..);
    while let Some((line, number)) = lines.next() {
        let line = line.trim();
        if line.contains('\r') {
            return Err((
                number,
                "lines end in a bare carriage return; save the file with Unix line endings",
            ));
        }
        if let Some(header) = line.strip_prefix('[') {
            let (section, _) = header
                .split_once(']')
                .ok_or((number, "the section's name lacks its `]`"))?;
            is_global = Some(section.trim().eq_ignore_ascii_case("global"));
        } else if !line.is_empty() && !line.starts_with([';', '#']) {
            let (key, rest) = line.split_at(line.find(['=', ';', '#']).unwrap_or(line.len()));
            // A bare name sets a boolean.
            let value = unquote(
                rest.strip_prefix('=').unwrap_or("true"),
                &mut lines.by_ref().map(|(line, _)| line),
            );
            let key = key.trim().to_ascii_lowercase().replace('-', "_");
            match is_global {
                None => {
                    return Err((
                        number,
                        "expected a section, such as [Global], before this line",
                    ));
                }
                Some(false) => {}
                _ if !key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => {
                    return Err((number, "expected `name = value`"));
                }
                _ => drop(values.insert(
                    usual_name(&key).to_owned(),
                    value.map_err(|problem| (number, problem))?,
                )),
            }
        }
    }
    for (trustee, usual) in [("trustee_id", "user_id"), ("trustee_password", "password")] {
        let value = values.remove(trustee).filter(|value| !value.is_empty());
        values.extend(value.map(|value| (usual.to_owned(), value)));
    }
    Ok(values)
}

/// Takes from `next_lines` while a line ends in a backslash.
fn unquote<'a>(
    written: &'a str,
    next_lines: &mut dyn Iterator<Item = &'a str>,
) -> Result<String, &'static str> {
    let (mut value, mut is_quoted, mut firm) = (String::new(), false, 0);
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
            firm = value.len();
        }
    }
    value.truncate(firm);
    if is_quoted {
        Err("a double quote is not closed")
    } else {
        Ok(value)
    }
}

fn usual_name(key: &str) -> &str {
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

    #[test]
    fn quotes_comments_and_case_are_read_as_the_provider_reads_them() {
        let read = parse(
            "; note\r\n[global]\r\nRegion = one ; two\r\npassword=\" a#b\\\"= \" \r\n[Other]\r\nregion=x\r\n",
        );
        let expected = [("password", " a#b\"= "), ("region_name", "one")]
            .map(|(key, value)| (key.into(), value.into()));
        assert_eq!(read, Ok(expected.into()));
        assert_eq!(
            parse("[Global]\npassword=\"abc"),
            Err((2, "a double quote is not closed"))
        );
        assert_eq!(
            parse("[Global]\nauth-url: http://a"),
            Err((2, "expected `name = value`"))
        );
        assert_eq!(parse("auth-url=http://a").unwrap_err().0, 1);
    }

    #[test]
    fn a_value_may_go_on_and_the_trustee_wins_wherever_it_stands() {
        let read = parse("[Global]\ntrustee-id=t\\\r\nu\nuser-id=u\nuse-clouds ; a=b\n");
        assert_eq!(
            read,
            Ok([("use_clouds", "true"), ("user_id", "tu")]
                .map(|(k, v)| (k.into(), v.into()))
                .into())
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_quoted_password_reads_back(password in "[a ;#=\\[\"'\\\\\n\té]{0,12}", end in "( ?[;#].{0,3})?\r?\n?") {
            let quoted = password.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            prop_assume!(end.trim_end().matches('\r').count() == 0);
            prop_assert_eq!(&parse(&format!("[Global]\npassword = \"{quoted}\"{end}")).unwrap()["password"], &password);
        }

        #[test]
        fn any_text_is_read_or_refused_at_one_of_its_lines(text in "[a \\[\\];#=\"\\\\\r\né]{0,30}") {
            let text = format!("[Global]\n{text}");
            prop_assert!(parse(&text).err().is_none_or(|(line, _)| (2..=text.lines().count()).contains(&line)));
        }
    }
}
