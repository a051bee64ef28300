//! The layout of the rows that queries can read.
//!
//! | Part                  | Bytes                                                            |
//! |-----------------------|------------------------------------------------------------------|
//! | Key, key-value store  | the key                                                          |
//! | Key, window store     | the key, terminated; the window's end and start, ordered         |
//! | Value                 | flags; the timestamp; if flagged, the expiry time; the value     |
//!
//! The high four bits of the flags are the layout's version.

use crate::Window;
use crate::codec::{self, Malformed, Reader};

const VERSION: u8 = 0x10;
const NULL: u8 = 1;
const EXPIRES: u8 = 2;

/// What a row holds beside its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RowHeader {
    pub timestamp: i64,
    /// The wall-clock time at which a TTL removes the row.
    pub expires_at: Option<i64>,
}

pub(crate) fn put_value(out: &mut Vec<u8>, header: RowHeader, value: Option<&[u8]>) {
    let null = if value.is_none() { NULL } else { 0 };
    out.push(VERSION | null | header.expires_at.map_or(0, |_| EXPIRES));
    codec::put_signed(out, header.timestamp);
    if let Some(time) = header.expires_at {
        codec::put_signed(out, time);
    }
    out.extend_from_slice(value.unwrap_or_default());
}

pub(crate) fn read_value(bytes: &[u8]) -> Result<(RowHeader, Option<&[u8]>), Malformed> {
    let mut reader = Reader(bytes);
    let flags = reader.byte()?;
    if flags & !(NULL | EXPIRES) != VERSION {
        return Err(Malformed);
    }
    let timestamp = reader.signed()?;
    let expires_at = (flags & EXPIRES != 0).then(|| reader.signed()).transpose()?;
    Ok((RowHeader { timestamp, expires_at }, (flags & NULL == 0).then_some(reader.0)))
}

/// The end comes first, so that one forward scan finds the windows that reach a given time.
pub(crate) fn put_window_key(out: &mut Vec<u8>, key: &[u8], window: Window) {
    codec::put_terminated(out, key);
    put_window(out, window);
}

pub(crate) fn put_window(out: &mut Vec<u8>, window: Window) {
    codec::put_ordered(out, window.end);
    codec::put_ordered(out, window.start);
}

pub(crate) fn read_window_key(bytes: &[u8]) -> Result<(Vec<u8>, Window), Malformed> {
    Ok((Reader(bytes).terminated()?, window_of(bytes)?))
}

/// The window of a window store's key.
pub(crate) fn window_of(key: &[u8]) -> Result<Window, Malformed> {
    let mut reader = Reader(key.last_chunk::<16>().ok_or(Malformed)?);
    Ok(Window { end: reader.ordered()?, start: reader.ordered()? })
}
