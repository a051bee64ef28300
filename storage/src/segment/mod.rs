//! A segment: one memory-mapped file that holds a header and a run of frames.
//! Which segments belong to a log is decided by the manifest, not here.
//!
//! Bytes below a segment's published length are never written again and the file never shrinks,
//! which is what makes it sound to lend them out of the map. Locks are held only to copy a few words
//! or to search memory, never while touching a map.

mod batch;
mod builder;
mod inspect;
mod recover;
mod summary;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

pub(crate) use self::builder::Builder;
pub use self::inspect::{Finding, inspect};
pub(crate) use self::recover::Tail;
pub(crate) use self::summary::Summary;
pub(crate) use self::writer::Writer;
use crate::entry::Entry;
use crate::error::{IoContext, Result, StorageError};
use crate::format::frame::{self, FrameHeader};
use crate::format::index::{self, Point};
use crate::format::{VERSION, envelope};
use crate::fs::{self, File, Fs, Map};

const MAGIC: &[u8] = b"LMSG";
pub(crate) const HEADER_BYTES: u64 = envelope::OVERHEAD as u64 + 24;

pub(crate) fn frame_bytes(entry: &Entry) -> u64 {
    (frame::HEADER_BYTES + entry.origin.len() + entry.payload.len()) as u64
}

fn header_body(summary: &Summary) -> Vec<u8> {
    [summary.id, summary.first_index, summary.base_offset as u64].map(u64::to_le_bytes).concat()
}

/// A log's directory.
#[derive(Debug)]
pub(crate) struct Home {
    pub fs: Arc<dyn Fs>,
    pub dir: PathBuf,
}

impl Home {
    /// Failure is harmless, as the next `Log::open` removes whatever the manifest does not list.
    pub fn discard(&self, file_name: &str) {
        let _ = self.fs.remove_file(&self.dir.join(file_name));
    }

    pub fn discard_segment(&self, summary: &Summary) {
        self.discard(&summary.index_file_name());
        self.discard(&summary.file_name());
    }
}

#[derive(Debug)]
pub(crate) struct Segment {
    home: Arc<Home>,
    published: Mutex<Published>,
}

#[derive(Debug)]
struct Published {
    summary: Summary,
    map: Arc<dyn Map>,
    index: Index,
}

#[derive(Debug)]
enum Index {
    /// The segment is still being written.
    Growing(Vec<u8>),
    /// Complete, on the heap, and not in a file yet.
    Unsaved(Bytes),
    /// Expected in its file, and not needed so far.
    Unloaded,
    Mapped(Bytes),
}

impl Segment {
    fn new(home: &Arc<Home>, summary: Summary, map: Arc<dyn Map>, index: Index) -> Arc<Self> {
        Arc::new(Self { home: home.clone(), published: Mutex::new(Published { summary, map, index }) })
    }

    /// Opens a sealed segment. Only its length and header are checked.
    pub fn open(home: &Arc<Home>, summary: Summary) -> Result<Arc<Self>> {
        let (file, _) = open_file(home, &summary)?;
        let map = file.map(summary.bytes).at("map", &home.dir.join(summary.file_name()))?;
        Ok(Self::new(home, summary, map, Index::Unloaded))
    }

    pub fn summary(&self) -> Summary {
        self.published.lock().summary
    }

    pub fn path(&self) -> PathBuf {
        self.home.dir.join(self.summary().file_name())
    }

    /// The frames published so far, from the first.
    pub fn frames(&self) -> Frames {
        let published = self.published.lock();
        // SAFETY: a length is published only once the file has that many bytes, and they are never
        // written again: the writer only appends, and a truncation moves on to a new file.
        let bytes = unsafe { published.map.view(published.summary.bytes) };
        Frames { home: self.home.clone(), summary: published.summary, bytes, position: HEADER_BYTES as usize }
    }

    /// The frames from the last index point for which `early` holds.
    pub fn frames_from(&self, early: impl Fn(&Point) -> bool) -> Result<Frames> {
        let point = self.with_points(|points| index::last_where(points, early))?;
        let mut frames = self.frames();
        frames.position = point.map_or(HEADER_BYTES, |point| point.position) as usize;
        Ok(frames)
    }

    fn with_points<T>(&self, search: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let loaded = match &self.published.lock().index {
            Index::Growing(points) => return Ok(search(points)),
            Index::Unsaved(points) | Index::Mapped(points) => Some(points.clone()),
            Index::Unloaded => None,
        };
        Ok(search(&loaded.map_or_else(|| self.load_index(), Ok)?))
    }

    fn load_index(&self) -> Result<Bytes> {
        let (points, index) = match self.map_index() {
            Some(points) => (points.clone(), Index::Mapped(points)),
            None => {
                let points = Bytes::from(self.scan(u64::MAX)?.1);
                (points.clone(), Index::Unsaved(points))
            }
        };
        self.published.lock().index = index;
        Ok(points)
    }

    fn map_index(&self) -> Option<Bytes> {
        let summary = self.summary();
        let file = self.home.fs.open(&self.home.dir.join(summary.index_file_name())).ok()?;
        let size = file.size().ok().filter(|&size| size > 0)?;
        let map = file.map(size).ok()?;
        // SAFETY: the file has `size` bytes. An index file is written once, front to back, and is
        // replaced only by unlinking it.
        index::decode_file(&unsafe { map.view(size) }, summary.id, summary.bytes)
    }

    /// Moves a sealed segment's index from the heap to its file. On failure it stays on the heap.
    pub fn save_index(&self) {
        let (summary, points) = match &*self.published.lock() {
            Published { summary, index: Index::Unsaved(points), .. } if !points.is_empty() => {
                (*summary, points.clone())
            }
            _ => return,
        };
        let contents = index::encode_file(summary.id, summary.bytes, &points);
        if fs::write_new(&*self.home.fs, &self.home.dir.join(summary.index_file_name()), &contents).is_ok() {
            self.published.lock().index = Index::Unloaded;
        }
    }

    /// Verifies the entries below `end_index`, and works out their summary and index.
    pub fn scan(&self, end_index: u64) -> Result<(Summary, Vec<u8>)> {
        let mut frames = self.frames();
        let (mut summary, mut points) = (frames.summary.emptied(), Vec::new());
        while summary.next_index < end_index
            && let Some(frame) = frames.next()?
        {
            summary.push(&frames.entry(&frame)?, &mut points);
        }
        Ok((summary, points))
    }

    /// A sealed view of this uncompacted segment that ends before `end_index`. No file is changed.
    pub fn cut(&self, end_index: u64) -> Result<Arc<Self>> {
        let (summary, points) = self.scan(end_index)?;
        let map = self.published.lock().map.clone();
        Ok(Self::new(&self.home, summary, map, Index::Unsaved(points.into())))
    }

    /// Checks every checksum.
    pub fn verify(&self) -> Result<()> {
        let mut frames = self.frames();
        check_header(&self.path(), &frames.summary, &frames.bytes)?;
        while let Some(frame) = frames.next()? {
            frames.entry(&frame)?;
        }
        Ok(())
    }
}

fn check_header(path: &Path, summary: &Summary, bytes: &[u8]) -> Result<()> {
    if envelope::unwrap(path, MAGIC, VERSION, bytes)? != header_body(summary) {
        return Err(StorageError::damaged(path, "its header is that of another segment"));
    }
    Ok(())
}

/// Opens a listed segment's file, checks its header and length, and also gives its size.
fn open_file(home: &Home, summary: &Summary) -> Result<(Arc<dyn File>, u64)> {
    let path = home.dir.join(summary.file_name());
    let file = home.fs.open(&path).if_found("open", &path)?.ok_or_else(|| StorageError::missing(&path))?;
    let size = file.size().at("measure", &path)?;
    if size < summary.bytes {
        return Err(StorageError::damaged(&path, format!("it has {size} of its {} bytes", summary.bytes)));
    }
    let map = file.map(size).at("map", &path)?;
    // SAFETY: the file has `size` bytes, and nothing writes to a log while it is being opened.
    check_header(&path, summary, &unsafe { map.view(size) })?;
    Ok((file, size))
}

/// A frame whose header has been verified.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame {
    pub header: FrameHeader,
    position: usize,
}

/// A cursor over a segment as it was at one moment.
#[derive(Debug)]
pub(crate) struct Frames {
    home: Arc<Home>,
    pub summary: Summary,
    bytes: Bytes,
    position: usize,
}

impl Frames {
    pub fn next(&mut self) -> Result<Option<Frame>> {
        let position = self.position;
        if position >= self.bytes.len() {
            return Ok(None);
        }
        let header = FrameHeader::decode(&self.bytes[position..], self.summary.id, position as u64)
            .ok_or_else(|| self.damaged(format!("the frame header at byte {position} fails its checksum")))?;
        self.position += header.frame_bytes();
        Ok(Some(Frame { header, position }))
    }

    /// Verifies a frame's body and borrows it.
    pub fn entry(&self, frame: &Frame) -> Result<Entry> {
        frame.header.entry(&self.bytes, frame.position).ok_or_else(|| {
            let (index, position) = (frame.header.entry.index, frame.position);
            self.damaged(format!("entry {index} at byte {position} fails its checksum"))
        })
    }

    pub fn damaged(&self, cause: String) -> StorageError {
        StorageError::damaged(&self.home.dir.join(self.summary.file_name()), cause)
    }
}
