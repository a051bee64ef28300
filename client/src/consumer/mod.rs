//! The consumer.
//!
//! The [`fetcher`] task fills a queue in the shared [`state`], and the [`reader`] empties it inside the
//! application's calls. With a subscription, the [`member`] task decides which partitions those are.

mod commit;
mod fetcher;
mod member;
mod reader;
mod rebalance;
mod received;
mod settings;
mod state;

use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::task::{Context, Poll};
use std::{collections::BTreeMap, fmt, future::poll_fn, marker::PhantomData, pin::Pin};

use bytes::Bytes;
use futures_util::Stream;
use logmill_proto::v1::{ErrorCode, GroupMembership};
use logmill_record::Serde;
use tokio_util::task::AbortOnDropHandle;

pub use commit::Checkpoint;
pub use rebalance::{Rebalance, RebalanceKind};
pub use received::{Received, ReceivedBatch};
pub use settings::{ConsumerBuilder, OutOfRange};

use crate::group::{self, Partitions};
use crate::offsets::Located;
use crate::{Client, Error, Offsets, Position, Result, TopicPartition};
use commit::Through;
use reader::Reader;
use settings::Settings;
use state::Shared;

/// Reads records, in order within each partition, following leaders through elections.
///
/// It is a [`Stream`] of [`Received`] records. An error does not end it: a record that cannot be
/// decoded is passed over, and any other failure is retried when reading goes on. Dropping one of
/// its futures loses no record.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> logmill_client::Result<()> {
/// # let cluster = logmill::testing::TestCluster::start(1).await;
/// # let client = cluster.client();
/// # client.admin().create_topic("numbers").await?;
/// # let numbers = client.producer().build().await?.topic::<(), i64>("numbers").await?;
/// # for number in 1..=3 { numbers.send(&(), &number).await?.await?; }
/// let mut consumer = client.consumer().group("adders").stop_at_end().build::<(), i64>();
/// consumer.subscribe(["numbers"]).await?;
/// let mut sum = 0;
/// while let Some(record) = consumer.recv().await? {
///     sum += record.value;
/// }
/// consumer.close().await?;
///
/// assert_eq!(sum, 6);
/// assert!(client.admin().group_lag("adders").await?.iter().all(|partition| partition.lag == 0));
/// # Ok(()) }
/// ```
pub struct Consumer<K = Option<Bytes>, V = Option<Bytes>> {
    reader: Reader,
    /// Started with the first partitions or subscription.
    tasks: Vec<AbortOnDropHandle<()>>,
    types: PhantomData<fn() -> (K, V)>,
}

impl<K: Serde, V: Serde> Consumer<K, V> {
    /// The next record. `None` once a consumer that [stops at the end](ConsumerBuilder::stop_at_end) is there.
    pub async fn recv(&mut self) -> Result<Option<Received<K, V>>> {
        poll_fn(|context| self.reader.poll_record(context)).await
    }
}

impl<K: Serde, V: Serde> Stream for Consumer<K, V> {
    type Item = Result<Received<K, V>>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().reader.poll_record(context).map(Result::transpose)
    }
}

impl<K, V> Consumer<K, V> {
    fn new(client: Client, settings: Settings, listener: Option<rebalance::Listener>) -> Self {
        let shared = Shared {
            client,
            settings,
            state: Default::default(),
            has_changes: Default::default(),
            polls: Default::default(),
            wake_fetcher: Default::default(),
            resubscribed: Default::default(),
            committing: Default::default(),
        };
        Self { reader: Reader::new(Arc::new(shared), listener), tasks: Vec::new(), types: PhantomData }
    }

    /// Like [`recv`](Self::recv), a batch at a time and undecoded, with no allocation per record.
    pub async fn next_batch(&mut self) -> Result<Option<ReceivedBatch>> {
        poll_fn(|context| self.reader.poll_batch(context)).await
    }

    /// Reads every partition that the topic has now, besides those already assigned.
    pub async fn assign_topic(&mut self, topic: &str) -> Result<()> {
        let route = self.shared().client.refresh_route(topic).await?;
        self.assign(Vec::from_iter(TopicPartition::all_of(&route))).await
    }

    /// Reads these partitions besides those already assigned, from the group's offsets or else from
    /// the [start position](ConsumerBuilder::start).
    pub async fn assign(&mut self, partitions: impl IntoIterator<Item = TopicPartition>) -> Result<()> {
        self.check_unsubscribed()?;
        let new = &Partitions::from_iter(partitions) - &self.assigned();
        let located = self.shared().starting_points(&new).await?;
        self.place(located);
        self.start_tasks();
        Ok(())
    }

    /// Stops reading an assigned partition, without a commit.
    pub fn unassign(&mut self, partition: &TopicPartition) -> Result<()> {
        self.check_unsubscribed()?;
        self.shared().state.lock().remove(partition).ok_or_else(|| not_assigned(partition))?;
        self.reader.forget_current(partition);
        self.shared().wake_fetcher.notify_one();
        Ok(())
    }

    /// Joins the [group](ConsumerBuilder::group), whose members share the partitions of their topics.
    /// Calling it again replaces the topics.
    ///
    /// Partitions arrive, and leave, while records are being asked for.
    pub async fn subscribe(&mut self, topics: impl IntoIterator<Item = impl Into<String>>) -> Result<()> {
        let topics: Vec<String> = topics.into_iter().map(Into::into).collect();
        let shared = self.reader.shared.clone();
        let group = shared.group()?;
        let is_first = self.check_unsubscribed().is_ok();
        if topics.is_empty() {
            return Err(Error::usage("subscribe() needs at least one topic; close() leaves the group"));
        }
        if is_first && !self.assigned().is_empty() {
            return Err(Error::usage("a consumer with assigned partitions cannot subscribe; build another"));
        }
        shared.client.refresh_routes(&topics).await?.into_iter().try_for_each(|route| route.map(drop))?;

        let mut state = shared.state.lock();
        let topics = topics.into_iter().collect();
        state.awaiting_assignment |= state.subscription != topics;
        state.subscription = topics;
        drop(state);
        shared.resubscribed.notify_one();
        self.start_tasks();
        if is_first {
            self.tasks.push(AbortOnDropHandle::new(tokio::spawn(member::Member::run(
                shared.clone(),
                group.into(),
            ))));
        }
        Ok(())
    }

    /// Each partition being read, with the offset of the next record that it will give.
    pub fn positions(&self) -> Offsets {
        self.shared().state.lock().positions()
    }

    /// How many offsets lie between the positions and the partitions' ends, as of the last fetches.
    pub fn lag(&self) -> u64 {
        let state = self.shared().state.lock();
        let behind = state
            .partitions
            .values()
            .map(|it| it.end_offset.saturating_sub(it.progress.returned.load(Relaxed)));
        behind.map(|offsets| offsets.max(0) as u64).fold(0, u64::saturating_add)
    }

    /// Moves to a position in one partition, and returns its offset.
    pub async fn seek(&mut self, partition: &TopicPartition, position: Position) -> Result<i64> {
        if !self.shared().state.lock().partitions.contains_key(partition) {
            return Err(not_assigned(partition));
        }
        self.seek_each([(partition.clone(), position)].into()).await?;
        Ok(self.positions()[partition])
    }

    /// Moves to a position, such as a time, in every partition being read.
    pub async fn seek_all(&mut self, position: Position) -> Result<()> {
        self.seek_each(self.assigned().into_iter().map(|name| (name, position)).collect()).await
    }

    /// Goes back to the group's committed offsets, as is needed after an aborted transaction.
    /// Where there is none, it goes to where it began reading.
    pub async fn rewind(&mut self) -> Result<()> {
        let committed =
            group::committed(&self.shared().client, self.shared().group()?, &self.assigned()).await?;
        let back = |(name, assigned): (&TopicPartition, &state::Assigned)| {
            (name.clone(), Position::Offset(*committed.get(name).unwrap_or(&assigned.first_offset)))
        };
        let wanted = self.shared().state.lock().partitions.iter().map(back).collect();
        self.seek_each(wanted).await?;
        self.shared().state.lock().gave_up_unsaved = false;
        Ok(())
    }

    /// Gives no more records of a partition until it is resumed.
    pub fn pause(&mut self, partition: &TopicPartition) -> Result<()> {
        self.set_paused(partition, true)?;
        self.shared().state.lock().drop_fetched(partition);
        self.reader.forget_current(partition);
        Ok(())
    }

    /// Goes on with a paused partition where it stopped.
    pub fn resume(&mut self, partition: &TopicPartition) -> Result<()> {
        self.set_paused(partition, false)
    }

    /// Commits, for the group, every record that has been handed out.
    pub async fn commit(&self) -> Result<()> {
        self.shared().commit(Through::Returned).await
    }

    /// Commits these offsets for the group. Each is that of the next record to read.
    pub async fn commit_offsets(&self, offsets: &Offsets) -> Result<()> {
        self.shared().commit_exactly(offsets).await
    }

    /// The positions, to be committed by a transaction. It needs [manual commits](ConsumerBuilder::manual_commits).
    ///
    /// Fails if a partition has left with records that no transaction has covered, since another member
    /// will read those again. Then abort the transaction and [`rewind`](Self::rewind).
    pub fn checkpoint(&self) -> Result<Checkpoint> {
        Checkpoint::take(&self.reader.shared)
    }

    /// With automatic commits, commits every record handed out. Then leaves the group, unless it is a
    /// static member.
    ///
    /// Dropping the consumer does the same in the background, but leaves the last record uncommitted.
    pub async fn close(mut self) -> Result<()> {
        finish(self.reader.shared.clone(), std::mem::take(&mut self.tasks), Through::Returned).await
    }

    fn shared(&self) -> &Shared {
        &self.reader.shared
    }

    fn assigned(&self) -> Partitions {
        self.shared().state.lock().partitions.keys().cloned().collect()
    }

    fn check_unsubscribed(&self) -> Result<()> {
        if self.shared().state.lock().subscription.is_empty() {
            return Ok(());
        }
        Err(Error::usage("the group assigns the partitions of a consumer that has subscribed"))
    }

    async fn seek_each(&mut self, wanted: BTreeMap<TopicPartition, Position>) -> Result<()> {
        let located = self.shared().client.locate(wanted, self.shared().settings.read_uncommitted).await?;
        self.place(located);
        Ok(())
    }

    fn place(&mut self, located: Vec<Located>) {
        for at in located {
            self.reader.forget_current(&at.extent.partition);
            self.shared().state.lock().place(at, self.shared().settings.stop_at_end);
        }
        self.shared().wake_fetcher.notify_one();
    }

    fn set_paused(&self, partition: &TopicPartition, paused: bool) -> Result<()> {
        let mut state = self.shared().state.lock();
        state.partitions.get_mut(partition).ok_or_else(|| not_assigned(partition))?.paused = paused;
        self.shared().wake_fetcher.notify_one();
        Ok(())
    }

    fn start_tasks(&mut self) {
        if !self.tasks.is_empty() {
            return;
        }
        let shared = &self.reader.shared;
        self.tasks.push(AbortOnDropHandle::new(tokio::spawn(fetcher::Fetcher::run(shared.clone()))));
        if let (Some(_), Some(interval)) = (&shared.settings.group, shared.settings.auto_commit) {
            self.tasks.push(AbortOnDropHandle::new(tokio::spawn(shared.clone().commit_regularly(interval))));
        }
    }
}

/// The member's task runs until after the commit, which may have to wait out a rebalance.
async fn finish(shared: Arc<Shared>, tasks: Vec<AbortOnDropHandle<()>>, through: Through) -> Result<()> {
    let Some(name) = &shared.settings.group else { return Ok(()) };
    let through = if shared.settings.auto_commit.is_some() { through } else { Through::HandedOver };
    let committed = shared.commit(through).await;
    drop(tasks);
    let member_id = shared.state.lock().standing.member_id.clone();
    if member_id.is_empty() || !shared.settings.instance_id.is_empty() {
        return committed;
    }
    committed.and(
        match group::leave(&shared.client, name, GroupMembership { member_id, ..Default::default() }).await {
            Err(error) if error.is(ErrorCode::UnknownMember) => Ok(()),
            left => left,
        },
    )
}

fn not_assigned(partition: &TopicPartition) -> Error {
    Error::usage(format!("this consumer does not read {partition}; positions() lists those it does"))
}

impl<K, V> Drop for Consumer<K, V> {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.tasks.is_empty(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(finish(
                self.reader.shared.clone(),
                std::mem::take(&mut self.tasks),
                Through::Processed,
            ));
        }
    }
}

impl<K, V> fmt::Debug for Consumer<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("positions", &self.positions()).finish_non_exhaustive()
    }
}
