//! Where a Salt tree comes from: the flags, and the `[salt]` section.

use std::path::{Path, PathBuf};

use clap::Args;
use plimsoll_core::{Failure, Reason};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

// The flags of `apply` and `run` that name a tree. A doc comment here would become their help text.
#[derive(Args, Clone, Debug, Default)]
pub struct TreeArgs {
    /// A Salt tree, to apply in place of the profile. Repeat it to search several, in order
    #[arg(long, value_name = "DIR")]
    file_root: Vec<PathBuf>,
    /// The tree's pillar. Repeat it to search several, in order
    #[arg(long, value_name = "DIR")]
    pillar_root: Vec<PathBuf>,
    /// Pillar data to lay over the files'
    #[arg(long, value_name = "JSON")]
    pillar: Option<String>,
    /// Grains to lay over the measured ones
    #[arg(long, value_name = "JSON")]
    grains: Option<String>,
}

/// `[salt]`. The flags replace the roots, and add to the grains.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SaltSettings {
    /// Of two files with one name, the earlier root's is used.
    #[schemars(example = ["/srv/salt"])]
    pub file_roots: Vec<PathBuf>,
    /// Searched in order, likewise.
    #[schemars(example = ["/srv/pillar"])]
    pub pillar_roots: Vec<PathBuf>,
    /// Laid over the measured ones.
    #[schemars(example = json!({"roles": ["worker"]}))]
    pub grains: Map<String, Value>,
    /// Applies the profile too, before the tree. Without it the tree takes the profile's place.
    #[schemars(example = true)]
    pub with_profile: bool,
}

/// A tree whose directories exist, with the data to lay over it.
pub struct SaltTree {
    pub file_roots: Vec<PathBuf>,
    pub pillar_roots: Vec<PathBuf>,
    pub pillar: Map<String, Value>,
    pub grains: Map<String, Value>,
}

impl TreeArgs {
    /// `None` if neither the flags nor the settings name a tree.
    pub(super) fn resolve(&self, settings: &SaltSettings) -> Result<Option<SaltTree>, Failure> {
        let file_roots = directories(&self.file_root, &settings.file_roots)?;
        if file_roots.is_empty() {
            if !self.pillar_root.is_empty() || self.pillar.is_some() || self.grains.is_some() {
                let message = "--pillar-root, --pillar and --grains need --file-root";
                return Err(Failure::new(Reason::BadUsage, message));
            }
            return Ok(None);
        }

        let mut grains = settings.grains.clone();
        grains.extend(json_object("--grains", self.grains.as_deref())?);

        Ok(Some(SaltTree {
            file_roots,
            pillar_roots: directories(&self.pillar_root, &settings.pillar_roots)?,
            pillar: json_object("--pillar", self.pillar.as_deref())?,
            grains,
        }))
    }
}

/// Not a clap parser, whose errors would repeat the secrets in the text.
fn json_object(flag: &str, text: Option<&str>) -> Result<Map<String, Value>, Failure> {
    let message = match serde_json::from_str(text.unwrap_or("{}")) {
        Ok(Value::Object(entries)) => return Ok(entries),
        Ok(_) => format!("{flag} must be a JSON object"),
        Err(error) => format!("{flag} must be a JSON object: {error}"),
    };
    Err(Failure::new(Reason::BadUsage, message))
}

fn directories(flags: &[PathBuf], configured: &[PathBuf]) -> Result<Vec<PathBuf>, Failure> {
    let chosen = if flags.is_empty() { configured } else { flags };
    chosen.iter().map(|root| existing_directory(root)).collect()
}

fn existing_directory(path: &Path) -> Result<PathBuf, Failure> {
    match path.canonicalize() {
        Ok(found) if found.is_dir() => Ok(found),
        _ => Err(Failure::cannot(
            Reason::FileNotFound,
            "read",
            path.display(),
            "there is no such directory",
        )),
    }
}
