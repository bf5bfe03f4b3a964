//! The login in `cloud.conf`, which may defer to `clouds.yaml`.

use std::path::Path;

use plimsoll_core::{Failure, Reason, cloud_conf};
use plimsoll_host::text;

use super::{Settings, clouds_yaml};

pub(super) fn read(path: &Path) -> Result<Settings, Failure> {
    let values = cloud_conf::parse(&text::read(path)?).map_err(|(line, problem)| {
        Failure::new(
            Reason::InvalidCloudConfig,
            format!("{}:{line}: {problem}", path.display()),
        )
    })?;
    let own = Settings {
        source: format!("[Global] of {}", path.display()),
        spell: |key| key.replace('_', "-"),
        values,
    };
    if !own.is("use_clouds", ["true", "yes", "on", "1"]) {
        return Ok(own);
    }
    let mut settings = clouds_yaml::read(
        own.get("cloud"),
        own.get("clouds_file").map(Path::new),
        own.get("region_name"),
    )?;
    settings.values.extend(
        own.values
            .into_iter()
            .filter(|(_, value)| !value.is_empty()),
    );
    Ok(settings)
}
