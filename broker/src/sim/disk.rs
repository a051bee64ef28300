//! The real file system with faults on demand, for tests of a whole node.
//!
//! The file that `SIM_DISK_FILE` names holds a fault and the directory that it strikes, such as `hung-syncs DIR`.

use std::{
    io::{self, IoSlice},
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use logmill_storage::{File, Fs, Map, OsFs};

/// The file system of a node in a test build.
pub(crate) fn file_system() -> Arc<dyn Fs> {
    match std::env::var_os("SIM_DISK_FILE") {
        Some(orders) => Arc::new(FaultyFs { orders: orders.into() }),
        None => Arc::new(OsFs),
    }
}

#[derive(Debug)]
struct FaultyFs {
    orders: PathBuf,
}

/// A file, or a map of one.
#[derive(Debug)]
struct Faulty<T: ?Sized> {
    orders: PathBuf,
    path: PathBuf,
    real: Arc<T>,
}

fn is_ordered(orders: &Path, fault: &str, path: &Path) -> bool {
    let orders = std::fs::read_to_string(orders).unwrap_or_default();
    // As text, since a log's first files are opened while its directory still has a suffix.
    let is_in = |dir| path.to_string_lossy().starts_with(dir);
    orders.split_once(' ').is_some_and(|(ordered, dir)| ordered == fault && is_in(dir))
}

impl<T: ?Sized> Faulty<T> {
    fn suffers(&self, fault: &str) -> bool {
        is_ordered(&self.orders, fault, &self.path)
    }

    fn hang_during(&self, fault: &str) {
        if self.suffers(fault) {
            tracing::warn!("a thread is held by {fault}");
        }
        while self.suffers(fault) {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

impl FaultyFs {
    fn wrap(&self, path: &Path, real: Arc<dyn File>) -> Arc<dyn File> {
        Arc::new(Faulty { orders: self.orders.clone(), path: path.to_owned(), real })
    }
}

impl Fs for FaultyFs {
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.wrap(path, OsFs.create(path)?))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.wrap(path, OsFs.open(path)?))
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        OsFs.read(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        OsFs.rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        OsFs.remove_file(path)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        OsFs.create_dir(path)
    }

    fn remove_dir_all(&self, path: &Path) -> io::Result<()> {
        OsFs.remove_dir_all(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        if is_ordered(&self.orders, "no-descriptors", dir) {
            return Err(rustix::io::Errno::MFILE.into());
        }
        OsFs.list(dir)
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        OsFs.exists(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        OsFs.sync_dir(dir)
    }

    fn available_bytes(&self, path: &Path) -> io::Result<u64> {
        OsFs.available_bytes(path)
    }

    fn random_id(&self) -> u64 {
        OsFs.random_id()
    }
}

impl File for Faulty<dyn File> {
    fn size(&self) -> io::Result<u64> {
        self.real.size()
    }

    fn allocate(&self, range: Range<u64>) -> io::Result<()> {
        self.real.allocate(range)
    }

    fn write_at(&self, position: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        self.real.write_at(position, parts)
    }

    fn sync(&self) -> io::Result<()> {
        self.hang_during("hung-syncs");
        // As on ext4, only one sync fails. The next succeeds, though the pages were never written.
        if self.suffers("failed-sync") && std::fs::remove_file(&self.orders).is_ok() {
            return Err(rustix::io::Errno::IO.into());
        }
        self.real.sync()
    }

    fn map(&self, len: u64) -> io::Result<Arc<dyn Map>> {
        // The kernel refuses this as it does a map too many.
        let len = if self.suffers("no-maps") { 1 << 60 } else { len };
        Ok(Arc::new(Faulty {
            orders: self.orders.clone(),
            path: self.path.clone(),
            real: self.real.map(len)?,
        }))
    }
}

impl Map for Faulty<dyn Map> {
    unsafe fn view(&self, len: u64) -> Bytes {
        // SAFETY: the caller has made the same promise for the same map.
        unsafe { self.real.view(len) }
    }

    fn load(&self, range: Range<usize>) -> io::Result<()> {
        self.hang_during("hung-reads");
        self.real.load(range)
    }
}
