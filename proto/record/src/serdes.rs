//! How typed keys and values become bytes. The built-in ones match Kafka's serdes.

use std::ops::{Deref, DerefMut};

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::Format;

/// What [`Serde::encode`] produced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoded {
    /// The bytes that were appended, which may be none.
    Bytes,
    /// Null. Nothing was appended.
    Null,
}

/// A key or value that cannot be encoded or decoded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SerdeError(Box<str>);

impl SerdeError {
    /// An error with this message.
    pub fn new(message: impl ToString) -> Self {
        Self(message.to_string().into())
    }
}

/// A type that can be a record's key or value.
///
/// | Type | Bytes |
/// |---|---|
/// | `String` | UTF-8; invalid input decodes with replacement characters |
/// | `i32`, `i64`, `f64` | big-endian |
/// | `bool` | one byte, 0 or 1 |
/// | `Vec<u8>`, `Bytes` | as they are |
/// | [`Json<T>`] | JSON, through serde |
/// | `Option<T>` | null for `None`; the types above refuse null |
/// | `()` | null; decoding ignores the bytes |
///
/// ```
/// use logmill_record::{Encoded, Serde, SerdeError};
///
/// #[derive(Debug, PartialEq)]
/// struct Grade(u8);
///
/// impl Serde for Grade {
///     fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
///         out.push(self.0);
///         Ok(Encoded::Bytes)
///     }
///
///     fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
///         match bytes {
///             Some(&[grade]) => Ok(Grade(grade)),
///             _ => Err(SerdeError::new("a grade is one byte")),
///         }
///     }
/// }
///
/// assert_eq!(Grade::decode(Grade(7).to_bytes()?.as_deref())?, Grade(7));
/// # Ok::<(), SerdeError>(())
/// ```
pub trait Serde: Sized {
    /// How many bytes at the end of an encoded key a job leaves out when it picks a partition, such
    /// as a window's bounds.
    const UNHASHED_SUFFIX: usize = 0;

    /// Appends the value to `out`. After an error, what was appended is to be ignored.
    fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError>;

    /// Reads a value back. `None` is null.
    fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError>;

    /// How the command line and queries show and parse these bytes.
    fn format() -> Format {
        Format::Bytes
    }

    /// Whether this is `Option::None`, which aggregates and joins skip.
    #[inline]
    fn is_none(&self) -> bool {
        false
    }

    /// The encoded value, borrowed from the value itself if possible, else written over `scratch`.
    #[inline]
    fn encoded<'a>(&'a self, scratch: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>, SerdeError> {
        scratch.clear();
        Ok((self.encode(scratch)? == Encoded::Bytes).then_some(scratch))
    }

    /// The encoded value in a buffer of its own.
    fn to_bytes(&self) -> Result<Option<Vec<u8>>, SerdeError> {
        let mut out = Vec::new();
        Ok((self.encode(&mut out)? == Encoded::Bytes).then_some(out))
    }

    /// Like [`decode`](Self::decode) for a `part` of `buffer`, which the value may share.
    #[inline]
    fn decode_shared(buffer: &Bytes, part: Option<&[u8]>) -> Result<Self, SerdeError> {
        let _ = buffer;
        Self::decode(part)
    }
}

#[inline]
fn not_null<'a>(bytes: Option<&'a [u8]>, expected: &str) -> Result<&'a [u8], SerdeError> {
    bytes.ok_or_else(|| {
        SerdeError::new(format!("expected {expected} but found null; use an Option to accept it"))
    })
}

#[inline]
fn exactly<const N: usize>(bytes: Option<&[u8]>, expected: &str) -> Result<[u8; N], SerdeError> {
    let bytes = not_null(bytes, expected)?;
    bytes
        .try_into()
        .map_err(|_| SerdeError::new(format!("expected {expected} of {N} bytes but found {}", bytes.len())))
}

#[inline]
fn append(out: &mut Vec<u8>, bytes: &[u8]) -> Result<Encoded, SerdeError> {
    out.extend_from_slice(bytes);
    Ok(Encoded::Bytes)
}

impl Serde for () {
    #[inline]
    fn encode(&self, _: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
        Ok(Encoded::Null)
    }

    #[inline]
    fn decode(_: Option<&[u8]>) -> Result<Self, SerdeError> {
        Ok(())
    }
}

impl Serde for String {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
        append(out, self.as_bytes())
    }

    #[inline]
    fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
        let bytes = not_null(bytes, "a string")?;
        // The strict check is much faster than the lossy one.
        Ok(str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes).into_owned(), str::to_owned))
    }

    fn format() -> Format {
        Format::String
    }

    #[inline]
    fn encoded<'a>(&'a self, _: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>, SerdeError> {
        Ok(Some(self.as_bytes()))
    }
}

impl Serde for Vec<u8> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
        append(out, self)
    }

    #[inline]
    fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
        not_null(bytes, "bytes").map(<[u8]>::to_vec)
    }

    #[inline]
    fn encoded<'a>(&'a self, _: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>, SerdeError> {
        Ok(Some(self))
    }
}

impl Serde for Bytes {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
        append(out, self)
    }

    #[inline]
    fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
        not_null(bytes, "bytes").map(Bytes::copy_from_slice)
    }

    #[inline]
    fn encoded<'a>(&'a self, _: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>, SerdeError> {
        Ok(Some(self))
    }

    #[inline]
    fn decode_shared(buffer: &Bytes, part: Option<&[u8]>) -> Result<Self, SerdeError> {
        not_null(part, "bytes").map(|part| buffer.slice_ref(part))
    }
}

macro_rules! integer_serde {
    ($type:ty, $format:ident) => {
        impl Serde for $type {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
                append(out, &self.to_be_bytes())
            }

            #[inline]
            fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
                exactly(bytes, concat!("an ", stringify!($type))).map(Self::from_be_bytes)
            }

            fn format() -> Format {
                Format::$format
            }
        }
    };
}

integer_serde!(i32, I32);
integer_serde!(i64, I64);

impl Serde for f64 {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
        const JAVA_NAN: u64 = 0x7ff8_0000_0000_0000;
        append(out, &if self.is_nan() { JAVA_NAN } else { self.to_bits() }.to_be_bytes())
    }

    #[inline]
    fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
        exactly(bytes, "an f64").map(Self::from_be_bytes)
    }

    fn format() -> Format {
        Format::F64
    }
}

impl Serde for bool {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
        append(out, &[u8::from(*self)])
    }

    #[inline]
    fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
        match exactly(bytes, "a bool")? {
            [0] => Ok(false),
            [1] => Ok(true),
            [other] => Err(SerdeError::new(format!("expected a bool, 0 or 1, but found {other}"))),
        }
    }

    fn format() -> Format {
        Format::Bool
    }
}

impl<T: Serde> Serde for Option<T> {
    const UNHASHED_SUFFIX: usize = T::UNHASHED_SUFFIX;

    #[inline]
    fn is_none(&self) -> bool {
        Option::is_none(self)
    }

    #[inline]
    fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
        self.as_ref().map_or(Ok(Encoded::Null), |value| value.encode(out))
    }

    #[inline]
    fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
        bytes.map(|bytes| T::decode(Some(bytes))).transpose()
    }

    fn format() -> Format {
        T::format()
    }

    #[inline]
    fn encoded<'a>(&'a self, scratch: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>, SerdeError> {
        self.as_ref().map_or(Ok(None), |value| value.encoded(scratch))
    }

    #[inline]
    fn decode_shared(buffer: &Bytes, part: Option<&[u8]>) -> Result<Self, SerdeError> {
        part.map(|part| T::decode_shared(buffer, Some(part))).transpose()
    }
}

/// Stores any serde type as JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Json<T>(pub T);

impl<T> Deref for Json<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Json<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T: Serialize + DeserializeOwned> Serde for Json<T> {
    fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
        serde_json::to_writer(out, &self.0)
            .map_err(|error| SerdeError::new(format!("cannot write JSON: {error}")))?;
        Ok(Encoded::Bytes)
    }

    fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
        serde_json::from_slice(not_null(bytes, "JSON")?)
            .map(Json)
            .map_err(|error| SerdeError::new(format!("cannot read JSON: {error}")))
    }

    fn format() -> Format {
        Format::Json
    }
}
