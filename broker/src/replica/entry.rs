//! What the broker puts into a log entry's kind, origin and payload, and how an entry travels through Raft.

use bytes::{Buf, BufMut, Bytes};
use logmill_storage::{Entry, EntryHeader};
use raft::eraftpb::{self, EntryType};

use super::Sender;
use crate::ids::JobId;

/// What an entry is. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum EntryKind {
    /// A new leader's first entry.
    NewTerm = 0,
    /// The group's members from here on.
    Membership = 1,
    /// A batch from a client or a coordinator.
    Records = 2,
    /// A transaction marker. The origin is its serial.
    Marker = 3,
    /// A task's output, with or without a batch. The origin is a [`DeliveryOrigin`].
    Delivery = 4,
    /// A batch of state changes, which counts once a `Commit` follows in the same term.
    Changes = 5,
    /// A task's output that waits for delivery, which counts on the same condition.
    Outbox = 6,
    /// Closes a task's commit. The origin is the delivered-through index, the payload the summary.
    Commit = 7,
    /// The origin is the new start offset.
    Trim = 8,
    /// The origin is the id of a deleted job.
    ForgetJob = 9,
}

impl EntryKind {
    /// The entry's kind, or `None` for one from a newer release.
    pub fn of(entry: &Entry) -> Option<Self> {
        use EntryKind::*;
        [NewTerm, Membership, Records, Marker, Delivery, Changes, Outbox, Commit, Trim, ForgetJob]
            .get(usize::from(entry.header.kind))
            .copied()
    }
}

/// Who delivered an entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeliveryOrigin {
    /// The task.
    pub sender: Sender,
    /// The delivery's number among that task's to this partition.
    pub sequence: u64,
    /// The task's note to its readers.
    pub note: Bytes,
}

impl DeliveryOrigin {
    /// The origin of a `Delivery` entry, or `None` for any other.
    pub fn of(entry: &Entry) -> Option<Self> {
        if EntryKind::of(entry) != Some(EntryKind::Delivery) {
            return None;
        }
        let mut bytes = entry.origin.clone();
        let sender = Sender {
            job: JobId(bytes.try_get_u64_le().ok()?),
            epoch: bytes.try_get_u32_le().ok()?,
            stage: bytes.try_get_u32_le().ok()?,
            partition: bytes.try_get_u32_le().ok()?,
        };
        Some(Self { sender, sequence: bytes.try_get_u64_le().ok()?, note: bytes })
    }

    pub(super) fn encode(&self) -> Bytes {
        let mut bytes = Vec::with_capacity(28 + self.note.len());
        bytes.put_u64_le(self.sender.job.0);
        bytes.put_u32_le(self.sender.epoch);
        bytes.put_u32_le(self.sender.stage);
        bytes.put_u32_le(self.sender.partition);
        bytes.put_u64_le(self.sequence);
        bytes.put_slice(&self.note);
        bytes.into()
    }
}

/// An origin that is one number.
pub(super) fn number_origin(number: u64) -> Bytes {
    Bytes::copy_from_slice(&number.to_le_bytes())
}

pub(super) fn origin_number(entry: &Entry) -> Option<u64> {
    entry.origin.first_chunk().copied().map(u64::from_le_bytes)
}

/// Raft carries the payload as its data, uncopied, and the rest of the header as its context.
pub(crate) fn to_raft(entry: &Entry) -> eraftpb::Entry {
    let header = &entry.header;
    let mut context = Vec::with_capacity(22 + entry.origin.len());
    context.put_u8(header.kind);
    context.put_u8(header.flags);
    context.put_i64_le(header.base_offset);
    context.put_u32_le(header.offset_count);
    context.put_i64_le(header.append_time);
    context.put_slice(&entry.origin);
    eraftpb::Entry {
        entry_type: raft_entry_type(&context),
        index: header.index,
        term: header.term,
        data: entry.payload.clone(),
        context: context.into(),
        ..Default::default()
    }
}

/// Raft must recognise membership changes, because it does not campaign while one is unapplied.
pub(crate) fn raft_entry_type(context: &[u8]) -> EntryType {
    if context.first() == Some(&(EntryKind::Membership as u8)) {
        EntryType::EntryConfChange
    } else {
        EntryType::EntryNormal
    }
}

/// Raft makes a new leader's first entry itself, without a context, so that one takes the given values.
pub(crate) fn from_raft(entry: &eraftpb::Entry, next_offset: i64, now: i64) -> Option<Entry> {
    let mut header = EntryHeader {
        index: entry.index,
        term: entry.term,
        kind: EntryKind::NewTerm as u8,
        flags: 0,
        base_offset: next_offset,
        offset_count: 0,
        append_time: now,
    };
    let mut context = entry.context.clone();
    if !context.is_empty() {
        header.kind = context.try_get_u8().ok()?;
        header.flags = context.try_get_u8().ok()?;
        header.base_offset = context.try_get_i64_le().ok()?;
        header.offset_count = context.try_get_u32_le().ok()?;
        header.append_time = context.try_get_i64_le().ok()?;
    }
    Some(Entry { header, origin: context, payload: entry.data.clone() })
}
