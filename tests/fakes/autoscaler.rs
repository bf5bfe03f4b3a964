//! Plays cluster-autoscaler: makes a CA and certificates, starts `group serve`, and calls it.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use plimsoll_proto::externalgrpc::cloud_provider_client::CloudProviderClient;
use plimsoll_remote::server::grpc::Channel;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

/// For `group serve`, in a directory that [`Authority::install`] has filled.
pub const FLAGS: &str = "--listen 127.0.0.1:0 --metrics-listen 127.0.0.1:0 --tls-cert tls.crt --tls-key tls.key --client-ca ca.crt";

pub type Client = CloudProviderClient<Channel>;
pub type Identity = (rcgen::Certificate, KeyPair);

/// A certificate authority.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A running `group serve`. Killed when dropped.
pub struct Serving {
    pub child: Child,
    pub address: String,
    pub metrics_url: String,
    log: Arc<Mutex<String>>,
}

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// A certificate for `localhost`, and its key.
    pub fn issue(&self, until_year: i32) -> Identity {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
        params.not_after = rcgen::date_time_ymd(until_year, 1, 1);
        (params.signed_by(&key, &self.0).unwrap(), key)
    }

    /// Writes the files that [`FLAGS`] names.
    pub fn install(&self, directory: &Path) {
        let (certificate, key) = self.issue(4000);
        for (name, pem) in [
            ("tls.crt", certificate.pem()),
            ("tls.key", key.serialize_pem()),
            ("ca.crt", self.0.pem()),
        ] {
            std::fs::write(directory.join(name), pem).unwrap();
        }
    }
}

impl Serving {
    /// Returns once it has said where both of its ports are.
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        let mut lines = stderr.lines().map_while(Result::ok);

        let address = next_address(&mut lines);
        let metrics_url = format!("http://{}/metrics", next_address(&mut lines));

        let log = Arc::new(Mutex::new(String::new()));
        let kept = log.clone();
        std::thread::spawn(move || {
            for line in lines {
                eprintln!("{line}");
                kept.lock().unwrap().push_str(&line);
            }
        });

        Self {
            child,
            address,
            metrics_url,
            log,
        }
    }

    /// Whether its log holds these words.
    pub fn has_said(&self, words: &str) -> bool {
        self.log.lock().unwrap().contains(words)
    }

    /// A client that trusts only `trusted`, and shows `identity` if it has one.
    pub async fn connect(
        &self,
        trusted: &Authority,
        identity: Option<Identity>,
    ) -> std::io::Result<Client> {
        let mut roots = RootCertStore::empty();
        roots.add(trusted.0.der().clone()).unwrap();

        let builder = ClientConfig::builder_with_provider(plimsoll_remote::http::crypto_provider());
        let builder = builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots);
        let config = match identity {
            Some((certificate, key)) => builder
                .with_client_auth_cert(vec![certificate.into()], key.into())
                .unwrap(),
            None => builder.with_no_client_auth(),
        };

        let stream = TcpStream::connect(&self.address).await?;
        stream.set_nodelay(true)?;
        let stream = TlsConnector::from(Arc::new(config))
            .connect("localhost".try_into().unwrap(), stream)
            .await?;
        Ok(Client::new(Channel::over(Box::new(stream)).await?))
    }
}

fn next_address(log: &mut impl Iterator<Item = String>) -> String {
    for line in log {
        eprintln!("{line}");
        if let Some((_, address)) = line.split_once("listening on ") {
            return address.to_owned();
        }
    }
    panic!("it ended before it listened");
}

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
