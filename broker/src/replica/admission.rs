//! Decides what a proposal appends, given the state at the very end of the leader's log.

use bytes::Bytes;
use logmill_proto::v1::{Error, ErrorCode};
use logmill_record::Batch;

use super::{Delivery, DeliveryOrigin, EntryKind, PartitionState, Proposal, Sender, entry::number_origin};
use crate::planted::{self, Bug};

/// Storage takes origins of up to 64 KiB.
const MAX_NOTE_BYTES: usize = 60 << 10;

/// An entry that has no place in the log yet.
pub(super) struct Draft {
    pub kind: EntryKind,
    pub origin: Bytes,
    pub payload: Bytes,
    pub offset_count: u32,
}

impl Draft {
    pub fn opaque(kind: EntryKind, origin: Bytes, payload: Bytes) -> Self {
        Self { kind, origin, payload, offset_count: 0 }
    }

    fn batch(kind: EntryKind, origin: Bytes, batch: Batch) -> Self {
        Self { kind, origin, offset_count: batch.offset_count(), payload: batch.into_bytes() }
    }
}

/// The entries for an accepted proposal, none for a repeat, and the offset to answer with.
pub(super) fn admit(tip: &PartitionState, proposal: Proposal, now: i64) -> Result<(Vec<Draft>, i64), Error> {
    let drafts = match proposal {
        Proposal::Produce { batch, any_first_sequence, transaction_checked_at } => {
            if batch.producer_id() >= 0 && !planted::is_on(Bug::NoProducerDeduplication) {
                if let Some(original) = tip.producers.original_offset(&batch) {
                    return Ok((Vec::new(), original));
                }
                tip.producers.check_sequence(&batch, any_first_sequence)?;
                if !planted::is_on(Bug::WriteAfterMarker) {
                    tip.producers.check_transaction(&batch, transaction_checked_at)?;
                }
            }
            vec![Draft::batch(EntryKind::Records, Bytes::new(), batch)]
        }
        Proposal::Append { batch, term, offset } => {
            term.map_or(Ok(()), |term| check_term(tip, term))?;
            if offset.is_some_and(|offset| offset != tip.end_offset) {
                return Err(Error::new(ErrorCode::OutOfOrderSequence, "another write came first"));
            }
            vec![Draft::batch(EntryKind::Records, Bytes::new(), batch)]
        }
        Proposal::Marker(marker)
            if tip.producers.has_marker(marker.producer_id, marker.serial)
                && !planted::is_on(Bug::NoMarkerDeduplication) =>
        {
            Vec::new()
        }
        Proposal::Marker(marker) => {
            let (id, epoch) = (marker.producer_id, marker.producer_epoch);
            let batch = Batch::marker(id, epoch, marker.commit, marker.coordinator_epoch, now);
            vec![Draft::batch(EntryKind::Marker, number_origin(marker.serial), batch)]
        }
        Proposal::Deliver { sender, deliveries } => admit_deliveries(tip, sender, deliveries)?,
        Proposal::Commit(commit) => {
            if !planted::is_on(Bug::NoTermFencing) {
                check_term(tip, commit.term)?;
            }
            let changes = commit.changes.into_iter();
            let outbox = commit.outbox.into_iter();
            changes
                .map(|batch| Draft::batch(EntryKind::Changes, Bytes::new(), batch))
                .chain(outbox.map(|item| Draft::opaque(EntryKind::Outbox, Bytes::new(), item)))
                .chain([Draft::opaque(
                    EntryKind::Commit,
                    number_origin(commit.delivered_through),
                    commit.summary,
                )])
                .collect()
        }
        Proposal::Trim { before_offset } if before_offset <= tip.start_offset => {
            return Ok((Vec::new(), tip.start_offset));
        }
        Proposal::Trim { before_offset } if before_offset > tip.end_offset => {
            let end = tip.end_offset;
            let message =
                format!("offset {before_offset} is past the end of the partition; give {end} or less");
            return Err(Error::new(ErrorCode::OffsetOutOfRange, message));
        }
        Proposal::Trim { before_offset } => {
            let trim = Draft::opaque(EntryKind::Trim, number_origin(before_offset as u64), Bytes::new());
            return Ok((vec![trim], before_offset));
        }
        Proposal::ForgetJob(job) => {
            vec![Draft::opaque(EntryKind::ForgetJob, number_origin(job.0), Bytes::new())]
        }
    };
    Ok((drafts, tip.end_offset))
}

fn check_term(tip: &PartitionState, term: u64) -> Result<(), Error> {
    if term == tip.term {
        return Ok(());
    }
    let message = format!("the write is from term {term}, and the partition is in term {}", tip.term);
    Err(Error::new(ErrorCode::NotLeader, message))
}

fn admit_deliveries(
    tip: &PartitionState,
    sender: Sender,
    deliveries: Vec<Delivery>,
) -> Result<Vec<Draft>, Error> {
    // A job that a recovery broke is reset without waiting for its tasks, so one may still be sending.
    if tip.is_superseded(sender) {
        let message = "the job has written here since a reset that this task predates; if that lasts, run \
                       `logmill job reset --clear-state`";
        return Err(Error::new(ErrorCode::Refused, message));
    }
    let mut next = tip.delivered(sender) + 1;
    let mut drafts = Vec::new();
    for Delivery { sequence, note, batch } in deliveries {
        if sequence < next && !planted::is_on(Bug::NoDeliveryDeduplication) {
            continue;
        }
        if sequence > next {
            let message = format!("delivery {sequence} came before delivery {next}; send that one first");
            return Err(Error::new(ErrorCode::OutOfOrderSequence, message));
        }
        if note.len() > MAX_NOTE_BYTES {
            let message =
                format!("a delivery's note has {} bytes, over the limit of {MAX_NOTE_BYTES}", note.len());
            return Err(Error::new(ErrorCode::InvalidArgument, message));
        }
        next = sequence + 1;
        let origin = DeliveryOrigin { sender, sequence, note }.encode();
        drafts.push(match batch {
            Some(batch) => Draft::batch(EntryKind::Delivery, origin, batch),
            None => Draft::opaque(EntryKind::Delivery, origin, Bytes::new()),
        });
    }
    Ok(drafts)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::JobId;

    #[test]
    fn no_delivery_from_before_a_reset_follows_one_from_after_it() {
        let sender = |job, epoch, partition| Sender { job: JobId(job), epoch, stage: 0, partition };
        let mut tip = PartitionState::default();
        for sender in [sender(1, 0, 0), sender(2, 0, 0), sender(2, 1, 1), sender(3, 5, 0)] {
            tip.mark_delivered(DeliveryOrigin { sender, sequence: 1, note: Bytes::new() });
        }
        let admit = |sender| {
            let next = Delivery { sequence: tip.delivered(sender) + 1, note: Bytes::new(), batch: None };
            admit_deliveries(&tip, sender, vec![next])
                .map(|drafts| drafts.len())
                .map_err(|error| error.code())
        };
        assert_eq!(admit(sender(2, 0, 0)), Err(ErrorCode::Refused));
        for current in [sender(1, 0, 0), sender(2, 1, 0), sender(2, 1, 1), sender(2, 2, 0), sender(4, 0, 0)] {
            assert_eq!(admit(current), Ok(1), "{current:?}");
        }
    }
}
