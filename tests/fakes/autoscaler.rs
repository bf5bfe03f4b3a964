//! Plays cluster-autoscaler: makes a CA and certificates, starts `group serve`, and calls it.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use plimsoll_proto::externalgrpc::cloud_provider_client::CloudProviderClient;
use plimsoll_remote::grpc::Channel;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

pub const FLAGS: &str = "--listen 127.0.0.1:0 --metrics-listen 127.0.0.1:0 --tls-cert tls.crt --tls-key tls.key --client-ca ca.crt";

pub type Client = CloudProviderClient<Channel>;
pub type Identity = (rcgen::Certificate, KeyPair);

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// Killed when dropped.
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

    pub fn issue(&self, until_year: i32) -> Identity {
        let (key, mut params) = (
            KeyPair::generate().unwrap(),
            CertificateParams::new(["localhost".to_owned()]).unwrap(),
        );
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
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap())
            .lines()
            .map_while(Result::ok);
        let mut address = || {
            let mut said = lines.by_ref().inspect(|line| eprintln!("{line}"));
            said.find_map(|line| Some(line.split_once("listening on ")?.1.to_owned()))
                .unwrap()
        };
        let (address, metrics_url) = (address(), format!("http://{}/metrics", address()));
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

    pub fn has_said(&self, words: &str) -> bool {
        self.log.lock().unwrap().contains(words)
    }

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

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
