//! Makes inputs from valid samples, without knowing their format.

use std::ops::Range;

use fastrand::Rng;

/// Numbers at which arithmetic and allocations go wrong.
const EDGES: [i64; 12] =
    [0, 1, 2, -1, -2, 127, 128, i16::MAX as i64, i32::MAX as i64, i32::MIN as i64, i64::MAX, i64::MIN];
const TEXTS: [&str; 10] = ["''", "\"", "NULL", "1e999", "0.5", "é", "\n", "(", "*", "18446744073709551615"];

pub fn mutate(samples: &[Vec<u8>], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = rng.choice(samples).unwrap().clone();
    let is_text = bytes.iter().skip(1).all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
    for _ in 0..rng.choice([1, 1, 1, 2, 2, 5]).unwrap() {
        let other = rng.choice(samples).unwrap();
        let (at, edge) = (rng.usize(..=bytes.len()), rng.choice(EDGES).unwrap());
        let over = |new: Vec<u8>| (at..bytes.len().min(at + new.len()), new);
        let width = rng.choice([2, 4, 8]).unwrap();
        let (place, new) = match if is_text && rng.bool() { rng.u8(8..12) } else { rng.u8(..12) } {
            0 => over(vec![rng.u8(..)]),
            1 => over(Vec::from_iter(bytes.get(at).map(|byte| byte ^ (1 << rng.u8(..8))))),
            2 => over(Vec::from_iter(bytes.get(at).map(|byte| byte.wrapping_add_signed(rng.i8(-2..=2))))),
            3 => over(edge.to_le_bytes()[..width].into()),
            4 => over(edge.to_be_bytes()[8 - width..].into()),
            5 => (at..rng.usize(at..=bytes.len()), Vec::new()),
            6 => (span(&bytes, rng), other[span(other, rng)].into()),
            7 => (at..bytes.len().min(at + 1), prost_varint(edge)),
            8 => (word(&bytes, rng), edge.to_string().into()),
            9 => (word(&bytes, rng), rng.choice(TEXTS).unwrap().into()),
            _ => (word(&bytes, rng), other[word(other, rng)].into()),
        };
        bytes.splice(place, new);
    }
    bytes
}

fn prost_varint(number: i64) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::encode_varint(number as u64, &mut bytes);
    bytes
}

fn span(bytes: &[u8], rng: &mut Rng) -> Range<usize> {
    let start = rng.usize(..=bytes.len());
    start..bytes.len().min(start + rng.usize(..40))
}

/// A run of letters and digits, each as likely as any other.
fn word(bytes: &[u8], rng: &mut Rng) -> Range<usize> {
    let in_word = |at: usize| bytes.get(at).is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
    let starts: Vec<_> = (0..bytes.len()).filter(|at| in_word(*at) && !in_word(at.wrapping_sub(1))).collect();
    let start = rng.choice(starts).unwrap_or(0);
    start..(start..).find(|at| !in_word(*at)).unwrap()
}
