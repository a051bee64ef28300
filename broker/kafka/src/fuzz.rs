//! What reads a connection before its requests are parsed, for the fuzzer. Not a stable interface.

use futures_util::FutureExt;
use tokio::{io::AsyncReadExt, runtime::Builder, sync::Semaphore};

use crate::{frames::FrameReader, login::parse_plain};

/// Whether the bytes are a login by SASL PLAIN.
pub fn read_plain(token: &[u8]) -> bool {
    parse_plain(token).is_ok()
}

/// The frames in a stream that arrives in these two pieces, unless it is refused.
pub fn cut_frames(first: &[u8], second: &[u8]) -> Option<Vec<Vec<u8>>> {
    // The reader sets timers, though it never has to wait here.
    let runtime = Builder::new_current_thread().enable_time().build().ok()?;
    let _inside = runtime.enter();
    let (budget, mut frames) = (Semaphore::new(0), Vec::new());
    let mut reader = FrameReader::new(first.chain(second), &budget);
    while let Some(frame) = reader.next().now_or_never()?.ok()? {
        frames.push(frame.bytes.into());
    }
    Some(frames)
}
