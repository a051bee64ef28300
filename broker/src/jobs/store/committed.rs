//! The committed rows of one changelog replica: recent ones in memory, over the last checkpoint on disk.

use std::sync::Arc;

use super::{
    Field, KeyRange, Position, StoreId,
    budget::{Budget, Share},
    disk::{Disk, DiskError},
    heap::Heap,
    layout, merge,
    rows::{Key, Layer},
};

/// A restart replays at most about this much of the changelog, or as much as the store holds if that is more.
const REPLAY_BYTES: usize = 16 << 20;
/// Rows take several times more room in memory than compressed on disk.
const MEMORY_PER_DISK_BYTE: usize = 8;
/// The generation of rows that were read from the disk.
const CLEAN: u32 = 0;

/// The committed rows of one changelog replica.
pub struct Store {
    memory: Layer,
    disk: Arc<dyn Disk>,
    /// Memory holds every row, so a miss need not ask the disk.
    resident: bool,
    /// Stores that memory holds whole in any case, outside the budget.
    pinned: Vec<StoreId>,
    /// A checkpoint was begun once, so a deletion has to be remembered until the next.
    on_disk: bool,
    /// Rows written now get this. Those of earlier generations are on the disk, or on their way.
    generation: u32,
    /// The first generation that may be missing from the disk.
    unsaved: u32,
    checkpointing: bool,
    bytes_since_checkpoint: usize,
    position: Position,
    share: Share,
}

/// Writes a store's recent rows to its disk. It takes long, so it runs on another thread.
pub struct Checkpoint {
    disk: Arc<dyn Disk>,
    rows: Vec<(StoreId, Heap)>,
    position: Position,
}

impl Checkpoint {
    /// Does the writing. The result goes back to the store.
    pub fn run(self) -> Result<(), DiskError> {
        layout::write(&*self.disk, self.rows, self.position)
    }
}

impl Store {
    /// An empty store, which takes the disk to be empty too.
    pub fn new(disk: Arc<dyn Disk>, budget: &Budget) -> Self {
        Self {
            memory: Layer::default(),
            disk,
            resident: true,
            pinned: Vec::new(),
            on_disk: false,
            generation: CLEAN + 1,
            unsaved: CLEAN + 1,
            checkpointing: false,
            bytes_since_checkpoint: 0,
            position: Position::START,
            share: budget.share(),
        }
    }

    /// Moves a new store to its disk's last checkpoint, and reads that into memory if there is room.
    pub fn load(&mut self) -> Result<(), DiskError> {
        let Some(position) = layout::position(&*self.disk)? else { return Ok(()) };
        (self.position, self.on_disk, self.resident) = (position, true, false);
        if !self.share.has_room_for((self.disk.bytes() as usize).saturating_mul(MEMORY_PER_DISK_BYTE)) {
            return Ok(());
        }
        for id in layout::store_ids(&*self.disk)? {
            for (count, row) in layout::range(&*self.disk, id, KeyRange::ALL).enumerate() {
                let (key, value) = row?;
                self.memory.rows(id).set(Key::new(&key), Some(&value), CLEAN);
                if count % 1024 == 0 && self.account().should_spill() {
                    self.evict();
                    return Ok(());
                }
            }
        }
        self.resident = true;
        self.account();
        Ok(())
    }

    /// Keeps these stores in memory from now on, and no others.
    pub fn pin(&mut self, ids: &[StoreId]) -> Result<(), DiskError> {
        for &id in ids {
            if self.is_resident(id) {
                continue;
            }
            let rows = self.memory.rows(id);
            for row in layout::range(&*self.disk, id, KeyRange::ALL) {
                let (key, value) = row?;
                let key = Key::new(&key);
                if rows.get(key).is_none() {
                    rows.set(key, Some(&value), CLEAN);
                }
            }
        }
        ids.clone_into(&mut self.pinned);
        Ok(())
    }

    fn is_resident(&self, id: StoreId) -> bool {
        self.resident || self.pinned.contains(&id)
    }

    /// The stores that may have rows.
    pub fn store_ids(&mut self) -> Result<Vec<StoreId>, DiskError> {
        let mut ids = if self.resident { Vec::new() } else { layout::store_ids(&*self.disk)? };
        ids.extend(self.memory.stores().map(|(id, _)| id));
        ids.sort_unstable();
        ids.dedup();
        Ok(ids)
    }

    /// Empties the store and its disk. No checkpoint may be running.
    pub fn clear(&mut self) -> Result<(), DiskError> {
        assert!(!self.checkpointing, "a running checkpoint would bring rows back");
        self.disk.clear()?;
        self.memory = Layer::default();
        (self.position, self.on_disk, self.resident) = (Position::START, false, true);
        self.bytes_since_checkpoint = 0;
        self.account();
        Ok(())
    }

    /// How far the changelog is applied.
    pub fn position(&self) -> Position {
        self.position
    }

    /// Takes one committed change. [`Self::advance`] follows before the next checkpoint.
    pub fn apply(&mut self, id: StoreId, key: &[u8], value: Option<&[u8]>) {
        self.bytes_since_checkpoint += key.len() + value.map_or(0, <[u8]>::len) + size_of::<u64>();
        if value.is_none() && !self.on_disk {
            self.memory.rows(id).remove(Key::new(key));
        } else {
            self.memory.rows(id).set(Key::new(key), value, self.generation);
        }
    }

    /// Records how far the changelog is applied.
    pub fn advance(&mut self, position: Position) {
        self.position = position;
        self.account();
    }

    /// The value of a key.
    pub fn get(&self, id: StoreId, key: &[u8]) -> Result<Option<Field<'_>>, DiskError> {
        self.find(id, Key::new(key))
    }

    pub(super) fn find(&self, id: StoreId, key: Key<'_>) -> Result<Option<Field<'_>>, DiskError> {
        match self.memory.get(id, key) {
            Some(row) => Ok(row.value.map(Field::Memory)),
            None if self.is_resident(id) => Ok(None),
            None => Ok(layout::get(&*self.disk, id, key.bytes)?.map(Field::Disk)),
        }
    }

    /// Whether memory alone shows that a key has no value.
    pub(super) fn surely_lacks(&self, id: StoreId, key: Key<'_>) -> bool {
        self.memory.get(id, key).map_or(self.is_resident(id), |row| row.value.is_none())
    }

    /// One store's rows in a range.
    pub fn range<'a>(
        &'a mut self,
        id: StoreId,
        range: KeyRange<'a>,
    ) -> impl Iterator<Item = Result<(Field<'a>, Field<'a>), DiskError>> + 'a {
        let below = (!self.is_resident(id)).then(|| layout::range(&*self.disk, id, range));
        let below = below.into_iter().flatten();
        let below = below.map(|row| row.map(|(key, value)| (Field::Disk(key), Field::Disk(value))));
        merge(self.memory.rows(id).range(range), below, range.reverse)
    }

    /// Whether the store must take no more changes until a checkpoint has freed memory.
    pub fn is_full(&self) -> bool {
        self.share.is_exhausted()
    }

    /// Whether a checkpoint is begun and not finished.
    pub fn is_checkpointing(&self) -> bool {
        self.checkpointing
    }

    /// Starts a checkpoint if memory is short, or if a restart would have much to replay.
    pub fn begin_checkpoint(&mut self) -> Option<Checkpoint> {
        let replay_is_long = self.bytes_since_checkpoint > REPLAY_BYTES.max(self.memory.memory_bytes(&[]));
        if self.checkpointing || !(replay_is_long || self.share.should_spill()) {
            return None;
        }
        let rows = self.memory.copy_since(self.unsaved);
        (self.checkpointing, self.on_disk, self.bytes_since_checkpoint) = (true, true, 0);
        self.generation += 1;
        Some(Checkpoint { disk: self.disk.clone(), rows, position: self.position })
    }

    /// Ends the running checkpoint. If it failed, its rows stay in memory for the next.
    pub fn finish_checkpoint(&mut self, written: bool) {
        self.checkpointing = false;
        if !written {
            return;
        }
        self.unsaved = self.generation;
        if self.share.should_spill() {
            return self.evict();
        }
        let unsaved = self.unsaved;
        self.memory
            .stores()
            .for_each(|(_, rows)| rows.retain(|row| row.generation >= unsaved || row.value.is_some()));
        self.account();
    }

    fn evict(&mut self) {
        self.resident = false;
        for (_, rows) in self.memory.stores().filter(|(id, _)| !self.pinned.contains(id)) {
            rows.retain(|row| row.generation >= self.unsaved);
        }
        self.account();
    }

    fn account(&mut self) -> &Share {
        self.share.set(self.memory.memory_bytes(&self.pinned));
        &self.share
    }

    /// About how much the rows take, in memory and on disk.
    pub fn bytes(&self) -> u64 {
        self.memory.memory_bytes(&[]) as u64 + if self.resident { 0 } else { self.disk.bytes() }
    }
}
