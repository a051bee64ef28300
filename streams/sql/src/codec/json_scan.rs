//! A quick walk over the fields of a JSON object, for the plain texts, numbers and words that most records hold.
//!
//! Any other value is left to `serde_json`, and so is the whole object if it is bad or has an escape in a name.

use serde_json::value::RawValue;

/// Calls `found` with the name and text of each field. `None` means that it gave up, perhaps after some calls.
pub(super) fn scan<'a>(object: &'a str, mut found: impl FnMut(&'a str, &'a str)) -> Option<()> {
    let mut scanner = Scanner { text: object, at: 0 };
    scanner.expect(b'{')?;
    loop {
        scanner.expect(b'"')?;
        let start = scanner.at;
        scanner.rest_of_plain_string()?;
        let name = &object[start..scanner.at - 1];
        scanner.expect(b':')?;
        found(name, scanner.value()?);
        match scanner.token()? {
            b',' => {}
            b'}' => return scanner.token().is_none().then_some(()),
            _ => return None,
        }
    }
}

struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    #[inline]
    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    /// Takes the next byte that is not white space.
    #[inline]
    fn token(&mut self) -> Option<u8> {
        loop {
            let byte = *self.text.as_bytes().get(self.at)?;
            self.at += 1;
            if !matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
                return Some(byte);
            }
        }
    }

    #[inline]
    fn expect(&mut self, byte: u8) -> Option<()> {
        (self.token()? == byte).then_some(())
    }

    #[inline]
    fn skip(&mut self, bytes: &[u8]) -> Option<()> {
        self.rest().starts_with(bytes).then(|| self.at += bytes.len())
    }

    #[inline]
    fn value(&mut self) -> Option<&'a str> {
        let first = self.token()?;
        let start = self.at - 1;
        let is_plain = match first {
            b'"' => self.rest_of_plain_string().is_some(),
            b'[' | b'{' => false,
            b'n' => self.skip(b"ull").map(|()| true)?,
            b't' => self.skip(b"rue").map(|()| true)?,
            b'f' => self.skip(b"alse").map(|()| true)?,
            b'-' | b'0'..=b'9' => {
                self.at = start + usize::from(first == b'-');
                self.unsigned_number().map(|()| true)?
            }
            _ => return None,
        };
        if !is_plain {
            let mut values = serde_json::Deserializer::from_str(&self.text[start..]).into_iter::<&RawValue>();
            self.at = start + values.next()?.ok()?.get().len();
        }
        Some(&self.text[start..self.at])
    }

    #[inline]
    fn unsigned_number(&mut self) -> Option<()> {
        self.skip(b"0").or_else(|| self.digits())?;
        if self.skip(b".").is_some() {
            self.digits()?;
        }
        if self.skip(b"e").or_else(|| self.skip(b"E")).is_some() {
            self.skip(b"+").or_else(|| self.skip(b"-"));
            self.digits()?;
        }
        Some(())
    }

    #[inline]
    fn digits(&mut self) -> Option<()> {
        let count = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then(|| self.at += count)
    }

    /// Goes past the closing quote, unless the string has an escape.
    #[inline(always)]
    fn rest_of_plain_string(&mut self) -> Option<()> {
        self.at += plain_length(self.rest());
        self.skip(b"\"")
    }
}

/// How many bytes come before the first quote, backslash or control character.
#[inline]
pub(super) fn plain_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    // Sets the top bit of the lowest byte that is below the limit, and perhaps of higher ones.
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES << 7);
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    let (words, tail) = bytes.as_chunks();
    for (index, word) in words.iter().copied().map(u64::from_le_bytes).enumerate() {
        let special = below(word, b' ') | equal(word, b'"') | equal(word, b'\\');
        if special != 0 {
            return 8 * index + special.trailing_zeros() as usize / 8;
        }
    }
    8 * words.len() + tail.iter().take_while(|byte| !matches!(byte, ..b' ' | b'"' | b'\\')).count()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::json::visit_fields;

    /// Whether it took the text, in which case it found what `serde_json` does.
    fn agrees(text: &str) -> bool {
        let (mut quick, mut careful) = (Vec::new(), Vec::new());
        let taken = scan(text, |name, value| quick.push((name.to_owned(), value))).is_some();
        let read =
            visit_fields(text, |name| Some(name.to_owned()), |name, value| careful.push((name, value)));
        assert!(!taken || read.is_ok() && quick == careful, "{text}");
        taken
    }

    #[test]
    fn whatever_it_takes_after_any_edit_is_read_as_serde_json_reads_it() {
        let object = r#" {"a":-0.5e+10, "näme" : "lông and plain €","b":[1,{"c":"]"}],"c":"x\"\u00e9","":null,"d":true,"e":false,"f":120} "#;
        assert!(agrees(object));
        let inserts = "\"\\{}[]:,.-+eE01 \t\n\u{1}\u{1f}\u{7f}!#éxnu".chars().map(String::from);
        let mut taken = 0;
        for insert in inserts.chain([String::new()]) {
            for (start, char) in object.char_indices() {
                for end in [start, start + char.len_utf8(), object.len()] {
                    taken += usize::from(agrees(&[&object[..start], &insert, &object[end..]].concat()));
                }
            }
        }
        assert!(taken > 1000, "only {taken} were taken");
    }
}
