//! The settings of a consumer.

use std::{fmt, time::Duration};

use super::Consumer;
use super::rebalance::{Listener, Rebalance};
use crate::retry::bounded;
use crate::{Client, Position};

/// What a consumer does when its offset is no longer retained, or its topic was created anew.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutOfRange {
    /// Report it, again and again until a seek, so that no record is missed unnoticed.
    #[default]
    Fail,
    /// Go on from the oldest record.
    Beginning,
    /// Go on after the newest record.
    End,
}

pub(super) struct Settings {
    pub start: Position,
    pub stop_at_end: bool,
    pub read_uncommitted: bool,
    pub out_of_range: OutOfRange,
    pub buffer_bytes: usize,
    pub min_fetch_bytes: u32,
    pub group: Option<String>,
    pub instance_id: String,
    pub auto_commit: Option<Duration>,
    pub session_timeout: Duration,
    pub processing_timeout: Duration,
}

/// The settings of a [`Consumer`]. Made by [`Client::consumer`].
#[must_use]
pub struct ConsumerBuilder {
    client: Client,
    settings: Settings,
    listener: Option<Listener>,
}

impl Client {
    /// Starts making a [`Consumer`].
    pub fn consumer(&self) -> ConsumerBuilder {
        let settings = Settings {
            start: Position::Beginning,
            stop_at_end: false,
            read_uncommitted: false,
            out_of_range: OutOfRange::Fail,
            buffer_bytes: 16 << 20,
            min_fetch_bytes: 1,
            group: None,
            instance_id: String::new(),
            auto_commit: Some(Duration::from_secs(1)),
            session_timeout: Duration::from_secs(15),
            processing_timeout: Duration::from_secs(300),
        };
        ConsumerBuilder { client: self.clone(), settings, listener: None }
    }
}

impl ConsumerBuilder {
    /// Where to start in a partition for which the group, if any, has no offset. The beginning by default.
    pub fn start(mut self, position: Position) -> Self {
        self.settings.start = position;
        self
    }

    /// Ends the stream once each partition is read to the end that it had when it was assigned.
    pub fn stop_at_end(mut self) -> Self {
        self.settings.stop_at_end = true;
        self
    }

    /// Also reads the records of open and aborted transactions.
    pub fn read_uncommitted(mut self) -> Self {
        self.settings.read_uncommitted = true;
        self
    }

    /// What to do when an offset is outside its partition. Fail by default.
    pub fn on_out_of_range(mut self, action: OutOfRange) -> Self {
        self.settings.out_of_range = action;
        self
    }

    /// How much is fetched ahead. 16 MiB by default. Each fetch under way can add a quarter of it,
    /// or one batch if that is larger.
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.settings.buffer_bytes = bytes.max(1);
        self
    }

    /// Lets a node hold a fetch for up to half a second until it has this much. 1 by default.
    pub fn min_fetch_bytes(mut self, bytes: u32) -> Self {
        self.settings.min_fetch_bytes = bytes;
        self
    }

    /// The group whose offsets the consumer starts from and commits, and which
    /// [`subscribe`](Consumer::subscribe) joins.
    pub fn group(mut self, name: impl Into<String>) -> Self {
        self.settings.group = Some(name.into());
        self
    }

    /// Makes it a static member: one that comes back under this id within its session timeout gets
    /// its partitions again without a rebalance.
    pub fn instance_id(mut self, id: impl Into<String>) -> Self {
        self.settings.instance_id = id.into();
        self
    }

    /// How often the group's offsets are committed. Every second by default, and also before a
    /// partition is handed on. A record counts as done when the next is asked for.
    pub fn commit_interval(mut self, interval: Duration) -> Self {
        self.settings.auto_commit = Some(bounded(interval).max(Duration::from_millis(1)));
        self
    }

    /// Commits only when told to, by [`Consumer::commit`], [`Rebalance::commit`] or a transaction.
    pub fn manual_commits(mut self) -> Self {
        self.settings.auto_commit = None;
        self
    }

    /// How long the group waits for a member that has gone silent. 15 s by default; 1 s to 30 minutes.
    pub fn session_timeout(mut self, timeout: Duration) -> Self {
        self.settings.session_timeout = bounded(timeout);
        self
    }

    /// How long the application may go without asking for a record, before the consumer leaves its
    /// group until it next asks. 5 minutes by default. A rebalance waits as long for it.
    pub fn processing_timeout(mut self, timeout: Duration) -> Self {
        self.settings.processing_timeout = bounded(timeout);
        self
    }

    /// Calls `listener` when partitions come and go. It runs inside the call that asks for a record,
    /// so never while one is being processed.
    pub fn on_rebalance(mut self, listener: impl FnMut(&mut Rebalance) + Send + Sync + 'static) -> Self {
        self.listener = Some(Box::new(listener));
        self
    }

    /// A consumer that decodes keys as `K` and values as `V`. Give it something to read with
    /// [`assign_topic`](Consumer::assign_topic) or [`subscribe`](Consumer::subscribe).
    pub fn build<K, V>(self) -> Consumer<K, V> {
        Consumer::new(self.client, self.settings, self.listener)
    }

    /// Like [`build`](Self::build), for keys and values that are bytes or null. They are not copied.
    pub fn build_raw(self) -> Consumer {
        self.build()
    }
}

impl fmt::Debug for ConsumerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConsumerBuilder").field("group", &self.settings.group).finish_non_exhaustive()
    }
}
