//! Which archives can be unpacked, and which of tar's `options` can be honoured without tar.

use crate::error::{Error, Result, bail};

const KNOWN_EXTENSIONS: [&str; 9] = [
    ".zip", ".tar", ".gz", ".tgz", ".bz2", ".tbz2", ".tbz", ".xz", ".txz",
];

/// These say what is done anyway.
const REDUNDANT_OPTIONS: [&str; 7] = [
    "--gzip",
    "--bzip2",
    "--xz",
    "--verbose",
    "--overwrite",
    "--same-owner",
    "--preserve-permissions",
];
const REDUNDANT_LETTERS: &str = "xvfzjJap";

/// Fails unless `archive_format`, or else the source's extension, names a supported format.
pub fn check_format(archive_format: Option<&str>, extension: &str) -> Result<()> {
    let format = archive_format.map(str::to_lowercase);
    match (format.as_deref(), extension) {
        (Some("rar"), _) | (_, ".rar" | ".zst") => Err(Error::unsupported(
            "only zip, and tar with gzip, bzip2 or xz, are supported",
        )),
        (Some("tar" | "zip"), _) => Ok(()),
        (None, _) if KNOWN_EXTENSIONS.contains(&extension) => Ok(()),
        _ => bail!("set `archive_format` to tar or zip"),
    }
}

/// The options that make a difference.
pub struct TarOptions {
    pub strip_components: usize,
    /// The members keep the owners that the archive gives them.
    pub same_owner: bool,
}

impl TarOptions {
    /// An option that is not known is "unsupported", and never ignored.
    pub fn parse(text: &str) -> Result<Self> {
        let mut options = Self {
            strip_components: 0,
            same_owner: true,
        };

        let mut words = text
            .split(|c: char| c.is_whitespace() || "=\"'".contains(c))
            .filter(|word| !word.is_empty());
        while let Some(word) = words.next() {
            match word {
                "--strip" | "--strip-components" => {
                    let count = words.next().and_then(|count| count.parse().ok());
                    options.strip_components =
                        count.ok_or("`--strip-components` needs a number")?;
                }
                "--no-same-owner" => options.same_owner = false,
                _ if is_redundant(word) => {}
                _ => {
                    return Err(Error::unsupported(format!(
                        "the archive option `{word}` is not supported"
                    )));
                }
            }
        }
        Ok(options)
    }
}

fn is_redundant(word: &str) -> bool {
    let letters = word.strip_prefix('-').unwrap_or(word);
    REDUNDANT_OPTIONS.contains(&word) || letters.chars().all(|c| REDUNDANT_LETTERS.contains(c))
}
