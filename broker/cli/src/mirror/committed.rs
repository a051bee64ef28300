//! Picking the committed batches out of what a fetch returned.

use std::collections::HashSet;

use bytes::Bytes;
use logmill_kafka::protocol::AbortedTransaction;
use logmill_record::Batch;

/// The base offset and the length come before the bytes that the length counts.
const PREFIX_BYTES: usize = 12;
const MAGIC_POSITION: usize = 16;

/// The committed batches that reach `from` or beyond, and the offset to fetch next.
pub(super) fn batches(
    mut records: Bytes,
    mut aborted: Vec<AbortedTransaction>,
    from: i64,
) -> Result<(Vec<Batch>, i64), String> {
    aborted.sort_by_key(|transaction| transaction.first_offset);
    let mut aborted = aborted.into_iter().peekable();
    let mut aborting = HashSet::new();
    let (mut committed, mut next) = (Vec::new(), from);
    while let Some(bytes) = whole_batch(&mut records) {
        if bytes.get(MAGIC_POSITION).is_some_and(|magic| *magic < 2) {
            return Err(format!(
                "offset {next} is in a format from before Kafka 0.11; rewrite the topic in Kafka first"
            ));
        }
        let batch = Batch::from_stored(bytes)
            .and_then(|batch| batch.verify_checksum().map(|()| batch))
            .map_err(|cause| format!("the batch at offset {next} is damaged: {cause}"))?;
        while let Some(begun) = aborted.next_if(|transaction| transaction.first_offset <= batch.last_offset())
        {
            aborting.insert(begun.producer_id);
        }
        let is_new = batch.last_offset() >= next;
        next = next.max(batch.last_offset().saturating_add(1));
        if batch.is_control() {
            if batch.marker_commits() == Some(false) {
                aborting.remove(&batch.producer_id());
            }
        } else if is_new && !(batch.is_transactional() && aborting.contains(&batch.producer_id())) {
            committed.push(batch);
        }
    }
    Ok((committed, next))
}

/// Kafka cuts the last batch short where it meets the size limit.
fn whole_batch(records: &mut Bytes) -> Option<Bytes> {
    let length = u32::from_be_bytes(*records.get(..PREFIX_BYTES)?.last_chunk()?) as usize;
    (records.len() - PREFIX_BYTES >= length).then(|| records.split_to(PREFIX_BYTES + length))
}

#[cfg(test)]
mod tests {
    use logmill_record::{BatchBuilder, Headers, ProducerStamp};

    use super::*;

    fn data(offset: i64, producer: i64) -> Batch {
        let stamp = ProducerStamp { id: producer, epoch: 0, base_sequence: 0, transactional: true };
        let mut builder = BatchBuilder::new().producer(stamp);
        builder.push(1, None, Some(b"v"), Headers::NONE);
        builder.finish().with_base_offset(offset, 0)
    }

    fn marker(offset: i64, producer: i64, commit: bool) -> Batch {
        Batch::marker(producer, 0, commit, 0, 1).with_base_offset(offset, 0)
    }

    fn joined(batches: &[Batch]) -> Vec<u8> {
        batches.iter().flat_map(|batch| batch.bytes().to_vec()).collect()
    }

    #[test]
    fn aborted_batches_markers_and_a_cut_tail_are_left_out() {
        let log = [
            data(3, 7),
            data(4, 8),
            marker(5, 7, false),
            data(6, 7),
            marker(7, 7, true),
            data(8, 7),
            marker(9, 7, false),
            data(10, 8),
        ];
        let mut bytes = joined(&log);
        bytes.pop();
        let aborted = [8, 1].map(|first_offset| AbortedTransaction { producer_id: 7, first_offset });
        let (committed, next) = batches(bytes.into(), aborted.into(), 3).unwrap();
        assert_eq!(committed.iter().map(Batch::base_offset).collect::<Vec<_>>(), [4, 6]);
        assert_eq!(next, 10);
    }

    #[test]
    fn damage_and_old_formats_are_named_with_their_offset() {
        let error = |position: usize, byte| {
            let mut second = joined(&[data(1, 7)]);
            second[position] = byte;
            batches([joined(&[data(0, 7)]), second].concat().into(), Vec::new(), 0).unwrap_err()
        };
        assert!(error(62, 9).starts_with("the batch at offset 1 is damaged"));
        assert!(error(MAGIC_POSITION, 1).starts_with("offset 1 is in a format from before Kafka 0.11"));
    }
}
