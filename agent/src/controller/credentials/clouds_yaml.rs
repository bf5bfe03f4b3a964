//! `clouds.yaml`, over its profile in `clouds-public.yaml` and under `secure.yaml`. Scalars stay
//! text: a password may look like a number.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use plimsoll_core::yaml::{self, YamlKind, YamlNode};
use plimsoll_core::{Failure, Reason};
use plimsoll_host::text;

use super::settings::{CloudSettings, from_home};

/// One of the three files.
struct ConfigFile {
    path: PathBuf,
    /// `None` if it is empty.
    root: Option<YamlNode>,
}

impl ConfigFile {
    fn section(&self, key: &str) -> Option<&YamlNode> {
        self.root.as_ref()?.get(key)
    }
}

/// Without a `name`, takes the only cloud. `region` is the one asked for outside the files.
pub(super) fn read(
    name: Option<&str>,
    named_file: Option<&Path>,
    region: Option<&str>,
) -> Result<CloudSettings, Failure> {
    let Some(main) = find("clouds", named_file)? else {
        let message = "cannot find the cloud: there is no clouds.yaml and OS_AUTH_URL is not set; \
                       see --os-cloud and --cloud-config";
        return Err(Failure::new(Reason::NoCloud, message));
    };
    let secure_file = std::env::var_os("OS_CLIENT_SECURE_FILE").map(PathBuf::from);
    let secure = find("secure", secure_file.as_deref())?;

    let (name, mut layers) = choose_cloud(name, &main, secure.as_ref())?;
    let mut source = format!("cloud {name} of {}", main.path.display());

    let public;
    if let Some(profile) = profile_of(&layers) {
        public = find("clouds-public", None)?;
        let profiles = public.as_ref().and_then(|it| it.section("public-clouds"));
        match profiles.and_then(|profiles| profiles.get(profile)) {
            Some(base) => layers.insert(0, base),
            None => source += &format!(" (no clouds-public.yaml has its profile {profile})"),
        }
    }

    Ok(CloudSettings {
        source,
        spell: str::to_owned,
        values: combine(&layers, region),
    })
}

/// The cloud's name, and its entry in each file that has one.
fn choose_cloud<'a>(
    name: Option<&str>,
    main: &'a ConfigFile,
    secure: Option<&'a ConfigFile>,
) -> Result<(&'a str, Vec<&'a YamlNode>), Failure> {
    let mut clouds: BTreeMap<&str, Vec<&YamlNode>> = BTreeMap::new();
    for file in [main].into_iter().chain(secure) {
        for (name, cloud) in entries(file.section("clouds")) {
            clouds.entry(name).or_default().push(cloud);
        }
    }

    let chosen = match name {
        Some(name) => clouds.get_key_value(name),
        None => clouds.first_key_value().filter(|_| clouds.len() == 1),
    };
    if let Some((name, layers)) = chosen {
        return Ok((name, layers.clone()));
    }

    let problem = match name {
        Some(name) => format!("there is no cloud {name}"),
        None => "no cloud was chosen with --os-cloud".to_owned(),
    };
    let names = if clouds.is_empty() {
        "none".to_owned()
    } else {
        Vec::from_iter(clouds.into_keys()).join(", ")
    };
    let path = main.path.display();
    let message = format!("{path}: {problem}; under `clouds` it has: {names}");
    Err(Failure::new(Reason::UnknownCloud, message))
}

/// `cloud` is the older name of the key.
fn profile_of<'a>(layers: &[&'a YamlNode]) -> Option<&'a str> {
    layers
        .iter()
        .rev()
        .find_map(|layer| layer.get("profile").or(layer.get("cloud"))?.text())
}

/// The file that was named, or else the first such file that can be opened.
fn find(stem: &str, named: Option<&Path>) -> Result<Option<ConfigFile>, Failure> {
    // If a named one is missing, the client goes on to the next place, which may describe another
    // cloud.
    let path = match named {
        Some(path) if !path.as_os_str().is_empty() => Some(path.to_owned()),
        _ => in_usual_places(stem),
    };
    let Some(path) = path else { return Ok(None) };

    let documents =
        yaml::parse(&text::read(&path)?).map_err(|error| error.in_file(path.display()))?;
    let root = documents.into_iter().next();
    Ok(Some(ConfigFile { path, root }))
}

fn in_usual_places(stem: &str) -> Option<PathBuf> {
    let mut folders = vec![PathBuf::new()];
    if let Some(config_home) = std::env::var_os("XDG_CONFIG_HOME") {
        folders.push(Path::new(&config_home).join("openstack"));
    }
    folders.push(from_home("~/.config/openstack"));
    folders.push("/etc/openstack".into());

    for folder in folders {
        for extension in ["yaml", "yml", "json"] {
            let path = folder.join(stem).with_extension(extension);
            if path.is_file() && File::open(&path).is_ok() {
                return Some(path);
            }
        }
    }
    None
}

/// Later layers win, and the chosen region's own `values` win over all.
fn combine(layers: &[&YamlNode], wanted_region: Option<&str>) -> BTreeMap<String, String> {
    let mut values = BTreeMap::new();
    for layer in layers {
        flatten(layer, &mut values);
    }

    let written = values
        .get("region_name")
        .and_then(|names| names.split(',').next())
        .filter(|name| !name.is_empty());
    let mut region = wanted_region.or(written).map(str::to_owned);

    if let Some((name, entry)) = listed_region(layers, region.as_deref()) {
        region = Some(name.to_owned());
        if let Some(own) = entry.get("values") {
            flatten(own, &mut values);
        }
    }

    if let Some(region) = region {
        if let Some(url) = values.get_mut("auth_url") {
            *url = url.replace("{region_name}", &region);
        }
        values.insert("region_name".into(), region);
    }
    values
}

/// The wanted entry of the cloud's list of regions, or the first. Each is a name, or has one.
fn listed_region<'a>(
    layers: &[&'a YamlNode],
    wanted: Option<&str>,
) -> Option<(&'a str, &'a YamlNode)> {
    let regions = list(layers, "regions").or_else(|| list(layers, "region_name"))?;
    for region in regions {
        if let Some(name) = region.get("name").unwrap_or(region).text()
            && wanted.is_none_or(|wanted| wanted == name)
        {
            return Some((name, region));
        }
    }
    None
}

/// The value of the last layer that has the key, if it is a list.
fn list<'a>(layers: &[&'a YamlNode], key: &str) -> Option<&'a [YamlNode]> {
    match &layers.iter().rev().find_map(|layer| layer.get(key))?.kind {
        YamlKind::Sequence { items, .. } => Some(items),
        _ => None,
    }
}

/// Adds a cloud's scalars, and then those under its `auth`.
fn flatten(cloud: &YamlNode, values: &mut BTreeMap<String, String>) {
    let own = entries(Some(cloud));
    let auth = entries(cloud.get("auth"));

    for (key, value) in own.into_iter().chain(auth) {
        let YamlKind::Scalar { text, plain } = &value.kind else {
            continue;
        };
        let is_null = *plain && matches!(&**text, "" | "~" | "null" | "Null" | "NULL");
        if !is_null {
            values.insert(key.replace('-', "_"), text.clone());
        }
    }
}

/// A mapping's entries, over those that `<<` brings in. Of a list of mappings, the first wins.
fn entries(node: Option<&YamlNode>) -> BTreeMap<&str, &YamlNode> {
    let mut merged = BTreeMap::new();
    let mut own = Vec::new();

    match node.map(|node| &node.kind) {
        Some(YamlKind::Mapping {
            entries: written, ..
        }) => {
            for (key, value) in written {
                match key.text() {
                    Some("<<") => merged.extend(entries(Some(value))),
                    Some(key) => own.push((key, value)),
                    None => {}
                }
            }
        }
        Some(YamlKind::Sequence { items, .. }) => {
            for base in items.iter().rev() {
                merged.extend(entries(Some(base)));
            }
        }
        _ => {}
    }

    merged.extend(own);
    merged
}
