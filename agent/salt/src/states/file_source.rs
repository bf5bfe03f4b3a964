//! Where a state's contents come from: the tree, the machine or the web, perhaps through Jinja.
//!
//! Copies `source_list` and `get_managed` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/file.py>

use std::path::{Path, PathBuf};
use std::rc::Rc;

use plimsoll_core::engine::{PlanContext, ResourcePlan};
use plimsoll_core::machine::{Action, ContentSource, Contents, FileKind, Machine, Url};
use plimsoll_core::text::MAX_TEXT_BYTES;
use plimsoll_core::{Failure, Reason};

use super::source_hash::Checksum;
use super::template::StateTemplate;
use super::{DeclaredState, RunResult};
use crate::error::{Error, Result, bail};
use crate::python::{Dict, Value, os_path};
use crate::tree::{RootKind, Tree, decode_utf8, salt_url_path};

/// A state's `source`: one address, or a list of which the first that exists is used.
pub struct FileSource {
    tree: Rc<Tree>,
    candidates: Vec<Candidate>,
    source_hash_name: Option<String>,
    /// A download without a `source_hash` fails.
    requires_hash: bool,
    /// A `source_hash` counts for a `salt://` file too.
    verifies_tree_files: bool,
    verify_ssl: bool,
    template: Option<StateTemplate>,
}

struct Candidate {
    address: String,
    /// `None` for a file that the tree lacks.
    source: Option<ContentSource>,
    /// A checksum, or the address of a file of them.
    source_hash: Option<String>,
}

/// What came of asking for a source's contents.
pub enum SourceContents {
    Ready(Contents),
    /// The destination already has the checksum of `source_hash`.
    InPlace,
    /// It must be downloaded first, and this is the plan to answer with.
    NotYet(ResourcePlan),
}

impl FileSource {
    /// For a state that takes `source_hash` and `skip_verify`.
    pub fn read(state: &mut DeclaredState<'_, '_>, source: &Value) -> Result<Self> {
        let params = state.params;
        let skip_verify = params.flag("skip_verify", false);
        let shared_hash = params.nonempty("source_hash");

        let mut file_source = Self::unverified(state, source)?;
        file_source.source_hash_name = params.nonempty("source_hash_name");
        file_source.requires_hash = !skip_verify;

        for candidate in &mut file_source.candidates {
            if skip_verify {
                candidate.source_hash = None;
            } else if candidate.source_hash.is_none() {
                candidate.source_hash = shared_hash.clone();
            }
        }
        Ok(file_source)
    }

    /// For a state that takes neither. An item written as `address: checksum` is still verified.
    pub fn unverified(state: &mut DeclaredState<'_, '_>, source: &Value) -> Result<Self> {
        let verify_ssl = state.params.flag("verify_ssl", true);

        let mut candidates = Vec::new();
        for item in source.one_or_many() {
            let (address, source_hash) = key_and_value(item);
            let address = address.text()?;
            let source = locate(&state.tree, &address, verify_ssl)?;
            if let Some(ContentSource::Outside(place)) = &source {
                let version = (state.tree.input.version_of)(place);
                state.add_to_generation(&version);
            }

            candidates.push(Candidate {
                address,
                source,
                source_hash: source_hash.given().map(Value::to_string),
            });
        }

        Ok(Self {
            tree: state.tree.clone(),
            candidates,
            source_hash_name: None,
            requires_hash: false,
            verifies_tree_files: false,
            verify_ssl,
            template: None,
        })
    }

    /// Applies the state's `template`, if it has one. A file of the tree is rendered now.
    pub fn templated(
        mut self,
        state: &mut DeclaredState<'_, '_>,
        default_engine: Option<&str>,
        variables: Dict,
    ) -> Result<Self> {
        let first = self
            .candidates
            .iter()
            .find(|candidate| candidate.source.is_some());
        variables.set("source", first.map(|candidate| candidate.address.as_str()));

        let Some(mut template) = StateTemplate::read(state, default_engine, variables)? else {
            return Ok(self);
        };

        if let Some(ContentSource::Outside(place)) = first.and_then(|first| first.source.as_ref()) {
            match TreeFile::load(&self.tree, place) {
                TreeFile::Text(text) => template.prerender(state, &place.to_string_lossy(), &text),
                // Salt copies a binary file as it is.
                TreeFile::Binary => return Ok(self),
                // It is read again when its turn comes, and fails the state then.
                TreeFile::Unreadable => {}
            }
        }

        self.template = Some(template);
        Ok(self)
    }

    /// Salt trusts the files of its own tree, unless they are archives.
    pub fn verifying_tree_files(mut self) -> Self {
        self.verifies_tree_files = true;
        self
    }

    /// That of the first address, with its dot, or empty if it has none.
    pub fn extension(&self) -> String {
        let Some(first) = self.candidates.first() else {
            return String::new();
        };

        match os_path::basename(&first.redacted()).rsplit_once('.') {
            Some((_, extension)) => format!(".{extension}"),
            None => String::new(),
        }
    }

    /// Whether every address is a path on the machine itself.
    pub fn is_on_machine(&self) -> bool {
        self.candidates
            .iter()
            .all(|candidate| matches!(candidate.source, Some(ContentSource::Inside(_))))
    }

    /// The first that exists. A download is taken to exist.
    pub fn source(&self, machine: &dyn Machine) -> RunResult<&ContentSource> {
        self.choose(machine).map(|(_, source)| source)
    }

    fn choose(&self, machine: &dyn Machine) -> RunResult<(&Candidate, &ContentSource)> {
        for candidate in &self.candidates {
            let Some(source) = &candidate.source else {
                continue;
            };
            if !matches!(source, ContentSource::Inside(_))
                || machine.sources()?.size(source)?.is_some()
            {
                return Ok((candidate, source));
            }
        }

        let tried: Vec<String> = self.candidates.iter().map(Candidate::redacted).collect();
        Err(not_found(&tried.join(" or ")))
    }

    /// The whole of it, verified and then rendered.
    pub fn text(&self, context: &PlanContext<'_>) -> RunResult<String> {
        let machine = context.machine;
        let (candidate, source) = self.choose(machine)?;
        let name = candidate.redacted();

        match &self.template {
            Some(template) => template.output(machine, &name, || self.load(machine, source, &name)),
            None => self.load(machine, source, &name),
        }
    }

    fn load(&self, machine: &dyn Machine, source: &ContentSource, name: &str) -> RunResult<String> {
        let bytes = machine.sources()?.load(source)?;
        if let Some(checksum) = self.checksum(machine, None)? {
            checksum.verify(name, &checksum.algorithm.hex(&bytes))?;
        }
        Ok(decode_utf8(Path::new(name), bytes)?)
    }

    /// `destination` is where the contents are to go, if they may be there already.
    pub fn obtain(
        &self,
        context: &PlanContext<'_>,
        destination: Option<&Path>,
    ) -> RunResult<SourceContents> {
        if self.template.is_some() {
            let rendered = self.text(context)?.into_bytes();
            return Ok(SourceContents::Ready(Contents::Bytes(rendered)));
        }

        let sources = context.machine.sources()?;
        let (candidate, source) = self.choose(context.machine)?;
        let checksum = self.checksum(context.machine, destination)?;
        if let (Some(path), Some(checksum)) = (destination, &checksum)
            && checksum.matches(sources, &ContentSource::Inside(path.to_owned()))?
        {
            return Ok(SourceContents::InPlace);
        }

        if let ContentSource::Download(url) = source {
            let is_cached = match &checksum {
                Some(checksum) => checksum.matches(sources, source)?,
                None => sources.size(source)?.is_some(),
            };
            match context.prepared.first() {
                Some(downloaded) => downloaded.clone()?,
                None if is_cached => {}
                None => return Ok(SourceContents::NotYet(download(context, candidate, url))),
            }
        }

        if let Some(checksum) = checksum
            && !context.dry_run
        {
            let found = sources.digest(source, checksum.algorithm)?;
            checksum.verify(&candidate.redacted(), &found)?;
        }
        Ok(SourceContents::Ready(Contents::Of(source.clone())))
    }

    /// The checksum that the chosen source must have. In a file of them, the line may also be
    /// found by the name of `destination`.
    pub fn checksum(
        &self,
        machine: &dyn Machine,
        destination: Option<&Path>,
    ) -> RunResult<Option<Checksum>> {
        let (candidate, source) = self.choose(machine)?;
        let source_hash = match (&candidate.source_hash, source) {
            (None, ContentSource::Download(_)) if self.requires_hash => {
                let fix = "give its `source_hash`, or set `skip_verify: True`";
                return Err(Failure::cannot(
                    Reason::SourceUnverified,
                    "trust",
                    candidate.redacted(),
                    fix,
                ));
            }
            (None, _) => return Ok(None),
            (_, ContentSource::Outside(_)) if !self.verifies_tree_files => return Ok(None),
            (Some(source_hash), _) => source_hash.trim(),
        };

        let name = candidate.redacted();
        let checksum = if source_hash.starts_with('/') || source_hash.contains("://") {
            let Some(file) = locate(&self.tree, source_hash, self.verify_ssl)? else {
                return Err(not_found(source_hash));
            };
            let listing = machine.sources()?.load(&file)?;
            let destination = destination.map(Path::to_string_lossy);
            let names = [
                self.source_hash_name.as_deref(),
                destination.as_deref().map(os_path::basename),
                Some(os_path::basename(&name)),
            ];
            Checksum::find_in(&String::from_utf8_lossy(&listing), &names)
        } else {
            Checksum::parse(source_hash)?
        };

        if checksum.is_none() {
            let fix = "write `sha256=HEX`, or name a file of sums";
            return Err(Failure::cannot(
                Reason::BadHash,
                "read the `source_hash` of",
                name,
                fix,
            ));
        }
        Ok(checksum)
    }

    /// The action that removes a download once it has been used. `None` for any other source.
    pub fn discard(&self, machine: &dyn Machine) -> RunResult<Option<Action>> {
        Ok(match self.source(machine)? {
            ContentSource::Download(url) => Some(Action::DiscardDownload(url.clone())),
            _ => None,
        })
    }

    /// `None` for a download.
    pub fn local_path(&self, machine: &dyn Machine) -> RunResult<Option<PathBuf>> {
        Ok(match self.source(machine)? {
            ContentSource::Inside(path) | ContentSource::Outside(path) => Some(path.clone()),
            ContentSource::Download(_) => None,
        })
    }
}

impl Candidate {
    /// The address without a password or a query, either of which may be a secret.
    fn redacted(&self) -> String {
        let address = self.address.split('?').next().unwrap_or(&self.address);
        let Some((scheme, rest)) = address.split_once("://") else {
            return address.to_owned();
        };

        let authority = rest.split('/').next().unwrap_or(rest);
        match authority.rfind('@') {
            Some(at) => format!("{scheme}://{}", &rest[at + 1..]),
            None => address.to_owned(),
        }
    }
}

/// A file of the tree that is named as a template.
enum TreeFile {
    Text(String),
    Binary,
    /// It cannot be read, or is text in another encoding.
    Unreadable,
}

impl TreeFile {
    fn load(tree: &Tree, place: &Path) -> Self {
        let Ok(bytes) = tree.load(place) else {
            // A large file is taken for binary: Salt copies one from a templated `file.recurse`.
            let file = ContentSource::Outside(place.to_owned());
            let size = tree
                .input
                .outside
                .sources()
                .and_then(|sources| sources.size(&file));
            return match size {
                Ok(Some(size)) if size > MAX_TEXT_BYTES => Self::Binary,
                _ => Self::Unreadable,
            };
        };

        let has_nul = bytes.contains(&0);
        match decode_utf8(place, bytes) {
            Ok(text) => Self::Text(text),
            Err(_) if has_nul => Self::Binary,
            Err(_) => Self::Unreadable,
        }
    }
}

/// An item of a list that is written as `key: value`, or as a bare key.
pub fn key_and_value(item: Value) -> (Value, Value) {
    let entry = match &item {
        Value::Dict(mapping) => mapping.entries().pop(),
        _ => None,
    };
    entry.unwrap_or((item, Value::None))
}

/// `None` for a file that the tree lacks.
fn locate(tree: &Tree, address: &str, verify_ssl: bool) -> Result<Option<ContentSource>> {
    if let Some(path) = salt_url_path(address)? {
        let place = tree.locate(RootKind::States, path, &FileKind::File)?;
        return Ok(place.map(ContentSource::Outside));
    }

    let source = match address.split_once("://") {
        Some(("http" | "https", _)) => ContentSource::Download(Url {
            address: address.to_owned(),
            verify_certificate: verify_ssl,
        }),
        Some(("file", path)) => ContentSource::Inside(path.into()),
        Some((scheme, _)) => {
            return Err(Error::unsupported(format!(
                "`{scheme}://` sources are not supported; use salt://, a path or HTTPS"
            )));
        }
        None if address.starts_with('/') => ContentSource::Inside(address.into()),
        None => bail!("the source `{address}` is neither an absolute path nor an address"),
    };
    Ok(Some(source))
}

/// A dry run only says that it would download.
fn download(context: &PlanContext<'_>, candidate: &Candidate, url: &Url) -> ResourcePlan {
    if !context.dry_run {
        return ResourcePlan::Prepare(vec![Action::Download(url.clone())]);
    }

    let name = candidate.redacted();
    ResourcePlan::change(
        format!("download {name}"),
        [("source", name.into())],
        Vec::new(),
    )
}

fn not_found(name: &str) -> Failure {
    Failure::cannot(
        Reason::SourceNotFound,
        "find",
        name,
        "there is no such file",
    )
}
