//! An in-memory file system that misbehaves in every way a real one is allowed to, from a seed.

mod disk;

use std::io::{self, ErrorKind, IoSlice};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use fastrand::Rng;
use parking_lot::Mutex;

use self::disk::{Dir, Inode, Node};
use super::{File, Fs, Map, parent};

/// A simulated disk. Clones share it.
///
/// Only operations that change something count as an IO, and only they can be made to fail.
#[derive(Clone, Debug)]
pub struct SimFs(Arc<Mutex<Machine>>);

#[derive(Debug)]
struct Machine {
    rng: Rng,
    root: Arc<Mutex<Dir>>,
    /// Every opened file, with a token that lives as long as its handle and its maps.
    in_use: Vec<(Weak<Mutex<Inode>>, Weak<()>)>,
    capacity: Option<u64>,
    refuses_maps: bool,
    io_count: u64,
    fail_at: Option<u64>,
    crash_at: Option<u64>,
    crashed: bool,
    /// Files opened in an earlier boot are dead.
    boot: u64,
}

impl SimFs {
    /// An empty disk without faults. Equal seeds and equal calls give equal results.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Machine {
            rng: Rng::with_seed(seed),
            root: Arc::default(),
            in_use: Vec::new(),
            capacity: None,
            refuses_maps: false,
            io_count: 0,
            fail_at: None,
            crash_at: None,
            crashed: false,
            boot: 0,
        })))
    }

    /// How many IOs have been attempted.
    pub fn io_count(&self) -> u64 {
        self.0.lock().io_count
    }

    /// Lets `ios` IOs succeed and fails the next one. A failed write may be partly done. After a
    /// failed sync the bytes stay readable but never become durable, as on Linux.
    pub fn fail_after(&self, ios: u64) {
        let mut machine = self.0.lock();
        machine.fail_at = Some(machine.io_count + ios);
    }

    /// Lets `ios` IOs succeed and fails all later ones, until [`Self::restart`] or [`Self::power_loss`].
    pub fn crash_after(&self, ios: u64) {
        let mut machine = self.0.lock();
        machine.crash_at = Some(machine.io_count + ios);
    }

    /// Whether the crash asked for by [`Self::crash_after`] has happened.
    pub fn has_crashed(&self) -> bool {
        self.0.lock().crashed
    }

    /// The process dies and starts again. Open files stop working, planned faults are forgotten,
    /// and unsynced changes stay visible and unsynced.
    pub fn restart(&self) {
        let mut machine = self.0.lock();
        machine.boot += 1;
        machine.in_use.clear();
        (machine.fail_at, machine.crash_at, machine.crashed) = (None, None, false);
    }

    /// As [`Self::restart`], and each unsynced write or name may be kept, lost or torn.
    pub fn power_loss(&self) {
        self.restart();
        let machine = &mut *self.0.lock();
        machine.root.lock().lose_power(&mut machine.rng);
    }

    /// Limits the total size of all files.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.0.lock().capacity = bytes;
    }

    /// Says whether the process is at its limit of maps.
    pub fn refuse_maps(&self, refuse: bool) {
        self.0.lock().refuses_maps = refuse;
    }

    /// The total size of all files, with those that are removed but still open or mapped.
    pub fn used_bytes(&self) -> u64 {
        self.0.lock().used_bytes()
    }

    /// Durably changes a file behind its users' backs, as a failing disk would.
    pub fn corrupt(&self, path: &Path, change: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let inode = self.0.lock().file(path)?;
        let mut inode = inode.lock();
        change(Arc::make_mut(&mut inode.cached));
        inode.durable = inode.cached.to_vec();
        inode.dirty.clear();
        Ok(())
    }

    /// Flips one bit of a file's byte at `position`, if it has one there.
    pub fn flip_bit(&self, path: &Path, position: u64) -> io::Result<()> {
        let bit = 1 << self.0.lock().rng.u8(..8);
        self.corrupt(path, |bytes| bytes.get_mut(position as usize).into_iter().for_each(|byte| *byte ^= bit))
    }

    fn handle(&self, machine: &mut Machine, inode: Arc<Mutex<Inode>>) -> Arc<dyn File> {
        let token = Arc::new(());
        machine.in_use.retain(|(_, token)| token.strong_count() > 0);
        machine.in_use.push((Arc::downgrade(&inode), Arc::downgrade(&token)));
        Arc::new(SimFile { fs: self.clone(), boot: machine.boot, map: SimMap { inode, _token: token } })
    }
}

impl Machine {
    fn begin_io(&mut self) -> io::Result<()> {
        let number = Some(self.io_count);
        self.io_count += 1;
        self.crashed |= self.crash_at == number;
        if self.crashed || self.fail_at == number {
            return Err(io::Error::other("simulated IO error"));
        }
        Ok(())
    }

    fn file(&self, path: &Path) -> io::Result<Arc<Mutex<Inode>>> {
        match disk::resolve(&self.root, path)? {
            Node::File(inode) => Ok(inode),
            Node::Dir(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    fn dir(&self, path: &Path) -> io::Result<Arc<Mutex<Dir>>> {
        match disk::resolve(&self.root, path)? {
            Node::Dir(dir) => Ok(dir),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    fn link(&mut self, path: &Path, node: Node) -> io::Result<()> {
        self.begin_io()?;
        if disk::resolve(&self.root, path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.dir(parent(path))?.lock().change(vec![(name(path), Some(node))]);
        Ok(())
    }

    fn unlink(&mut self, path: &Path) -> io::Result<()> {
        self.begin_io()?;
        self.dir(parent(path))?.lock().change(vec![(name(path), None)]);
        Ok(())
    }

    fn used_bytes(&self) -> u64 {
        self.root.lock().used_bytes(&self.in_use)
    }

    fn available_bytes(&self) -> u64 {
        self.capacity.map_or(1 << 50, |capacity| capacity.saturating_sub(self.used_bytes()))
    }

    fn grow(&self, inode: &Mutex<Inode>, size: u64) -> io::Result<()> {
        let growth = size.saturating_sub(inode.lock().cached.len() as u64);
        if growth > 0 {
            if growth > self.available_bytes() {
                return Err(ErrorKind::StorageFull.into());
            }
            Arc::make_mut(&mut inode.lock().cached).resize(size as usize, 0);
        }
        Ok(())
    }
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

impl Fs for SimFs {
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let mut machine = self.0.lock();
        let inode = Arc::new(Mutex::new(Inode::default()));
        machine.link(path, Node::File(inode.clone()))?;
        Ok(self.handle(&mut machine, inode))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let mut machine = self.0.lock();
        let inode = machine.file(path)?;
        Ok(self.handle(&mut machine, inode))
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        Ok(self.0.lock().file(path)?.lock().cached.to_vec())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut machine = self.0.lock();
        machine.begin_io()?;
        if parent(from) != parent(to) {
            return Err(ErrorKind::CrossesDevices.into());
        }
        if machine.dir(to).is_ok_and(|dir| !dir.lock().names.is_empty()) {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        let node = disk::resolve(&machine.root, from)?;
        machine.dir(parent(from))?.lock().change(vec![(name(from), None), (name(to), Some(node))]);
        Ok(())
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        let mut machine = self.0.lock();
        machine.file(path)?;
        machine.unlink(path)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.0.lock().link(path, Node::Dir(Arc::default()))
    }

    fn remove_dir_all(&self, path: &Path) -> io::Result<()> {
        for name in self.list(path)? {
            let child = path.join(name);
            match self.remove_file(&child) {
                Err(error) if error.kind() == ErrorKind::IsADirectory => self.remove_dir_all(&child)?,
                other => other?,
            }
        }
        self.0.lock().unlink(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        Ok(self.0.lock().dir(dir)?.lock().names.keys().cloned().collect())
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        Ok(disk::resolve(&self.0.lock().root, path).is_ok())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let mut machine = self.0.lock();
        machine.begin_io()?;
        machine.dir(dir)?.lock().sync();
        Ok(())
    }

    fn available_bytes(&self, _path: &Path) -> io::Result<u64> {
        Ok(self.0.lock().available_bytes())
    }

    fn random_id(&self) -> u64 {
        self.0.lock().rng.u64(..)
    }
}

#[derive(Debug)]
struct SimFile {
    fs: SimFs,
    boot: u64,
    map: SimMap,
}

impl SimFile {
    fn machine(&self) -> io::Result<parking_lot::MutexGuard<'_, Machine>> {
        let machine = self.fs.0.lock();
        if machine.crashed || machine.boot != self.boot {
            return Err(io::Error::other("the simulated process has died"));
        }
        Ok(machine)
    }
}

impl File for SimFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.map.inode.lock().cached.len() as u64)
    }

    fn allocate(&self, range: Range<u64>) -> io::Result<()> {
        let mut machine = self.machine()?;
        machine.begin_io()?;
        machine.grow(&self.map.inode, range.end)
    }

    fn write_at(&self, position: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        let mut machine = self.machine()?;
        let mut bytes = parts.iter().map(|part| &**part).collect::<Vec<&[u8]>>().concat();
        let outcome = machine.begin_io();
        if outcome.is_err() {
            bytes.truncate(machine.rng.usize(..=bytes.len()));
        }
        let range = position as usize..position as usize + bytes.len();
        machine.grow(&self.map.inode, range.end as u64)?;
        let mut inode = self.map.inode.lock();
        Arc::make_mut(&mut inode.cached)[range.clone()].copy_from_slice(&bytes);
        inode.dirty.push(range);
        outcome
    }

    fn sync(&self) -> io::Result<()> {
        let mut machine = self.machine()?;
        let outcome = machine.begin_io();
        match outcome {
            Ok(()) => self.map.inode.lock().sync(),
            Err(_) if machine.crashed => {}
            Err(_) => self.map.inode.lock().dirty.clear(),
        }
        outcome
    }

    fn map(&self, _len: u64) -> io::Result<Arc<dyn Map>> {
        match self.fs.0.lock().refuses_maps {
            true => Err(ErrorKind::OutOfMemory.into()),
            false => Ok(Arc::new(self.map.clone())),
        }
    }
}

#[derive(Clone, Debug)]
struct SimMap {
    inode: Arc<Mutex<Inode>>,
    _token: Arc<()>,
}

impl Map for SimMap {
    /// Panics where a real map would raise SIGBUS.
    unsafe fn view(&self, len: u64) -> Bytes {
        struct Cached(Arc<Vec<u8>>);
        impl AsRef<[u8]> for Cached {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        Bytes::from_owner(Cached(self.inode.lock().cached.clone())).slice(..len as usize)
    }

    fn load(&self, range: Range<usize>) -> io::Result<()> {
        match range.end <= self.inode.lock().cached.len() {
            true => Ok(()),
            false => Err(ErrorKind::UnexpectedEof.into()),
        }
    }
}
