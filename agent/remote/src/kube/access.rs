//! Where an API server is, and how to prove who is asking.

use std::path::Path;
use std::sync::Arc;

use plimsoll_core::{Failure, Reason};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use secrecy::SecretString;

use super::plugin::ExecPlugin;
use crate::file;
use crate::http::{Identity, Method, Proxies, Request, TlsOptions, is_loopback};

/// The DER of the object identifier 2.5.4.3.
const COMMON_NAME_OID: [u8; 5] = [0x06, 0x03, 0x55, 0x04, 0x03];

/// What a kubeconfig's context or a service account comes to, with every file read.
/// Has no `Debug`: it holds secrets as plain text, so that two readings can be compared.
#[derive(Default, PartialEq, Eq)]
pub(super) struct ApiAccess {
    /// A URL with no trailing slash.
    pub server: String,
    /// The name of the kubeconfig's context.
    pub context: Option<String>,
    pub namespace: Option<String>,
    pub ca_pem: Option<String>,
    pub server_name: Option<String>,
    pub insecure: bool,
    pub certificate_pem: Option<String>,
    pub key_pem: Option<String>,
    pub token: Option<String>,
    /// Only where there is neither a token nor a certificate.
    pub plugin: Option<Arc<ExecPlugin>>,
    pub proxy_url: Option<String>,
    /// The headers that name whom to act as.
    pub impersonation: Vec<(&'static str, String)>,
}

impl ApiAccess {
    /// From the files that the kubelet mounts into a pod.
    pub fn from_service_account(server: &str, directory: &Path) -> Result<Self, Failure> {
        let namespace = match read_trimmed(directory, "namespace") {
            Err(failure) if failure.reason == Reason::FileNotFound => None,
            namespace => Some(namespace?),
        };

        Ok(Self {
            server: server.to_owned(),
            namespace,
            ca_pem: Some(read_trimmed(directory, "ca.crt")?),
            token: Some(read_trimmed(directory, "token")?),
            ..Self::default()
        })
    }

    /// A CA, if there is one, takes the place of the system's.
    pub fn tls(&self) -> TlsOptions {
        let identity = match (&self.certificate_pem, &self.key_pem) {
            (Some(certificate), Some(key)) => Some(Identity {
                certificate_pem: certificate.clone(),
                key_pem: key.as_str().into(),
            }),
            _ => None,
        };

        TlsOptions {
            ca_pem: self.ca_pem.clone(),
            only_ca: true,
            identity,
            server_name: self.server_name.clone(),
            insecure: self.insecure,
        }
    }

    /// A kubeconfig's `proxy-url` wins over the environment.
    pub fn proxies(&self) -> Proxies {
        match &self.proxy_url {
            Some(url) => Proxies::always(url),
            None => Proxies::as_kubectl(),
        }
    }

    /// A request for `path`, with the token if there is one.
    pub fn request(&self, method: Method, path: &str) -> Request {
        let url = format!("{}{path}", self.server);
        let mut request = Request::new(method, url).header("accept", "application/json");

        for (name, value) in &self.impersonation {
            request = request.header(name, value);
        }

        let token = self.token.as_deref().map(SecretString::from);
        self.with_token(request, token.as_ref())
    }

    /// Adds the token, unless the network could read it.
    pub fn with_token(&self, request: Request, token: Option<&SecretString>) -> Request {
        match token {
            Some(token) if self.is_private() => request.bearer(token),
            _ => request,
        }
    }

    /// A kubelet's certificate has the common name `system:node:NAME`.
    pub fn node_name(&self) -> Option<String> {
        let pem = self.certificate_pem.as_ref()?;
        let der = CertificateDer::from_pem_slice(pem.as_bytes()).ok()?;

        // A search for the attribute saves carrying an X.509 parser.
        (0..der.len()).find_map(|start| node_name_at(&der[start..]))
    }

    /// Whether a token sent to the server is hidden from the network.
    fn is_private(&self) -> bool {
        match self.server.parse::<http::Uri>() {
            Ok(uri) => uri.scheme_str() == Some("https") || is_loopback(&uri),
            Err(_) => false,
        }
    }
}

fn read_trimmed(directory: &Path, name: &str) -> Result<String, Failure> {
    Ok(file::read(&directory.join(name))?.trim().to_owned())
}

/// The Node's name, if `der` starts with a kubelet's common name.
fn node_name_at(der: &[u8]) -> Option<String> {
    // A length from 128 to 255 has 0x81 before it.
    let (length, rest) = match der.strip_prefix(&COMMON_NAME_OID)? {
        [_tag, 0x81, length, rest @ ..] | [_tag, length, rest @ ..] => (*length, rest),
        _ => return None,
    };

    let common_name = rest.get(..usize::from(length))?;
    let node_name = common_name.strip_prefix(b"system:node:")?;
    String::from_utf8(node_name.to_vec()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_never_crosses_a_network_in_the_clear() {
        for (server, is_private) in [
            ("https://api.test", true),
            ("http://[::1]:80", true),
            ("http://api.test", false),
        ] {
            let access = ApiAccess {
                server: server.into(),
                ..ApiAccess::default()
            };

            assert_eq!(access.is_private(), is_private, "{server}");
        }
    }
}
