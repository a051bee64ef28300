//! Converts between the cores' types and the peer protocol's messages. Payloads are never copied here.

use bytes::Bytes;
use logmill_proto::v1::Error;
use logmill_record::{Batch, Limits};
use raft::eraftpb::{self, MessageType};

use super::proto::{self, propose_request::Proposal as Wire};
use crate::{
    error::invalid,
    ids::{JobId, PartitionId, ReplicaId, TopicId},
    replica::{self, Claim, Delivery, Marker, Membership, Message, PartitionState, Proposal, Sender},
};

/// The message types that travel, at the position of their number on the wire.
const KINDS: [MessageType; 10] = [
    MessageType::MsgAppend,
    MessageType::MsgAppendResponse,
    MessageType::MsgHeartbeat,
    MessageType::MsgHeartbeatResponse,
    MessageType::MsgRequestPreVote,
    MessageType::MsgRequestPreVoteResponse,
    MessageType::MsgRequestVote,
    MessageType::MsgRequestVoteResponse,
    MessageType::MsgTimeoutNow,
    MessageType::MsgSnapshot,
];

pub(super) fn encode_message(Message { mut raft, quiet, unready }: Message) -> proto::RaftMessage {
    let entry = |entry: eraftpb::Entry| proto::RaftEntry {
        term: entry.term,
        header: entry.context,
        payload: entry.data,
    };
    proto::RaftMessage {
        kind: KINDS.iter().position(|kind| *kind == raft.msg_type).map_or(-1, |kind| kind as i32),
        from: raft.from,
        to: raft.to,
        term: raft.term,
        log_term: raft.log_term,
        index: raft.index,
        commit: raft.commit,
        commit_term: raft.commit_term,
        reject: raft.reject,
        reject_hint: raft.reject_hint,
        entries: raft.take_entries().into_iter().map(entry).collect(),
        state: raft.snapshot.take().map(|snapshot| snapshot.data).unwrap_or_default(),
        context: raft.context,
        quiet,
        unready,
    }
}

pub(super) fn decode_message(wire: proto::RaftMessage) -> Option<Message> {
    wire.index.checked_add(wire.entries.len() as u64 + 1)?;
    let entry = |(entry, index): (proto::RaftEntry, u64)| eraftpb::Entry {
        entry_type: replica::raft_entry_type(&entry.header),
        index,
        term: entry.term,
        context: entry.header,
        data: entry.payload,
        ..Default::default()
    };
    let mut raft = eraftpb::Message {
        msg_type: *KINDS.get(usize::try_from(wire.kind).ok()?)?,
        from: wire.from,
        to: wire.to,
        term: wire.term,
        log_term: wire.log_term,
        index: wire.index,
        commit: wire.commit,
        commit_term: wire.commit_term,
        reject: wire.reject,
        reject_hint: wire.reject_hint,
        context: wire.context,
        entries: wire.entries.into_iter().zip(wire.index + 1..).map(entry).collect(),
        ..Default::default()
    };
    if raft.msg_type == MessageType::MsgSnapshot {
        raft.set_snapshot(PartitionState::from_checkpoint(&wire.state).ok()?.raft_snapshot());
    }
    Some(Message { raft, quiet: wire.quiet, unready: wire.unready })
}

pub(super) fn encode_claim(partition: PartitionId, claim: Option<&Claim>) -> proto::ClaimUpdate {
    let withdrawn =
        proto::ClaimUpdate { topic: partition.topic.0, index: partition.index, ..Default::default() };
    let Some(Claim { term, membership, in_sync }) = claim else { return withdrawn };
    let Membership { voters, learners, epoch, removing } = membership.clone();
    let in_sync = in_sync.iter().map(|id| id.0).collect();
    proto::ClaimUpdate { term: *term, voters, learners, epoch, removing, in_sync, ..withdrawn }
}

pub(super) fn decode_claim(update: proto::ClaimUpdate) -> (PartitionId, Option<Claim>) {
    let proto::ClaimUpdate { topic, index, term, voters, learners, in_sync, epoch, removing } = update;
    let in_sync = in_sync.into_iter().map(ReplicaId).collect();
    let claim = Claim { term, membership: Membership { voters, learners, epoch, removing }, in_sync };
    (PartitionId { topic: TopicId(topic), index }, (term != 0).then_some(claim))
}

/// Clients' batches and tasks' commits are only ever proposed on the leader's own node.
pub(super) fn encode_proposal(proposal: Proposal) -> Result<Wire, Error> {
    Ok(match proposal {
        Proposal::Append { batch, term, offset } => {
            Wire::Append(proto::AppendProposal { batch: batch.into_bytes(), term, offset })
        }
        Proposal::Marker(Marker { producer_id, producer_epoch, commit, coordinator_epoch, serial }) => {
            let producer_epoch = producer_epoch.into();
            Wire::Marker(proto::MarkerProposal {
                producer_id,
                producer_epoch,
                commit,
                coordinator_epoch,
                serial,
            })
        }
        Proposal::Deliver { sender: Sender { job, epoch, stage, partition }, deliveries } => {
            let item = |Delivery { sequence, note, batch }| proto::DeliveryItem {
                sequence,
                note,
                batch: batch.map(Batch::into_bytes),
            };
            let deliveries = deliveries.into_iter().map(item).collect();
            Wire::Deliver(proto::DeliverProposal { job: job.0, epoch, stage, partition, deliveries })
        }
        Proposal::Trim { before_offset } => Wire::Trim(before_offset),
        Proposal::Produce { .. } | Proposal::Commit(_) | Proposal::ForgetJob(_) => {
            return Err(replica::not_leader());
        }
    })
}

pub(super) fn decode_proposal(wire: Wire) -> Result<Proposal, Error> {
    Ok(match wire {
        Wire::Append(proto::AppendProposal { batch, term, offset }) => {
            Proposal::Append { batch: checked(batch)?, term, offset }
        }
        Wire::Marker(proto::MarkerProposal {
            producer_id,
            producer_epoch,
            commit,
            coordinator_epoch,
            serial,
        }) => {
            let producer_epoch =
                producer_epoch.try_into().map_err(|_| invalid("a producer's epoch is out of range"))?;
            Proposal::Marker(Marker { producer_id, producer_epoch, commit, coordinator_epoch, serial })
        }
        Wire::Deliver(proto::DeliverProposal { job, epoch, stage, partition, deliveries }) => {
            let item = |proto::DeliveryItem { sequence, note, batch }| {
                Ok(Delivery { sequence, note, batch: batch.map(checked).transpose()? })
            };
            let deliveries = deliveries.into_iter().map(item).collect::<Result<_, Error>>()?;
            Proposal::Deliver { sender: Sender { job: JobId(job), epoch, stage, partition }, deliveries }
        }
        Wire::Trim(before_offset) => Proposal::Trim { before_offset },
    })
}

/// Another node built this batch, so only the way here could have harmed it.
fn checked(bytes: Bytes) -> Result<Batch, Error> {
    let batch = Batch::from_stored(bytes).and_then(|batch| batch.verify_checksum().map(|()| batch));
    let batch = batch.map_err(|error| crate::error::unavailable(error.to_string()))?;
    let plausible =
        batch.offset_count() > 0 && batch.bytes().len() <= Limits::default().max_decompressed_bytes;
    plausible.then_some(batch).ok_or_else(|| invalid("a batch from another node is empty or oversized"))
}
