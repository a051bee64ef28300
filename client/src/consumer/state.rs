//! What the application's calls, the fetcher and the group member share.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::task::Waker;

use logmill_proto::v1::GroupMembership;
use logmill_record::Batch;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::settings::Settings;
use crate::group::{self, Partitions};
use crate::offsets::Located;
use crate::{Client, Error, Offsets, Position, Result, TopicPartition};

/// What a queued item costs beyond its batch, so that many tiny ones are bounded too.
const ITEM_OVERHEAD_BYTES: usize = 128;

pub(super) struct Shared {
    pub client: Client,
    pub settings: Settings,
    pub state: Mutex<State>,
    /// Whether [`State::changes`] has any, so that reading a record takes no lock.
    pub has_changes: AtomicBool,
    /// Rises whenever the application asks for records.
    pub polls: AtomicU64,
    pub wake_fetcher: Notify,
    pub resubscribed: Notify,
    /// Keeps an older commit from overtaking a newer one.
    pub committing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
pub(super) struct State {
    pub partitions: BTreeMap<TopicPartition, Assigned>,
    ready: VecDeque<Item>,
    pub buffered_bytes: usize,
    has_error: bool,
    /// The group's decisions, which take effect when the application next asks for records.
    pub changes: VecDeque<Change>,
    pub waker: Option<Waker>,
    pub subscription: BTreeSet<String>,
    /// The group has yet to say what else the consumer is to read.
    pub awaiting_assignment: bool,
    pub standing: Standing,
    /// Offsets of partitions that were given up, to be committed before the next member starts.
    pub handed_over: Offsets,
    /// A partition was given up with records that were read but neither committed nor sent to a transaction.
    pub gave_up_unsaved: bool,
}

/// The consumer's place in its group.
#[derive(Clone, Default)]
pub(super) struct Standing {
    /// Known before the first generation is, and needed to leave.
    pub member_id: String,
    /// As of the last finished rebalance.
    pub membership: Option<GroupMembership>,
    /// The group has dropped the member, and the application has not been told yet.
    pub expelled: bool,
    /// Rises whenever partitions are given up, which voids the checkpoints made before.
    pub tenure: u64,
}

pub(super) enum Change {
    Assigned(Vec<Located>),
    /// The sender says that the application has let go.
    Revoked(Partitions, oneshot::Sender<()>),
    Lost(oneshot::Sender<()>),
    /// The consumer cannot go on.
    Fatal(Error),
}

/// How far the application is in one partition. Each field is the offset of a next record.
#[derive(Debug)]
pub(super) struct Progress {
    pub topic: Arc<str>,
    pub partition: u32,
    /// After the last record handed out.
    pub returned: AtomicI64,
    /// After the last record that the application is known to have finished with.
    pub processed: AtomicI64,
    /// What this consumer last committed, or -1.
    pub committed: AtomicI64,
    /// Where it started, or last was at a commit, its own or a transaction's.
    pub saved: AtomicI64,
}

/// A partition that the consumer reads.
pub(super) struct Assigned {
    pub progress: Arc<Progress>,
    pub topic_id: u64,
    /// Where it was first placed.
    pub first_offset: i64,
    pub fetch_offset: i64,
    pub stop_at: Option<i64>,
    /// As of the last fetch.
    pub end_offset: i64,
    pub paused: bool,
    /// The fetch that asks for it. Clearing this voids that fetch's answer.
    pub flight: Option<u64>,
    /// The last fetch that brought records. The partition that has waited longest is asked for first.
    pub served: u64,
    pub trouble: Option<Trouble>,
}

#[derive(Clone, Copy)]
pub(super) struct Trouble {
    pub since: Instant,
    pub failures: u32,
    pub retry_at: Instant,
}

pub(super) enum Item {
    /// With no batch, the offsets up to `next_offset` hold nothing to read.
    Records {
        progress: Arc<Progress>,
        batch: Option<Batch>,
        next_offset: i64,
    },
    Error {
        progress: Option<Arc<Progress>>,
        error: Error,
    },
}

impl Item {
    fn bytes(&self) -> usize {
        match self {
            Self::Records { batch: Some(batch), .. } => ITEM_OVERHEAD_BYTES + batch.bytes().len(),
            _ => ITEM_OVERHEAD_BYTES,
        }
    }
}

impl Assigned {
    pub fn is_finished(&self) -> bool {
        self.stop_at.is_some_and(|stop| self.fetch_offset >= stop)
    }
}

impl State {
    pub fn push(&mut self, item: Item) {
        self.buffered_bytes += item.bytes();
        self.ready.push_back(item);
        self.wake();
    }

    /// Queues an error unless one is queued. Whatever lasts is reported again later.
    pub fn report(&mut self, progress: Option<Arc<Progress>>, error: Error) {
        if !std::mem::replace(&mut self.has_error, true) {
            self.push(Item::Error { progress, error });
        }
    }

    pub fn pop(&mut self) -> Option<Item> {
        let item = self.ready.pop_front()?;
        self.buffered_bytes -= item.bytes();
        self.has_error &= !matches!(item, Item::Error { .. });
        Some(item)
    }

    pub fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    /// Starts reading a partition at the located offset, or moves there if it is being read.
    pub fn place(&mut self, at: Located, stop_at_end: bool) {
        let (name, offset, end) = (at.extent.partition, at.offset, at.extent.end);
        self.drop_fetched(&name);
        let assigned = self.partitions.entry(name).or_insert_with_key(|name| Assigned {
            progress: Arc::new(Progress {
                topic: name.topic.as_str().into(),
                partition: name.partition,
                returned: offset.into(),
                processed: offset.into(),
                committed: (-1).into(),
                saved: offset.into(),
            }),
            topic_id: at.topic_id,
            first_offset: offset,
            fetch_offset: offset,
            stop_at: stop_at_end.then_some(end),
            end_offset: end,
            paused: false,
            flight: None,
            served: 0,
            trouble: None,
        });
        if assigned.topic_id != at.topic_id {
            (assigned.topic_id, assigned.stop_at) = (at.topic_id, stop_at_end.then_some(end));
            assigned.first_offset = offset;
        }
        (assigned.fetch_offset, assigned.end_offset, assigned.trouble) = (offset, end, None);
        let progress = &assigned.progress;
        for field in [&progress.returned, &progress.processed, &progress.saved] {
            field.store(offset, Relaxed);
        }
    }

    pub fn remove(&mut self, name: &TopicPartition) -> Option<Assigned> {
        self.drop_fetched(name);
        self.partitions.remove(name)
    }

    /// Forgets what was fetched ahead for a partition, so that it would be fetched again.
    pub fn drop_fetched(&mut self, name: &TopicPartition) {
        let Some(assigned) = self.partitions.get_mut(name) else { return };
        (assigned.flight, assigned.fetch_offset) = (None, assigned.progress.returned.load(Relaxed));
        self.ready.retain(|item| match item {
            Item::Records { progress, .. } | Item::Error { progress: Some(progress), .. } => {
                !Arc::ptr_eq(progress, &assigned.progress)
            }
            Item::Error { progress: None, .. } => true,
        });
        self.buffered_bytes = self.ready.iter().map(Item::bytes).sum();
        self.has_error = self.ready.iter().any(|item| matches!(item, Item::Error { .. }));
    }

    pub fn for_each_progress(&self, offsets: &Offsets, visit: impl Fn(&Progress, i64)) {
        for (name, &offset) in offsets {
            if let Some(assigned) = self.partitions.get(name) {
                visit(&assigned.progress, offset);
            }
        }
    }

    pub fn positions(&self) -> Offsets {
        self.partitions.iter().map(|(name, it)| (name.clone(), it.progress.returned.load(Relaxed))).collect()
    }
}

impl Shared {
    pub fn post(&self, change: Change) {
        let mut state = self.state.lock();
        state.changes.push_back(change);
        self.has_changes.store(true, Relaxed);
        state.wake();
    }

    /// Finds where to start in each partition: at the group's offset, or else at the configured position.
    pub async fn starting_points(&self, partitions: &Partitions) -> Result<Vec<Located>> {
        let committed = match &self.settings.group {
            Some(name) if !partitions.is_empty() => group::committed(&self.client, name, partitions).await?,
            _ => Offsets::new(),
        };
        let position =
            |name| committed.get(name).map_or(self.settings.start, |&offset| Position::Offset(offset));
        let wanted = partitions.iter().map(|name| (name.clone(), position(name))).collect();
        self.client.locate(wanted, self.settings.read_uncommitted).await
    }

    pub fn group(&self) -> Result<&str> {
        let group = self.settings.group.as_deref();
        group.ok_or_else(|| Error::usage("the consumer has no group; build it with group()"))
    }
}
