//! The groups of one partition of the groups' topic, as a state machine without IO.

use std::collections::{BTreeMap, BTreeSet};

use logmill_proto::v1::{
    CommitOffsetsRequest, DeleteOffsetsRequest, Error, ErrorCode, FetchOffsetsRequest, GroupDescription,
    GroupOffset, HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, Outcome,
    SyncGroupRequest, SyncGroupResponse, TopicPartition,
};
use prost::Message;

use super::{
    member::Member,
    membership::{Answers, Membership, unknown_member},
    offsets::{Offsets, Place, offset_bytes},
    records::{self, Key, StoredOffset},
};
use crate::coordinator::{DAY, FormatError, MINUTE, Machine, Millis, Output, decode_value};

const OFFSET_RETENTION: Millis = 7 * DAY;
/// How long a group with neither members nor offsets is still listed.
const EMPTY_GROUP_RETENTION: Millis = 10 * MINUTE;
const SWEEP_INTERVAL: Millis = MINUTE;
/// How long the end of a transaction is remembered, and so how old a `Verified` may be.
const ENDING_RETENTION: Millis = 2 * MINUTE;
const MAX_OFFSET_METADATA_BYTES: usize = 4096;
const MAX_COMMIT_BYTES: usize = 8 << 20;
/// The memory that the groups of one partition may take.
const MAX_BYTES: usize = 128 << 20;

/// Names a JoinGroup or SyncGroup call, which is answered later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ticket(pub u64);

#[derive(Debug)]
pub(crate) enum Answer {
    Joined(JoinGroupResponse),
    Synced(SyncGroupResponse),
}

pub(super) type GroupOutput = Output<(Ticket, Result<Answer, Error>)>;

/// The transaction coordinator's word that a group is part of an open transaction.
#[derive(Clone, Copy, Debug)]
pub(super) struct Verified {
    pub producer_id: i64,
    pub serial: u64,
    /// When this machine asked.
    pub asked_at: Millis,
}

/// Committed offsets, each with its topic's id, and the partitions for which a transaction has one too.
pub(super) type Fetched = (Vec<(GroupOffset, u64)>, Vec<TopicPartition>);

#[derive(Debug, Default)]
struct Group {
    membership: Membership,
    offsets: Offsets,
    /// Its entry in `Groups::timers`.
    timer: Option<Millis>,
}

#[derive(Debug)]
pub(crate) struct Groups {
    groups: BTreeMap<String, Group>,
    timers: BTreeSet<(Millis, String)>,
    next_sweep: Millis,
    restored_at: Millis,
    /// Groups whose membership must be stored or deleted. Many changes in a row make one record.
    changed: BTreeSet<String>,
    /// Each producer's last ended transaction, and when: its verified offsets may still be on their way.
    endings: BTreeMap<i64, (u64, Millis)>,
    /// At least the memory in use: what `recount` found, and all that was admitted since.
    bytes: usize,
    counted_at: Millis,
    random: fastrand::Rng,
    output: GroupOutput,
}

impl Groups {
    /// Unless it fails at once, an action answers the ticket.
    pub(super) fn join(
        &mut self,
        now: Millis,
        ticket: Ticket,
        request: &JoinGroupRequest,
    ) -> Result<(), Error> {
        let member = Member::joining(now, request)?;
        let unique = self.random.u128(..);
        self.admit(now, group_bytes(&request.group) + member.bytes())?;
        self.with_members(&request.group, |group, answers| {
            group.join(now, ticket, request, member, unique, answers)
        })
    }

    /// Unless it fails at once, an action answers the ticket.
    pub(super) fn sync(
        &mut self,
        now: Millis,
        ticket: Ticket,
        request: &SyncGroupRequest,
    ) -> Result<(), Error> {
        let caller = request.member.as_ref().ok_or_else(unknown_member)?;
        self.admit(now, request.assignments.values().map(|share| share.len()).sum())?;
        self.with_members(&request.group, |group, answers| group.sync(now, ticket, request, caller, answers))
    }

    /// Queues nothing, and brings no timer forward.
    pub(super) fn heartbeat(&mut self, now: Millis, request: &HeartbeatRequest) -> Result<(), Error> {
        match (self.groups.get_mut(&request.group), &request.member) {
            (Some(group), Some(caller)) => group.membership.heartbeat(now, caller),
            _ => Err(unknown_member()),
        }
    }

    pub(super) fn leave(&mut self, now: Millis, request: &LeaveGroupRequest) -> Vec<Outcome> {
        self.with_members(&request.group, |group, answers| {
            request
                .members
                .iter()
                .map(|who| Outcome { error: group.leave(now, who, answers).err() })
                .collect()
        })
    }

    /// `topic_ids` has the id of each offset's topic, or why it has none.
    pub(super) fn commit(
        &mut self,
        now: Millis,
        request: &CommitOffsetsRequest,
        topic_ids: Vec<Result<u64, Error>>,
        transaction: Option<Verified>,
    ) -> Result<Vec<Outcome>, Error> {
        if let Some(transaction) = transaction {
            self.check_still_open(now, transaction)?;
        }
        let name = &request.group;
        let mut nobody = Membership::default();
        let membership = self.groups.get_mut(name).map_or(&mut nobody, |group| &mut group.membership);
        membership.check_commit(now, request.member.as_ref(), transaction.is_some())?;
        self.admit_commit(now, request, transaction.is_some())?;

        let offsets = &mut self.groups.entry(name.clone()).or_default().offsets;
        let store = |(offset, topic_id): (&GroupOffset, Result<u64, Error>)| {
            if offset.metadata.len() > MAX_OFFSET_METADATA_BYTES {
                let message = format!("an offset's metadata has at most {MAX_OFFSET_METADATA_BYTES} bytes");
                return Err(Error::new(ErrorCode::RecordTooLarge, message));
            }
            let stored = StoredOffset {
                offset: offset.offset,
                leader_epoch: offset.leader_epoch,
                metadata: offset.metadata.clone(),
                topic_id: topic_id?,
                commit_time: now,
                order: 0,
                serial: transaction.map_or(0, |transaction| transaction.serial),
            };
            let producer_id = transaction.map(|transaction| transaction.producer_id);
            offsets.put(
                name,
                (offset.topic.clone(), offset.partition),
                producer_id,
                stored,
                &mut self.output,
            );
            Ok(())
        };
        let outcomes = request.offsets.iter().zip(topic_ids).map(store);
        let outcomes = outcomes.map(|result| Outcome { error: result.err() }).collect();
        self.forget_if_unused(name);
        Ok(outcomes)
    }

    pub(super) fn end_transaction(
        &mut self,
        now: Millis,
        name: &str,
        producer_id: i64,
        serial: u64,
        commit: bool,
    ) {
        let ending = self.endings.entry(producer_id).or_default();
        *ending = (serial.max(ending.0), now);
        if let Some(group) = self.groups.get_mut(name) {
            group.offsets.end_transaction(name, (producer_id, serial), commit, &mut self.output);
        }
    }

    pub(super) fn fetch(&self, request: &FetchOffsetsRequest) -> Fetched {
        let Some(Group { offsets, .. }) = self.groups.get(&request.group) else { return Fetched::default() };
        let asked: BTreeSet<_> =
            request.partitions.iter().map(|asked| (&asked.topic, asked.partition)).collect();
        let wanted = |place: &Place| request.all_partitions || asked.contains(&(&place.0, place.1));
        let committed = offsets.committed.iter().filter(|(place, _)| wanted(place)).map(|(place, stored)| {
            let offset = GroupOffset {
                topic: place.0.clone(),
                partition: place.1,
                offset: stored.offset,
                leader_epoch: stored.leader_epoch,
                metadata: stored.metadata.clone(),
            };
            (offset, stored.topic_id)
        });
        let unstable = offsets.unstable().into_iter().filter(|place| wanted(place));
        let unstable = unstable.map(|place| TopicPartition { topic: place.0.clone(), partition: place.1 });
        (committed.collect(), unstable.collect())
    }

    pub(super) fn list(&self) -> Vec<GroupDescription> {
        self.groups.iter().map(|(name, group)| group.membership.describe(name, false)).collect()
    }

    pub(super) fn describe(&self, name: &str) -> Result<GroupDescription, Error> {
        Ok(self.groups.get(name).ok_or_else(|| unknown_group(name))?.membership.describe(name, true))
    }

    pub(super) fn delete(&mut self, name: &str) -> Result<(), Error> {
        let group = self.groups.get_mut(name).ok_or_else(|| unknown_group(name))?;
        if group.membership.empty_since().is_none() {
            return Err(not_empty(name));
        }
        group.offsets.delete_if(name, &mut self.output, |_, _| true);
        self.remove(name);
        self.changed.insert(name.to_owned());
        Ok(())
    }

    pub(super) fn delete_offsets(&mut self, request: &DeleteOffsetsRequest) -> Result<Vec<Outcome>, Error> {
        let name = &request.group;
        let group = self.groups.get_mut(name).ok_or_else(|| unknown_group(name))?;
        let subscribed = group.membership.subscriptions().ok_or_else(|| not_empty(name))?;
        let mut doomed = BTreeSet::new();
        let outcomes = request.partitions.iter().map(|TopicPartition { topic, partition }| {
            if subscribed.contains(topic.as_str()) {
                let message = format!("a member still reads topic {topic:?}; stop it first");
                return Outcome { error: Some(Error::new(ErrorCode::GroupNotEmpty, message)) };
            }
            doomed.insert((topic.clone(), *partition));
            Outcome::default()
        });
        let outcomes = outcomes.collect();
        group.offsets.delete_if(name, &mut self.output, |place, _| doomed.contains(place));
        Ok(outcomes)
    }

    /// Runs a step of a group's rebalance protocol, and sees to what follows from it.
    fn with_members<R>(&mut self, name: &str, step: impl FnOnce(&mut Membership, &mut Answers) -> R) -> R {
        let group = self.groups.entry(name.to_owned()).or_default();
        let result = step(&mut group.membership, &mut self.output.actions);
        if std::mem::take(&mut group.membership.changed) {
            self.changed.insert(name.to_owned());
        }
        let timer = group.membership.poll_timeout();
        if let Some(time) = std::mem::replace(&mut group.timer, timer) {
            self.timers.remove(&(time, name.to_owned()));
        }
        self.timers.extend(timer.map(|time| (time, name.to_owned())));
        self.forget_if_unused(name);
        result
    }

    /// Drops a group that has never had a member and has no offsets, such as one that a refused call named.
    fn forget_if_unused(&mut self, name: &str) {
        if let Some(Group { membership, offsets, .. }) = self.groups.get(name)
            && offsets.is_empty()
            && membership.is_deserted()
            && membership.empty_since() == Some(0)
        {
            self.remove(name);
        }
    }

    fn remove(&mut self, name: &str) {
        if let Some(time) = self.groups.remove(name).and_then(|group| group.timer) {
            self.timers.remove(&(time, name.to_owned()));
        }
    }

    fn check_still_open(&self, now: Millis, transaction: Verified) -> Result<(), Error> {
        if now - transaction.asked_at >= ENDING_RETENTION {
            return Err(Error::new(ErrorCode::Unavailable, "checking the transaction took too long; retry"));
        }
        if self.endings.get(&transaction.producer_id).is_some_and(|ending| ending.0 >= transaction.serial) {
            let message = "the transaction has ended; begin another and send the offsets again";
            return Err(Error::new(ErrorCode::InvalidTransactionState, message));
        }
        Ok(())
    }

    /// A commit that only moves existing offsets is taken even when memory is full.
    fn admit_commit(
        &mut self,
        now: Millis,
        request: &CommitOffsetsRequest,
        pending: bool,
    ) -> Result<(), Error> {
        if request.encoded_len() + request.offsets.len() * request.group.len() > MAX_COMMIT_BYTES {
            return Err(Error::new(ErrorCode::InvalidArgument, "the commit is over 8 MiB; send it in parts"));
        }
        let group = self.groups.get(&request.group);
        let growth = request.offsets.iter().map(|offset| {
            let place = (offset.topic.clone(), offset.partition);
            match group.filter(|_| !pending).and_then(|group| group.offsets.committed.get(&place)) {
                Some(current) => offset.metadata.len().saturating_sub(current.metadata.len()),
                None => offset_bytes(&offset.topic, &offset.metadata),
            }
        });
        let growth = growth.sum::<usize>() + if group.is_none() { group_bytes(&request.group) } else { 0 };
        self.admit(now, growth)
    }

    fn admit(&mut self, now: Millis, bytes: usize) -> Result<(), Error> {
        if self.bytes + bytes > MAX_BYTES && now - self.counted_at >= 1000 {
            self.recount(now);
        }
        if bytes > 0 && self.bytes + bytes > MAX_BYTES {
            let message = "the coordinator holds as many groups and offsets as it may; delete unused groups";
            return Err(Error::new(ErrorCode::Overloaded, message));
        }
        self.bytes += bytes;
        Ok(())
    }

    fn recount(&mut self, now: Millis) {
        let groups = self.groups.iter();
        let sizes =
            groups.map(|(name, group)| group_bytes(name) + group.membership.bytes() + group.offsets.bytes());
        (self.bytes, self.counted_at) = (sizes.sum(), now);
    }

    /// Expires offsets that nobody has used for a week, and then their groups.
    fn sweep(&mut self, now: Millis) {
        self.endings.retain(|_, (_, time)| now - *time <= ENDING_RETENTION);
        self.groups.retain(|name, Group { membership, offsets, .. }| {
            let is_old = |offset: &StoredOffset| {
                now.saturating_sub(offset.commit_time.max(self.restored_at)) >= OFFSET_RETENTION
            };
            let empty_for = membership.empty_since().map(|since| now.saturating_sub(since));
            if offsets.pending.is_empty()
                && empty_for.is_none_or(|time| time >= OFFSET_RETENTION)
                && offsets.committed.values().any(is_old)
                && let Some(subscribed) = membership.subscriptions()
            {
                let expired = |place: &Place, offset: &_| is_old(offset) && !subscribed.contains(&*place.0);
                offsets.delete_if(name, &mut self.output, expired);
            }
            let gone = offsets.is_empty()
                && membership.is_deserted()
                && empty_for.is_some_and(|time| time >= EMPTY_GROUP_RETENTION);
            if gone {
                self.changed.insert(name.clone());
            }
            !gone
        });
        self.recount(now);
    }
}

impl Machine for Groups {
    type Action = (Ticket, Result<Answer, Error>);

    fn new(seed: u64) -> Self {
        Self {
            groups: BTreeMap::new(),
            timers: BTreeSet::new(),
            next_sweep: 0,
            restored_at: 0,
            changed: BTreeSet::new(),
            endings: BTreeMap::new(),
            bytes: 0,
            counted_at: 0,
            random: fastrand::Rng::with_seed(seed),
            output: Output::default(),
        }
    }

    fn load(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), FormatError> {
        let key = Key::decode(key)?;
        let group = self.groups.entry(key.group.clone()).or_default();
        let place = (key.topic, key.partition);
        match (key.kind, value) {
            (records::MEMBERSHIP, Some(value)) => {
                group.membership = Membership::from_stored(decode_value(value)?);
            }
            (records::MEMBERSHIP, None) => group.membership = Membership::default(),
            (records::OFFSET, Some(value)) => _ = group.offsets.committed.insert(place, decode_value(value)?),
            (records::OFFSET, None) => _ = group.offsets.committed.remove(&place),
            (records::PENDING_OFFSET, Some(value)) => {
                group.offsets.pending.insert((place, key.producer_id), decode_value(value)?);
            }
            (records::PENDING_OFFSET, None) => _ = group.offsets.pending.remove(&(place, key.producer_id)),
            (kind, _) => return Err(FormatError::UnknownKind(kind)),
        }
        self.forget_if_unused(&key.group);
        Ok(())
    }

    fn set_restored_at(&mut self, time: Millis) {
        self.restored_at = time;
    }

    fn start(&mut self, now: Millis) {
        for name in self.groups.keys().cloned().collect::<Vec<_>>() {
            self.with_members(&name, |group, _| group.restart_clocks(now));
        }
        self.recount(now);
        self.next_sweep = now + SWEEP_INTERVAL;
    }

    fn handle_timeout(&mut self, now: Millis) {
        let due: Vec<_> = self.timers.iter().take_while(|(time, _)| *time <= now).cloned().collect();
        for (_, name) in due {
            self.with_members(&name, |group, answers| group.handle_timeout(now, answers));
        }
        if self.next_sweep <= now {
            self.sweep(now);
            self.next_sweep = now + SWEEP_INTERVAL;
        }
    }

    fn poll_timeout(&self) -> Millis {
        self.timers.first().map_or(self.next_sweep, |(time, _)| self.next_sweep.min(*time))
    }

    fn queued_bytes(&self) -> usize {
        self.output.bytes
    }

    fn take_output(&mut self) -> GroupOutput {
        for name in std::mem::take(&mut self.changed) {
            match self.groups.get(&name) {
                Some(group) => self.output.put(&Key::membership(&name), &group.membership.to_stored()),
                None => self.output.delete(&Key::membership(&name)),
            }
        }
        std::mem::take(&mut self.output)
    }
}

fn group_bytes(name: &str) -> usize {
    // Its maps allocate their first nodes whole.
    size_of::<Group>() + 2 * name.len() + 2048
}

fn unknown_group(name: &str) -> Error {
    Error::new(
        ErrorCode::UnknownGroup,
        format!("there is no group {name:?}; `logmill group list` shows them"),
    )
}

fn not_empty(name: &str) -> Error {
    Error::new(ErrorCode::GroupNotEmpty, format!("group {name:?} has members; stop its consumers first"))
}
