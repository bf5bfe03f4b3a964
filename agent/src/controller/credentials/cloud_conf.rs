//! The login in `cloud.conf`, which may defer to `clouds.yaml`.

use std::path::Path;

use plimsoll_core::{Failure, Reason, cloud_conf};
use plimsoll_host::text;

use super::clouds_yaml;
use super::settings::{CloudSettings, YES};

/// With `use-clouds`, the file's own keys are laid over those of `clouds.yaml`.
pub(super) fn read(path: &Path) -> Result<CloudSettings, Failure> {
    let values = cloud_conf::parse(&text::read(path)?).map_err(|(line, problem)| {
        Failure::new(
            Reason::InvalidCloudConfig,
            format!("{}:{line}: {problem}", path.display()),
        )
    })?;

    let own = CloudSettings {
        source: format!("[Global] of {}", path.display()),
        spell: |key| key.replace('_', "-"),
        values,
    };
    if !own.is("use_clouds", YES) {
        return Ok(own);
    }

    let mut settings = clouds_yaml::read(
        own.get("cloud"),
        own.get("clouds_file").map(Path::new),
        own.get("region_name"),
    )?;
    for (key, value) in own.values {
        if !value.is_empty() {
            settings.values.insert(key, value);
        }
    }
    Ok(settings)
}
