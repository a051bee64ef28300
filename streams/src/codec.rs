//! Small binary encodings, shared by notes, progress blobs and the rows of stores.

/// Bytes that do not have the layout their reader expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Malformed;

pub(crate) fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub(crate) fn put_signed(out: &mut Vec<u8>, value: i64) {
    put_varint(out, ((value << 1) ^ (value >> 63)) as u64);
}

pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

pub(crate) fn put_nullable(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_varint(out, bytes.map_or(0, |bytes| bytes.len() as u64 + 1));
    out.extend_from_slice(bytes.unwrap_or_default());
}

/// Writes eight bytes that sort as the numbers do.
pub(crate) fn put_ordered(out: &mut Vec<u8>, value: i64) {
    out.extend_from_slice(&(value ^ i64::MIN).to_be_bytes());
}

/// Writes the start of a [`put_terminated`] key: it is a prefix of every key that starts with `bytes`.
pub(crate) fn put_escaped(out: &mut Vec<u8>, bytes: &[u8]) {
    if !bytes.contains(&0) {
        return out.extend_from_slice(bytes);
    }
    // Numbers are mostly zeros, so this has no branch for each byte.
    let mut end = out.len();
    out.resize(end + 2 * bytes.len(), 0xff);
    for &byte in bytes {
        out[end] = byte;
        end += 1 + usize::from(byte == 0);
    }
    out.truncate(end);
}

/// Writes a key so that more can follow it, and keys still sort as their bytes do.
pub(crate) fn put_terminated(out: &mut Vec<u8>, bytes: &[u8]) {
    put_escaped(out, bytes);
    out.extend_from_slice(&[0, 0]);
}

/// The first key after all that start with `prefix`, if there is one.
pub(crate) fn after_prefix(prefix: &[u8]) -> Option<Vec<u8>> {
    let last = prefix.iter().rposition(|&byte| byte != 0xff)?;
    let mut end = prefix[..=last].to_vec();
    end[last] += 1;
    Some(end)
}

/// Reads what the `put_` functions wrote.
#[derive(Clone, Debug)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..len).ok_or(Malformed)
    }

    pub fn byte(&mut self) -> Result<u8, Malformed> {
        self.0.split_off_first().copied().ok_or(Malformed)
    }

    pub fn varint(&mut self) -> Result<u64, Malformed> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Malformed)
    }

    pub fn number<T: TryFrom<u64>>(&mut self) -> Result<T, Malformed> {
        self.varint()?.try_into().map_err(|_| Malformed)
    }

    pub fn signed(&mut self) -> Result<i64, Malformed> {
        self.varint().map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let len = self.number()?;
        self.take(len)
    }

    pub fn text(&mut self) -> Result<&'a str, Malformed> {
        str::from_utf8(self.bytes()?).map_err(|_| Malformed)
    }

    pub fn nullable(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        self.number::<usize>()?.checked_sub(1).map(|len| self.take(len)).transpose()
    }

    pub fn ordered(&mut self) -> Result<i64, Malformed> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(Malformed)?;
        self.0 = rest;
        Ok(i64::from_be_bytes(*bytes) ^ i64::MIN)
    }

    pub fn terminated(&mut self) -> Result<Vec<u8>, Malformed> {
        let mut key = Vec::with_capacity(self.0.len());
        loop {
            match self.byte()? {
                0 => match self.byte()? {
                    0 => return Ok(key),
                    0xff => key.push(0),
                    _ => return Err(Malformed),
                },
                byte => key.push(byte),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn key() -> impl Strategy<Value = Vec<u8>> {
        prop::collection::vec(prop::sample::select(vec![0, 1, 0xfe, 0xff]), 0..5)
    }

    fn composite(key: &[u8], time: i64) -> Vec<u8> {
        let mut out = Vec::new();
        put_terminated(&mut out, key);
        put_ordered(&mut out, time);
        out
    }

    proptest! {
        #[test]
        fn composite_keys_sort_by_key_and_then_time(a in (key(), any::<i64>()), b in (key(), any::<i64>())) {
            let bytes = composite(&a.0, a.1);
            prop_assert_eq!(bytes.cmp(&composite(&b.0, b.1)), a.cmp(&b));
            let mut reader = Reader(&bytes);
            prop_assert_eq!((reader.terminated().unwrap(), reader.ordered().unwrap()), a);
        }

        #[test]
        fn a_prefix_range_holds_exactly_the_keys_with_that_prefix(prefix in key(), key in key()) {
            let inside = key >= prefix && after_prefix(&prefix).is_none_or(|end| key < end);
            prop_assert_eq!(inside, key.starts_with(&prefix));
        }

        #[test]
        fn numbers_come_back(value in any::<i64>()) {
            let mut out = Vec::new();
            put_signed(&mut out, value);
            prop_assert_eq!(Reader(&out).signed(), Ok(value));
        }
    }
}
