//! Where an API server is and how to prove who is asking, from a kubeconfig or a service account.
//! No message quotes a value from the file, since any of them may be a secret.

use std::fmt::Display;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll_core::yaml::{self, Kind, Node};
use plimsoll_core::{Failure, Reason};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::file::read;
use crate::http::{Identity, Method, Proxies, Request, Tls, is_loopback};

const COMMON_NAME_OID: [u8; 5] = [0x06, 0x03, 0x55, 0x04, 0x03];

/// Has no `Debug`: it holds secrets as plain text, so that two readings can be compared.
#[derive(Default, PartialEq, Eq)]
pub struct Access {
    server: String,
    pub namespace: Option<String>,
    ca: Option<String>,
    server_name: Option<String>,
    insecure: bool,
    certificate: Option<String>,
    key: Option<String>,
    token: Option<String>,
    proxy: Option<String>,
    /// The headers that name whom to act as.
    impersonation: Vec<(&'static str, String)>,
}

impl Access {
    pub fn from_kubeconfig(path: &Path) -> Result<Self, Failure> {
        let file = Kubeconfig { path };
        let documents = yaml::parse(&read(path)?).map_err(|error| error.in_file(path.display()))?;
        let top = documents
            .first()
            .ok_or_else(|| file.invalid(1, "the file is empty; it must be a kubeconfig"))?;
        let context = file.entry(top, "context", string(top, "current-context"))?;
        let cluster = file.entry(top, "cluster", string(context, "cluster"))?;
        let server = string(cluster, "server")
            .ok_or_else(|| file.invalid(cluster.line, "the cluster has no `server`"))?;
        let scheme = if server.contains("://") {
            ""
        } else {
            "https://"
        };
        let anonymous = Self {
            server: format!("{scheme}{}", server.trim_end_matches('/')),
            namespace: string(context, "namespace").map(str::to_owned),
            ca: file.pem(cluster, "certificate-authority")?,
            server_name: string(cluster, "tls-server-name").map(str::to_owned),
            proxy: string(cluster, "proxy-url").map(str::to_owned),
            insecure: cluster
                .get("insecure-skip-tls-verify")
                .is_some_and(|flag| flag.to_json() == Ok(true.into())),
            ..Self::default()
        };
        match string(context, "user") {
            Some(name) => file.with_user(anonymous, file.entry(top, "user", Some(name))?),
            None => Ok(anonymous),
        }
    }

    pub fn from_service_account(server: &str, directory: &Path) -> Result<Self, Failure> {
        let file = |name: &str| read(&directory.join(name)).map(|text| text.trim().to_owned());
        Ok(Self {
            server: server.to_owned(),
            namespace: file("namespace").ok(),
            ca: Some(file("ca.crt")?),
            token: Some(file("token")?),
            ..Self::default()
        })
    }

    pub fn tls(&self) -> Tls {
        let pair = self.certificate.clone().zip(self.key.clone());
        Tls {
            ca_pem: self.ca.clone(),
            only_ca: true,
            identity: pair.map(|(certificate_pem, key)| Identity {
                certificate_pem,
                key_pem: key.into(),
            }),
            server_name: self.server_name.clone(),
            insecure: self.insecure,
        }
    }

    pub fn proxies(&self) -> Proxies {
        self.proxy
            .as_deref()
            .map_or_else(Proxies::as_kubectl, Proxies::always)
    }

    pub fn request(&self, method: Method, path: &str) -> Request {
        let request = Request::new(method, format!("{}{path}", self.server))
            .header("accept", "application/json");
        let request = self
            .impersonation
            .iter()
            .fold(request, |request, (name, value)| {
                request.header(name, value)
            });
        match self.token.as_deref().filter(|_| self.is_private()) {
            Some(token) => request.bearer(&token.into()),
            None => request,
        }
    }

    /// A kubelet's certificate has the common name `system:node:NAME`.
    pub fn node_name(&self) -> Option<String> {
        let der = CertificateDer::from_pem_slice(self.certificate.as_ref()?.as_bytes()).ok()?;
        (0..der.len()).find_map(|start| {
            let (length, rest) = match der[start..].strip_prefix(&COMMON_NAME_OID)? {
                [_tag, 0x81, length, rest @ ..] | [_tag, length, rest @ ..] => {
                    (usize::from(*length), rest)
                }
                _ => return None,
            };
            String::from_utf8(rest.get(..length)?.strip_prefix(b"system:node:")?.to_vec()).ok()
        })
    }

    /// Whether a token sent to the server is hidden from the network.
    fn is_private(&self) -> bool {
        self.server
            .parse()
            .is_ok_and(|uri: http::Uri| uri.scheme_str() == Some("https") || is_loopback(&uri))
    }
}

struct Kubeconfig<'a> {
    path: &'a Path,
}

impl Kubeconfig<'_> {
    /// From `clusters`, `users` or `contexts`. Without a name, the only one.
    fn entry<'a>(
        &self,
        top: &'a Node,
        kind: &str,
        name: Option<&str>,
    ) -> Result<&'a Node, Failure> {
        let list = top.get(&format!("{kind}s")).unwrap_or(top);
        let entries = items(list);
        let found = match (name, entries) {
            (None, [only]) => Ok(only),
            (None, []) => Err(format!("there is no {kind}; the file must be a kubeconfig")),
            (None, _) => Err(format!(
                "no {kind} is chosen; run `kubectl config use-context`"
            )),
            (Some(name), _) => {
                let named = entries
                    .iter()
                    .find(|entry| string(entry, "name") == Some(name));
                named.ok_or_else(|| format!("there is no {kind} named `{name}`"))
            }
        };
        found
            .map(|entry| entry.get(kind).unwrap_or(entry))
            .map_err(|problem| self.invalid(list.line, problem))
    }

    fn with_user(&self, anonymous: Access, user: &Node) -> Result<Access, Failure> {
        let token = self
            .named_file(user, "tokenFile")?
            .or_else(|| string(user, "token").map(str::to_owned));
        let (certificate, key) = (
            self.pem(user, "client-certificate")?,
            self.pem(user, "client-key")?,
        );
        if certificate.is_some() != key.is_some() {
            return Err(self.invalid(
                user.line,
                "the user needs both a client certificate and its key",
            ));
        }
        let other = ["exec", "auth-provider", "username"]
            .into_iter()
            .find(|way| is_set(user, way));
        if let Some(way) = other.filter(|_| token.is_none() && certificate.is_none()) {
            return Err(self.invalid(
                user.line,
                format!("`{way}` is not supported; use a client certificate or a token"),
            ));
        }
        let groups = user.get("as-groups").map(items).unwrap_or_default();
        let names = [
            ("impersonate-user", string(user, "as")),
            ("impersonate-uid", string(user, "as-uid")),
        ];
        let names = names.into_iter().chain(
            groups
                .iter()
                .map(|group| ("impersonate-group", group.text())),
        );
        let impersonation = names
            .filter_map(|(header, name)| Some((header, name?.to_owned())))
            .collect();
        Ok(Access {
            certificate,
            key,
            token: token.map(|token| token.trim().to_owned()),
            impersonation,
            ..anonymous
        })
    }

    /// From `key-data` or else the file that `key` names.
    fn pem(&self, section: &Node, key: &str) -> Result<Option<String>, Failure> {
        let data_key = format!("{key}-data");
        let Some(data) = string(section, &data_key) else {
            return self.named_file(section, key);
        };
        let bytes = BASE64_STANDARD
            .decode(data.split_whitespace().collect::<String>())
            .ok();
        let line = section.get(&data_key).unwrap_or(section).line;
        let bad = || self.invalid(line, format!("`{data_key}` is not a PEM file in base64"));
        bytes
            .and_then(|bytes| String::from_utf8(bytes).ok())
            .ok_or_else(bad)
            .map(Some)
    }

    /// A relative name starts from the kubeconfig's own directory.
    fn named_file(&self, section: &Node, key: &str) -> Result<Option<String>, Failure> {
        let directory = self.path.parent().unwrap_or(Path::new(""));
        string(section, key)
            .map(|name| read(&directory.join(name)))
            .transpose()
    }

    fn invalid(&self, line: usize, problem: impl Display) -> Failure {
        Failure::new(
            Reason::InvalidKubeconfig,
            format!("{}:{line}: {problem}", self.path.display()),
        )
    }
}

fn is_set(section: &Node, key: &str) -> bool {
    section.get(key).is_some_and(|value| {
        value
            .to_json()
            .is_ok_and(|typed| !typed.is_null() && typed != "")
    })
}

fn string<'a>(section: &'a Node, key: &str) -> Option<&'a str> {
    section.get(key).filter(|_| is_set(section, key))?.text()
}

fn items(list: &Node) -> &[Node] {
    match &list.kind {
        Kind::Sequence { items, .. } => items,
        _ => &[],
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::kube::Kube;

    fn kubeconfig(directory: &Path, user: &str) -> std::path::PathBuf {
        let text = format!(
            "\u{feff}current-context: b\r\ncontexts:\r\n- {{name: a}}\r\n\
             - {{name: b, context: {{cluster: c, user: u, namespace: ops}}}}\r\n\
             clusters: [{{name: c, cluster: {{server: '127.0.0.1:1/', insecure-skip-tls-verify: true}}}}]\r\n\
             users:\r\n- name: u\r\n  user: {user}\r\n"
        );
        fs::write(directory.join("config"), text).unwrap();
        directory.join("config")
    }

    fn certificate_and_key(common_name: &str) -> String {
        let mut parameters = rcgen::CertificateParams::default();
        parameters
            .distinguished_name
            .push(rcgen::DnType::CommonName, common_name);
        let key = rcgen::KeyPair::generate().unwrap();
        parameters.self_signed(&key).unwrap().pem() + &key.serialize_pem()
    }

    #[test]
    fn the_current_context_is_used_and_files_are_found_beside_the_kubeconfig() {
        let temp = tempfile::tempdir().unwrap();
        fs::write(temp.path().join("token"), "new\n").unwrap();
        let access =
            Access::from_kubeconfig(&kubeconfig(temp.path(), "{token: old, tokenFile: token}"))
                .unwrap();
        assert_eq!(access.server, "https://127.0.0.1:1");
        assert_eq!(
            (access.token.as_deref(), access.namespace.as_deref()),
            (Some("new"), Some("ops"))
        );
        assert!(access.insecure);
    }

    #[test]
    fn merged_keys_count_empty_ones_do_not_and_impersonation_is_kept() {
        let temp = tempfile::tempdir().unwrap();
        let user = "{exec: null, username: '', <<: {as: me, as-groups: [a]}}";
        let access = Access::from_kubeconfig(&kubeconfig(temp.path(), user)).unwrap();
        assert_eq!(
            access.impersonation,
            [
                ("impersonate-user", "me".into()),
                ("impersonate-group", "a".into())
            ]
        );
    }

    #[test]
    fn a_rotated_certificate_is_taken_up_and_a_broken_one_is_not() {
        let temp = tempfile::tempdir().unwrap();
        let rotate = |pem: &str| fs::write(temp.path().join("now.pem"), pem).unwrap();
        rotate(&certificate_and_key("system:node:one"));
        let path = kubeconfig(
            temp.path(),
            "{client-certificate: now.pem, client-key: now.pem}",
        );
        let kube = Kube::from_kubeconfig(&path).unwrap();
        let long = "n".repeat(130);
        for (pem, name) in [
            (String::new(), "one"),
            (certificate_and_key(&format!("system:node:{long}")), &long),
        ] {
            rotate(&pem);
            kube.prepare(Method::GET, "/");
            assert_eq!(kube.node_name().as_deref(), Some(name));
        }
    }

    #[test]
    fn what_cannot_be_used_is_refused_without_being_quoted() {
        let temp = tempfile::tempdir().unwrap();
        let refused = [
            (
                "{exec: {command: login}}",
                "config:8: `exec` is not supported",
            ),
            (
                "{client-key-data: SECRET!}",
                "config:8: `client-key-data` is not a PEM file in base64",
            ),
            (
                "{client-key-data: U0VDUkVU}",
                "config:8: the user needs both",
            ),
        ];
        for (user, expected) in refused {
            let message = Access::from_kubeconfig(&kubeconfig(temp.path(), user))
                .err()
                .unwrap()
                .message;
            assert!(
                message.contains(expected) && !message.contains("SECRET"),
                "{message}"
            );
        }
    }

    #[test]
    fn a_token_never_crosses_a_network_in_the_clear() {
        let is_private = |server: &str| {
            Access {
                server: server.into(),
                ..Access::default()
            }
            .is_private()
        };
        assert_eq!(
            ["https://api.test", "http://[::1]:80", "http://api.test"].map(is_private),
            [true, true, false]
        );
    }
}
