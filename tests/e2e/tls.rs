//! HTTPS as private clouds have it: home-made certificates, tunnels and wrong clocks.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll_remote::http::{
    Client, ErrorKind, HttpError, Identity, Proxies, Request, TlsOptions, crypto_provider,
};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::fakes::http::{self, Response};

const IN_DATE: Range<i32> = 2000..4000;

struct SelfSigned {
    certificate: rcgen::Certificate,
    key: KeyPair,
}

impl SelfSigned {
    /// As `openssl req -x509` makes it, which is as a CA.
    fn new(name: &str, years: Range<i32>) -> Self {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_before = rcgen::date_time_ymd(years.start, 1, 1);
        params.not_after = rcgen::date_time_ymd(years.end, 1, 1);

        let key = KeyPair::generate().unwrap();
        let certificate = params.self_signed(&key).unwrap();
        Self { certificate, key }
    }

    fn server_config(&self) -> ServerConfig {
        let chain = vec![self.certificate.der().clone()];
        let key = self.key.serialize_der().try_into().unwrap();

        ServerConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap()
    }

    /// The certificate with its version changed, which spoils only its signature.
    fn pem_as_version_1(&self) -> String {
        const VERSION_3: [u8; 5] = [0xa0, 3, 2, 1, 2];

        let mut der = self.certificate.der().to_vec();
        let field = der.windows(5).position(|bytes| bytes == VERSION_3).unwrap();
        der[field + 4] = 0;

        let encoded = BASE64_STANDARD.encode(der);
        format!("-----BEGIN CERTIFICATE-----\n{encoded}\n-----END CERTIFICATE-----\n")
    }
}

#[derive(PartialEq)]
enum Role {
    Server,
    /// First takes a CONNECT, and is then the far end too.
    Proxy,
}

/// Serves one request, and answers with what it saw. Gives the address that it listens on.
fn serve(address: &str, identity: &SelfSigned, role: Role) -> String {
    let config = identity.server_config();
    let listener = TcpListener::bind(address).unwrap();
    let address = listener.local_addr().unwrap().to_string();

    std::thread::spawn(move || echo(listener.accept().unwrap().0, config, role));
    address
}

fn echo(mut stream: TcpStream, config: ServerConfig, role: Role) {
    let mut seen = Vec::new();
    if role == Role::Proxy {
        seen.push(describe(&http::read(&stream).unwrap()));
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
    }

    // A client that refuses the certificate sends nothing.
    let mut stream = StreamOwned::new(ServerConnection::new(Arc::new(config)).unwrap(), stream);
    if let Some(request) = http::read(&mut stream) {
        seen.push(describe(&request));
        http::write(stream, &Response::new(200, seen.join("; ")));
    }
}

fn describe(request: &http::Request) -> String {
    let proxy_login = request.header("proxy-authorization").unwrap_or("-");
    let login = request.header("authorization").unwrap_or("-");
    format!("{} {} {proxy_login} {login}", request.method, request.path)
}

async fn get(url: &str, trusted: &SelfSigned, proxies: Proxies) -> Result<String, HttpError> {
    let tls = TlsOptions {
        ca_pem: Some(trusted.certificate.pem()),
        only_ca: true,
        ..TlsOptions::default()
    };
    let client = Client::through(proxies, &tls).unwrap();

    let reply = client.send(&Request::get(url).bearer(&"t".into())).await?;
    Ok(String::from_utf8(reply.body.into()).unwrap())
}

async fn get_directly(presented: &SelfSigned, trusted: &SelfSigned) -> Result<String, HttpError> {
    let address = serve("[::1]:0", presented, Role::Server);
    get(&format!("https://{address}"), trusted, Proxies::default()).await
}

#[tokio::test]
async fn a_self_signed_certificate_counts_only_if_it_is_the_named_one_for_this_host_and_in_date() {
    let named = SelfSigned::new("::1", IN_DATE);
    assert_eq!(
        get_directly(&named, &named).await.unwrap(),
        "GET / - Bearer t"
    );

    let lookalike = SelfSigned::new("::1", IN_DATE);
    let error = get_directly(&lookalike, &named).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Unreachable);

    for (name, years, expected) in [
        ("other.test", IN_DATE, "not valid for name"),
        ("::1", 2000..2001, "renew it"),
        ("::1", 3000..4000, "check this machine's clock"),
    ] {
        let unfit = SelfSigned::new(name, years);

        let error = get_directly(&unfit, &unfit).await.unwrap_err();

        assert_eq!(error.kind, ErrorKind::Unreachable, "{error}");
        assert!(error.message.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn a_tunnel_keeps_the_token_from_the_proxy_and_the_proxy_s_login_from_the_server() {
    let cloud = SelfSigned::new("cloud.invalid", IN_DATE);
    let proxy = serve("127.0.0.1:0", &cloud, Role::Proxy);
    let proxies = Proxies::always(&format!("me:pw@{proxy}"));

    let seen = get("https://cloud.invalid/v3", &cloud, proxies)
        .await
        .unwrap();

    assert_eq!(
        seen,
        "CONNECT cloud.invalid:443 Basic bWU6cHc= -; GET /v3 - Bearer t"
    );
}

fn is_usable_identity(certificate_pem: String, key: &KeyPair) -> bool {
    let identity = Identity {
        certificate_pem,
        key_pem: key.serialize_pem().into(),
    };
    let tls = TlsOptions {
        identity: Some(identity),
        insecure: true,
        ..TlsOptions::default()
    };

    Client::new(&tls).is_ok()
}

#[test]
fn a_client_certificate_may_be_version_1_but_must_have_its_own_key() {
    let own = SelfSigned::new("me", IN_DATE);
    let other_key = KeyPair::generate().unwrap();

    assert!(is_usable_identity(own.pem_as_version_1(), &own.key));
    assert!(!is_usable_identity(own.certificate.pem(), &other_key));
}
