//! A store that follows a log: a changelog on each of its replicas, or a global table's topic on each node.
//!
//! | The store on disk                          | What happens                                |
//! |--------------------------------------------|---------------------------------------------|
//! | Has a checkpoint                           | Replay goes on from its position            |
//! | Is missing                                 | It is restored from the start of the log    |
//! | Is damaged, now or later                   | It is emptied and restored                  |
//! | Is behind a tombstone that has been dropped | The same, since it may hold the deleted key |

use std::sync::Arc;

use logmill_proto::v1::Error;
use logmill_streams::runtime::StoreId;

use super::log::{Cursor, Read, damaged};
use crate::jobs::store::{Budget, Disk, DiskError, Position, Store};

/// Batches were checked against their topic's limits on entry, so this only guards against damage.
pub const MAX_DECOMPRESSED_BYTES: usize = 1 << 30;

#[derive(PartialEq)]
enum Health {
    Unloaded,
    Sound,
    /// It must be emptied, once no checkpoint is running.
    Spoiled,
}

/// A store that follows a log.
pub struct Standby {
    store: Store,
    health: Health,
}

impl Standby {
    /// One that will start from whatever `disk` holds.
    pub fn new(disk: Arc<dyn Disk>, budget: &Budget) -> Self {
        Self { store: Store::new(disk, budget), health: Health::Unloaded }
    }

    /// Loads or empties the store if it needs that. An error means that the disk cannot be used for now.
    pub fn repair(&mut self) -> Result<(), DiskError> {
        if self.health == Health::Unloaded {
            self.health = Health::Sound;
            if let Err(error) = self.store.load() {
                self.spoil(&error);
            }
        }
        if self.health == Health::Spoiled && !self.store.is_checkpointing() {
            self.store.clear()?;
            self.health = Health::Sound;
        }
        Ok(())
    }

    /// Gives up on what the store holds.
    pub fn spoil(&mut self, why: &dyn std::fmt::Display) {
        tracing::warn!("a state store is rebuilt from its log, because {why}");
        self.health = Health::Spoiled;
    }

    /// The store, unless it waits for repair.
    pub fn store(&self) -> Option<&Store> {
        (self.health == Health::Sound).then_some(&self.store)
    }

    /// As [`Self::store`].
    pub fn store_mut(&mut self) -> Option<&mut Store> {
        (self.health == Health::Sound).then_some(&mut self.store)
    }

    /// How far the log is applied.
    pub fn cursor(&self) -> Cursor {
        let Position { index, offset, .. } = self.store().map_or(Position::START, Store::position);
        Cursor { offset, index }
    }

    /// Whether it can take a read now.
    pub fn has_room(&self) -> bool {
        self.store().is_some_and(|store| !store.is_full())
    }

    /// Ends the running checkpoint.
    pub fn finish_checkpoint(&mut self, written: bool) {
        self.store.finish_checkpoint(written);
    }

    /// Applies what was read at [`Self::cursor`]. `locate` gives the store and row for a record's key.
    pub fn apply(
        &mut self,
        read: &Read,
        mut locate: impl FnMut(&[u8]) -> Result<(StoreId, &[u8]), Error>,
    ) -> Result<(), Error> {
        let mut position = self.store.position();
        let is_empty = position.offset == 0;
        if is_empty {
            position.harmless_tombstone = read.dropped_tombstone.0;
        }
        if position.misses(read.dropped_tombstone.1) || position.offset < read.start_offset {
            if !is_empty {
                self.spoil(&"it is behind records that the log has dropped");
            } else if read.start_offset > 0 {
                self.store.advance(Position { index: 0, offset: read.start_offset, ..position });
            }
            return Ok(());
        }
        for batch in read.chunks.iter().filter_map(|chunk| chunk.batch.as_ref()) {
            let unreadable =
                |error| damaged(format_args!("the batch at offset {}: {error}", batch.base_offset()));
            for record in batch.records(MAX_DECOMPRESSED_BYTES).map_err(unreadable)?.iter() {
                let record = record.map_err(unreadable)?;
                if let Some(key) = record.key.filter(|_| record.offset >= position.offset) {
                    let (store, key) = locate(key)?;
                    self.store.apply(store, key, record.value);
                }
            }
        }
        self.store.advance(Position { index: read.next.index, offset: read.next.offset, ..position });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use logmill_record::{BatchBuilder, Headers};
    use logmill_streams::runtime::Chunk;

    use super::*;
    use crate::jobs::store::MemoryDisk;

    const ROWS: StoreId = StoreId(0);

    /// Gives the standby a read of one write at this offset, with the last dropped tombstone before and after it.
    fn feed(standby: &mut Standby, offset: i64, key: &str, dropped_tombstone: (i64, i64)) {
        let mut batch = BatchBuilder::new();
        batch.push(0, Some(key.as_bytes()), Some(b"value"), Headers::NONE);
        let chunk = Chunk {
            sender: None,
            note: Default::default(),
            batch: Some(batch.finish().with_base_offset(offset, 1)),
        };
        let next = Cursor { offset: offset + 1, index: offset as u64 + 2 };
        standby.repair().unwrap();
        let read = Read { chunks: vec![chunk], next, end: next, start_offset: 0, dropped_tombstone };
        standby.apply(&read, |key| Ok((ROWS, key))).unwrap();
        standby.repair().unwrap();
    }

    fn has(standby: &Standby, key: &str) -> bool {
        standby.store().unwrap().get(ROWS, key.as_bytes()).unwrap().is_some()
    }

    #[test]
    fn a_checkpoint_from_before_a_dropped_tombstone_is_thrown_away() {
        let disk = MemoryDisk::default();
        let open = || Standby::new(Arc::new(disk.clone()), &Budget::new(0));
        let mut standby = open();
        feed(&mut standby, 0, "deleted at 1", (-1, -1));
        standby.store_mut().unwrap().begin_checkpoint().unwrap().run().unwrap();

        let mut standby = open();
        standby.repair().unwrap();
        assert!(has(&standby, "deleted at 1"));
        feed(&mut standby, 2, "kept", (1, 1));
        assert_eq!(standby.cursor(), Cursor::default());
        feed(&mut standby, 2, "kept", (1, 1));
        assert!(has(&standby, "kept") && !has(&standby, "deleted at 1"));
    }

    #[test]
    fn a_restore_starts_again_only_if_compaction_overtakes_it() {
        let mut standby = Standby::new(Arc::new(MemoryDisk::default()), &Budget::new(1 << 20));
        feed(&mut standby, 3, "a", (50, 50));
        feed(&mut standby, 7, "b", (50, 50));
        assert!(has(&standby, "a") && has(&standby, "b"));
        feed(&mut standby, 9, "c", (50, 60));
        assert!(!has(&standby, "a") && standby.cursor() == Cursor::default());
    }
}
