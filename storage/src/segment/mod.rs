//! A segment: one memory-mapped file that holds a header and a run of frames.
//! Which segments belong to a log is decided by the manifest, not here.
//!
//! Bytes below a segment's published length are never written again and the file never shrinks,
//! which is what makes it sound to lend them out of the map. Locks are held only to copy a few words
//! or to search memory, never while touching a map.

mod batch;
mod builder;
mod frames;
mod inspect;
mod recover;
mod summary;
mod writer;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

pub(crate) use self::builder::Builder;
pub(crate) use self::frames::{Frame, Frames};
pub use self::inspect::{Finding, inspect};
pub(crate) use self::recover::Tail;
pub(crate) use self::summary::Summary;
pub(crate) use self::writer::Writer;
use crate::entry::Entry;
use crate::error::{IoContext, Result, StorageError};
use crate::format::frame;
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
    /// The points, and the map and size of their file.
    Mapped(Bytes, Arc<dyn Map>, usize),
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
        Frames::new(self.home.clone(), published.summary, published.map.clone(), bytes)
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
            Index::Unsaved(points) => Some((points.clone(), None)),
            Index::Mapped(points, map, size) => Some((points.clone(), Some((map.clone(), *size)))),
            Index::Unloaded => None,
        };
        let loaded = loaded
            .filter(|(_, file)| file.as_ref().is_none_or(|(map, size)| map.load(0..*size).is_ok()))
            .map(|(points, _)| points);
        Ok(search(&loaded.map_or_else(|| self.load_index(), Ok)?))
    }

    fn load_index(&self) -> Result<Bytes> {
        let (points, index) = match self.map_index() {
            Some((points, map, size)) => (points.clone(), Index::Mapped(points, map, size)),
            None => {
                let points = Bytes::from(self.scan(u64::MAX)?.1);
                (points.clone(), Index::Unsaved(points))
            }
        };
        self.published.lock().index = index;
        Ok(points)
    }

    fn map_index(&self) -> Option<(Bytes, Arc<dyn Map>, usize)> {
        let summary = self.summary();
        let file = self.home.fs.open(&self.home.dir.join(summary.index_file_name())).ok()?;
        let size = file.size().ok().filter(|&size| size > 0)?;
        let map = file.map(size).ok()?;
        map.load(0..size as usize).ok()?;
        // SAFETY: the file has `size` bytes. An index file is written once, front to back, and is
        // replaced only by unlinking it.
        let points = index::decode_file(&unsafe { map.view(size) }, summary.id, summary.bytes)?;
        Some((points, map, size as usize))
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

    /// Removes a sealed segment's index file, and lets go of its map, which would keep the space in use.
    pub fn discard_index(&self) {
        self.home.discard(&self.summary().index_file_name());
        if let index @ Index::Mapped(..) = &mut self.published.lock().index {
            *index = Index::Unloaded;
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
        self.frames().verify()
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
    load(|| path.clone(), &*map, 0..HEADER_BYTES as usize)?;
    // SAFETY: the file has `size` bytes, and nothing writes to a log while it is being opened.
    check_header(&path, summary, &unsafe { map.view(size) })?;
    Ok((file, size))
}

/// Makes a read error an error. Touching the map without this would make it a signal.
fn load(path: impl FnOnce() -> PathBuf, map: &dyn Map, range: Range<usize>) -> Result<()> {
    map.load(range.clone()).map_err(|_| StorageError::Unreadable { path: path(), bytes: range })
}
