//! The real file system.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, IoSlice};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use memmap2::{Advice, MmapOptions};
use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::map_budget::{MapTicket, out_of_maps};
use super::mapped::Listed;
use super::{File, Fs, Map};

/// The operating system's file system.
#[derive(Clone, Copy, Debug, Default)]
pub struct OsFs;

impl Fs for OsFs {
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(OsFile(std::fs::File::create_new(path)?)))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(OsFile(std::fs::File::options().read(true).write(true).open(path)?)))
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        std::fs::read(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        std::fs::rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        std::fs::remove_file(path)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        std::fs::create_dir(path)
    }

    fn remove_dir_all(&self, path: &Path) -> io::Result<()> {
        std::fs::remove_dir_all(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in std::fs::read_dir(dir)? {
            names.extend(entry?.file_name().into_string().ok());
        }
        names.sort_unstable();
        Ok(names)
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        path.try_exists()
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        std::fs::File::open(dir)?.sync_all()
    }

    fn available_bytes(&self, path: &Path) -> io::Result<u64> {
        let disk = rustix::fs::statvfs(path)?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    fn random_id(&self) -> u64 {
        RandomState::new().hash_one(std::time::SystemTime::now())
    }
}

#[derive(Debug)]
struct OsFile(std::fs::File);

impl File for OsFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn allocate(&self, range: Range<u64>) -> io::Result<()> {
        let len = range.end - range.start;
        let flags = FallocateFlags::empty();
        match rustix::io::retry_on_intr(|| rustix::fs::fallocate(&self.0, flags, range.start, len)) {
            // Without reservations a full disk shows at the write instead, still as an error.
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => self.0.set_len(range.end.max(self.size()?)),
            other => Ok(other?),
        }
    }

    fn write_at(&self, mut position: u64, mut parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        IoSlice::advance_slices(&mut parts, 0);
        while !parts.is_empty() {
            let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(&self.0, parts, position))?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            position += written as u64;
            IoSlice::advance_slices(&mut parts, written);
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }

    fn map(&self, len: u64) -> io::Result<Arc<dyn Map>> {
        let len = usize::try_from(len).map_err(io::Error::other)?;
        let _ticket = MapTicket::take()?;
        match MmapOptions::new().len(len).map_raw_read_only(&self.0) {
            Ok(raw) => Ok(Arc::new(OsMap(Arc::new(Mapping { raw: Listed::new(raw), _ticket })))),
            Err(error) if error.kind() == io::ErrorKind::OutOfMemory => Err(out_of_maps()),
            Err(error) => Err(error),
        }
    }
}

#[derive(Debug)]
struct Mapping {
    raw: Listed,
    _ticket: MapTicket,
}

#[derive(Debug)]
struct OsMap(Arc<Mapping>);

impl Map for OsMap {
    unsafe fn view(&self, len: u64) -> Bytes {
        assert!(len <= self.0.raw.len() as u64, "a view of {len} bytes is longer than its map");
        Bytes::from_owner(Prefix { map: self.0.clone(), len: len as usize })
    }

    fn load(&self, range: Range<usize>) -> io::Result<()> {
        match self.0.raw.advise_range(Advice::PopulateRead, range.start, range.len()) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::FAULT) => Err(error),
            // Other errors say nothing about the file. Linux before 5.14 does not know the advice.
            _ => Ok(()),
        }
    }
}

struct Prefix {
    map: Arc<Mapping>,
    len: usize,
}

impl AsRef<[u8]> for Prefix {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `view` checked that the bytes lie inside the map, which `self` keeps alive. Its
        // caller promised that the file has them and that they are not written meanwhile.
        unsafe { std::slice::from_raw_parts(self.map.raw.as_ptr(), self.len) }
    }
}
