//! Python's [`random.Random`](<https://github.com/python/cpython/blob/3.11/Lib/random.py>): the
//! Mersenne Twister, seeded and drawn from as Python does, so that a seed gives what it gives Salt.

use plimsoll_core::digest::Algorithm;

use super::Value;
use crate::error::{Result, bail};

const WORDS: usize = 624;
const MIDDLE: usize = 397;

/// A seeded generator. It is no source of secrets.
pub struct Random {
    state: Vec<u32>,
    next: usize,
}

impl Random {
    /// From a whole number or a text.
    pub fn seeded(seed: &Value) -> Result<Self> {
        let bytes = match seed.as_str() {
            Some(text) => with_digest(text),
            None => seed.int()?.unsigned_abs().to_be_bytes().into(),
        };

        // The seed is one big number, and the key its words from the least significant.
        let word = |bytes: &[u8]| {
            bytes
                .iter()
                .fold(0, |sum, byte| sum << 8 | u32::from(*byte))
        };
        let mut key: Vec<u32> = bytes.rchunks(4).map(word).collect();
        while key.len() > 1 && key.last() == Some(&0) {
            key.pop();
        }
        Ok(Self::from_key(&key))
    }

    /// `init_by_array` of <http://www.math.sci.hiroshima-u.ac.jp/m-mat/MT/MT2002/emt19937ar.html>
    fn from_key(key: &[u32]) -> Self {
        let mix = |word: u32, factor: u32| (word ^ (word >> 30)).wrapping_mul(factor);

        let mut state = vec![19_650_218_u32; WORDS];
        for at in 1..WORDS {
            state[at] = mix(state[at - 1], 1_812_433_253).wrapping_add(at as u32);
        }

        let keyed_rounds = key.len().max(WORDS);
        let mut at = 1;
        for round in 0..keyed_rounds + WORDS - 1 {
            state[at] = if round < keyed_rounds {
                let place = round % key.len();
                let added = key[place].wrapping_add(place as u32);
                (state[at] ^ mix(state[at - 1], 1_664_525)).wrapping_add(added)
            } else {
                (state[at] ^ mix(state[at - 1], 1_566_083_941)).wrapping_sub(at as u32)
            };

            at += 1;
            if at == WORDS {
                state[0] = state[WORDS - 1];
                at = 1;
            }
        }

        state[0] = 1 << 31;
        Self { state, next: 0 }
    }

    fn word(&mut self) -> u32 {
        let at = self.next;
        self.next = (at + 1) % WORDS;

        let joined = (self.state[at] & 0x8000_0000) | (self.state[self.next] & 0x7fff_ffff);
        let twist = if joined & 1 == 1 { 0x9908_b0df } else { 0 };
        let mut word = self.state[(at + MIDDLE) % WORDS] ^ (joined >> 1) ^ twist;
        self.state[at] = word;

        word ^= word >> 11;
        word ^= (word << 7) & 0x9d2c_5680;
        word ^= (word << 15) & 0xefc6_0000;
        word ^ (word >> 18)
    }

    /// A number from 0 up to the limit, which is left out.
    pub fn below(&mut self, limit: i64) -> Result<i64> {
        if limit <= 0 {
            bail!("there is nothing to choose from");
        }

        let bits = limit.ilog2() + 1;
        loop {
            let low = i64::from(self.word());
            let drawn = if bits <= 32 {
                low >> (32 - bits)
            } else {
                low | i64::from(self.word() >> (64 - bits)) << 32
            };
            if drawn < limit {
                return Ok(drawn);
            }
        }
    }

    /// So many of the items, none twice.
    pub fn sample(&mut self, mut items: Vec<Value>, size: usize) -> Result<Vec<Value>> {
        if size > items.len() {
            bail!("the sample is larger than the list");
        }

        // Python takes items out of a short list, and draws again from a long one.
        let mut short = 21;
        if size > 5 {
            short += 4_usize.pow((size * 3 - 1).ilog(4) + 1);
        }
        let is_short = items.len() <= short;

        let mut is_taken = vec![false; items.len()];
        let mut sample = Vec::new();
        while sample.len() < size {
            let at = self.below(items.len() as i64)? as usize;
            if is_short {
                sample.push(items.swap_remove(at));
            } else if !std::mem::replace(&mut is_taken[at], true) {
                sample.push(items[at].clone());
            }
        }
        Ok(sample)
    }
}

/// The text's bytes, and then those of its SHA-512.
fn with_digest(text: &str) -> Vec<u8> {
    let hex = Algorithm::Sha512.hex(text.as_bytes());
    let digest =
        (0..hex.len() / 2).filter_map(|at| u8::from_str_radix(&hex[2 * at..][..2], 16).ok());
    text.bytes().chain(digest).collect()
}
