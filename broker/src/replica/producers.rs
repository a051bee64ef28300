//! What a partition remembers of idempotent and transactional producers.

use std::collections::BTreeMap;

use logmill_proto::v1::{Error, ErrorCode};
use logmill_record::Batch;
use logmill_storage::EntryHeader;

/// Kafka's clients have at most this many batches in flight to a partition.
const REMEMBERED_BATCHES: usize = 5;
const FORGET_AFTER_MS: i64 = 24 * 60 * 60 * 1000;
const SWEEP_EVERY_MS: i64 = 10 * 60 * 1000;
/// Beyond this, the producers that wrote longest ago are forgotten early.
const MAX_PRODUCERS: usize = 100_000;

/// The producers that wrote lately, and their transactions.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Producers {
    #[prost(btree_map = "int64, message", tag = "1")]
    by_id: BTreeMap<i64, Producer>,
    /// The index of each open transaction's first entry, by its first offset.
    #[prost(btree_map = "int64, uint64", tag = "2")]
    open: BTreeMap<i64, u64>,
    /// In the order of their markers.
    #[prost(message, repeated, tag = "3")]
    aborted: Vec<AbortedTransaction>,
    #[prost(int64, tag = "4")]
    swept_at: i64,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Producer {
    #[prost(int32, tag = "1")]
    epoch: i32,
    #[prost(message, repeated, tag = "2")]
    recent: Vec<RecentBatch>,
    #[prost(int64, tag = "3")]
    written_at: i64,
    #[prost(int64, optional, tag = "4")]
    open_since_offset: Option<i64>,
    #[prost(uint64, tag = "5")]
    marker_index: u64,
    #[prost(uint64, tag = "6")]
    marker_serial: u64,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
struct RecentBatch {
    #[prost(int32, tag = "1")]
    base_sequence: i32,
    #[prost(int32, tag = "2")]
    last_sequence: i32,
    #[prost(int64, tag = "3")]
    base_offset: i64,
}

/// The span of an aborted transaction within one partition.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
#[non_exhaustive]
pub struct AbortedTransaction {
    /// Whose it was.
    #[prost(int64, tag = "1")]
    pub producer_id: i64,
    /// The offset of its first record.
    #[prost(int64, tag = "2")]
    pub first_offset: i64,
    /// The offset of its marker.
    #[prost(int64, tag = "3")]
    pub marker_offset: i64,
    /// The oldest open offset after the marker. Nothing that is aborted later began before it.
    #[prost(int64, tag = "4")]
    stable_offset: i64,
}

impl AbortedTransaction {
    /// Whether the batch holds records of this transaction.
    pub fn covers(&self, batch: &Batch) -> bool {
        batch.is_transactional()
            && batch.producer_id() == self.producer_id
            && (self.first_offset..self.marker_offset).contains(&batch.base_offset())
    }
}

impl Producers {
    /// The first offset and index of the oldest open transaction.
    pub fn oldest_open(&self) -> Option<(i64, u64)> {
        self.open.first_key_value().map(|(offset, index)| (*offset, *index))
    }

    /// Whether the producer has a transaction open here, in this epoch.
    pub fn in_transaction(&self, producer_id: i64, epoch: i16) -> bool {
        let producer = self.by_id.get(&producer_id);
        producer.is_some_and(|known| known.epoch == i32::from(epoch) && known.open_since_offset.is_some())
    }

    /// The id and epoch of each producer with an open transaction, and the serial of its last marker.
    pub fn open_transactions(&self) -> impl Iterator<Item = (i64, i32, u64)> {
        let open = self.by_id.iter().filter(|(_, producer)| producer.open_since_offset.is_some());
        open.map(|(id, producer)| (*id, producer.epoch, producer.marker_serial))
    }

    /// The aborted transactions that overlap the offsets from `from` up to `to`.
    pub fn aborted_between(&self, from: i64, to: i64) -> Vec<AbortedTransaction> {
        let first = self.aborted.partition_point(|aborted| aborted.marker_offset < from);
        let mut found = Vec::new();
        for aborted in &self.aborted[first..] {
            if aborted.first_offset < to {
                found.push(*aborted);
            }
            if aborted.stable_offset >= to {
                break;
            }
        }
        found
    }

    /// The offset that this same batch was given before.
    pub(super) fn original_offset(&self, batch: &Batch) -> Option<i64> {
        let producer = self.by_id.get(&batch.producer_id())?;
        let same = |recent: &&RecentBatch| {
            (recent.base_sequence, recent.last_sequence) == (batch.base_sequence(), batch.last_sequence())
        };
        let recent = producer.recent.iter().find(same)?;
        (producer.epoch == i32::from(batch.producer_epoch())).then_some(recent.base_offset)
    }

    /// Checks that the batch is its producer's next.
    pub(super) fn check_sequence(&self, batch: &Batch, any_first_sequence: bool) -> Result<(), Error> {
        let (id, epoch) = (batch.producer_id(), i32::from(batch.producer_epoch()));
        let expected = match self.by_id.get(&id) {
            Some(producer) if epoch < producer.epoch => {
                let message = format!(
                    "producer {id} is at epoch {}, and this batch is from epoch {epoch}: \
                     a newer instance replaced it, or its transaction timed out",
                    producer.epoch
                );
                return Err(Error::new(ErrorCode::ProducerFenced, message));
            }
            Some(producer) if epoch > producer.epoch => 0,
            Some(Producer { recent, .. }) if !recent.is_empty() => {
                recent[recent.len() - 1].last_sequence.checked_add(1).unwrap_or(0)
            }
            _ if any_first_sequence => return Ok(()),
            _ => 0,
        };
        if batch.base_sequence() == expected {
            return Ok(());
        }
        let message = format!(
            "producer {id} sent sequence {} where {expected} is next; send the earlier batches first",
            batch.base_sequence()
        );
        Err(Error::new(ErrorCode::OutOfOrderSequence, message))
    }

    /// Checks that the batch cannot open a transaction that nobody will end, nor slip out of an open one.
    pub(super) fn check_transaction(&self, batch: &Batch, checked_at: Option<u64>) -> Result<(), Error> {
        let id = batch.producer_id();
        let producer = self.by_id.get(&id);
        let open = producer.is_some_and(|producer| producer.open_since_offset.is_some());
        let last_marker = producer.map_or(0, |producer| producer.marker_index);
        let (code, problem) = match (batch.is_transactional(), open) {
            (false, false) => return Ok(()),
            (false, true) => (ErrorCode::InvalidTransactionState, "must end its open transaction first"),
            (true, true) if self.in_transaction(id, batch.producer_epoch()) => return Ok(()),
            (true, false) if checked_at.is_some_and(|index| index >= last_marker) => return Ok(()),
            (true, _) => (ErrorCode::ConcurrentTransactions, "has a transaction that just ended here; retry"),
        };
        Err(Error::new(code, format!("producer {id} {problem}")))
    }

    pub(super) fn has_marker(&self, producer_id: i64, serial: u64) -> bool {
        self.by_id.get(&producer_id).is_some_and(|producer| producer.marker_serial >= serial)
    }

    pub(super) fn apply_batch(&mut self, header: &EntryHeader, batch: &Batch) {
        self.sweep(header.append_time);
        let producer = touch(&mut self.by_id, header, batch);
        if producer.recent.len() == REMEMBERED_BATCHES {
            producer.recent.remove(0);
        }
        producer.recent.push(RecentBatch {
            base_sequence: batch.base_sequence(),
            last_sequence: batch.last_sequence(),
            base_offset: header.base_offset,
        });
        if batch.is_transactional() && producer.open_since_offset.is_none() {
            producer.open_since_offset = Some(header.base_offset);
            self.open.insert(header.base_offset, header.index);
        }
    }

    pub(super) fn apply_marker(&mut self, header: &EntryHeader, marker: &Batch, serial: u64) {
        self.sweep(header.append_time);
        let producer = touch(&mut self.by_id, header, marker);
        producer.marker_index = header.index;
        producer.marker_serial = serial;
        let Some(first_offset) = producer.open_since_offset.take() else { return };
        self.open.remove(&first_offset);
        if marker.marker_commits() == Some(false) {
            self.aborted.push(AbortedTransaction {
                producer_id: marker.producer_id(),
                first_offset,
                marker_offset: header.base_offset,
                stable_offset: self.oldest_open().map_or(header.base_offset + 1, |(offset, _)| offset),
            });
        }
    }

    /// Forgets aborted transactions whose records are all gone.
    pub(super) fn forget_aborted_before(&mut self, offset: i64) {
        let gone = self.aborted.partition_point(|aborted| aborted.marker_offset < offset);
        self.aborted.drain(..gone);
    }

    fn sweep(&mut self, now: i64) {
        let crowded = self.by_id.len() >= MAX_PRODUCERS;
        if !crowded && now.saturating_sub(self.swept_at) < SWEEP_EVERY_MS {
            return;
        }
        self.swept_at = now;
        let mut horizon = now.saturating_sub(FORGET_AFTER_MS);
        if crowded {
            let mut times: Vec<i64> = self.by_id.values().map(|producer| producer.written_at).collect();
            horizon = horizon.max(*times.select_nth_unstable(MAX_PRODUCERS / 4).1);
        }
        self.by_id
            .retain(|_, producer| producer.written_at > horizon || producer.open_since_offset.is_some());
    }
}

fn touch<'a>(
    by_id: &'a mut BTreeMap<i64, Producer>,
    header: &EntryHeader,
    batch: &Batch,
) -> &'a mut Producer {
    let producer = by_id.entry(batch.producer_id()).or_default();
    let epoch = i32::from(batch.producer_epoch());
    if epoch > producer.epoch {
        producer.epoch = epoch;
        producer.recent.clear();
    }
    producer.written_at = header.append_time;
    producer
}

#[cfg(test)]
mod tests {
    use logmill_record::{BatchBuilder, Headers, ProducerStamp};

    use super::*;

    #[test]
    fn beyond_100_000_producers_the_oldest_are_forgotten_unless_in_a_transaction() {
        let write = |producers: &mut Producers, id: i64| {
            let stamp = ProducerStamp { id, epoch: 0, base_sequence: 0, transactional: id == 0 };
            let mut batch = BatchBuilder::new().producer(stamp);
            batch.push(0, None, None, Headers::NONE);
            let header = EntryHeader { base_offset: id, append_time: id, ..EntryHeader::default() };
            producers.apply_batch(&header, &batch.finish());
        };
        let mut producers = Producers::default();
        (0..100_000).for_each(|id| write(&mut producers, id));
        assert_eq!(producers.by_id.len(), 100_000);
        write(&mut producers, 100_000);
        let remembered = [0, 1, 99_999, 100_000].map(|id| producers.by_id.contains_key(&id));
        assert_eq!(remembered, [true, false, true, true]);
    }
}
