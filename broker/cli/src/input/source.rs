//! Where input comes from, and its decoding to UTF-8.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// How much of a pipe is held back to be looked through.
const PREVIEW_BYTES: usize = 16 << 20;
/// How long a slow pipe's first rows are held back.
const PREVIEW_WAIT: Duration = Duration::from_secs(1);
const CHUNK_BYTES: usize = 64 << 10;

/// UTF-8 without a byte-order mark. Invalid sequences in input that was not transcoded are left in.
pub(super) type Text = Box<dyn Read>;

pub(crate) struct Source {
    kind: Kind,
    consumed: Arc<AtomicU64>,
}

enum Kind {
    /// A regular file, from the position `start`.
    File { file: File, start: u64, length: u64 },
    /// Can be read only once: `head` is what was taken from it for a preview.
    Pipe { head: Arc<[u8]>, ended: bool, rest: Box<dyn Read + Send> },
}

impl Source {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::from_file(File::open(path)?)
    }

    pub fn stdin() -> io::Result<Self> {
        Self::from_file(io::stdin().as_fd().try_clone_to_owned()?.into())
    }

    pub fn from_reader(reader: impl Read + Send + 'static) -> Self {
        let kind = Kind::Pipe { head: Arc::default(), ended: false, rest: Box::new(reader) };
        Self { kind, consumed: Arc::default() }
    }

    fn from_file(mut file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        if metadata.is_dir() {
            return Err(io::Error::other("it is a directory"));
        }
        if !metadata.is_file() {
            return Ok(Self::from_reader(file));
        }
        let start = file.stream_position()?;
        let kind = Kind::File { file, start, length: metadata.len().saturating_sub(start) };
        Ok(Self { kind, consumed: Arc::default() })
    }

    /// The size in bytes, if it is known.
    pub fn length(&self) -> Option<u64> {
        match self.kind {
            Kind::File { length, .. } => Some(length),
            Kind::Pipe { .. } => None,
        }
    }

    /// A live count of the bytes read, previews apart.
    pub fn consumed(&self) -> Arc<AtomicU64> {
        self.consumed.clone()
    }

    /// Reads from the start without using the input up: all of a file, or the beginning of a pipe.
    /// Also says whether that is the whole input.
    pub(super) fn preview(&mut self, encoding: Option<&'static Encoding>) -> io::Result<(Text, bool)> {
        match &mut self.kind {
            Kind::File { file, start, .. } => {
                file.seek(SeekFrom::Start(*start))?;
                Ok((decode(file.try_clone()?, encoding)?, true))
            }
            Kind::Pipe { head, ended, rest } => {
                if head.is_empty() && !*ended {
                    let chunks = read_ahead(std::mem::replace(rest, Box::new(io::empty())));
                    let taken;
                    (taken, *ended) = take_head(&chunks)?;
                    *head = taken.into();
                    *rest = Box::new(Chunks { chunks, current: Cursor::default() });
                }
                Ok((decode(Cursor::new(head.clone()), encoding)?, *ended))
            }
        }
    }

    pub(super) fn into_text(self, encoding: Option<&'static Encoding>) -> io::Result<Text> {
        let inner: Box<dyn Read> = match self.kind {
            Kind::File { mut file, start, .. } => {
                file.seek(SeekFrom::Start(start))?;
                Box::new(file)
            }
            Kind::Pipe { head, rest, .. } => Box::new(Cursor::new(head).chain(rest)),
        };
        decode(Counted { inner, consumed: self.consumed }, encoding)
    }
}

/// Reads on a thread, which is the portable way to stop waiting for a quiet pipe.
fn read_ahead(mut reader: Box<dyn Read + Send>) -> Receiver<io::Result<Vec<u8>>> {
    let (sender, receiver) = mpsc::sync_channel(4);
    std::thread::spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let chunk = match read_some(&mut reader, &mut buffer) {
                Ok(0) => return,
                result => result.map(|length| buffer[..length].to_vec()),
            };
            let failed = chunk.is_err();
            if sender.send(chunk).is_err() || failed {
                return;
            }
        }
    });
    receiver
}

fn take_head(chunks: &Receiver<io::Result<Vec<u8>>>) -> io::Result<(Vec<u8>, bool)> {
    let (mut head, mut lines, mut deadline) = (Vec::new(), 0, None::<Instant>);
    while head.len() < PREVIEW_BYTES {
        let chunk = match deadline {
            Some(deadline) => chunks.recv_timeout(deadline.saturating_duration_since(Instant::now())),
            None => chunks.recv().map_err(RecvTimeoutError::from),
        };
        let chunk = match chunk {
            Ok(chunk) => chunk?,
            Err(reason) => return Ok((head, reason == RecvTimeoutError::Disconnected)),
        };
        lines += memchr::memchr_iter(b'\n', &chunk).count();
        head.extend_from_slice(&chunk);
        if lines >= 2 {
            deadline.get_or_insert_with(|| Instant::now() + PREVIEW_WAIT);
        }
    }
    Ok((head, false))
}

struct Chunks {
    chunks: Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64
            && let Ok(chunk) = self.chunks.recv()
        {
            self.current = Cursor::new(chunk?);
        }
        self.current.read(buffer)
    }
}

struct Counted {
    inner: Box<dyn Read>,
    consumed: Arc<AtomicU64>,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.consumed.fetch_add(length as u64, Ordering::Relaxed);
        Ok(length)
    }
}

pub(super) fn read_some(reader: &mut dyn Read, buffer: &mut [u8]) -> io::Result<usize> {
    loop {
        match reader.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

fn decode(mut raw: impl Read + 'static, encoding: Option<&'static Encoding>) -> io::Result<Text> {
    let mut start = Vec::new();
    // A short line that was typed by hand must not wait for more.
    while start.len() < 4 && !start.contains(&b'\n') {
        let mut buffer = [0; 16];
        match read_some(&mut raw, &mut buffer)? {
            0 => return Ok(Box::new(decoder(Cursor::new(start), encoding))),
            length => start.extend_from_slice(&buffer[..length]),
        }
    }
    let marked = Encoding::for_bom(&start).is_some();
    let encoding = encoding.or_else(|| unmarked_utf16(&start));
    let whole = Cursor::new(start).chain(raw);
    Ok(if marked || encoding.is_some() { Box::new(decoder(whole, encoding)) } else { Box::new(whole) })
}

fn decoder(raw: impl Read, encoding: Option<&'static Encoding>) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .encoding(encoding)
        .utf8_passthru(true)
        .strip_bom(true)
        .bom_override(true)
        .build(raw)
}

/// UTF-16 without a mark shows as ASCII with a zero in every other byte.
fn unmarked_utf16(start: &[u8]) -> Option<&'static Encoding> {
    let is_text = |byte: u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    let pairs = start.as_chunks::<2>().0;
    if pairs.len() < 4 {
        None
    } else if pairs.iter().all(|&[low, high]| high == 0 && is_text(low)) {
        Some(UTF_16LE)
    } else {
        pairs.iter().all(|&[high, low]| high == 0 && is_text(low)).then_some(UTF_16BE)
    }
}
