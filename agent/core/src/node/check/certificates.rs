//! The kubelet's certificates that are about to end. A node whose own has ended drops out of its
//! cluster, and cannot ask for another.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::machine::Files;
use crate::node::document::{Document, Format};
use crate::node::effective::{NodeConfig, Program, credentials};
use crate::node::{Component, Finding, Origin};
use crate::{Failure, Reason};

/// The longest notice for a certificate that a person must renew.
const NOTICE_SECONDS: i64 = 30 * 24 * 3600;

const PEM_START: &str = "-----BEGIN CERTIFICATE-----";
const SEQUENCE: u8 = 0x30;
const BIT_STRING: u8 = 0x03;

/// Where one of the kubelet's certificates is, and who renews it.
struct Source {
    path: PathBuf,
    /// In base64, if it is written into the kubeconfig at `path`.
    embedded: Option<String>,
    is_rotated: bool,
}

/// Warnings only, since an error would refuse the very change that mends it.
pub fn expiring_certificates(files: &dyn Files, node: &NodeConfig, now: Timestamp) -> Vec<Finding> {
    let kubelet = node.program(Component::Kubelet);
    let mut findings = Vec::new();

    let mut sources = Vec::from_iter(serving_certificate(kubelet));
    if let Some(kubeconfig) = credentials::kubeconfig(kubelet) {
        match client_certificates(files, kubelet, kubeconfig) {
            Ok(found) => sources.extend(found),
            Err(failure) => findings.push(unread(kubeconfig, &failure)),
        }
    }

    for source in sources {
        match source.pem(files) {
            Ok(pem) => findings.extend(pem.and_then(|pem| source.warning(&pem, now))),
            Err(failure) => findings.push(unread(&source.path, &failure)),
        }
    }
    findings
}

fn unread(path: &Path, failure: &Failure) -> Finding {
    let message = format!(
        "when the kubelet's certificate ends is unknown: {}",
        failure.reason
    );
    let fix = "check as root, and mend the file if it is damaged";
    Finding::warning(Reason::RulesSkipped, &Origin::file(path), message, fix)
}

fn client_certificates(
    files: &dyn Files,
    kubelet: &Program,
    kubeconfig: &Path,
) -> Result<Vec<Source>, Failure> {
    let document = Document::read_or_empty(files, kubeconfig, Format::Yaml)?;
    let rotates = kubelet.settings.switch(&["rotateCertificates"]) == Some(true);
    let issued = credentials::issued_certificate(kubelet, "client");

    let mut sources = Vec::new();
    for entry in document.value["users"].as_array().into_iter().flatten() {
        let user = &entry["user"];
        let embedded = user["client-certificate-data"].as_str();
        let path = match (embedded, user["client-certificate"].as_str()) {
            (Some(_), _) => kubeconfig.to_owned(),
            (None, Some(named)) => kubeconfig.with_file_name(named),
            (None, None) => continue,
        };

        sources.push(Source {
            is_rotated: rotates && path == issued,
            embedded: embedded.map(str::to_owned),
            path,
        });
    }
    Ok(sources)
}

/// None if the kubelet signs its own, since then nobody can be checking it.
fn serving_certificate(kubelet: &Program) -> Option<Source> {
    let is_rotated = kubelet.settings.switch(&["serverTLSBootstrap"]) == Some(true);
    let path = if is_rotated {
        credentials::issued_certificate(kubelet, "server")
    } else {
        let main_file = kubelet.config_path.as_deref().unwrap_or(Path::new("/"));
        main_file.with_file_name(kubelet.settings.text(&["tlsCertFile"])?)
    };

    Some(Source {
        path,
        embedded: None,
        is_rotated,
    })
}

impl Source {
    /// `None` if there is no such file yet.
    fn pem(&self, files: &dyn Files) -> Result<Option<String>, Failure> {
        match &self.embedded {
            Some(data) => Ok(from_base64(data).and_then(|it| String::from_utf8(it).ok())),
            None => files.read_text(&self.path),
        }
    }

    /// A kubelet renews a certificate after 70 to 90% of its life: see `jitteryDuration` in
    /// <https://github.com/kubernetes/client-go/blob/v0.34.3/util/certificate/certificate_manager.go>.
    fn warning(&self, pem: &str, now: Timestamp) -> Option<Finding> {
        let [start, end] = validity(pem)?;
        let life = end.as_second() - start.as_second();
        let (notice, fix) = if self.is_rotated {
            let fix = "the kubelet should have renewed it; see `kubectl get csr` and its log";
            (life / 10, fix)
        } else {
            let fix = "nothing renews it; replace it, and restart the kubelet";
            (NOTICE_SECONDS.min(life / 3), fix)
        };
        if end.as_second() - now.as_second() > notice {
            return None;
        }

        let verb = if end < now { "expired" } else { "expires" };
        let message = format!("the kubelet's certificate {verb} at {end}");
        let at = Origin::file(&self.path);
        Some(Finding::warning(
            Reason::CertificateExpiring,
            &at,
            message,
            fix,
        ))
    }
}

fn from_base64(text: &str) -> Option<Vec<u8>> {
    let letters: String = text.split_whitespace().collect();
    STANDARD.decode(letters).ok()
}

/// For each certificate in a PEM text, whether Go can read it: whole lines around base64, which
/// holds the three parts of <https://www.rfc-editor.org/rfc/rfc5280#section-4.1> and no more.
pub(in crate::node) fn certificates_in(pem: &str) -> Vec<bool> {
    let blocks = pem.split(PEM_START).skip(1);
    blocks
        .map(|block| whole_certificate(block).is_some())
        .collect()
}

fn whole_certificate(block: &str) -> Option<()> {
    let lines = block.strip_prefix('\n')?;
    let (body, _) = lines.split_once("\n-----END CERTIFICATE-----\n")?;
    let der = from_base64(body)?;

    let (mut parts, after) = element(&der, SEQUENCE)?;
    for tag in [SEQUENCE, SEQUENCE, BIT_STRING] {
        (_, parts) = element(parts, tag)?;
    }
    (parts.is_empty() && after.is_empty()).then_some(())
}

/// The contents of a DER element with this tag, and what follows it.
fn element(der: &[u8], tag: u8) -> Option<(&[u8], &[u8])> {
    let (length, rest) = match der.strip_prefix(&[tag])? {
        [short @ ..=0x7f, rest @ ..] => (u16::from(*short), rest),
        [0x81, low, rest @ ..] => (u16::from(*low), rest),
        [0x82, high, low, rest @ ..] => (u16::from_be_bytes([*high, *low]), rest),
        _ => return None,
    };
    rest.split_at_checked(length.into())
}

/// The start and the end of the first certificate. They are its first two times in a row, and a
/// search for those saves carrying an X.509 parser.
fn validity(pem: &str) -> Option<[Timestamp; 2]> {
    let (_, body) = pem.split_once(PEM_START)?;
    let der = from_base64(body.split('-').next()?)?;

    (0..der.len()).find_map(|at| {
        let (start, rest) = time_at(&der[at..])?;
        Some([start, time_at(rest)?.0])
    })
}

/// A time and what follows it: <https://www.rfc-editor.org/rfc/rfc5280#section-4.1.2.5>.
fn time_at(der: &[u8]) -> Option<(Timestamp, &[u8])> {
    let (text, rest) = match der {
        [0x17, length @ 13, rest @ ..] | [0x18, length @ 15, rest @ ..] => {
            rest.split_at_checked(usize::from(*length))?
        }
        _ => return None,
    };
    let digits = std::str::from_utf8(text.strip_suffix(b"Z")?).ok()?;
    let number: u64 = digits.parse().ok()?;

    let year = match (number / 100_u64.pow(5)) as i16 {
        short @ ..50 => 2000 + short,
        short @ 50..100 => 1900 + short,
        whole => whole,
    };
    let [month, day, hour, minute, second] =
        [4, 3, 2, 1, 0].map(|place| (number / 100_u64.pow(place) % 100) as i8);

    let time = DateTime::new(year, month, day, hour, minute, second, 0).ok()?;
    Some((Offset::UTC.to_timestamp(time).ok()?, rest))
}
