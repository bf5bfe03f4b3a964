//! `ssh_auth.present`, `absent` and `manage`: the keys in a user's `authorized_keys`.
//!
//! Copies <https://github.com/saltstack/salt/blob/v3008.4/salt/states/ssh_auth.py>, and
//! `set_auth_key` and `rm_auth_key` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/ssh.py>

use std::path::{Path, PathBuf};

use plimsoll_core::engine::PlanContext;
use plimsoll_core::{Failure, Reason};

use super::config_file::{with_line, without_lines};
use super::file_source::FileSource;
use super::plan::unchanged;
use super::resource::closure_resource;
use super::ssh_file::SshFile;
use super::tool::allow_for_pending;
use super::{BuildResult, DeclaredState, PlanResult, RunResult};
use crate::error::{Result, bail};
use crate::functions::accounts::{self, User};
use crate::python::string_list;

/// One line of the file. An empty part is one that was left out.
#[derive(Clone, PartialEq)]
struct AuthorizedKey {
    options: String,
    algorithm: String,
    /// In Base64. It is what tells one key from another.
    key: String,
    comment: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Wish {
    Present,
    Absent,
    /// They are present, and no others are.
    Only,
}

struct KeysState {
    wish: Wish,
    user: String,
    /// As `AuthorizedKeysFile` in sshd's configuration.
    file: String,
    keys: Vec<AuthorizedKey>,
    /// A file of keys, which takes the place of `keys`.
    source: Option<FileSource>,
    /// If there are any, they replace those of the keys in `source`.
    options: String,
    is_privileged: bool,
}

/// Builds any of the three.
pub fn keys(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    params.accept("fingerprint_hash_type");
    let wish = match state.function() {
        "present" => Wish::Present,
        "absent" => Wish::Absent,
        _ => Wish::Only,
    };

    let defaults = AuthorizedKey {
        options: string_list(&params.take("options")).join(","),
        algorithm: algorithm(&params.nonempty("enc").unwrap_or("rsa".into())),
        key: String::new(),
        comment: params.nonempty("comment").unwrap_or_default(),
    };
    let mut written = vec![state.name.clone()];
    if wish == Wish::Only {
        params.required("ssh_keys")?;
        written = string_list(&params.take("ssh_keys"));
    }

    let source = match params.nonempty("source") {
        Some(address) => Some(FileSource::unverified(state, &address.into())?),
        None => None,
    };
    let keys = KeysState {
        wish,
        user: params.required("user")?,
        file: params
            .nonempty("config")
            .unwrap_or(".ssh/authorized_keys".into()),
        keys: written.iter().map(|it| defaults.completed_by(it)).collect(),
        source,
        options: defaults.options,
        is_privileged: state.tree.input.uid == 0,
    };
    closure_resource(move |context| allow_for_pending(context, keys.plan(context)))
}

/// Salt's short names, in full.
fn algorithm(name: &str) -> String {
    let full = match name {
        "r" | "rsa" => "ssh-rsa",
        "d" | "dsa" | "dss" => "ssh-dss",
        "e" | "ecdsa" => "ecdsa-sha2-nistp256",
        "ed25519" => "ssh-ed25519",
        other => other,
    };
    full.to_owned()
}

fn is_algorithm(word: &str) -> bool {
    let families = ["ssh-", "ecdsa-", "sk-", "rsa-sha2-"];
    families.iter().any(|family| word.starts_with(family))
}

/// The first word, and the rest. Spaces between double quotes, as in `command="a b"`, end no word.
fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    let mut is_quoted = false;
    let mut previous = ' ';
    for (at, letter) in text.char_indices() {
        if letter == '"' && previous != '\\' {
            is_quoted = !is_quoted;
        } else if letter.is_whitespace() && !is_quoted {
            return (&text[..at], text[at..].trim());
        }
        previous = letter;
    }
    (text, "")
}

impl AuthorizedKey {
    /// `None` for a line that holds no key. The layout is that of
    /// <https://man.openbsd.org/sshd#AUTHORIZED_KEYS_FILE_FORMAT>.
    fn parse(line: &str) -> Option<Self> {
        let (options, rest) = match first_word(line) {
            (word, _) if word.starts_with('#') => return None,
            (word, _) if is_algorithm(word) => ("", line),
            split => split,
        };
        let (algorithm, rest) = first_word(rest);
        let (key, comment) = first_word(rest);

        (is_algorithm(algorithm) && !key.is_empty()).then(|| Self {
            options: options.to_owned(),
            algorithm: algorithm.to_owned(),
            key: key.to_owned(),
            comment: comment.to_owned(),
        })
    }

    /// A state's name is a whole line, or a bare key and perhaps a comment. What it has wins.
    fn completed_by(&self, name: &str) -> Self {
        let mut key = Self::parse(name).unwrap_or_else(|| {
            let (key, comment) = first_word(name);
            Self {
                key: key.to_owned(),
                comment: comment.to_owned(),
                ..self.clone()
            }
        });

        if key.options.is_empty() {
            key.options = self.options.clone();
        }
        if key.comment.is_empty() {
            key.comment = self.comment.trim().to_owned();
        }
        key
    }

    /// Fails unless sshd would read it back as this one key.
    fn line(&self) -> Result<String> {
        let line = format!(
            "{} {} {} {}",
            self.options, self.algorithm, self.key, self.comment
        );

        let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/=".contains(c);
        if !self.key.len().is_multiple_of(4) || !self.key.chars().all(is_base64) {
            bail!("the key is not an SSH public key in Base64");
        }
        if line.contains(['\n', '\r']) || Self::parse(&line).as_ref() != Some(self) {
            bail!("`options`, `enc`, the key and `comment` do not make one line for sshd");
        }
        Ok(line.trim_start().to_owned())
    }

    fn is_on(&self, line: &str) -> bool {
        Self::parse(line).is_some_and(|found| found.key == self.key)
    }
}

impl KeysState {
    fn plan(&self, context: &PlanContext<'_>) -> PlanResult {
        let machine = context.machine;
        let Some(user) = accounts::user(machine, &self.user)? else {
            return match self.wish {
                Wish::Absent => Ok(unchanged(&self.user)),
                _ => Err(accounts::not_found("user", &self.user)),
            };
        };

        let path = self.path(&user)?;
        let file = SshFile::open(context, &path, Some(&user))?;
        let new = self.edit(file.text(), &self.wanted_keys(context)?)?;
        file.save(context, new, self.is_privileged)
    }

    fn path(&self, user: &User) -> Result<PathBuf> {
        let mut path = String::new();
        let mut letters = self.file.chars();
        while let Some(letter) = letters.next() {
            if letter != '%' {
                path.push(letter);
                continue;
            }
            path += match letters.next() {
                Some('h') => &user.home,
                Some('u') => &user.name,
                Some('%') => "%",
                _ => bail!("`config` may hold only `%h`, `%u` and `%%`"),
            };
        }
        Ok(Path::new(&user.home).join(path))
    }

    fn wanted_keys(&self, context: &PlanContext<'_>) -> RunResult<Vec<AuthorizedKey>> {
        let Some(source) = &self.source else {
            return Ok(self.keys.clone());
        };

        let text = source.text(context)?;
        let mut keys: Vec<_> = text.lines().filter_map(AuthorizedKey::parse).collect();
        if keys.is_empty() {
            let message = "`source` holds no SSH public key";
            return Err(Failure::new(Reason::InvalidState, message));
        }
        if !self.options.is_empty() {
            for key in &mut keys {
                key.options = self.options.clone();
            }
        }
        Ok(keys)
    }

    fn edit(&self, text: &str, keys: &[AuthorizedKey]) -> Result<String> {
        let is_named = |line: &str| keys.iter().any(|key| key.is_on(line));
        let is_other = |line: &str| AuthorizedKey::parse(line).is_some() && !is_named(line);

        let mut text = match self.wish {
            Wish::Absent => return Ok(without_lines(text, &is_named)),
            Wish::Only => without_lines(text, &is_other),
            Wish::Present => text.to_owned(),
        };
        for key in keys {
            let is_right = |line: &str| AuthorizedKey::parse(line).as_ref() == Some(key);
            text = with_line(&text, &key.line()?, &|line| key.is_on(line), &is_right);
        }
        Ok(text)
    }
}
