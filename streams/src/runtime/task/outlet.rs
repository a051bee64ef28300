//! One output topic of a task: partitioning, cutting batches to size, and telling readers the clock.

use std::sync::Arc;

use logmill_record::{BatchBuilder, partition_for_key};

use super::note::{NoteWriter, Report};
use super::{Destination, Output};
use crate::runtime::OutputRecord;

/// Batches are cut at this size even where the topic takes more, so that readers work in small steps.
const BATCH_BYTES: usize = 512 << 10;
const NOTE_BYTES: usize = 16 << 10;

#[derive(Debug)]
struct Lane {
    open: Option<(BatchBuilder, NoteWriter)>,
    /// How large the last batch was, as a guess for the next.
    last_size: usize,
    /// What the partition was last told by this task. A new task tells it again.
    told: Report,
}

#[derive(Debug)]
pub(super) struct Outlet {
    topic: Arc<str>,
    pub destination: Destination,
    /// The partition for records that have no key to go by.
    own_partition: u32,
    mirrors_stage: bool,
    lanes: Vec<Lane>,
    ready: Vec<Output>,
    bytes: usize,
}

impl Outlet {
    pub fn new(topic: &str, destination: Destination, partition: u32, stage_partitions: u32) -> Self {
        let lanes =
            (0..destination.partitions).map(|_| Lane { open: None, last_size: 0, told: Report::START });
        Self {
            topic: topic.into(),
            destination,
            own_partition: partition % destination.partitions,
            mirrors_stage: destination.partitions == stage_partitions,
            lanes: lanes.collect(),
            ready: Vec::new(),
            bytes: 0,
        }
    }

    /// The bytes taken since the last commit.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes a record, or says why the topic would refuse it.
    #[inline]
    pub fn push(&mut self, record: &OutputRecord<'_>) -> Result<(), String> {
        let OutputRecord { timestamp, key, value, headers, .. } = *record;
        if key.is_none() && self.destination.keys_required {
            return Err(format!("topic {} is compacted, and the output has no key", self.topic));
        }
        let partition = match record.partition_by {
            Some(bytes) if self.lanes.len() > 1 && !(record.keep_partition && self.mirrors_stage) => {
                partition_for_key(bytes, self.destination.partitions)
            }
            _ => self.own_partition,
        };
        let max_bytes = self.destination.max_batch_bytes;
        if let Some((batch, note)) = &mut self.lanes[partition as usize].open {
            let before = batch.len();
            if note.len() < NOTE_BYTES
                && batch.push_within(max_bytes.min(BATCH_BYTES), timestamp, key, value, headers)
            {
                note.push(timestamp, record.stamp);
                self.bytes += batch.len() - before;
                return Ok(());
            }
        }
        let size = BatchBuilder::size_alone(key, value, headers);
        if size > max_bytes {
            return Err(format!(
                "an output of {size} bytes is over the limit of {max_bytes} for topic {}; raise its max.message.bytes",
                self.topic
            ));
        }
        self.cut(partition, None);
        let lane = &mut self.lanes[partition as usize];
        let (batch, note) =
            lane.open.insert((BatchBuilder::with_capacity(lane.last_size), NoteWriter::default()));
        batch.push(timestamp, key, value, headers);
        note.push(timestamp, record.stamp);
        self.bytes += size;
        Ok(())
    }

    /// What the partitions have been told.
    pub fn told(&self) -> impl Iterator<Item = Report> {
        self.lanes.iter().map(|lane| lane.told)
    }

    /// Closes the batches, each with `report`. A partition without one gets a bare note if `must_hear` says
    /// so, given what it was last told.
    pub fn commit(&mut self, report: Report, must_hear: impl Fn(Report) -> bool, outputs: &mut Vec<Output>) {
        for partition in 0..self.destination.partitions {
            let lane = &mut self.lanes[partition as usize];
            if lane.open.is_some() {
                lane.told = report;
                self.cut(partition, Some(report));
            } else if must_hear(lane.told) {
                lane.told = report;
                let note = NoteWriter::default().finish(Some(report));
                self.ready.push(Output { topic: self.topic.clone(), partition, batch: None, note });
            }
        }
        outputs.append(&mut self.ready);
        self.bytes = 0;
    }

    fn cut(&mut self, partition: u32, report: Option<Report>) {
        let lane = &mut self.lanes[partition as usize];
        if let Some((batch, note)) = lane.open.take() {
            lane.last_size = batch.len();
            let (batch, note) = (Some(batch.finish()), note.finish(report));
            self.ready.push(Output { topic: self.topic.clone(), partition, batch, note });
        }
    }
}
