//! Reads a context of one kubeconfig, or of several merged as kubectl merges them:
//! <https://kubernetes.io/docs/concepts/configuration/organize-cluster-access-kubeconfig/#merging-kubeconfig-files>.
//!
//! The first file to set `current-context` wins. So does the first to name a context, a cluster or
//! a user, with its whole entry. No message quotes a credential, or a value that might be one.

mod exec;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll_core::yaml::{self, YamlKind, YamlNode};
use plimsoll_core::{Failure, Reason};

use super::access::ApiAccess;
use super::plugin::ExecPlugin;
use crate::file;

const MAX_NAMES_SHOWN: usize = 10;

/// Which kubeconfigs to read, and what to take from them.
pub(super) struct Selection {
    pub paths: Vec<PathBuf>,
    /// In place of `current-context`.
    pub context: Option<String>,
    /// Whether the user may log in through `exec`.
    pub allows_plugin: bool,
}

/// The files to merge for this value of `KUBECONFIG`: those that exist and are not empty.
///
/// They are settled once, so that a file which is caught being rewritten cannot hand a running
/// client over to the next file's cluster.
pub(super) fn files_in_list(list: &OsStr) -> Result<Vec<PathBuf>, Failure> {
    let mut found = Vec::new();
    let mut first_skipped = None;

    for path in std::env::split_paths(list) {
        if path.as_os_str().is_empty() || found.contains(&path) {
            continue;
        }

        let skipped = match read_document(&path) {
            Ok(Some(_)) => {
                found.push(path);
                continue;
            }
            Ok(None) => empty_file(&path),
            Err(failure) if failure.reason == Reason::FileNotFound => failure,
            Err(failure) => return Err(failure),
        };
        first_skipped.get_or_insert(skipped);
    }

    if found.is_empty() {
        return Err(first_skipped.unwrap_or_else(no_file));
    }
    Ok(found)
}

impl Selection {
    /// Reads every file afresh. Each must exist.
    pub fn load(&self) -> Result<ApiAccess, Failure> {
        let mut documents = Vec::new();
        for path in &self.paths {
            documents.push(read_document(path)?.ok_or_else(|| empty_file(path))?);
        }

        let mut files = Vec::new();
        for (path, node) in self.paths.iter().zip(&documents) {
            files.push(Section { path, node });
        }

        let current = files.iter().find_map(|file| file.string("current-context"));
        let name = self.context.as_deref().or(current);
        let context = find_entry(&files, "context", name)?;
        let cluster = find_entry(&files, "cluster", context.string("cluster"))?;

        let mut access = anonymous_access(cluster)?;
        access.context = name.map(str::to_owned);
        access.namespace = context.owned_string("namespace");

        if let Some(name) = context.string("user") {
            let user = find_entry(&files, "user", Some(name))?;
            add_user(&mut access, user)?;

            // Either of these wins over a plugin, as in kubectl.
            if access.token.is_none() && access.certificate_pem.is_none() {
                access.plugin = self.plugin(user, cluster, &access)?.map(Arc::new);
            }
        }
        Ok(access)
    }

    /// Fails if the user logs in some other way, since it would pass for an anonymous one.
    fn plugin(
        &self,
        user: Section<'_>,
        cluster: Section<'_>,
        access: &ApiAccess,
    ) -> Result<Option<ExecPlugin>, Failure> {
        let method = ["auth-provider", "username", "exec"]
            .into_iter()
            .find(|method| user.value(method).is_some());

        match method {
            None => Ok(None),
            Some("exec") if self.allows_plugin => {
                exec::read_plugin(user.child_or_self("exec"), cluster, access).map(Some)
            }
            Some(method) => Err(user.invalid(&format!(
                "`{method}` is not supported; use a client certificate or a token"
            ))),
        }
    }
}

/// `None` if the file is empty.
fn read_document(path: &Path) -> Result<Option<YamlNode>, Failure> {
    let text = file::read(path)?;
    let documents = yaml::parse(&text).map_err(|error| error.in_file(path.display()))?;
    Ok(documents.into_iter().next())
}

/// From the merged `clusters`, `users` or `contexts`. Without a name, the only one.
fn find_entry<'a>(
    files: &[Section<'a>],
    kind: &str,
    name: Option<&str>,
) -> Result<Section<'a>, Failure> {
    let list_key = format!("{kind}s");
    let entries = merged_entries(files, &list_key);

    let found = match (name, entries.as_slice()) {
        (None, [only]) => Ok(only),
        (None, []) => Err(format!("there is no {kind}; the file must be a kubeconfig")),
        (None, _) => Err(format!(
            "no {kind} is chosen; run `kubectl config use-context`"
        )),
        (Some(name), _) => entries
            .iter()
            .find(|entry| entry.string("name") == Some(name))
            .ok_or_else(|| no_such_entry(kind, name, &entries)),
    };

    match (found, files.first()) {
        (Ok(entry), _) => Ok(entry.child_or_self(kind)),
        (Err(problem), Some(first)) => Err(first.child_or_self(&list_key).invalid(&problem)),
        (Err(_), None) => Err(no_file()),
    }
}

fn no_such_entry(kind: &str, name: &str, entries: &[Section<'_>]) -> String {
    let mut problem = format!("there is no {kind} named `{name}`");

    let names: Vec<_> = entries.iter().filter_map(|it| it.string("name")).collect();
    if (1..=MAX_NAMES_SHOWN).contains(&names.len()) {
        problem += &format!(", only {}", names.join(", "));
    }
    problem
}

/// The entries of one list in all files, without those whose name an earlier one has taken.
fn merged_entries<'a>(files: &[Section<'a>], list_key: &str) -> Vec<Section<'a>> {
    let mut entries = Vec::new();
    let mut names = Vec::new();

    for file in files {
        for node in file.list(list_key) {
            let entry = Section { node, ..*file };
            match entry.string("name") {
                Some(name) if names.contains(&name) => continue,
                name => names.extend(name),
            }
            entries.push(entry);
        }
    }
    entries
}

fn anonymous_access(cluster: Section<'_>) -> Result<ApiAccess, Failure> {
    let Some(server) = cluster.string("server") else {
        return Err(cluster.invalid("the cluster has no `server`"));
    };
    let scheme = if server.contains("://") {
        ""
    } else {
        "https://"
    };

    Ok(ApiAccess {
        server: format!("{scheme}{}", server.trim_end_matches('/')),
        ca_pem: cluster.pem("certificate-authority")?,
        server_name: cluster.owned_string("tls-server-name"),
        proxy_url: cluster.owned_string("proxy-url"),
        insecure: cluster.is_true("insecure-skip-tls-verify"),
        ..ApiAccess::default()
    })
}

fn add_user(access: &mut ApiAccess, user: Section<'_>) -> Result<(), Failure> {
    let token_in_file = user.named_file("tokenFile")?;
    let token = token_in_file.as_deref().or(user.string("token"));
    access.token = token.map(|token| token.trim().to_owned());

    access.certificate_pem = user.pem("client-certificate")?;
    access.key_pem = user.pem("client-key")?;
    if access.certificate_pem.is_some() != access.key_pem.is_some() {
        return Err(user.invalid("the user needs both a client certificate and its key"));
    }

    access.impersonation = impersonation_headers(user);
    Ok(())
}

fn impersonation_headers(user: Section<'_>) -> Vec<(&'static str, String)> {
    let mut headers = Vec::new();

    for (header, key) in [("impersonate-user", "as"), ("impersonate-uid", "as-uid")] {
        if let Some(value) = user.owned_string(key) {
            headers.push((header, value));
        }
    }

    for group in user.list("as-groups").iter().filter_map(YamlNode::text) {
        headers.push(("impersonate-group", group.to_owned()));
    }
    headers
}

/// A mapping, with the file that holds it: errors name that file, and relative paths start from it.
#[derive(Clone, Copy)]
struct Section<'a> {
    path: &'a Path,
    node: &'a YamlNode,
}

impl<'a> Section<'a> {
    fn child_or_self(self, key: &str) -> Self {
        let node = self.node.get(key).unwrap_or(self.node);
        Self { node, ..self }
    }

    /// Null and the empty string count as unset, as they do in Go.
    fn value(self, key: &str) -> Option<&'a YamlNode> {
        let node = self.node.get(key)?;
        let typed = node.to_json().ok()?;
        (!typed.is_null() && typed != "").then_some(node)
    }

    fn string(self, key: &str) -> Option<&'a str> {
        self.value(key)?.text()
    }

    fn owned_string(self, key: &str) -> Option<String> {
        self.string(key).map(str::to_owned)
    }

    fn is_true(self, key: &str) -> bool {
        self.node
            .get(key)
            .is_some_and(|flag| flag.to_json() == Ok(true.into()))
    }

    fn list(self, key: &str) -> &'a [YamlNode] {
        match self.node.get(key).map(|list| &list.kind) {
            Some(YamlKind::Sequence { items, .. }) => items,
            _ => &[],
        }
    }

    /// [`Self::list`], where taking anything else for an empty one would mislead.
    fn checked_list(self, key: &str) -> Result<&'a [YamlNode], Failure> {
        match self.value(key) {
            Some(node) if !matches!(node.kind, YamlKind::Sequence { .. }) => {
                Err(Self { node, ..self }.invalid(&format!("`{key}` must be a list")))
            }
            _ => Ok(self.list(key)),
        }
    }

    /// From `key-data`, or else from the file that `key` names.
    fn pem(self, key: &str) -> Result<Option<String>, Failure> {
        let data_key = format!("{key}-data");
        let Some(data) = self.string(&data_key) else {
            return self.named_file(key);
        };

        let encoded: String = data.split_whitespace().collect();
        match BASE64_STANDARD.decode(encoded).map(String::from_utf8) {
            Ok(Ok(pem)) => Ok(Some(pem)),
            _ => {
                let problem = format!("`{data_key}` is not a PEM file in base64");
                Err(self.child_or_self(&data_key).invalid(&problem))
            }
        }
    }

    /// The text of the file that `key` names.
    fn named_file(self, key: &str) -> Result<Option<String>, Failure> {
        let Some(name) = self.string(key) else {
            return Ok(None);
        };

        file::read(&self.beside_file(name)).map(Some)
    }

    fn beside_file(self, name: &str) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(name)
    }

    fn invalid(self, problem: &str) -> Failure {
        invalid(self.path, self.node.line, problem)
    }
}

fn invalid(path: &Path, line: usize, problem: &str) -> Failure {
    Failure::new(
        Reason::InvalidKubeconfig,
        format!("{}:{line}: {problem}", path.display()),
    )
}

fn empty_file(path: &Path) -> Failure {
    invalid(path, 1, "the file is empty; it must be a kubeconfig")
}

fn no_file() -> Failure {
    Failure::new(Reason::InvalidKubeconfig, "KUBECONFIG names no file")
}
