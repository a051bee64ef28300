//! Splitting text into words, with no allocation for each.

use std::fmt;
use std::hash::{Hash, Hasher};

use logmill_record::{Encoded, Format, Serde, SerdeError};

const INLINE_BYTES: usize = 22;

/// A string that needs no allocation up to 22 bytes. It is encoded as `String` is.
#[derive(Clone, PartialEq, Eq)]
pub struct Word(Bytes);

/// Always UTF-8, and inline if it fits, padded with zeros, so that equal words have equal fields.
#[derive(Clone, PartialEq, Eq)]
enum Bytes {
    Inline(u8, [u8; INLINE_BYTES]),
    Boxed(Box<[u8]>),
}

impl Word {
    /// The text.
    pub fn as_str(&self) -> &str {
        str::from_utf8(self.as_bytes()).expect("a word is made from a str")
    }

    /// The text as bytes, which is cheaper than [`as_str`](Self::as_str).
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        match &self.0 {
            Bytes::Inline(len, bytes) => &bytes[..usize::from(*len)],
            Bytes::Boxed(bytes) => bytes,
        }
    }
}

impl From<&str> for Word {
    #[inline]
    fn from(text: &str) -> Self {
        let mut bytes = [0; INLINE_BYTES];
        let Some(start) = bytes.get_mut(..text.len()) else {
            return Self(Bytes::Boxed(text.as_bytes().into()));
        };
        start.copy_from_slice(text.as_bytes());
        Self(Bytes::Inline(text.len() as u8, bytes))
    }
}

impl Hash for Word {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.0 {
            // A fixed length leaves the hasher no branch to mispredict.
            Bytes::Inline(_, bytes) => state.write(bytes),
            Bytes::Boxed(bytes) => state.write(bytes),
        }
    }
}

impl fmt::Display for Word {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(formatter)
    }
}

impl fmt::Debug for Word {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(formatter)
    }
}

impl Serde for Word {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
        out.extend_from_slice(self.as_bytes());
        Ok(Encoded::Bytes)
    }

    #[inline]
    fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
        match bytes.map(str::from_utf8) {
            Some(Ok(text)) => Ok(text.into()),
            _ => String::decode(bytes).map(|text| text.as_str().into()),
        }
    }

    fn format() -> Format {
        Format::String
    }

    #[inline]
    fn encoded<'a>(&'a self, _: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>, SerdeError> {
        Ok(Some(self.as_bytes()))
    }
}

/// Lower-cases `text` and splits it into words: runs of Unicode letters, digits and `_`.
///
/// ```
/// let words: Vec<_> = logmill_streams::words("L'ÉTÉ, snake_case 42!").map(|word| word.to_string()).collect();
/// assert_eq!(words, ["l", "été", "snake_case", "42"]);
/// ```
pub fn words(text: impl Into<String>) -> Words {
    let mut text = text.into();
    let is_ascii = text.is_ascii();
    if is_ascii {
        text.make_ascii_lowercase();
    } else {
        text = text.to_lowercase();
    }
    Words { text, at: 0, is_ascii }
}

/// The iterator that [`words`] returns.
#[derive(Clone, Debug)]
pub struct Words {
    text: String,
    at: usize,
    is_ascii: bool,
}

const IN_ASCII_WORD: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0u8;
    while byte < 128 {
        table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'_';
        byte += 1;
    }
    table
};

impl Iterator for Words {
    type Item = Word;

    #[inline]
    fn next(&mut self) -> Option<Word> {
        let rest = &self.text[self.at..];
        let (start, len) = if self.is_ascii {
            let in_word = |&byte: &u8| IN_ASCII_WORD[usize::from(byte)];
            let start = rest.as_bytes().iter().position(in_word)?;
            (start, rest.as_bytes()[start..].iter().position(|byte| !in_word(byte)))
        } else {
            let in_word = |letter: char| letter.is_alphanumeric() || letter == '_';
            let start = rest.find(in_word)?;
            (start, rest[start..].find(|letter| !in_word(letter)))
        };
        let end = len.map_or(rest.len(), |len| start + len);
        self.at += end;
        Some(rest[start..end].into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn words_are_those_of_a_plain_split(text in "[a-cA-C_ .0]{0,60}|[aZ_ É\u{fffd}ß語İ]{0,60}|[a-z]{20,25}") {
            let lower = text.to_lowercase();
            let plain = lower.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
            let plain: Vec<_> = plain.filter(|word| !word.is_empty()).collect();
            prop_assert_eq!(words(text).map(|word| word.to_string()).collect::<Vec<_>>(), plain);
        }
    }
}
