//! What a task writes to its changelog. The summary and the outbox are a version byte and protobuf, so the
//! tags are a stored format.

use bytes::Bytes;
use logmill_proto::v1::{Error, ErrorCode};
use logmill_record::{Batch, BatchBuilder, Headers};
use logmill_streams::runtime::StoreId;
use prost::{
    Message,
    encoding::{decode_varint, encode_varint},
};

use super::log::damaged;
use crate::{
    ids::{PartitionId, TopicId},
    replica::Delivery,
};

const VERSION: u8 = 1;
/// Changes and outputs are cut into entries of about this size.
const ENTRY_BYTES: usize = 512 << 10;

/// What closes a commit: all that the next task needs beside the stores.
#[derive(Clone, PartialEq, Message)]
pub struct Summary {
    /// The job's reset count. Progress and positions from before a reset are ignored.
    #[prost(uint32, tag = "1")]
    pub resets: u32,
    /// The job's run.
    #[prost(uint64, tag = "2")]
    pub run: u64,
    /// The task's own account of its positions, clocks and counters.
    #[prost(bytes = "bytes", tag = "3")]
    pub progress: Bytes,
    /// The first unprocessed offset of each input that has a definite place.
    #[prost(message, repeated, tag = "4")]
    pub positions: Vec<Mark>,
    /// The last sequence number given to each destination, in order of destination.
    #[prost(message, repeated, tag = "5")]
    pub sequences: Vec<Mark>,
    /// For each table input, the last tombstone that was dropped already when the task began to read it.
    #[prost(message, repeated, tag = "6")]
    pub harmless_tombstones: Vec<Mark>,
    /// The rank of the latest orders that a commit was made under. No task starts under earlier ones.
    #[prost(uint64, tag = "7")]
    pub orders: u64,
}

/// A number that belongs to a partition.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Mark {
    /// The topic's id.
    #[prost(uint64, tag = "1")]
    pub topic: u64,
    /// The partition.
    #[prost(uint32, tag = "2")]
    pub partition: u32,
    /// The number.
    #[prost(int64, tag = "3")]
    pub value: i64,
}

impl Mark {
    /// The number `value` for a partition.
    pub fn new(partition: PartitionId, value: i64) -> Self {
        Self { topic: partition.topic.0, partition: partition.index, value }
    }

    /// The partition that it belongs to.
    pub fn partition_id(&self) -> PartitionId {
        PartitionId { topic: TopicId(self.topic), index: self.partition }
    }
}

impl Summary {
    /// Reads the payload of a commit's closing entry.
    pub fn read(bytes: Bytes) -> Result<Self, Error> {
        read("a commit", bytes)
    }

    /// The payload of a commit's closing entry.
    pub fn write(&self) -> Bytes {
        write(self)
    }

    /// The lowest position in a partition, which a stage may read twice.
    pub fn position(&self, partition: PartitionId) -> Option<i64> {
        self.positions.iter().filter(|mark| mark.partition_id() == partition).map(|mark| mark.value).min()
    }

    /// Takes the next sequence number for a destination.
    pub fn next_sequence(&mut self, to: PartitionId) -> u64 {
        let place = self.sequences.binary_search_by_key(&to, Mark::partition_id).unwrap_or_else(|place| {
            self.sequences.insert(place, Mark::new(to, 0));
            place
        });
        self.sequences[place].value += 1;
        self.sequences[place].value as u64
    }
}

#[derive(Clone, PartialEq, Message)]
struct OutboxEntry {
    #[prost(message, repeated, tag = "1")]
    items: Vec<OutboxItem>,
}

#[derive(Clone, PartialEq, Message)]
struct OutboxItem {
    /// The destination, and the item's sequence number there.
    #[prost(message, required, tag = "1")]
    to: Mark,
    #[prost(bytes = "bytes", tag = "2")]
    note: Bytes,
    #[prost(bytes = "bytes", optional, tag = "3")]
    batch: Option<Bytes>,
}

/// The payloads of a commit's outbox entries.
pub fn write_outbox(outputs: &[(PartitionId, Delivery)]) -> Vec<Bytes> {
    let (mut entries, mut open, mut bytes) = (Vec::new(), OutboxEntry::default(), 0);
    for (place, (to, Delivery { sequence, note, batch })) in outputs.iter().enumerate() {
        let batch = batch.clone().map(Batch::into_bytes);
        let item = OutboxItem { to: Mark::new(*to, *sequence as i64), note: note.clone(), batch };
        bytes += item.encoded_len();
        open.items.push(item);
        if bytes >= ENTRY_BYTES || place + 1 == outputs.len() {
            entries.push(write(&std::mem::take(&mut open)));
            bytes = 0;
        }
    }
    entries
}

/// The outputs in one outbox entry.
pub fn read_outbox(payload: Bytes) -> Result<Vec<(PartitionId, Delivery)>, Error> {
    let output = |OutboxItem { to, note, batch }| {
        let batch = batch.map(Batch::from_stored).transpose();
        let batch = batch.map_err(|error| damaged(format_args!("an output: {error}")))?;
        Ok((to.partition_id(), Delivery { sequence: to.value as u64, note, batch }))
    };
    read::<OutboxEntry>("an outbox entry", payload)?.items.into_iter().map(output).collect()
}

/// Changes as records. A key is the store's id as a varint, then the row's key.
pub fn write_changes<'a>(
    changes: impl Iterator<Item = (StoreId, &'a [u8], Option<&'a [u8]>)>,
    timestamp: i64,
) -> Vec<Batch> {
    let (mut batches, mut open, mut full_key) = (Vec::new(), BatchBuilder::new(), Vec::new());
    for (store, key, value) in changes {
        full_key.clear();
        encode_varint(store.0.into(), &mut full_key);
        full_key.extend_from_slice(key);
        open.push(timestamp, Some(&full_key), value, Headers::NONE);
        if open.len() >= ENTRY_BYTES {
            batches.push(std::mem::replace(&mut open, BatchBuilder::new()).finish());
        }
    }
    batches.extend((!open.is_empty()).then(|| open.finish()));
    batches
}

/// The store and the row's key in the key of a change.
pub fn read_change_key(mut key: &[u8]) -> Result<(StoreId, &[u8]), Error> {
    let store = decode_varint(&mut key).ok().and_then(|id| id.try_into().ok());
    Ok((StoreId(store.ok_or_else(|| damaged("the key of a change"))?), key))
}

fn write(message: &impl Message) -> Bytes {
    let mut bytes = Vec::with_capacity(1 + message.encoded_len());
    bytes.push(VERSION);
    message.encode_raw(&mut bytes);
    bytes.into()
}

fn read<M: Message + Default>(what: &str, bytes: Bytes) -> Result<M, Error> {
    match bytes.first() {
        Some(&VERSION) => {
            M::decode(bytes.slice(1..)).map_err(|error| damaged(format_args!("{what}: {error}")))
        }
        Some(version) => Err(Error::new(
            ErrorCode::Refused,
            format!("{what} has format {version}, and this release reads {VERSION}; upgrade this node"),
        )),
        None => Err(damaged(format_args!("{what}: it is empty"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_outbox_is_cut_into_entries_and_read_back_in_order() {
        let mut batch = BatchBuilder::new();
        batch.push(0, None, Some(&[7; 200_000]), Headers::NONE);
        let batch = batch.finish();
        let output = |sequence| {
            let to = PartitionId { topic: TopicId(9), index: sequence as u32 % 2 };
            (
                to,
                Delivery {
                    sequence,
                    note: vec![sequence as u8].into(),
                    batch: (sequence != 4).then(|| batch.clone()),
                },
            )
        };
        let outputs: Vec<_> = (1..=8).map(output).collect();
        let entries = write_outbox(&outputs);
        assert_eq!(entries.len(), 3);
        let read: Vec<_> = entries.into_iter().flat_map(|entry| read_outbox(entry).unwrap()).collect();
        let fields = |(to, item): (PartitionId, Delivery)| (to, item.sequence, item.note, item.batch);
        assert!(read.into_iter().map(fields).eq(outputs.into_iter().map(fields)));
    }

    #[test]
    fn a_summary_of_an_unknown_format_is_refused() {
        let error = Summary::read(Bytes::from_static(&[2, 8, 1])).unwrap_err();
        assert_eq!(error.message, "a commit has format 2, and this release reads 1; upgrade this node");
    }
}
