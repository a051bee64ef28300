//! Windows of event time, and keys that carry one.

use logmill_record::{Encoded, Serde, SerdeError};

/// A span of event time, in milliseconds since the Unix epoch.
///
/// Tumbling, hopping and calendar windows stop just before `end`. Sliding windows and sessions include it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Window {
    /// The first instant.
    pub start: i64,
    /// The end.
    pub end: i64,
}

/// The key of a windowed result.
///
/// In a topic it is the key's bytes, then the window's end and start as big-endian `i64`s. It is
/// partitioned by the key alone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Windowed<K> {
    /// What the records were grouped by.
    pub key: K,
    /// The window that they fell in.
    pub window: Window,
}

const BOUNDS_BYTES: usize = 16;

impl<K: Serde> Serde for Windowed<K> {
    const UNHASHED_SUFFIX: usize = K::UNHASHED_SUFFIX + BOUNDS_BYTES;

    fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
        self.key.encode(out)?;
        out.extend_from_slice(&self.window.end.to_be_bytes());
        out.extend_from_slice(&self.window.start.to_be_bytes());
        Ok(Encoded::Bytes)
    }

    fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
        let (key, bounds) = bytes
            .and_then(<[u8]>::split_last_chunk::<BOUNDS_BYTES>)
            .ok_or_else(|| SerdeError::new("expected a key followed by the 16 bytes of its window"))?;
        let (end, start) = bounds.split_at(BOUNDS_BYTES / 2);
        let window = Window { start: i64::decode(Some(start))?, end: i64::decode(Some(end))? };
        Ok(Self { key: K::decode(Some(key))?, window })
    }

    fn is_none(&self) -> bool {
        self.key.is_none()
    }
}
