//! What the simulated disk holds, and what is left of it after a power loss.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Component, Path};
use std::sync::{Arc, Weak};

use fastrand::Rng;
use parking_lot::Mutex;

#[derive(Debug, Default)]
pub(super) struct Inode {
    /// The page cache. Views share it, and a write copies it if any are alive.
    pub cached: Arc<Vec<u8>>,
    pub durable: Vec<u8>,
    pub dirty: Vec<Range<usize>>,
}

impl Inode {
    pub fn sync(&mut self) {
        self.durable.resize(self.cached.len(), 0);
        for range in self.dirty.drain(..) {
            self.durable[range.clone()].copy_from_slice(&self.cached[range]);
        }
    }

    fn lose_power(&mut self, rng: &mut Rng) {
        // Kept: nothing, everything, or any of the sectors, in which case one may be garbage.
        let survival = [0.0, 1.0, 0.5, 0.9][rng.usize(..4)];
        let sector = [16, 128, 512][rng.usize(..3)];
        if survival > 0.0 {
            let (old, new) = (self.durable.len(), self.cached.len());
            self.durable.resize(if rng.bool() { new } else { rng.usize(old..=new) }, 0);
        }
        for range in self.dirty.drain(..) {
            let end = range.end.min(self.durable.len());
            for start in (range.start..end).step_by(sector) {
                let piece = start..end.min(start + sector);
                if rng.f32() < survival {
                    self.durable[piece.clone()].copy_from_slice(&self.cached[piece]);
                } else if survival > 0.0
                    && rng.u8(..4) == 0
                    && self.durable[piece.clone()] != self.cached[piece.clone()]
                {
                    rng.fill(&mut self.durable[piece]);
                }
            }
        }
        self.cached = Arc::new(self.durable.clone());
    }
}

#[derive(Clone, Debug)]
pub(super) enum Node {
    File(Arc<Mutex<Inode>>),
    Dir(Arc<Mutex<Dir>>),
}

/// One atomic change to a directory: each name is bound to a node, or removed.
pub(super) type Change = Vec<(String, Option<Node>)>;

#[derive(Debug, Default)]
pub(super) struct Dir {
    pub names: BTreeMap<String, Node>,
    durable: BTreeMap<String, Node>,
    unsynced: Vec<Change>,
}

impl Dir {
    pub fn change(&mut self, change: Change) {
        apply(&mut self.names, change.clone());
        self.unsynced.push(change);
    }

    pub fn sync(&mut self) {
        self.durable = self.names.clone();
        self.unsynced.clear();
    }

    pub fn lose_power(&mut self, rng: &mut Rng) {
        for change in self.unsynced.drain(..) {
            if rng.bool() {
                apply(&mut self.durable, change);
            }
        }
        self.names = self.durable.clone();
        for node in self.names.values() {
            match node {
                Node::File(inode) => inode.lock().lose_power(rng),
                Node::Dir(dir) => dir.lock().lose_power(rng),
            }
        }
    }

    /// Space in use: named files, and unlinked ones that are still open or mapped.
    pub fn used_bytes(&self, in_use: &[(Weak<Mutex<Inode>>, Weak<()>)]) -> u64 {
        let mut sizes = BTreeMap::new();
        self.collect_sizes(&mut sizes);
        for (inode, _) in in_use.iter().filter(|(_, handle)| handle.strong_count() > 0) {
            sizes.extend(inode.upgrade().map(|inode| (Arc::as_ptr(&inode), inode.lock().cached.len())));
        }
        sizes.values().map(|&size| size as u64).sum()
    }

    fn collect_sizes(&self, sizes: &mut BTreeMap<*const Mutex<Inode>, usize>) {
        for node in self.names.values() {
            match node {
                Node::File(inode) => sizes.extend([(Arc::as_ptr(inode), inode.lock().cached.len())]),
                Node::Dir(dir) => dir.lock().collect_sizes(sizes),
            }
        }
    }
}

fn apply(names: &mut BTreeMap<String, Node>, change: Change) {
    for (name, node) in change {
        match node {
            Some(node) => names.insert(name, node),
            None => names.remove(&name),
        };
    }
}

/// Relative and absolute paths both start at the root.
pub(super) fn resolve(root: &Arc<Mutex<Dir>>, path: &Path) -> io::Result<Node> {
    let mut node = Node::Dir(root.clone());
    for component in path.components() {
        if let Component::Normal(name) = component {
            let Node::Dir(dir) = node else { return Err(ErrorKind::NotADirectory.into()) };
            node = dir.lock().names.get(&*name.to_string_lossy()).ok_or(ErrorKind::NotFound)?.clone();
        }
    }
    Ok(node)
}
