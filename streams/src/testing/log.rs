//! The driver's topics.

use std::collections::BTreeMap;

use bytes::Bytes;
use logmill_record::{Batch, Record};

use crate::runtime::{Chunk, Fetched, Sender};

#[derive(Default)]
pub(super) struct Partition {
    /// Each entry, with the offset after it.
    entries: Vec<(i64, Chunk)>,
}

impl Partition {
    pub fn end_offset(&self) -> i64 {
        self.entries.last().map_or(0, |&(end, _)| end)
    }

    /// The first entry that a task which wants `offset` must see.
    pub fn seek(&self, offset: i64) -> usize {
        self.entries.partition_point(|(end, chunk)| *end < offset || *end == offset && chunk.batch.is_some())
    }

    pub fn has_more(&self, cursor: usize) -> bool {
        cursor < self.entries.len()
    }

    /// Reads up to `limit` entries from `cursor` on, and moves it.
    pub fn read(&self, cursor: &mut usize, limit: usize) -> Fetched {
        let chunks: Vec<_> =
            self.entries[*cursor..].iter().take(limit).map(|(_, chunk)| chunk.clone()).collect();
        *cursor += chunks.len();
        let next_offset = self.entries[..*cursor].last().map_or(0, |&(end, _)| end);
        Fetched { chunks, next_offset, end_offset: self.end_offset() }
    }
}

pub(super) struct Topic {
    pub partitions: Vec<Partition>,
    /// Every record with its partition, in the order of writing.
    pub records: Vec<(u32, Record)>,
    /// How many of them the test has read.
    pub read: usize,
    /// The latest value of each key, which is what a global table holds.
    pub latest: BTreeMap<Bytes, Bytes>,
}

impl Topic {
    pub fn new(partitions: u32) -> Self {
        let partitions = (0..partitions).map(|_| Partition::default()).collect();
        Self { partitions, records: Vec::new(), read: 0, latest: BTreeMap::new() }
    }

    pub fn append(&mut self, partition: u32, sender: Option<Sender>, note: Bytes, batch: Option<Batch>) {
        let log = &mut self.partitions[partition as usize];
        let batch = batch.map(|batch| batch.with_base_offset(log.end_offset(), 0));
        if let Some(batch) = &batch {
            for record in &batch.records(usize::MAX).expect("the batch was built here") {
                let record = record.expect("the batch was built here").to_record();
                match (&record.key, &record.value) {
                    (Some(key), Some(value)) => drop(self.latest.insert(key.clone(), value.clone())),
                    (Some(key), None) => drop(self.latest.remove(key)),
                    (None, _) => {}
                }
                self.records.push((partition, record));
            }
        }
        let end = batch.as_ref().map_or(log.end_offset(), |batch| batch.last_offset() + 1);
        log.entries.push((end, Chunk { sender, note, batch }));
    }
}

pub(super) type Topics = BTreeMap<String, Topic>;
