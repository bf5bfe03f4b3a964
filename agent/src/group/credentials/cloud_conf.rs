//! `cloud.conf`, read as Kubernetes' OpenStack provider reads it: git's syntax, not plain INI, so
//! `;` and `#` start a comment anywhere outside double quotes.

use std::collections::BTreeMap;
use std::path::Path;

use plimsoll_core::Failure;
use plimsoll_host::text;

use super::{Settings, clouds_yaml};

pub(super) fn read(path: &Path) -> Result<Settings, Failure> {
    let values = parse(&text::read(path)?).map_err(|(line, problem)| {
        Failure::new("InvalidCloudConfig", format!("{}:{line}: {problem}", path.display()))
    })?;
    let own = Settings { source: format!("[Global] of {}", path.display()), values };
    if !own.is("use_clouds", ["true", "yes", "on", "1"]) {
        return Ok(own);
    }
    let mut settings = clouds_yaml::read(own.get("cloud"), own.get("clouds_file").map(Path::new))?;
    settings.values.extend(own.values);
    Ok(settings)
}

/// The `[Global]` section. An error never quotes its line, which may hold a password.
fn parse(text: &str) -> Result<BTreeMap<String, String>, (usize, &'static str)> {
    let (mut values, mut is_global) = (BTreeMap::new(), false);
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        if line.contains('\r') {
            return Err((number, "lines end in a bare carriage return; save the file with Unix line endings"));
        }
        if let Some(header) = line.strip_prefix('[') {
            let (section, _) = header.split_once(']').ok_or((number, "the section's name lacks its `]`"))?;
            is_global = section.trim().eq_ignore_ascii_case("global");
        } else if is_global && !line.is_empty() && !line.starts_with([';', '#']) {
            // A bare name sets a boolean.
            let (key, value) = line.split_once('=').unwrap_or((line, "true"));
            let key = key.trim().to_ascii_lowercase().replace('-', "_");
            if !key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                return Err((number, "expected `name = value`"));
            }
            values.insert(usual_name(&key).to_owned(), unquote(value).map_err(|problem| (number, problem))?);
        }
    }
    Ok(values)
}

fn unquote(written: &str) -> Result<String, &'static str> {
    let (mut value, mut is_quoted, mut firm) = (String::new(), false, 0);
    let mut chars = written.trim_start().chars();
    while let Some(c) = chars.next() {
        match c {
            '"' => is_quoted = !is_quoted,
            ';' | '#' if !is_quoted => break,
            '\\' => value.push(match chars.next() {
                Some('n') => '\n',
                Some('t') => '\t',
                Some(escaped @ ('"' | '\\')) => escaped,
                _ => return Err("a backslash must be written as two"),
            }),
            _ => value.push(c),
        }
        if is_quoted || !c.is_whitespace() {
            firm = value.len();
        }
    }
    value.truncate(firm);
    if is_quoted { Err("a double quote is not closed") } else { Ok(value) }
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
        "trustee_id" => "user_id",
        "trustee_password" => "password",
        same => same,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_comments_and_case_are_read_as_the_provider_reads_them() {
        let read =
            parse("; note\r\n[global]\r\nRegion = one ; two\r\npassword=\" a#b\\\"= \" \r\n[Other]\r\nregion=x\r\n");
        let expected =
            [("password", " a#b\"= "), ("region_name", "one")].map(|(key, value)| (key.into(), value.into()));
        assert_eq!(read, Ok(expected.into()));
        assert_eq!(parse("[Global]\npassword=\"abc"), Err((2, "a double quote is not closed")));
        assert_eq!(parse("[Global]\nauth-url: http://a"), Err((2, "expected `name = value`")));
    }
}
