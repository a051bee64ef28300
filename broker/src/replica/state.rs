//! A partition's state: everything that is a function of its log, and outlives the entries behind it.
//!
//! Every replica applies committed entries to its own copy. The leader keeps a second copy that also has
//! the uncommitted ones, and checks proposals against that. A checkpoint is a version byte and this
//! struct in protobuf, so the tags are a stored format.

use bytes::Bytes;
use logmill_record::Batch;
use logmill_storage::{Checkpoint, Entry};
use prost::Message;

use super::{
    DeliveryOrigin, EntryKind, Failure, Producers, Sender, entry::origin_number, membership::Membership,
};
use crate::{
    ids::{JobId, ReplicaId},
    planted::{self, Bug},
};

const CHECKPOINT_VERSION: u8 = 1;

/// The state of a partition after some entry.
#[derive(Clone, PartialEq, Message)]
pub struct PartitionState {
    /// The index of that entry.
    #[prost(uint64, tag = "1")]
    pub index: u64,
    /// Its term.
    #[prost(uint64, tag = "2")]
    pub term: u64,
    /// The first offset that readers may ask for.
    #[prost(int64, tag = "3")]
    pub start_offset: i64,
    /// The offset of the next record.
    #[prost(int64, tag = "4")]
    pub end_offset: i64,
    /// The group's members.
    #[prost(message, required, tag = "5")]
    pub membership: Membership,
    /// Producers and their transactions.
    #[prost(message, required, tag = "6")]
    pub producers: Producers,
    /// In a changelog, the task's latest commit.
    #[prost(message, optional, tag = "7")]
    pub last_commit: Option<LastCommit>,
    /// Where each term began, oldest first. Terms without records are left out, except the latest.
    #[prost(message, repeated, tag = "8")]
    epochs: Vec<Position>,
    /// In order of sender.
    #[prost(message, repeated, tag = "9")]
    marks: Vec<DeliveryMark>,
    /// The start of a task's commit that is not closed yet.
    #[prost(message, optional, tag = "10")]
    open_run: Option<OpenRun>,
    /// Commits that a new term cut short, oldest first.
    #[prost(message, repeated, tag = "11")]
    void_runs: Vec<VoidRun>,
}

/// The latest commit in a changelog.
#[derive(Clone, PartialEq, Message)]
pub struct LastCommit {
    /// The index of its closing entry.
    #[prost(uint64, tag = "1")]
    pub index: u64,
    /// The task's positions and sequences.
    #[prost(bytes = "bytes", tag = "2")]
    pub summary: Bytes,
    /// Outbox entries up to this index have been delivered.
    #[prost(uint64, tag = "3")]
    pub delivered_through: u64,
    /// The index of the last outbox entry of this commit or any before it, or 0.
    #[prost(uint64, tag = "4")]
    pub last_outbox_index: u64,
}

#[derive(Clone, Copy, PartialEq, Message)]
struct Position {
    #[prost(uint64, tag = "1")]
    term: u64,
    #[prost(int64, tag = "2")]
    offset: i64,
}

#[derive(Clone, Copy, PartialEq, Message)]
struct DeliveryMark {
    #[prost(uint64, tag = "1")]
    job: u64,
    #[prost(uint32, tag = "2")]
    epoch: u32,
    #[prost(uint32, tag = "3")]
    stage: u32,
    #[prost(uint32, tag = "4")]
    partition: u32,
    #[prost(uint64, tag = "5")]
    sequence: u64,
}

#[derive(Clone, Copy, PartialEq, Message)]
struct OpenRun {
    #[prost(uint64, tag = "1")]
    first_index: u64,
    #[prost(int64, tag = "2")]
    first_offset: i64,
    #[prost(uint64, tag = "3")]
    last_outbox_index: u64,
}

#[derive(Clone, Copy, PartialEq, Message)]
struct VoidRun {
    #[prost(uint64, tag = "1")]
    first_index: u64,
    #[prost(uint64, tag = "2")]
    last_index: u64,
}

impl PartitionState {
    /// The state that a new replica starts from.
    ///
    /// Founders start after an entry 1 that never existed. So any other replica, which starts before it,
    /// needs a snapshot, and learns the membership from that.
    pub fn initial(id: ReplicaId, founders: &[ReplicaId]) -> Self {
        if !founders.contains(&id) {
            return Self::default();
        }
        Self { index: 1, term: 1, membership: Membership::founding(founders), ..Self::default() }
    }

    /// The state as storage keeps it.
    pub fn checkpoint(&self) -> Checkpoint {
        let mut data = vec![CHECKPOINT_VERSION];
        data.extend(self.encode_to_vec());
        Checkpoint { index: self.index, term: self.term, data: data.into() }
    }

    pub(crate) fn raft_snapshot(&self) -> raft::eraftpb::Snapshot {
        let mut snapshot = raft::eraftpb::Snapshot { data: self.checkpoint().data, ..Default::default() };
        let metadata = snapshot.mut_metadata();
        metadata.index = self.index;
        metadata.term = self.term;
        metadata.set_conf_state(self.membership.conf_state());
        snapshot
    }

    pub(crate) fn from_checkpoint(data: &[u8]) -> Result<Self, Failure> {
        match data.split_first() {
            Some((&CHECKPOINT_VERSION, body)) => match Self::decode(body) {
                Ok(state) if state.is_possible() => Ok(state),
                Ok(_) => Err(Failure::Lost("its checkpoint holds a state that no log leads to".into())),
                Err(error) => Err(Failure::Lost(format!("its checkpoint cannot be read: {error}"))),
            },
            Some((version, _)) => Err(Failure::Newer(format!("its checkpoint has format version {version}"))),
            None => Err(Failure::Lost("its checkpoint is empty".into())),
        }
    }

    /// Raft panics on some states that decode, and arithmetic overflows on others.
    fn is_possible(&self) -> bool {
        let transaction = self.producers.oldest_open().map(|(_, index)| index);
        let mut open = transaction.into_iter().chain(self.open_run.map(|run| run.first_index));
        self.index.max(self.term) < i64::MAX as u64
            && open.all(|first| (1..=self.index).contains(&first))
            && self.membership.is_possible()
    }

    /// The offset below which every transaction and every task's commit has ended.
    pub fn stable_offset(&self) -> i64 {
        let transaction = self.producers.oldest_open().map(|(offset, _)| offset);
        let run = self.open_run.map(|run| run.first_offset);
        transaction.or(run).unwrap_or(self.end_offset).max(self.start_offset)
    }

    /// The index up to which every transaction and every task's commit has ended.
    pub fn closed_index(&self) -> u64 {
        let transaction = self.producers.oldest_open().map(|(_, index)| index);
        transaction.or(self.open_run.map(|run| run.first_index)).map_or(self.index, |first| first - 1)
    }

    /// The index up to which compaction may go: nothing before it is undecided or undelivered.
    pub fn compactable_index(&self) -> u64 {
        match &self.last_commit {
            _ if planted::is_on(Bug::CompactUndecided) => self.index,
            Some(commit) if commit.last_outbox_index > commit.delivered_through => {
                commit.delivered_through.min(self.closed_index())
            }
            _ => self.closed_index(),
        }
    }

    /// Whether the entry belongs to a task's commit that was never closed.
    pub fn is_void(&self, index: u64) -> bool {
        let after = self.void_runs.partition_point(|run| run.last_index < index);
        self.void_runs.get(after).is_some_and(|run| run.first_index <= index)
    }

    /// The indexes of every commit that was never closed, oldest first.
    pub fn void_runs(&self) -> Vec<std::ops::RangeInclusive<u64>> {
        self.void_runs.iter().map(|run| run.first_index..=run.last_index).collect()
    }

    /// The sequence of the last delivery from this sender, or 0.
    pub fn delivered(&self, sender: Sender) -> u64 {
        self.find_mark(sender).map_or(0, |found| self.marks[found].sequence)
    }

    /// Whether the sender's job has delivered here in a later epoch.
    pub(super) fn is_superseded(&self, sender: Sender) -> bool {
        let later = self.marks.partition_point(|mark| (mark.job, mark.epoch) <= (sender.job.0, sender.epoch));
        self.marks.get(later).is_some_and(|mark| mark.job == sender.job.0)
    }

    /// Each sender's last sequence.
    pub fn delivery_marks(&self) -> impl Iterator<Item = (Sender, u64)> {
        self.marks.iter().map(|&DeliveryMark { job, epoch, stage, partition, sequence }| {
            (Sender { job: JobId(job), epoch, stage, partition }, sequence)
        })
    }

    /// The jobs that have delivery marks here, perhaps with repeats.
    pub fn delivering_jobs(&self) -> impl Iterator<Item = JobId> {
        self.marks.iter().map(|mark| JobId(mark.job))
    }

    /// Answers Kafka's OffsetForLeaderEpoch: the latest known term up to `term`, and the offset it ended at.
    pub fn end_of_term(&self, term: u64) -> Option<(u64, i64)> {
        if term >= self.term {
            return (term == self.term).then_some((term, self.end_offset));
        }
        let later = self.epochs.partition_point(|epoch| epoch.term <= term);
        let known = later.checked_sub(1).map_or(term, |found| self.epochs[found].term);
        Some((known, self.epochs.get(later)?.offset.max(self.start_offset)))
    }

    /// The term in which the record at this offset was appended.
    pub fn term_of_offset(&self, offset: i64) -> u64 {
        let later = self.epochs.partition_point(|epoch| epoch.offset <= offset);
        later.checked_sub(1).map_or(self.term, |found| self.epochs[found].term)
    }

    pub(crate) fn apply(&mut self, entry: &Entry) -> Result<(), Failure> {
        let header = &entry.header;
        let unreadable = || Failure::Lost(format!("entry {} cannot be read", header.index));
        let batch = || Batch::from_stored(entry.payload.clone()).map_err(|_| unreadable());
        let number = || origin_number(entry).ok_or_else(unreadable);
        let kind = EntryKind::of(entry)
            .ok_or_else(|| Failure::Newer(format!("entry {} is of kind {}", header.index, header.kind)))?;
        if header.term != self.term {
            self.begin_term(header.term);
        }
        match kind {
            EntryKind::NewTerm => {}
            EntryKind::Membership => {
                let membership = Membership::decode(&entry.payload[..]).ok();
                self.membership = membership.filter(Membership::is_possible).ok_or_else(unreadable)?;
            }
            EntryKind::Records => {
                let batch = batch()?;
                if batch.producer_id() >= 0 {
                    self.producers.apply_batch(header, &batch);
                }
            }
            EntryKind::Marker => self.producers.apply_marker(header, &batch()?, number()?),
            EntryKind::Delivery => self.mark_delivered(DeliveryOrigin::of(entry).ok_or_else(unreadable)?),
            EntryKind::Changes | EntryKind::Outbox => {
                let start = OpenRun {
                    first_index: header.index,
                    first_offset: self.end_offset,
                    last_outbox_index: 0,
                };
                let run = self.open_run.get_or_insert(start);
                if kind == EntryKind::Outbox {
                    run.last_outbox_index = header.index;
                }
            }
            EntryKind::Commit => {
                let earlier = self.last_commit.take().unwrap_or_default();
                let run = self.open_run.take().unwrap_or_default();
                self.last_commit = Some(LastCommit {
                    index: header.index,
                    // A copy, because the payload pins a whole network buffer or segment.
                    summary: Bytes::copy_from_slice(&entry.payload),
                    delivered_through: earlier.delivered_through.max(number()?),
                    last_outbox_index: earlier.last_outbox_index.max(run.last_outbox_index),
                });
            }
            EntryKind::Trim => {
                self.start_offset = self.start_offset.max(number()? as i64);
                let current = self.epochs.partition_point(|epoch| epoch.offset <= self.start_offset);
                self.epochs.drain(..current.saturating_sub(1));
            }
            EntryKind::ForgetJob => {
                let job = number()?;
                self.marks.retain(|mark| mark.job != job);
            }
        }
        self.index = header.index;
        self.end_offset += i64::from(header.offset_count);
        Ok(())
    }

    /// Forgets aborted and void runs that cleaning has removed from this replica's log.
    pub(super) fn forget_before(&mut self, index: u64, offset: i64) {
        self.void_runs.retain(|run| run.last_index >= index);
        self.producers.forget_aborted_before(offset);
    }

    fn begin_term(&mut self, term: u64) {
        if let Some(run) = self.open_run.take().filter(|_| !planted::is_on(Bug::KeepUnclosedCommits)) {
            self.void_runs.push(VoidRun { first_index: run.first_index, last_index: self.index });
        }
        let offset = self.end_offset;
        self.epochs.pop_if(|last| last.offset == offset);
        self.epochs.push(Position { term, offset });
        self.term = term;
    }

    fn find_mark(&self, sender: Sender) -> Result<usize, usize> {
        let key = (sender.job.0, sender.epoch, sender.stage, sender.partition);
        self.marks.binary_search_by_key(&key, |mark| (mark.job, mark.epoch, mark.stage, mark.partition))
    }

    pub(super) fn mark_delivered(&mut self, DeliveryOrigin { sender, sequence, .. }: DeliveryOrigin) {
        match self.find_mark(sender) {
            Ok(found) => self.marks[found].sequence = sequence,
            Err(place) => {
                let Sender { job, epoch, stage, partition } = sender;
                self.marks.insert(place, DeliveryMark { job: job.0, epoch, stage, partition, sequence });
            }
        }
    }
}
