//! Sends bytes that lie in a segment's map without copying them: their pages are lent to a pipe, and go from there
//! to the socket. Unlike `sendfile`, that needs no descriptor of the segment.
//!
//! The kernel reads a lent page whenever it comes to send it, long after the write has returned. So nothing is lent
//! but a segment's bytes, which are never written again. Whatever goes wrong before a pipe holds them, they are
//! copied like any others.

use std::{
    io::{self, IoSlice, PipeReader, PipeWriter, Write},
    os::fd::AsRawFd,
    pin::Pin,
    ptr::null_mut,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    task::{Context, Poll, ready},
};

use logmill_storage::is_mapped;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncWrite, Interest},
    net::TcpStream,
    sync::{Semaphore, SemaphorePermit},
};

/// Copying less than this is cheaper than the extra system calls.
const LEAST_LENT_BYTES: usize = 64 << 10;
/// The most that Linux gives an unprivileged process by default.
const PIPE_BYTES: libc::c_int = 1 << 20;
/// Linux takes no more in one call.
const MAX_SLICES: usize = 1024;
/// Each has two descriptors, and counts towards its user's allowance of pipes. A slow reader can keep one.
const MAX_PIPES: usize = 8;
const MAX_IDLE_PIPES: usize = 2;

static ROOM: Semaphore = Semaphore::const_new(MAX_PIPES);
static IDLE: Mutex<Vec<Pipe>> = Mutex::new(Vec::new());
/// Some sandboxes do not allow lending, and some hosts no large pipes.
static IS_FORBIDDEN: AtomicBool = AtomicBool::new(false);

/// The writing side of a plain connection. Written bytes may wait for a flush.
#[derive(Default)]
pub(super) struct Splicer {
    /// A pipe with this many bytes that count as written, and that go before any others.
    pending: Option<(Pipe, usize)>,
}

impl Splicer {
    pub fn poll_write(
        &mut self,
        stream: &mut TcpStream,
        context: &mut Context<'_>,
        mut slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_flush(stream, context))?;
        let can_lend = |slice: &IoSlice<'_>| slice.len() >= LEAST_LENT_BYTES && is_mapped(slice);
        if let Some(first) = slices.iter().position(can_lend) {
            let (lead, rest) = slices.split_at(first);
            let run = rest.iter().take(MAX_SLICES).take_while(|slice| can_lend(slice)).count();
            if lead.iter().map(|slice| slice.len()).sum::<usize>() > libc::PIPE_BUF {
                slices = lead;
            } else if let Some((pipe, bytes)) = Pipe::take().and_then(|pipe| pipe.fill(lead, &rest[..run])) {
                self.pending = Some((pipe, bytes));
                return Poll::Ready(Ok(bytes));
            }
        }
        Pin::new(stream).poll_write_vectored(context, slices)
    }

    pub fn poll_flush(&mut self, stream: &TcpStream, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Some((pipe, bytes @ 1..)) = &mut self.pending {
            ready!(stream.poll_write_ready(context))?;
            match stream.try_io(Interest::WRITABLE, || pipe.empty_into(stream, *bytes)) {
                Ok(0) => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                Ok(moved) => *bytes -= moved,
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
        if let Some((pipe, _)) = self.pending.take() {
            pipe.give_back();
        }
        Poll::Ready(Ok(()))
    }
}

/// One that is dropped takes its bytes with it, so they never reach another connection.
struct Pipe {
    reader: PipeReader,
    writer: PipeWriter,
    _room: SemaphorePermit<'static>,
}

impl Pipe {
    /// An empty one.
    fn take() -> Option<Self> {
        if IS_FORBIDDEN.load(Relaxed) {
            return None;
        }
        let idle = IDLE.lock().pop();
        idle.or_else(|| {
            let _room = ROOM.try_acquire().ok()?;
            let (reader, writer) = io::pipe().ok()?;
            let pipe = Self { reader, writer, _room };
            // SAFETY: the descriptor is open, and this command takes a plain number.
            if unsafe { libc::fcntl(pipe.writer.as_raw_fd(), libc::F_SETPIPE_SZ, PIPE_BYTES) } < 0 {
                // Here EPERM may pass: all of the user's processes share one allowance for pipes.
                return None;
            }
            // Once bytes count as written, it is too late to find that they cannot be moved.
            pipe.empty_into(&pipe.writer, 0).ok()?;
            Some(pipe)
        })
    }

    fn give_back(self) {
        let mut idle = IDLE.lock();
        if idle.len() < MAX_IDLE_PIPES {
            idle.push(self);
        }
    }

    /// Copies in `lead`, which an empty pipe takes without waiting, and lends as much of `mapped` as fits.
    fn fill(mut self, lead: &[IoSlice<'_>], mapped: &[IoSlice<'_>]) -> Option<(Self, usize)> {
        let copied: usize = lead.iter().map(|slice| slice.len()).sum();
        if copied > 0 && self.writer.write_vectored(lead).ok()? != copied {
            return None;
        }
        // SAFETY: `IoSlice` has the layout of `iovec`, and a pipe's writing end only reads the slices. The kernel
        // keeps references of its own to the pages.
        let lent = unsafe {
            libc::vmsplice(
                self.writer.as_raw_fd(),
                mapped.as_ptr().cast(),
                mapped.len(),
                libc::SPLICE_F_NONBLOCK,
            )
        };
        Some((self, copied + checked(lent).ok().filter(|lent| *lent > 0)?))
    }

    fn empty_into(&self, to: &impl AsRawFd, bytes: usize) -> io::Result<usize> {
        let (from, to) = (self.reader.as_raw_fd(), to.as_raw_fd());
        // SAFETY: both descriptors are open, and null stands for the offsets that neither has.
        checked(unsafe { libc::splice(from, null_mut(), to, null_mut(), bytes, libc::SPLICE_F_NONBLOCK) })
    }
}

/// The outcome of the system call that has just returned this.
fn checked(returned: isize) -> io::Result<usize> {
    usize::try_from(returned).map_err(|_| io::Error::last_os_error()).inspect_err(|error| {
        if matches!(error.raw_os_error(), Some(libc::EPERM | libc::EACCES | libc::ENOSYS)) {
            IS_FORBIDDEN.store(true, Relaxed);
        }
    })
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use bytes::Bytes;
    use futures_util::FutureExt;
    use logmill_storage::{Fs, OsFs};
    use tokio::{io::AsyncReadExt, net::TcpListener};

    use super::*;

    /// The file is already removed.
    fn mapped(bytes: usize) -> Bytes {
        let (dir, mut contents) = (tempfile::tempdir().unwrap(), vec![0; bytes]);
        fastrand::fill(&mut contents);
        let file = OsFs.create(&dir.path().join("segment")).unwrap();
        file.write_at(0, &mut [IoSlice::new(&contents)]).unwrap();
        // SAFETY: the file has that many bytes, and is not written again.
        unsafe { file.map(bytes as u64).unwrap().view(bytes as u64) }
    }

    async fn connection() -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (near, listener.accept().await.unwrap().0)
    }

    /// Gives what arrived, and how many writes went through a pipe.
    async fn send(pieces: &[Bytes]) -> (Vec<u8>, usize) {
        let (mut near, mut far) = connection().await;
        let sending = async move {
            let (mut splicer, mut spliced) = (Splicer::default(), 0);
            let mut slices: Vec<_> = pieces.iter().map(|piece| IoSlice::new(piece)).collect();
            let mut rest = &mut slices[..];
            while !rest.is_empty() {
                let written = poll_fn(|context| splicer.poll_write(&mut near, context, rest)).await.unwrap();
                IoSlice::advance_slices(&mut rest, written);
                spliced += usize::from(splicer.pending.is_some());
            }
            poll_fn(|context| splicer.poll_flush(&near, context)).await.unwrap();
            spliced
        };
        let mut received = Vec::new();
        let (read, spliced) = tokio::join!(far.read_to_end(&mut received), sending);
        read.map(|_| (received, spliced)).unwrap()
    }

    // One test, as its parts share the process's pipes.
    #[tokio::test]
    async fn only_mapped_bytes_are_lent_and_all_arrive_in_order_whatever_other_readers_do() {
        let (file, mut rng) = (mapped(3 << 20), fastrand::Rng::with_seed(1));
        let mut piece = || {
            let longest = [100, 10_000, 200_000, 2 << 20][rng.usize(..4)];
            let (start, length) = (rng.usize(..1 << 20), rng.usize(1..longest));
            let piece = file.slice(start..start + length);
            if rng.u8(..3) == 0 { Bytes::copy_from_slice(&piece) } else { piece }
        };
        let pieces: Vec<_> = std::iter::repeat_with(&mut piece).take(100).collect();
        let whole = pieces.concat();
        let (received, spliced) = send(&pieces).await;
        assert!(received == whole);
        assert_eq!(spliced > 0, !IS_FORBIDDEN.load(Relaxed));
        assert!(send(&[whole.clone().into()]).await == (whole.clone(), 0));

        let mut stuck = Vec::new();
        for _ in 0..MAX_PIPES {
            let ((mut near, far), mut splicer) = (connection().await, Splicer::default());
            let slices = [IoSlice::new(&file)];
            poll_fn(|context| splicer.poll_write(&mut near, context, &slices)).await.unwrap();
            while poll_fn(|context| splicer.poll_write(&mut near, context, &slices)).now_or_never().is_some()
            {
            }
            stuck.push((splicer, near, far));
        }
        assert!(send(&pieces).await == (whole.clone(), 0));
        drop(stuck);
        let (received, spliced_again) = send(&pieces).await;
        assert!(received == whole);
        assert_eq!(spliced_again > 0, spliced > 0);
    }
}
