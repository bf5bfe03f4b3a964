//! Just enough of OpenPGP to tell whose key is whose. apt checks the signatures.
//!
//! <https://www.rfc-editor.org/rfc/rfc9580#section-4.2> and
//! <https://www.rfc-editor.org/rfc/rfc9580#section-5.5.4>

use plimsoll_core::digest::Algorithm;

const PUBLIC_KEY: u8 = 6;
const PUBLIC_SUBKEY: u8 = 14;

/// A primary key, and all that follows it in a keyring.
pub struct Certificate {
    pub packets: Vec<u8>,
    /// In lower-case hexadecimal: the primary key's, and then each subkey's.
    pub fingerprints: Vec<String>,
}

/// `None` if the bytes are no binary keyring.
pub fn certificates(mut keyring: &[u8]) -> Option<Vec<Certificate>> {
    let mut found: Vec<Certificate> = Vec::new();
    while !keyring.is_empty() {
        let (tag, body, rest) = next_packet(keyring)?;
        if tag == PUBLIC_KEY {
            found.push(Certificate {
                packets: Vec::new(),
                fingerprints: Vec::new(),
            });
        }

        let current = found.last_mut()?;
        current
            .packets
            .extend(&keyring[..keyring.len() - rest.len()]);
        if tag == PUBLIC_KEY || tag == PUBLIC_SUBKEY {
            current.fingerprints.push(fingerprint(body));
        }
        keyring = rest;
    }
    Some(found)
}

/// The first packet's type and body, and what follows it. A key's packets have a definite length.
fn next_packet(bytes: &[u8]) -> Option<(u8, &[u8], &[u8])> {
    let (tag, length, rest) = match *bytes {
        [head @ 0xc0..=0xff, length @ 0..192, ref rest @ ..] => {
            (head & 0x3f, usize::from(length), rest)
        }
        [head @ 0xc0..=0xff, high @ 192..224, low, ref rest @ ..] => {
            (head & 0x3f, number(&[high - 192, low]) + 192, rest)
        }
        [head @ 0xc0..=0xff, 255, a, b, c, d, ref rest @ ..] => {
            (head & 0x3f, number(&[a, b, c, d]), rest)
        }
        [head @ 0x80..0xc0, ref rest @ ..] if head & 3 != 3 => {
            let (length, rest) = rest.split_at_checked(1 << (head & 3))?;
            ((head >> 2) & 0xf, number(length), rest)
        }
        _ => return None,
    };

    let (body, rest) = rest.split_at_checked(length)?;
    Some((tag, body, rest))
}

fn number(big_endian: &[u8]) -> usize {
    let append = |number: usize, byte: &u8| number << 8 | usize::from(*byte);
    big_endian.iter().fold(0, append)
}

/// Empty for a key of any version but 4, which then matches no ID.
fn fingerprint(key: &[u8]) -> String {
    match (key.first(), u16::try_from(key.len())) {
        (Some(4), Ok(length)) => {
            Algorithm::Sha1.hex(&[&[0x99][..], &length.to_be_bytes(), key].concat())
        }
        _ => String::new(),
    }
}
