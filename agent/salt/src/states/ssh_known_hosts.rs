//! `ssh_known_hosts.present` and `absent`. Only a key that the state does not give needs a program.
//!
//! Copies <https://github.com/saltstack/salt/blob/v3008.4/salt/states/ssh_known_hosts.py>, and
//! `set_known_host` in <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/ssh.py>.
//! The file's layout is that of <https://man.openbsd.org/sshd#SSH_KNOWN_HOSTS_FILE_FORMAT>.

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll_core::digest::Algorithm;
use plimsoll_core::engine::{PlanContext, ResourcePlan};
use plimsoll_core::machine::Command;
use plimsoll_core::{Failure, Reason};
use ring::hmac;

use super::config_file::without_lines;
use super::file::with_final_newline;
use super::plan::{deferred, unchanged, without_dry_run_changes};
use super::resource::closure_resource;
use super::ssh_file::SshFile;
use super::tool::{allow_for_pending, ask, one_word, tool};
use super::{BuildResult, DeclaredState, PlanResult, RunResult};
use crate::error::{Result, bail};
use crate::functions::accounts;
use crate::lowstate::StateParams;
use crate::python::glob;

const USUAL_PORT: i64 = 22;
const HASHED_PREFIX: &str = "|1|";

#[derive(Clone, PartialEq)]
struct HostKey {
    algorithm: String,
    /// In Base64.
    key: String,
}

/// What `present` asks for.
struct WantedKeys {
    /// What stands for the host on a new line: its name, or a hash of that.
    label: String,
    /// Without it, the host is asked.
    given: Option<HostKey>,
    /// In hexadecimal, without colons.
    fingerprint: Option<String>,
    digest: Algorithm,
    /// `enc` was given, so the host's keys of other types stay.
    has_one_type: bool,
    scan: Command,
}

struct KnownHost {
    /// As ssh looks it up: in lower case, and with any unusual port.
    host: String,
    user: Option<String>,
    file: PathBuf,
    /// `None` for `absent`.
    wanted: Option<WantedKeys>,
    is_privileged: bool,
}

/// Builds either.
pub fn present_or_absent(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let user = params.nonempty("user");
    let file = PathBuf::from(match params.nonempty("config") {
        Some(file) => file,
        None if user.is_some() => ".ssh/known_hosts".into(),
        None => "/etc/ssh/ssh_known_hosts".into(),
    });
    if user.is_none() && !file.is_absolute() {
        bail!("`config` must be an absolute path, unless there is a `user`");
    }

    let mut host = one_word(&state.name, "name")?.to_lowercase();
    let mut wanted = None;
    if state.function() == "present" {
        if host.contains([',', '!']) || host.starts_with(['#', '@', '|']) {
            bail!("`name` must be one host; list several under `names`");
        }

        let port = params.int("port")?.unwrap_or(USUAL_PORT);
        let scan = scan_command(params, &host, port)?;
        if port != USUAL_PORT {
            host = format!("[{host}]:{port}");
        }

        let label = match params.flag("hash_known_hosts", true) {
            false => host.clone(),
            // The salt need only differ between hosts and between nodes.
            true if port == USUAL_PORT => hashed(&host, sign(state.tree.id().as_bytes(), &host)),
            true => bail!("as in Salt, a `port` other than 22 needs `hash_known_hosts: False`"),
        };
        wanted = Some(WantedKeys::read(params, label, scan)?);
    }

    let known = KnownHost {
        host,
        user,
        file,
        wanted,
        is_privileged: state.tree.input.uid == 0,
    };
    closure_resource(move |context| {
        let plan = allow_for_pending(context, known.plan(context))?;
        Ok(without_dry_run_changes(context, plan))
    })
}

fn scan_command(params: &StateParams, host: &str, port: i64) -> Result<Command> {
    let port = port.to_string();
    let seconds = params.int("timeout")?.unwrap_or(5).to_string();
    let algorithm = params.nonempty("enc");

    let mut words = vec!["-p", &port, "-T", &seconds];
    if let Some(algorithm) = &algorithm {
        words.extend(["-t", algorithm]);
    }
    words.push(host);
    Ok(tool("ssh-keyscan", &words))
}

fn sign(secret: &[u8], host: &str) -> Vec<u8> {
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret);
    hmac::sign(&key, host.as_bytes()).as_ref().to_vec()
}

/// As `host_hash` in <https://github.com/openssh/openssh-portable/blob/V_9_9_P1/hostfile.c>.
fn hashed(host: &str, salt: Vec<u8>) -> String {
    let hash = BASE64_STANDARD.encode(sign(&salt, host));
    let salt = BASE64_STANDARD.encode(salt);
    format!("{HASHED_PREFIX}{salt}|{hash}")
}

/// Whether a line's first field, a hash or a list of patterns, means the host.
fn names_host(field: &str, host: &str) -> bool {
    if let Some(rest) = field.strip_prefix(HASHED_PREFIX) {
        let salt = BASE64_STANDARD.decode(rest.split('|').next().unwrap_or(rest));
        return salt.is_ok_and(|salt| hashed(host, salt) == field);
    }

    let mut is_named = false;
    // The brackets around a name with a port are no part of a pattern.
    for pattern in field.to_lowercase().replace('[', "[[]").split(',') {
        match pattern.strip_prefix('!') {
            Some(excluded) if glob::matches(excluded, host) => return false,
            Some(_) => {}
            None => is_named |= glob::matches(pattern, host),
        }
    }
    is_named
}

impl HostKey {
    /// The key that a line gives the host. A comment gives none, nor does `@revoked` or its kin.
    fn on_line(line: &str, host: &str) -> Option<Self> {
        let mut fields = line.split_whitespace();
        let hosts = fields.next().filter(|it| !it.starts_with(['#', '@']))?;
        let found = Self {
            algorithm: fields.next()?.to_owned(),
            key: fields.next()?.to_owned(),
        };
        names_host(hosts, host).then_some(found)
    }

    fn all_in(text: &str, host: &str) -> Vec<Self> {
        text.lines()
            .filter_map(|line| Self::on_line(line, host))
            .collect()
    }
}

impl WantedKeys {
    fn read(params: &StateParams, label: String, scan: Command) -> Result<Self> {
        let mut given = None;
        if let Some(key) = params.nonempty("key") {
            let key = key.trim().to_owned();
            if BASE64_STANDARD.decode(&key).is_err() {
                bail!("`key` is not an SSH public key in Base64");
            }
            let algorithm = one_word(&params.required("enc")?, "enc")?;
            given = Some(HostKey { algorithm, key });
        }

        let fingerprint = params.nonempty("fingerprint");
        let digest = params.nonempty("fingerprint_hash_type");
        Ok(Self {
            label,
            given,
            fingerprint: fingerprint.map(|it| it.replace(':', "").to_lowercase()),
            digest: Algorithm::named(&digest.unwrap_or("sha256".into()).to_lowercase())?,
            has_one_type: params.nonempty("enc").is_some(),
            scan,
        })
    }

    /// Whether it is the `key` and has the `fingerprint`, as far as the state gives them.
    fn allows(&self, candidate: &HostKey) -> bool {
        let bytes = BASE64_STANDARD.decode(&candidate.key);
        let fingerprint = bytes.ok().map(|bytes| self.digest.hex(&bytes));

        self.given.as_ref().is_none_or(|given| given == candidate)
            && (self.fingerprint.is_none() || self.fingerprint == fingerprint)
    }

    /// The keys to store. There is at least one.
    fn fetch(&self, context: &PlanContext<'_>, host: &str) -> RunResult<Vec<HostKey>> {
        let mut keys = match &self.given {
            Some(given) => vec![given.clone()],
            None => HostKey::all_in(&ask(context.machine, &self.scan)?, host),
        };

        keys.retain(|key| self.allows(key));
        if keys.is_empty() {
            let cause = "it has no key that fits `enc`, `fingerprint` and `fingerprint_hash_type`";
            return Err(Failure::cannot(Reason::BadHash, "trust", host, cause));
        }
        Ok(keys)
    }
}

impl KnownHost {
    fn plan(&self, context: &PlanContext<'_>) -> PlanResult {
        let mut user = None;
        let mut path = self.file.clone();
        if let Some(name) = &self.user {
            let found = accounts::user(context.machine, name)?;
            let found = found.ok_or_else(|| accounts::not_found("user", name))?;
            path = PathBuf::from(&found.home).join(path);
            user = Some(found);
        }
        let file = SshFile::open(context, &path, user.as_ref())?;

        let Some(wanted) = &self.wanted else {
            let new = self.without_keys(file.text(), &|_| true);
            return file.save(context, new, self.is_privileged);
        };

        // With neither a key nor a fingerprint, every real pass asks the host, as in Salt.
        let stored = HostKey::all_in(file.text(), &self.host);
        let is_pinned = wanted.given.is_some() || wanted.fingerprint.is_some();
        if stored.iter().any(|key| wanted.allows(key)) && (is_pinned || context.dry_run) {
            return Ok(unchanged(&self.host));
        }
        if wanted.given.is_none() && !context.machine.is_live() {
            return Ok(deferred());
        }
        if wanted.given.is_none() && context.dry_run {
            let summary = format!("ask {} for its keys", self.host);
            return Ok(ResourcePlan::change(summary, [], Vec::new()));
        }

        let keys = wanted.fetch(context, &self.host)?;
        let is_replaced = |old: &HostKey| {
            !wanted.has_one_type || keys.iter().any(|key| key.algorithm == old.algorithm)
        };
        let is_stale = |old: &HostKey| is_replaced(old) && !keys.contains(old);

        let mut new = self.without_keys(file.text(), &is_stale);
        for key in keys.iter().filter(|key| !stored.contains(key)) {
            new = with_final_newline(&new, "\n");
            new += &format!("{} {} {}\n", wanted.label, key.algorithm, key.key);
        }
        file.save(context, new, self.is_privileged)
    }

    /// Drops the host's lines whose key `is_dropped` picks.
    fn without_keys(&self, text: &str, is_dropped: &dyn Fn(&HostKey) -> bool) -> String {
        without_lines(text, &|line| {
            HostKey::on_line(line, &self.host).is_some_and(|key| is_dropped(&key))
        })
    }
}
