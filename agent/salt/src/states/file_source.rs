//! Where a state's contents come from: the tree, the machine or the web, perhaps through Jinja.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use plimsoll_core::digest::Algorithm;
use plimsoll_core::machine::{Action, Contents, Kind, Machine, Source, Url};
use plimsoll_core::resource::{Context, Plan};
use plimsoll_core::{Failure, Reason};

use super::DeclaredState;
use super::template::StateTemplate;
use crate::error::{Error, Result, bail};
use crate::python::{Dict, Value, os_path};
use crate::tree::{RootKind, Tree, decode_utf8, salt_url_path};

type Outcome<T> = std::result::Result<T, Failure>;
type Sum = (Algorithm, String);

/// `None` for a file that the tree lacks.
fn locate(tree: &Tree, address: &str, verify_certificate: bool) -> Result<Option<Source>> {
    if let Some(path) = salt_url_path(address)? {
        return Ok(tree
            .locate(RootKind::States, path, &Kind::File)?
            .map(Source::Outside));
    }
    Ok(Some(match address.split_once("://") {
        Some(("http" | "https", _)) => Source::Download(Url {
            address: address.to_owned(),
            verify_certificate,
        }),
        Some(("file", path)) => Source::Inside(path.into()),
        Some((scheme, _)) => {
            return Err(Error::unsupported(format!(
                "`{scheme}://` sources are not supported; use salt://, a path or HTTPS"
            )));
        }
        None if address.starts_with('/') => Source::Inside(address.into()),
        None => bail!("the source `{address}` is neither an absolute path nor an address"),
    }))
}

/// Without a password or a query, either of which may be a secret.
fn shown(address: &str) -> String {
    let address = address.split('?').next().unwrap_or(address);
    let credentials = address
        .split_once("://")
        .and_then(|(scheme, rest)| Some((scheme, rest.split('/').next()?.rfind('@')?, rest)));
    credentials.map_or_else(
        || address.to_owned(),
        |(scheme, at, rest)| format!("{scheme}://{}", &rest[at + 1..]),
    )
}

struct Candidate {
    address: String,
    source: Option<Source>,
    /// A sum, or the address of a file of sums.
    hash: Option<String>,
}

pub struct FileSource {
    tree: Rc<Tree>,
    candidates: Vec<Candidate>,
    hash_name: Option<String>,
    demands_hash: bool,
    checks_tree: bool,
    verify_certificate: bool,
    rendering: Option<StateTemplate>,
}

pub enum SourceContents {
    Ready(Contents),
    /// The destination already has the promised sum.
    InPlace,
    /// It must be downloaded first, and this is the plan to answer with.
    NotYet(Plan),
}

impl FileSource {
    /// One address or a list, of which the first that exists is used.
    pub(super) fn read(state: &mut DeclaredState<'_, '_>, source: &Value) -> Result<Self> {
        let params = state.params;
        let (skip_verify, shared_hash) = (
            params.flag("skip_verify", false),
            params.nonempty("source_hash"),
        );
        let mut file_source = Self::unverified(state, source)?;
        (file_source.hash_name, file_source.demands_hash) =
            (params.nonempty("source_hash_name"), !skip_verify);
        for candidate in &mut file_source.candidates {
            candidate.hash = candidate
                .hash
                .take()
                .or(shared_hash.clone())
                .filter(|_| !skip_verify);
        }
        Ok(file_source)
    }

    pub(super) fn unverified(state: &mut DeclaredState<'_, '_>, source: &Value) -> Result<Self> {
        let verify_certificate = state.params.flag("verify_ssl", true);
        let mut candidates = Vec::new();
        for item in source.one_or_many() {
            let (address, hash) = item
                .dict()
                .ok()
                .and_then(|single| single.entries().pop())
                .unwrap_or((item, Value::None));
            let (address, hash) = (address.text()?, hash.given().map(Value::to_string));
            let source = locate(&state.tree, &address, verify_certificate)?;
            if let Some(Source::Outside(place)) = &source {
                state
                    .builder
                    .generation
                    .update((state.tree.input.version_of)(place).as_bytes());
            }
            candidates.push(Candidate {
                address,
                source,
                hash,
            });
        }
        Ok(Self {
            tree: state.tree.clone(),
            candidates,
            hash_name: None,
            demands_hash: false,
            checks_tree: false,
            verify_certificate,
            rendering: None,
        })
    }

    pub(super) fn templated(
        mut self,
        state: &mut DeclaredState<'_, '_>,
        default: Option<&str>,
        variables: Dict,
    ) -> Result<Self> {
        let first = self
            .candidates
            .iter()
            .find(|candidate| candidate.source.is_some());
        variables.set("source", first.map(|candidate| candidate.address.as_str()));
        self.rendering = StateTemplate::read(state, default, variables)?;
        if let (Some(rendering), Some(Source::Outside(place))) = (
            &mut self.rendering,
            first.and_then(|candidate| candidate.source.as_ref()),
        ) {
            match self.tree.read(place) {
                Ok(text) => rendering.prerender(state, &place.to_string_lossy(), &text),
                // Salt copies a binary file as it is. Text in another encoding fails when its turn comes.
                Err(_) if !self.tree.load(place).is_ok_and(|bytes| !bytes.contains(&0)) => {
                    self.rendering = None
                }
                Err(_) => {}
            }
        }
        Ok(self)
    }

    /// Salt trusts the files of its own tree, unless they are archives.
    pub(super) fn checking_the_tree(self) -> Self {
        Self {
            checks_tree: true,
            ..self
        }
    }

    /// With its dot, for a temporary copy.
    pub fn extension(&self) -> String {
        let name = self
            .candidates
            .first()
            .map(|candidate| shown(&candidate.address))
            .unwrap_or_default();
        os_path::basename(&name)
            .rsplit_once('.')
            .map(|(_, extension)| format!(".{extension}"))
            .unwrap_or_default()
    }

    pub fn is_on_machine(&self) -> bool {
        self.candidates
            .iter()
            .all(|candidate| matches!(candidate.source, Some(Source::Inside(_))))
    }

    pub fn source(&self, machine: &dyn Machine) -> Outcome<&Source> {
        self.choose(machine).map(|(_, source)| source)
    }

    fn choose(&self, machine: &dyn Machine) -> Outcome<(&Candidate, &Source)> {
        for candidate in &self.candidates {
            match &candidate.source {
                Some(source @ Source::Inside(_)) if machine.sources()?.size(source)?.is_none() => {}
                Some(source) => return Ok((candidate, source)),
                None => {}
            }
        }
        let tried: Vec<String> = self
            .candidates
            .iter()
            .map(|candidate| shown(&candidate.address))
            .collect();
        Err(Failure::cannot(
            Reason::SourceNotFound,
            "find",
            tried.join(" or "),
            "there is no such file",
        ))
    }

    pub fn text(&self, context: &Context<'_>) -> Outcome<String> {
        let (candidate, source) = self.choose(context.machine)?;
        let name = shown(&candidate.address);
        let load = || {
            let bytes = context.machine.sources()?.load(source)?;
            if let Some(sum) = self.promised(context.machine, None)? {
                confirm(&name, &sum, &sum.0.hex(&bytes))?;
            }
            Ok(decode_utf8(Path::new(&name), bytes)?)
        };
        match &self.rendering {
            Some(rendering) => rendering.output(context.machine, &name, load),
            None => load(),
        }
    }

    /// `destination` is where the contents are to go, if they may be there already.
    pub fn obtain(
        &self,
        context: &Context<'_>,
        destination: Option<&Path>,
    ) -> Outcome<SourceContents> {
        if self.rendering.is_some() {
            return Ok(SourceContents::Ready(Contents::Bytes(
                self.text(context)?.into_bytes(),
            )));
        }
        let (sources, (candidate, source)) =
            (context.machine.sources()?, self.choose(context.machine)?);
        let (name, promised) = (
            shown(&candidate.address),
            self.promised(context.machine, destination)?,
        );
        let has_sum = |source: &Source, (algorithm, hex): &Sum| {
            Ok::<_, Failure>(
                sources.size(source)?.is_some() && sources.digest(source, *algorithm)? == *hex,
            )
        };
        if let (Some(path), Some(sum)) = (destination, &promised)
            && has_sum(&Source::Inside(path.to_owned()), sum)?
        {
            return Ok(SourceContents::InPlace);
        }
        if let Source::Download(url) = source {
            let is_kept = promised.as_ref().map_or_else(
                || sources.size(source).map(|size| size.is_some()),
                |sum| has_sum(source, sum),
            )?;
            match context.prepared.first() {
                None if is_kept => {}
                None if context.dry_run => {
                    return Ok(SourceContents::NotYet(Plan::change(
                        format!("download {name}"),
                        [("source", name.into())],
                        Vec::new(),
                    )));
                }
                None => {
                    return Ok(SourceContents::NotYet(Plan::Prepare(vec![
                        Action::Download(url.clone()),
                    ])));
                }
                Some(downloaded) => downloaded.clone()?,
            }
        }
        if let Some(sum) = promised.filter(|_| !context.dry_run) {
            confirm(&name, &sum, &sources.digest(source, sum.0)?)?;
        }
        Ok(SourceContents::Ready(Contents::Of(source.clone())))
    }

    /// The sum that the chosen source must have.
    pub fn promised(
        &self,
        machine: &dyn Machine,
        destination: Option<&Path>,
    ) -> Outcome<Option<Sum>> {
        let (candidate, source) = self.choose(machine)?;
        let name = shown(&candidate.address);
        let hash = match (&candidate.hash, source) {
            (None, Source::Download(_)) if self.demands_hash => {
                return Err(Failure::cannot(
                    Reason::SourceUnverified,
                    "trust",
                    name,
                    "give its `source_hash`, or set `skip_verify: True`",
                ));
            }
            (None, _) => return Ok(None),
            (_, Source::Outside(_)) if !self.checks_tree => return Ok(None),
            (Some(hash), _) => hash.trim(),
        };
        let hex = if hash.starts_with('/') || hash.contains("://") {
            let file = locate(&self.tree, hash, self.verify_certificate)?.ok_or_else(|| {
                Failure::cannot(
                    Reason::SourceNotFound,
                    "find",
                    hash,
                    "there is no such file",
                )
            })?;
            let destination = destination.map(Path::to_string_lossy);
            let names = [
                self.hash_name.as_deref(),
                destination.as_deref().map(os_path::basename),
                Some(os_path::basename(&name)),
            ];
            pick_sum(
                &String::from_utf8_lossy(&machine.sources()?.load(&file)?),
                names.into_iter().flatten(),
            )
        } else {
            let (named, hex) = hash.split_once('=').map_or((None, hash), |(named, hex)| {
                (Some(named.trim()), hex.trim())
            });
            let named = named.map(Algorithm::named).transpose()?;
            Some(hex.to_owned()).filter(|hex| named.is_none() || named == Algorithm::behind(hex))
        };
        let sum = hex.and_then(|hex| Some((Algorithm::behind(&hex)?, hex.to_lowercase())));
        sum.map(Some).ok_or_else(|| {
            Failure::cannot(
                Reason::BadHash,
                "read the `source_hash` of",
                name,
                "write `sha256=HEX`, or name a file of sums",
            )
        })
    }

    /// What to do with a download once it has been used.
    pub fn discard(&self, machine: &dyn Machine) -> Outcome<Option<Action>> {
        Ok(if let Source::Download(url) = self.source(machine)? {
            Some(Action::DiscardDownload(url.clone()))
        } else {
            None
        })
    }

    pub fn local_path(&self, machine: &dyn Machine) -> Outcome<Option<PathBuf>> {
        Ok(
            if let Source::Inside(path) | Source::Outside(path) = self.source(machine)? {
                Some(path.clone())
            } else {
                None
            },
        )
    }
}

fn confirm(name: &str, (_, promised): &Sum, found: &str) -> Outcome<()> {
    if promised == found {
        return Ok(());
    }
    Err(Failure::cannot(
        Reason::HashMismatch,
        "trust",
        name,
        format!("its sum is {found}, but `source_hash` says {promised}"),
    ))
}

/// The sum on the line of the first name that has one, or else the first sum in the file.
fn pick_sum<'a>(listing: &str, mut names: impl Iterator<Item = &'a str>) -> Option<String> {
    let sum_in = |line: &str| {
        line.split(|c: char| !c.is_ascii_alphanumeric())
            .find(|word| Algorithm::behind(word).is_some())
            .map(str::to_owned)
    };
    let mentions = |line: &str, name: &str| {
        let mut words = line.split(|c: char| c.is_whitespace() || "*()".contains(c));
        words.any(|word| word == name || os_path::basename(word) == name)
    };
    let named = names.find_map(|name| {
        listing
            .lines()
            .filter(|line| mentions(line, name))
            .find_map(sum_in)
    });
    named.or_else(|| listing.lines().find_map(sum_in))
}
