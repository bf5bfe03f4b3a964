//! HTTPS as private clouds have it: home-made certificates, tunnels and wrong clocks.

use std::io::Write;
use std::net::TcpListener;
use std::sync::Arc;

use plimsoll_remote::http::{
    Client, Error, Identity, Kind, Proxies, Request, Tls, crypto_provider,
};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::fakes::http::{self, Response};

type Pair = (rcgen::Certificate, KeyPair);

/// As `openssl req -x509` makes it.
fn self_signed(name: &str, [from, until]: [i32; 2]) -> Pair {
    let (key, mut params) = (
        KeyPair::generate().unwrap(),
        CertificateParams::new([name.to_owned()]).unwrap(),
    );
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    (params.not_before, params.not_after) = (
        rcgen::date_time_ymd(from, 1, 1),
        rcgen::date_time_ymd(until, 1, 1),
    );
    (params.self_signed(&key).unwrap(), key)
}

/// Serves one request, and answers with what it saw. As a proxy it first takes a CONNECT, and is then the far end too.
fn serve(address: &str, (certificate, key): &Pair, is_proxy: bool) -> String {
    let builder = ServerConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()
        .unwrap();
    let key = key.serialize_der().try_into().unwrap();
    let config = builder
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], key)
        .unwrap();
    let listener = TcpListener::bind(address).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        let mut stream = listener.accept().unwrap().0;
        let connect = is_proxy.then(|| http::read(&stream).unwrap());
        if is_proxy {
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        }
        let mut stream = StreamOwned::new(ServerConnection::new(Arc::new(config)).unwrap(), stream);
        let Some(request) = http::read(&mut stream) else {
            return;
        };
        let describe = |it: &http::Request| {
            let logins =
                ["proxy-authorization", "authorization"].map(|name| it.header(name).unwrap_or("-"));
            format!("{} {} {}", it.method, it.path, logins.join(" "))
        };
        let seen: Vec<_> = connect.iter().chain([&request]).map(describe).collect();
        http::write(stream, &Response::new(200, seen.join("; ")));
    });
    address
}

async fn get(url: &str, trusted: &Pair, proxies: Proxies) -> Result<String, Error> {
    let tls = Tls {
        ca_pem: Some(trusted.0.pem()),
        only_ca: true,
        ..Tls::default()
    };
    let reply = Client::through(proxies, &tls)
        .unwrap()
        .send(&Request::get(url).bearer(&"t".into()))
        .await?;
    Ok(String::from_utf8(reply.body.into()).unwrap())
}

#[tokio::test]
async fn a_self_signed_certificate_counts_only_if_it_is_the_named_one_for_this_host_and_in_date() {
    let ask = async |pair: &Pair, trusted: &Pair| {
        get(
            &format!("https://{}", serve("[::1]:0", pair, false)),
            trusted,
            Proxies::default(),
        )
        .await
    };
    let good = self_signed("::1", [2000, 4000]);
    assert_eq!(ask(&good, &good).await.unwrap(), "GET / - Bearer t");
    assert_eq!(
        ask(&self_signed("::1", [2000, 4000]), &good)
            .await
            .unwrap_err()
            .kind,
        Kind::Unreachable
    );
    for (name, years, expected) in [
        ("other.test", [2000, 4000], "not valid for name"),
        ("::1", [2000, 2001], "renew it"),
        ("::1", [3000, 4000], "check this machine's clock"),
    ] {
        let pair = self_signed(name, years);
        let error = ask(&pair, &pair).await.unwrap_err();
        assert!(
            error.kind == Kind::Unreachable && error.message.contains(expected),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_tunnel_keeps_the_token_from_the_proxy_and_the_proxy_s_login_from_the_server() {
    let pair = self_signed("cloud.invalid", [2000, 4000]);
    let proxies = Proxies::always(&format!("me:pw@{}", serve("127.0.0.1:0", &pair, true)));
    let seen = get("https://cloud.invalid/v3", &pair, proxies)
        .await
        .unwrap();
    assert_eq!(
        seen,
        "CONNECT cloud.invalid:443 Basic bWU6cHc= -; GET /v3 - Bearer t"
    );
}

#[test]
fn a_client_certificate_may_be_version_1_but_must_have_its_own_key() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let (certificate, key) = self_signed("me", [2000, 4000]);
    let mut der = certificate.der().to_vec();
    let version = der
        .windows(5)
        .position(|bytes| bytes == [0xa0, 3, 2, 1, 2])
        .unwrap();
    der[version + 4] = 0;
    let first = format!(
        "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
        BASE64_STANDARD.encode(der)
    );
    let is_taken = |certificate_pem, key: &KeyPair| {
        let identity = Some(Identity {
            certificate_pem,
            key_pem: key.serialize_pem().into(),
        });
        Client::new(&Tls {
            identity,
            insecure: true,
            ..Tls::default()
        })
        .is_ok()
    };
    assert!(is_taken(first, &key) && !is_taken(certificate.pem(), &KeyPair::generate().unwrap()));
}
