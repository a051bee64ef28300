//! The one way to files. The server uses [`OsFs`]; tests and the simulator use `SimFs`.
//!
//! The model is POSIX at its weakest. Written bytes are durable only after [`File::sync`], and a
//! created, renamed or removed name only after [`Fs::sync_dir`]. Until then a power loss keeps any
//! subset of them.

mod map_budget;
mod mapped;
mod os;
#[cfg(any(test, feature = "sim"))]
mod sim;

use std::fmt::Debug;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

pub use mapped::is_mapped;
pub use os::OsFs;
#[cfg(any(test, feature = "sim"))]
pub use sim::SimFs;

use crate::error::{IoContext, StorageError};

/// A file system.
pub trait Fs: Debug + Send + Sync {
    /// Creates an empty file. Fails if the name is taken.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>>;
    /// Opens an existing file for reading and writing.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>>;
    /// Reads a whole file.
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;
    /// Atomically renames a file or directory within its directory, replacing a file named `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file's name. Open files and maps stay usable.
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    /// Creates a directory whose parent exists.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    /// Removes a directory and everything in it.
    fn remove_dir_all(&self, path: &Path) -> io::Result<()>;
    /// The names in a directory, sorted. Names that are not UTF-8 are left out.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    /// Whether a file or directory has this name.
    fn exists(&self, path: &Path) -> io::Result<bool>;
    /// Makes the names in a directory durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    /// The free space on the disk that holds `path`.
    fn available_bytes(&self, path: &Path) -> io::Result<u64>;
    /// A random number to name a file with. It comes from here so that a simulation can replay it.
    fn random_id(&self) -> u64;
}

/// An open file. There is no way to shrink one, because that would take pages from under a map.
pub trait File: Debug + Send + Sync {
    /// The file's size in bytes.
    fn size(&self) -> io::Result<u64>;
    /// Reserves real disk blocks for a range, growing the file with zeros if it ends earlier.
    fn allocate(&self, range: Range<u64>) -> io::Result<()>;
    /// Writes all of `parts`, one after another, from `position`.
    fn write_at(&self, position: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()>;
    /// Makes the contents and size durable. After a failure they may never be, even if a retry succeeds.
    fn sync(&self) -> io::Result<()>;
    /// Maps the first `len` bytes, which the file need not have yet. The map holds no descriptor.
    fn map(&self, len: u64) -> io::Result<Arc<dyn Map>>;
}

/// A read-only map of a file, which sees later writes.
pub trait Map: Debug + Send + Sync {
    /// Borrows the file's first `len` bytes. Panics if the map is shorter.
    ///
    /// # Safety
    ///
    /// The file must have that many bytes, and none of them may be written while the result, or any
    /// slice of it, is alive.
    unsafe fn view(&self, len: u64) -> Bytes;

    /// Brings a range into memory. It fails where touching those bytes would raise SIGBUS: the disk
    /// cannot read them, or someone has cut the file.
    fn load(&self, range: Range<usize>) -> io::Result<()>;
}

/// Durably creates a directory and its missing parents.
pub fn create_dir_all(fs: &dyn Fs, dir: &Path) -> Result<(), StorageError> {
    use io::ErrorKind::{AlreadyExists, InvalidInput, PermissionDenied, ReadOnlyFilesystem};

    if fs.exists(dir).at("look for", dir)? {
        // Whoever made it may have died before syncing its name.
        return match fs.sync_dir(parent(dir)) {
            // Someone else provided it, in a parent that this process cannot open or change.
            Err(error) if matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | InvalidInput) => {
                Ok(())
            }
            other => other.at("sync", parent(dir)),
        };
    }
    create_dir_all(fs, parent(dir))?;
    match fs.create_dir(dir) {
        Err(error) if error.kind() == AlreadyExists => {}
        other => other.at("create", dir)?,
    }
    sync_dir(fs, parent(dir))
}

pub(crate) fn parent(path: &Path) -> &Path {
    match path.parent() {
        Some(parent) if parent.as_os_str().is_empty() => Path::new("."),
        Some(parent) => parent,
        None => path,
    }
}

/// Marks a file or directory as half made or half removed.
pub(crate) const TEMPORARY_SUFFIX: &str = ".tmp";

pub(crate) fn temporary_name(path: &Path) -> PathBuf {
    let mut name = path.file_name().unwrap_or_default().to_owned();
    name.push(TEMPORARY_SUFFIX);
    path.with_file_name(name)
}

pub(crate) fn sync_dir(fs: &dyn Fs, dir: &Path) -> Result<(), StorageError> {
    fs.sync_dir(dir).at("sync", dir)
}

/// Makes a new, unsynced file with these contents. An old file of that name is unlinked, not
/// overwritten, as someone may have mapped it.
pub(crate) fn write_new(fs: &dyn Fs, path: &Path, contents: &[u8]) -> Result<Arc<dyn File>, StorageError> {
    let file = match fs.create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            fs.remove_file(path).and_then(|()| fs.create(path))
        }
        other => other,
    };
    let file = file.at("create", path)?;
    file.write_at(0, &mut [IoSlice::new(contents)]).at("write", path)?;
    Ok(file)
}
