//! Record headers: an ordered list in which keys may repeat and values may be null.

use std::fmt;

use bytes::Bytes;

use crate::varint;

/// One header of a record.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Header {
    /// The header's name.
    pub key: String,
    /// Its value. Null differs from empty.
    pub value: Option<Bytes>,
}

impl Header {
    /// A header with a value that is not null.
    pub fn new(key: impl Into<String>, value: impl Into<Bytes>) -> Self {
        Self { key: key.into(), value: Some(value.into()) }
    }
}

/// A borrowed [`Header`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HeaderRef<'a> {
    /// The header's name.
    pub key: &'a str,
    /// Its value. Null differs from empty.
    pub value: Option<&'a [u8]>,
}

impl From<HeaderRef<'_>> for Header {
    fn from(header: HeaderRef<'_>) -> Self {
        Self { key: header.key.into(), value: header.value.map(Bytes::copy_from_slice) }
    }
}

/// A record's headers, borrowed from a batch or from a slice of [`Header`]s.
#[derive(Clone, Copy)]
pub struct Headers<'a>(Source<'a>);

#[derive(Clone, Copy)]
enum Source<'a> {
    /// `bytes` has been checked to hold exactly `count` headers.
    Encoded {
        count: u32,
        bytes: &'a [u8],
    },
    Listed(&'a [Header]),
}

impl<'a> Headers<'a> {
    /// No headers.
    pub const NONE: Headers<'static> = Headers(Source::Encoded { count: 0, bytes: &[] });

    /// How many headers there are.
    #[inline]
    pub fn len(&self) -> usize {
        match self.0 {
            Source::Encoded { count, .. } => count as usize,
            Source::Listed(headers) => headers.len(),
        }
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The headers in order.
    pub fn iter(&self) -> HeaderIter<'a> {
        HeaderIter(*self)
    }

    /// The last header with this key.
    pub fn get(&self, key: &str) -> Option<HeaderRef<'a>> {
        self.iter().filter(|header| header.key == key).last()
    }

    /// An owned copy.
    #[inline]
    pub fn to_vec(&self) -> Vec<Header> {
        if self.is_empty() { Vec::new() } else { self.iter().map(Header::from).collect() }
    }

    /// Parses the end of a record, which must hold the headers and nothing else.
    #[inline(always)]
    pub(crate) fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        if matches!(bytes, [0]) {
            return Some(Headers::NONE);
        }
        let count = u32::try_from(varint::read_i32(&mut bytes)?).ok()?;
        let mut rest = bytes;
        for _ in 0..count {
            read_header(&mut rest)?;
        }
        rest.is_empty().then_some(Self(Source::Encoded { count, bytes }))
    }

    #[inline(always)]
    pub(crate) fn encoded_size(&self) -> usize {
        varint::size(self.len() as i64)
            + match self.0 {
                Source::Encoded { bytes, .. } => bytes.len(),
                Source::Listed(headers) => headers
                    .iter()
                    .map(|h| {
                        varint::bytes_size(Some(h.key.as_bytes())) + varint::bytes_size(h.value.as_deref())
                    })
                    .sum(),
            }
    }

    #[inline(always)]
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        varint::write(out, self.len() as i64);
        match self.0 {
            Source::Encoded { count: 0, .. } => {}
            Source::Encoded { bytes, .. } => out.extend_from_slice(bytes),
            Source::Listed(headers) => {
                for header in headers {
                    varint::write_bytes(out, Some(header.key.as_bytes()));
                    varint::write_bytes(out, header.value.as_deref());
                }
            }
        }
    }
}

fn read_header<'a>(input: &mut &'a [u8]) -> Option<HeaderRef<'a>> {
    let key = str::from_utf8(varint::read_bytes(input)??).ok()?;
    Some(HeaderRef { key, value: varint::read_bytes(input)? })
}

impl Default for Headers<'_> {
    fn default() -> Self {
        Headers::NONE
    }
}

impl<'a> From<&'a [Header]> for Headers<'a> {
    fn from(headers: &'a [Header]) -> Self {
        Self(Source::Listed(headers))
    }
}

impl<'a, const N: usize> From<&'a [Header; N]> for Headers<'a> {
    fn from(headers: &'a [Header; N]) -> Self {
        Self(Source::Listed(headers))
    }
}

impl<'a> From<&'a Vec<Header>> for Headers<'a> {
    fn from(headers: &'a Vec<Header>) -> Self {
        Self(Source::Listed(headers))
    }
}

impl PartialEq for Headers<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for Headers<'_> {}

impl fmt::Debug for Headers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl<'a> IntoIterator for Headers<'a> {
    type Item = HeaderRef<'a>;
    type IntoIter = HeaderIter<'a>;

    fn into_iter(self) -> HeaderIter<'a> {
        HeaderIter(self)
    }
}

/// Iterates over [`Headers`].
#[derive(Clone, Debug)]
pub struct HeaderIter<'a>(Headers<'a>);

impl<'a> Iterator for HeaderIter<'a> {
    type Item = HeaderRef<'a>;

    fn next(&mut self) -> Option<HeaderRef<'a>> {
        match &mut self.0.0 {
            Source::Encoded { count, bytes } => {
                *count = count.checked_sub(1)?;
                read_header(bytes)
            }
            Source::Listed(headers) => {
                let header = headers.split_off_first()?;
                Some(HeaderRef { key: &header.key, value: header.value.as_deref() })
            }
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.0.len(), Some(self.0.len()))
    }
}

impl ExactSizeIterator for HeaderIter<'_> {}
