//! Cuts a socket into frames, and writes frames without copying their pieces.

use std::{
    io::{self, IoSlice},
    time::Duration,
};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout, timeout_at},
};

/// Kafka's `socket.request.max.bytes`.
pub(crate) const MAX_FRAME_BYTES: usize = 100 << 20;
/// Until a connection has logged in, where the cluster needs that.
const MAX_STRANGER_FRAME_BYTES: usize = 8 << 10;
/// Once this much of a frame has come, the rest needs room in the budget that all connections share.
const UNBUDGETED_BYTES: usize = 2 << 20;
const READ_AHEAD_BYTES: usize = 16 << 10;
/// For the rest of a frame once it has begun, and for a write to get a megabyte further.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);
/// For any progress on a frame that holds room, since other connections may be waiting for that.
const ROOM_TIMEOUT: Duration = Duration::from_secs(15);
/// How a TLS handshake begins. As a size, it is far over the limit.
const TLS_HANDSHAKE: &[u8] = b"\x16\x03";
/// Linux takes no more in one call.
const MAX_IO_SLICES: usize = 1024;

pub(crate) struct FrameReader<'a, R> {
    socket: R,
    buffer: BytesMut,
    budget: &'a Semaphore,
    /// The room taken for the frame that is being read.
    room: Option<SemaphorePermit<'a>>,
    deadline: Option<Instant>,
    max_bytes: usize,
}

/// A request without its size.
pub(crate) struct Frame<'a> {
    pub bytes: Bytes,
    /// To be held until the request is answered.
    pub room: Option<SemaphorePermit<'a>>,
}

impl<'a, R: AsyncRead + Unpin> FrameReader<'a, R> {
    /// It takes only the tiny frames of a login at first.
    pub fn new(socket: R, budget: &'a Semaphore) -> Self {
        let max_bytes = MAX_STRANGER_FRAME_BYTES;
        Self { socket, buffer: BytesMut::new(), budget, room: None, deadline: None, max_bytes }
    }

    pub fn allow_large_frames(&mut self) {
        self.max_bytes = MAX_FRAME_BYTES;
    }

    /// The next frame, or none once the client has closed its side. Cancel-safe.
    pub async fn next(&mut self) -> io::Result<Option<Frame<'a>>> {
        loop {
            let size = self.buffer.first_chunk().map(|size| u32::from_be_bytes(*size) as usize);
            let wanted = match size {
                None => 4,
                Some(size) if size > self.max_bytes => {
                    let message = match (self.buffer.starts_with(TLS_HANDSHAKE), self.max_bytes) {
                        (true, _) => "it speaks TLS, which this node has no --tls-cert for".to_owned(),
                        (_, MAX_FRAME_BYTES) => {
                            format!("a frame of {size} bytes is over the limit of 100 MiB")
                        }
                        (_, limit) => {
                            format!("a frame of {size} bytes is over the limit of {limit} before a login")
                        }
                    };
                    return Err(io::Error::new(io::ErrorKind::InvalidData, message));
                }
                Some(size) if self.buffer.len() >= 4 + size => {
                    self.buffer.advance(4);
                    self.deadline = None;
                    return Ok(Some(Frame {
                        bytes: self.buffer.split_to(size).freeze(),
                        room: self.room.take(),
                    }));
                }
                Some(size) => 4 + size,
            };
            let read = if self.buffer.is_empty() {
                self.read_towards(wanted).await?
            } else {
                let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + STALL_TIMEOUT);
                timeout_at(deadline, self.read_towards(wanted)).await??
            };
            if read == 0 {
                return Ok(None);
            }
        }
    }

    /// A declared size is only believed step by step, as its bytes arrive.
    async fn read_towards(&mut self, wanted: usize) -> io::Result<usize> {
        let have = self.buffer.len();
        if have >= UNBUDGETED_BYTES && self.room.is_none() {
            self.room = Some(self.budget.acquire_many(wanted as u32).await.map_err(io::Error::other)?);
        }
        if self.buffer.capacity() == have || self.buffer.capacity() < wanted.min(UNBUDGETED_BYTES) {
            let limit = wanted.min(if self.room.is_some() { 4 * have } else { UNBUDGETED_BYTES });
            // Not `reserve`, which keeps the capacity of the largest frame so far and doubles it.
            let mut larger = BytesMut::with_capacity(limit.max(READ_AHEAD_BYTES));
            larger.put_slice(&self.buffer);
            self.buffer = larger;
        }
        let read = self.socket.read_buf(&mut self.buffer);
        if self.room.is_some() { timeout(ROOM_TIMEOUT, read).await? } else { read.await }
    }
}

/// Writes all the pieces, with as few system calls as may be.
pub(crate) async fn write_pieces(socket: &mut (impl AsyncWrite + Unpin), pieces: &[Bytes]) -> io::Result<()> {
    for chunk in pieces.chunks(MAX_IO_SLICES) {
        let mut slices: Vec<_> = chunk.iter().map(|piece| IoSlice::new(piece)).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            match timeout(STALL_TIMEOUT, socket.write_vectored(rest)).await?? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => IoSlice::advance_slices(&mut rest, written),
            }
        }
    }
    // The socket may hold the last bytes back.
    timeout(STALL_TIMEOUT, socket.flush()).await?
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn framed(size: usize) -> Vec<u8> {
        (size as u32).to_be_bytes().into_iter().chain((0..size).map(|index| index as u8)).collect()
    }

    #[tokio::test]
    async fn frames_of_any_size_come_whole_and_large_ones_take_room() {
        let sizes = [0, 1, READ_AHEAD_BYTES - 9, 7, UNBUDGETED_BYTES - 4, 9 << 20, 3];
        let pieces = sizes.map(|size| Bytes::from(framed(size)));
        let (mut client, server) = tokio::io::duplex(50_001);
        tokio::spawn(async move { write_pieces(&mut client, &pieces).await });
        let budget = Semaphore::new(10 << 20);
        let mut reader = FrameReader::new(server, &budget);
        reader.allow_large_frames();
        for size in sizes {
            let frame = reader.next().await.unwrap().unwrap();
            assert!(frame.bytes == framed(size)[4..], "the frame of {size} bytes differs");
            assert_eq!(frame.room.is_some(), size > UNBUDGETED_BYTES);
        }
        assert!(reader.next().await.unwrap().is_none());
        assert_eq!(budget.available_permits(), 10 << 20);
    }

    #[tokio::test]
    async fn a_frame_has_one_deadline_however_its_bytes_trickle_in() {
        let (mut client, server) = tokio::io::duplex(64);
        let budget = Semaphore::new(0);
        let mut reader = FrameReader::new(server, &budget);
        let mut deadlines = Vec::new();
        for bytes in framed(10)[..6].chunks(3) {
            client.write_all(bytes).await.unwrap();
            assert!(reader.next().now_or_never().is_none());
            deadlines.push(reader.deadline.expect("a frame that has begun has a deadline"));
        }
        assert_eq!(deadlines[0], deadlines[1]);
        reader.deadline = Some(Instant::now());
        assert_eq!(reader.next().await.err().map(|error| error.kind()), Some(io::ErrorKind::TimedOut));
    }

    #[tokio::test]
    async fn a_declared_size_alone_takes_little() {
        let (mut client, server) = tokio::io::duplex(64);
        client.write_u32(MAX_FRAME_BYTES as u32).await.unwrap();
        let budget = Semaphore::new(MAX_FRAME_BYTES + 4);
        let mut reader = FrameReader::new(server, &budget);
        reader.allow_large_frames();
        assert!(reader.next().now_or_never().is_none());
        assert!(reader.room.is_none() && reader.buffer.capacity() == UNBUDGETED_BYTES);
    }
}
