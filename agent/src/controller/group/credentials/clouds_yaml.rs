//! `clouds.yaml`, over its profile in `clouds-public.yaml` and under `secure.yaml`. Scalars stay text:
//! a password may look like a number.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use plimsoll_core::yaml::{self, Kind, Node};
use plimsoll_core::{Failure, Reason};
use plimsoll_host::text;

use super::{Settings, from_home};

/// Without a `name`, takes the only cloud. `region` is the one asked for outside the files.
pub(super) fn read(
    name: Option<&str>,
    named_file: Option<&Path>,
    region: Option<&str>,
) -> Result<Settings, Failure> {
    let Some((path, main)) = find("clouds", named_file)? else {
        let message = "cannot find the cloud: there is no clouds.yaml and OS_AUTH_URL is not set; see --os-cloud and --cloud-config";
        return Err(Failure::new(Reason::NoCloud, message));
    };
    let secure = find(
        "secure",
        std::env::var_os("OS_CLIENT_SECURE_FILE")
            .as_deref()
            .map(Path::new),
    )?;
    let mut clouds: BTreeMap<&str, Vec<&Node>> = BTreeMap::new();
    for root in main.iter().chain(secure.iter().flat_map(|(_, root)| root)) {
        for (name, cloud) in entries(root.get("clouds")) {
            clouds.entry(name).or_default().push(cloud);
        }
    }
    let chosen = match name {
        Some(name) => clouds.get_key_value(name),
        None => clouds.first_key_value().filter(|_| clouds.len() == 1),
    };
    let Some((name, layers)) = chosen else {
        let names = if clouds.is_empty() {
            "none".to_owned()
        } else {
            clouds.keys().copied().collect::<Vec<_>>().join(", ")
        };
        let problem = name.map_or("no cloud was chosen with --os-cloud".to_owned(), |name| {
            format!("there is no cloud {name}")
        });
        return Err(Failure::new(
            Reason::UnknownCloud,
            format!(
                "{}: {problem}; under `clouds` it has: {names}",
                path.display()
            ),
        ));
    };
    let profile = layers
        .iter()
        .rev()
        .find_map(|layer| layer.get("profile").or(layer.get("cloud"))?.text());
    let public = profile
        .map(|_| find("clouds-public", None))
        .transpose()?
        .flatten()
        .and_then(|(_, root)| root);
    let base = public
        .as_ref()
        .and_then(|root| root.get("public-clouds")?.get(profile?));
    let source = match profile.filter(|_| base.is_none()) {
        Some(profile) => {
            format!(
                "cloud {name} of {} (no clouds-public.yaml has its profile {profile})",
                path.display()
            )
        }
        None => format!("cloud {name} of {}", path.display()),
    };
    let layers: Vec<&Node> = base.into_iter().chain(layers.iter().copied()).collect();
    Ok(Settings {
        source,
        spell: str::to_owned,
        values: combine(&layers, region),
    })
}

/// The first such file that can be opened, and its document.
fn find(stem: &str, named: Option<&Path>) -> Result<Option<(PathBuf, Option<Node>)>, Failure> {
    let user = std::env::var_os("XDG_CONFIG_HOME").map(|home| Path::new(&home).join("openstack"));
    let folders = [
        Some(PathBuf::new()),
        user,
        Some(from_home("~/.config/openstack")),
        Some("/etc/openstack".into()),
    ];
    let usual = folders.into_iter().flatten().flat_map(|folder| {
        ["yaml", "yml", "json"].map(|end| folder.join(stem).with_extension(end))
    });
    // The client would go on to the next place, which may describe another cloud.
    let Some(path) = named
        .filter(|path| !path.as_os_str().is_empty())
        .map(Path::to_owned)
        .or_else(|| {
            usual
                .into_iter()
                .find(|path| path.is_file() && File::open(path).is_ok())
        })
    else {
        return Ok(None);
    };
    let documents =
        yaml::parse(&text::read(&path)?).map_err(|error| error.in_file(path.display()))?;
    Ok(Some((path, documents.into_iter().next())))
}

/// Later layers win, and the chosen region's own `values` win over all.
fn combine(layers: &[&Node], wanted: Option<&str>) -> BTreeMap<String, String> {
    let mut values = BTreeMap::new();
    layers.iter().for_each(|layer| flatten(layer, &mut values));
    let listed = |key| match &layers.iter().rev().find_map(|layer| layer.get(key))?.kind {
        Kind::Sequence { items, .. } => Some(items.as_slice()),
        _ => None,
    };
    let regions = listed("regions")
        .or_else(|| listed("region_name"))
        .unwrap_or_default();
    let mut regions = regions
        .iter()
        .filter_map(|region| Some((region.get("name").unwrap_or(region).text()?, region)));
    let written = values
        .get("region_name")
        .and_then(|names| names.split(',').next())
        .filter(|name| !name.is_empty());
    let wanted = wanted.or(written).map(str::to_owned);
    let found = regions.find(|(name, _)| wanted.as_ref().is_none_or(|wanted| wanted == name));
    found
        .and_then(|(_, region)| region.get("values"))
        .into_iter()
        .for_each(|own| flatten(own, &mut values));
    if let Some(region) = wanted.or(found.map(|(name, _)| name.to_owned())) {
        values
            .entry("auth_url".into())
            .and_modify(|url| *url = url.replace("{region_name}", &region));
        values.insert("region_name".into(), region);
    }
    values
}

fn flatten(cloud: &Node, values: &mut BTreeMap<String, String>) {
    for (key, value) in entries(Some(cloud))
        .into_iter()
        .chain(entries(cloud.get("auth")))
    {
        match &value.kind {
            Kind::Scalar { text, plain }
                if !(*plain && matches!(&**text, "" | "~" | "null" | "Null" | "NULL")) =>
            {
                values.insert(key.replace('-', "_"), text.clone());
            }
            _ => {}
        }
    }
}

/// A mapping's entries, with those that `<<` brings in.
fn entries(node: Option<&Node>) -> BTreeMap<&str, &Node> {
    match node.map(|node| &node.kind) {
        Some(Kind::Mapping {
            entries: written, ..
        }) => {
            let written = written
                .iter()
                .filter_map(|(key, value)| Some((key.text()?, value)));
            let merged = written
                .clone()
                .filter(|(key, _)| *key == "<<")
                .flat_map(|(_, base)| entries(Some(base)));
            merged
                .chain(written.filter(|(key, _)| *key != "<<"))
                .collect()
        }
        Some(Kind::Sequence { items, .. }) => items
            .iter()
            .rev()
            .flat_map(|base| entries(Some(base)))
            .collect(),
        _ => BTreeMap::new(),
    }
}
