//! `clouds.yaml`, with `secure.yaml` laid over it. Scalars stay text: a password may look like a number.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use plimsoll_core::Failure;
use plimsoll_core::yaml::{self, Kind, Node};
use plimsoll_host::text;

use super::{Settings, from_home};

/// Without a `name`, takes the file's only cloud.
pub(super) fn read(name: Option<&str>, named_file: Option<&Path>) -> Result<Settings, Failure> {
    let Some((path, clouds)) = find("clouds", named_file)? else {
        let message = "cannot find the cloud: there is no clouds.yaml and OS_AUTH_URL is not set; see --os-cloud and --cloud-config";
        return Err(Failure::new("NoCloud", message));
    };
    let clouds = entries(clouds.as_ref());
    let chosen = match name {
        Some(name) => clouds.get_key_value(name),
        None => clouds.first_key_value().filter(|_| clouds.len() == 1),
    };
    let Some((name, cloud)) = chosen else {
        let names =
            if clouds.is_empty() { "none".to_owned() } else { clouds.keys().copied().collect::<Vec<_>>().join(", ") };
        let problem =
            name.map_or("no cloud was chosen with --os-cloud".to_owned(), |name| format!("there is no cloud {name}"));
        return Err(Failure::new(
            "UnknownCloud",
            format!("{}: {problem}; under `clouds` it has: {names}", path.display()),
        ));
    };
    let mut settings = Settings { source: format!("cloud {name} of {}", path.display()), values: BTreeMap::new() };
    flatten(cloud, &mut settings);
    let secure = find("secure", std::env::var_os("OS_CLIENT_SECURE_FILE").as_deref().map(Path::new))?;
    if let Some(cloud) = secure.as_ref().and_then(|(_, clouds)| entries(clouds.as_ref()).get(name).copied()) {
        flatten(cloud, &mut settings);
    }
    Ok(settings)
}

/// The first such file that exists, and its `clouds` mapping.
fn find(stem: &str, named: Option<&Path>) -> Result<Option<(PathBuf, Option<Node>)>, Failure> {
    let user = std::env::var_os("XDG_CONFIG_HOME").map(|home| Path::new(&home).join("openstack"));
    let folders = [Some(PathBuf::new()), user, Some(from_home("~/.config/openstack")), Some("/etc/openstack".into())];
    let usual = folders
        .into_iter()
        .flatten()
        .flat_map(|folder| ["yaml", "yml", "json"].map(|end| folder.join(stem).with_extension(end)));
    // The client would go on to the next place, which may describe another cloud.
    let Some(path) = named
        .filter(|path| !path.as_os_str().is_empty())
        .map(Path::to_owned)
        .or_else(|| usual.into_iter().find(|path| path.is_file()))
    else {
        return Ok(None);
    };
    let documents = yaml::parse(&text::read(&path)?).map_err(|error| error.in_file(path.display()))?;
    Ok(Some((path, documents.first().and_then(|root| root.get("clouds")).cloned())))
}

fn flatten(cloud: &Node, settings: &mut Settings) {
    let top = entries(Some(cloud));
    let first_region = top.get("regions").and_then(|regions| match &regions.kind {
        Kind::Sequence { items, .. } => {
            items.first().map(|region| ("region_name", region.get("name").unwrap_or(region)))
        }
        _ => None,
    });
    let auth = entries(top.get("auth").copied());
    for (key, value) in first_region.into_iter().chain(top).chain(auth) {
        match &value.kind {
            Kind::Scalar { text, plain } if !(*plain && matches!(&**text, "~" | "null")) => {
                settings.values.insert(key.replace('-', "_"), text.clone());
            }
            _ => {}
        }
    }
}

/// A mapping's entries, with those that `<<` brings in.
fn entries(node: Option<&Node>) -> BTreeMap<&str, &Node> {
    match node.map(|node| &node.kind) {
        Some(Kind::Mapping { entries: written, .. }) => {
            let written = written.iter().filter_map(|(key, value)| Some((key.text()?, value)));
            let merged = written.clone().filter(|(key, _)| *key == "<<").flat_map(|(_, base)| entries(Some(base)));
            merged.chain(written.filter(|(key, _)| *key != "<<")).collect()
        }
        Some(Kind::Sequence { items, .. }) => items.iter().rev().flat_map(|base| entries(Some(base))).collect(),
        _ => BTreeMap::new(),
    }
}
