//! A node's one copy of a topic that jobs read as a global table: a store for each of its partitions.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use bytes::Bytes;
use logmill_proto::v1::Error;
use logmill_record::partition_for_key;
use logmill_streams::runtime::StoreId;
use parking_lot::RwLock;

use super::{
    log::{Cursor, Read},
    standby::Standby,
};
use crate::jobs::store::{Budget, Checkpoint, Disk, DiskError};

/// The store that has the topic's rows.
pub const GLOBAL_ROWS: StoreId = StoreId(0);
/// A row here says that the partition has keys which murmur2 would put in another.
const STRAY_FLAG: StoreId = StoreId(1);

/// A node's copy of a global table.
pub struct GlobalTable(Vec<GlobalPart>);

/// The rows from one partition of a global table's topic.
pub struct GlobalPart {
    pub(crate) standby: RwLock<Standby>,
    index: u32,
    count: u32,
    /// Set while a lookup that missed elsewhere has to look here too.
    has_strays: AtomicBool,
    /// Cleared when the store is emptied, so that no task takes a row that is not restored yet for missing.
    complete: AtomicBool,
}

impl GlobalTable {
    /// An unloaded table, with a disk for each partition of its topic.
    pub fn new(disks: Vec<Arc<dyn Disk>>, budget: &Budget) -> Self {
        let count = disks.len() as u32;
        let part = |(disk, index)| GlobalPart {
            standby: RwLock::new(Standby::new(disk, budget)),
            index,
            count,
            has_strays: AtomicBool::new(false),
            complete: AtomicBool::new(false),
        };
        Self(disks.into_iter().zip(0..).map(part).collect())
    }

    /// In order of partition.
    pub fn parts(&self) -> &[GlobalPart] {
        &self.0
    }

    /// The value of a key.
    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>, DiskError> {
        let home = partition_for_key(key, self.0.len() as u32);
        let others = self.0.iter().filter(|part| part.index != home && part.has_strays.load(Relaxed));
        for part in std::iter::once(&self.0[home as usize]).chain(others) {
            if let Some(value) = part.get(key)? {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }
}

impl GlobalPart {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, DiskError> {
        let standby = self.standby.read();
        let store = standby.store().filter(|_| self.complete.load(Relaxed));
        let found =
            store.ok_or_else(|| DiskError("a global table is being rebuilt".into()))?.get(GLOBAL_ROWS, key);
        let found = found.map(|value| value.map(|value| Bytes::copy_from_slice(&value)));
        drop(standby);
        found.inspect_err(|error| self.standby.write().spoil(error))
    }

    /// Loads or empties the store if it needs that, and says where to read next, if there is room for more.
    pub fn wants(&self) -> Result<Option<Cursor>, DiskError> {
        let mut standby = self.standby.write();
        if standby.store().is_none() {
            self.complete.store(false, Relaxed);
            standby.repair()?;
            match standby.store().map(|store| store.get(STRAY_FLAG, &[]).map(|flag| flag.is_some())) {
                Some(Ok(flag)) => self.has_strays.store(flag, Relaxed),
                Some(Err(error)) => standby.spoil(&error),
                None => {}
            }
        }
        Ok(standby.has_room().then(|| standby.cursor()))
    }

    /// Applies what was read where it [wanted](Self::wants).
    pub fn apply(&self, read: &Read) -> Result<(), Error> {
        let mut standby = self.standby.write();
        if standby.store().is_none() {
            return Ok(());
        }
        let mut strays = false;
        standby.apply(read, |key| {
            strays |= partition_for_key(key, self.count) != self.index;
            Ok((GLOBAL_ROWS, key))
        })?;
        if let Some(store) = standby.store_mut().filter(|_| strays && !self.has_strays.swap(true, Relaxed)) {
            store.apply(STRAY_FLAG, &[], Some(&[]));
        }
        Ok(())
    }

    /// How far the topic is applied.
    pub fn cursor(&self) -> Cursor {
        self.standby.read().cursor()
    }

    /// Whether it has applied this much. Lookups fail until it has been asked that, and said yes.
    pub fn has_reached(&self, end: Cursor) -> bool {
        let standby = self.standby.read();
        let reached = standby.store().is_some() && standby.cursor().offset >= end.offset;
        self.complete.fetch_or(reached, Relaxed);
        reached
    }

    /// Starts a checkpoint, if one is due.
    pub fn begin_checkpoint(&self) -> Option<Checkpoint> {
        self.standby.write().store_mut()?.begin_checkpoint()
    }

    /// Ends the running checkpoint.
    pub fn finish_checkpoint(&self, written: bool) {
        self.standby.write().finish_checkpoint(written);
    }
}
