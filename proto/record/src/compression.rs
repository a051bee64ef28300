use std::{fmt, str::FromStr};

#[cfg(feature = "compression")]
pub(crate) use crate::codecs::{compress, decompress};

/// How the records of a batch are compressed. The header never is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// Not compressed.
    #[default]
    None = 0,
    /// gzip: small and slow.
    Gzip = 1,
    /// Snappy, written with xerial framing and read with or without it.
    Snappy = 2,
    /// LZ4 frames: the fastest.
    Lz4 = 3,
    /// Zstandard: small and fairly fast.
    Zstd = 4,
}

impl Compression {
    /// Every codec, in the order of their ids.
    pub const ALL: &'static [Self] = &[Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// The lower-case name, as [`FromStr`] reads it.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }

    pub(crate) fn from_id(id: u8) -> Option<Self> {
        Self::ALL.get(usize::from(id)).copied()
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A name that is not that of a [`Compression`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown compression {0:?}; use none, gzip, snappy, lz4 or zstd")]
pub struct UnknownCompression(String);

impl FromStr for Compression {
    type Err = UnknownCompression;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::ALL
            .iter()
            .copied()
            .find(|codec| codec.name() == name)
            .ok_or_else(|| UnknownCompression(name.into()))
    }
}

#[cfg(not(feature = "compression"))]
pub(crate) fn compress(_: Compression, _: &[u8], _: &mut Vec<u8>) -> std::io::Result<()> {
    Err(std::io::ErrorKind::Unsupported.into())
}

#[cfg(not(feature = "compression"))]
pub(crate) fn decompress(codec: Compression, _: &[u8], _: usize) -> Result<Vec<u8>, crate::BatchError> {
    Err(crate::BatchError::Decompression { codec, reason: "built without the `compression` feature".into() })
}
