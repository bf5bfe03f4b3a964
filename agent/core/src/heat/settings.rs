//! How this server polls, from the files that os-collect-config reads. The `ec2` collector is
//! always listed there and never used: plimsoll contacts no metadata address.

use secrecy::SecretString;
use serde_json::{Map, Value};

use super::text;
use crate::{Failure, Reason};

/// In order of preference, each with the keys that show it to be set up.
const COLLECTORS: [(&str, &[&str]); 4] = [
    ("heat", &["auth_url", "user_id", "stack_id"]),
    ("request", &["metadata_url"]),
    ("cfn", &["access_key_id"]),
    ("zaqar", &["queue_id"]),
];

/// Where the server reads its metadata.
#[derive(Clone, Debug)]
pub enum Transport {
    HeatApi(StackResource),
    /// The URL is signed, so it is a secret.
    TempUrl(SecretString),
}

/// A resource of a stack, and the stack user that may read or signal it.
#[derive(Clone, Debug)]
pub struct StackResource {
    pub auth_url: String,
    pub user_id: String,
    pub password: SecretString,
    pub project_id: String,
    pub region: Option<String>,
    /// `name/uuid`.
    pub stack_id: String,
    pub resource_name: String,
}

impl StackResource {
    /// Gives the name of the first value that `get` lacks.
    pub(super) fn gather<'a>(get: impl Fn(&str) -> Option<&'a str>) -> Result<Self, &'static str> {
        let need = |key| get(key).map(str::to_owned).ok_or(key);
        Ok(Self {
            auth_url: need("auth_url")?,
            user_id: need("user_id")?,
            password: need("password")?.into(),
            project_id: need("project_id")?,
            region: get("region_name").map(str::to_owned),
            stack_id: need("stack_id")?,
            resource_name: need("resource_name")?,
        })
    }
}

impl Transport {
    /// From `cfn-init-data` or a local-data file. `None` if it names no transport.
    pub fn from_json(origin: &str, contents: &str) -> Result<Option<Self>, Failure> {
        if contents.trim().is_empty() {
            return Ok(None);
        }

        let metadata: Value = serde_json::from_str(contents).map_err(|error| {
            let place = format!("{origin}:{}", error.line());
            invalid(&place, &format!("not valid JSON: {error}"))
        })?;
        Self::choose(origin, &metadata["os-collect-config"])
    }

    /// From `os-collect-config.conf`. `None` if it names no transport.
    pub fn from_ini(origin: &str, contents: &str) -> Result<Option<Self>, Failure> {
        Self::choose(origin, &ini_as_json(origin, contents)?)
    }

    /// `settings` has a table for each collector, whose keys that collector chooses.
    pub(super) fn choose(origin: &str, settings: &Value) -> Result<Option<Self>, Failure> {
        // After a change of transport the old collector's keys stay, as nulls.
        let mut set_up = Vec::new();
        for (name, keys) in COLLECTORS {
            if keys.iter().any(|key| text(&settings[name][key]).is_some()) {
                set_up.push(name);
            }
        }
        let Some(first) = set_up.first() else {
            return Ok(None);
        };

        match set_up
            .iter()
            .find(|name| is_enabled(settings, name))
            .copied()
        {
            Some("heat") => match StackResource::gather(|key| text(&settings["heat"][key])) {
                Ok(server) => Ok(Some(Self::HeatApi(server))),
                Err(key) => {
                    let fix = "copy them from the server's metadata";
                    Err(invalid(
                        origin,
                        &format!("the `heat` settings lack `{key}`; {fix}"),
                    ))
                }
            },
            Some("request") => {
                let url = text(&settings["request"]["metadata_url"]);
                Ok(url.map(|url| Self::TempUrl(url.into())))
            }
            Some(other) => {
                let fix = "set the server's `software_config_transport` to POLL_SERVER_HEAT or POLL_TEMP_URL";
                let message = format!("{origin}: cannot poll Heat by `{other}`; {fix}");
                Err(Failure::new(Reason::UnsupportedTransport, message))
            }
            None => {
                let problem = format!("it has `{first}` settings; add `{first}` to `collectors`");
                Err(invalid(origin, &problem))
            }
        }
    }
}

/// Without a list of collectors, all of them are enabled.
fn is_enabled(settings: &Value, collector: &str) -> bool {
    match settings["collectors"].as_array() {
        Some(listed) if !listed.is_empty() => listed.iter().any(|name| name == collector),
        _ => true,
    }
}

/// Gives the INI file the shape that the same settings have in a server's metadata.
fn ini_as_json(origin: &str, contents: &str) -> Result<Value, Failure> {
    let mut settings = Map::new();
    let mut collectors = Vec::new();
    let mut section = "default".to_owned();

    for (index, line) in contents
        .lines()
        .flat_map(|line| line.split('\r'))
        .enumerate()
    {
        let continues_a_value = line.starts_with([' ', '\t']);
        let line = line.trim();
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }

        if let Some(name) = line
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
        {
            section = name.trim().to_lowercase();
        } else if let Some((key, value)) = line.split_once(['=', ':']) {
            let key = key.trim().to_lowercase().replace('-', "_");
            let value = unquoted(value.trim());
            if section == "default" && key == "collectors" {
                collectors.push(Value::from(value.to_lowercase()));
            } else {
                settings.entry(&section).or_insert(Value::Null)[key] = value.into();
            }
        } else if !continues_a_value {
            let place = format!("{origin}:{}", index + 1);
            return Err(invalid(&place, "expected `[section]` or `key = value`"));
        }
    }

    settings.insert("collectors".to_owned(), collectors.into());
    Ok(settings.into())
}

fn unquoted(value: &str) -> &str {
    let quotes = ['"', '\''];
    quotes
        .iter()
        .find_map(|quote| value.strip_prefix(*quote)?.strip_suffix(*quote))
        .unwrap_or(value)
}

fn invalid(place: &str, problem: &str) -> Failure {
    Failure::new(Reason::InvalidHeatSettings, format!("{place}: {problem}"))
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;
    use serde_json::json;

    use super::*;

    const INI: &str = "[DEFAULT]\ncommand = os-refresh-config\ncollectors = ec2\ncollectors = heat\n\n[heat]\n\
        auth_url = http://keystone.test:5000/v3\nuser_id = u\npassword = p#=:;w\nproject_id = p\n\
        stack_id = s/1\nresource_name = kube-minion\nregion_name =\n";

    fn metadata(settings: Value) -> Result<Option<Transport>, Failure> {
        Transport::from_json("f", &json!({"os-collect-config": settings}).to_string())
    }

    #[test]
    fn the_ini_file_reads_the_same_however_it_was_saved() {
        let quoted = INI.replace("p#=:;w", "\"p#=:;w\"");
        let commented = format!("# ours\n; too\n{INI}");

        for saved in [
            INI,
            &INI.replace('\n', "\r\n"),
            &INI.replace('\n', "\r"),
            &INI.replace("user_id", "User_ID"),
            &INI.replace(" =", ":"),
            &quoted,
            &commented,
        ] {
            let Ok(Some(Transport::HeatApi(server))) = Transport::from_ini("f", saved) else {
                panic!("{saved}")
            };
            assert_eq!(server.password.expose_secret(), "p#=:;w");
            assert_eq!(
                (&*server.auth_url, server.region),
                ("http://keystone.test:5000/v3", None)
            );
        }
    }

    #[test]
    fn files_that_name_no_transport_are_passed_over() {
        assert!(
            Transport::from_ini("f", "[DEFAULT]\ncommand=os-refresh-config\n")
                .unwrap()
                .is_none()
        );
        for contents in [
            "",
            "{}",
            "[]",
            r#"{"os-collect-config": {"collectors": ["ec2", "local"]}}"#,
        ] {
            assert!(Transport::from_json("f", contents).unwrap().is_none());
        }
    }

    #[test]
    fn a_transport_that_was_given_up_is_not_used() {
        let found = metadata(
            json!({"heat": {"auth_url": null}, "request": {"metadata_url": "http://swift.test/m"}}),
        );
        assert!(matches!(found, Ok(Some(Transport::TempUrl(_)))));
    }

    #[test]
    fn each_fault_names_its_fix_and_no_secret() {
        let cfn = metadata(json!({"collectors": ["ec2", "cfn"], "cfn": {"access_key_id": "k"}}))
            .unwrap_err();
        assert_eq!(cfn.reason, Reason::UnsupportedTransport);
        assert!(cfn.message.contains("`software_config_transport`"));

        let lacking = Transport::from_ini("f", &INI.replace("project_id = p\n", "")).unwrap_err();
        assert!(lacking.message.contains("lack `project_id`"));

        let unlisted =
            Transport::from_ini("f", &INI.replace("collectors = heat\n", "")).unwrap_err();
        assert!(unlisted.message.contains("add `heat` to `collectors`"));

        let broken = Transport::from_ini("f", "[heat]\npassword hunter2\n").unwrap_err();
        assert_eq!(broken.message, "f:2: expected `[section]` or `key = value`");
    }
}
