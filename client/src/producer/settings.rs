//! The settings of a producer.

use std::{fmt, sync::Arc, time::Duration};

use logmill_record::Compression;

use super::Producer;
use crate::retry::bounded;
use crate::{Client, Result};

/// What a custom partitioner sees of a record.
#[derive(Debug)]
#[non_exhaustive]
pub struct Placement<'a> {
    /// The topic's name.
    pub topic: &'a str,
    /// How many partitions the topic has.
    pub partitions: u32,
    /// The encoded key.
    pub key: Option<&'a [u8]>,
    /// The encoded value.
    pub value: Option<&'a [u8]>,
}

type Partitioner = Arc<dyn Fn(&Placement<'_>) -> Option<u32> + Send + Sync>;

#[derive(Clone)]
pub(super) struct Settings {
    pub linger: Duration,
    pub batch_bytes: usize,
    pub buffer_bytes: usize,
    pub compression: Compression,
    pub partitioner: Option<Partitioner>,
    pub transactional_id: Option<String>,
    pub transaction_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            linger: Duration::ZERO,
            batch_bytes: 256 << 10,
            buffer_bytes: 32 << 20,
            compression: Compression::None,
            partitioner: None,
            transactional_id: None,
            transaction_timeout: Duration::from_secs(60),
        }
    }
}

/// The settings of a [`Producer`]. Made by [`Client::producer`].
#[derive(Clone)]
#[must_use]
pub struct ProducerBuilder {
    client: Client,
    settings: Settings,
}

impl Client {
    /// Starts making a [`Producer`].
    pub fn producer(&self) -> ProducerBuilder {
        ProducerBuilder { client: self.clone(), settings: Settings::default() }
    }
}

impl ProducerBuilder {
    /// How long a batch that is not full waits for more records. None by default.
    ///
    /// Even with none, records gather while earlier batches are on their way. A few milliseconds
    /// make batches larger, which saves CPU and helps compression.
    pub fn linger(mut self, linger: Duration) -> Self {
        self.settings.linger = bounded(linger);
        self
    }

    /// The size at which a batch is full, before compression. 256 KiB by default, and never more
    /// than the topic's `max.message.bytes`.
    pub fn batch_bytes(mut self, bytes: usize) -> Self {
        self.settings.batch_bytes = bytes;
        self
    }

    /// How much unacknowledged data is held before `send` waits. 32 MiB by default.
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.settings.buffer_bytes = bytes;
        self
    }

    /// How batches are compressed. Not at all by default.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.settings.compression = compression;
        self
    }

    /// Places the records that name no partition. Where it returns `None` the default applies: a key
    /// is hashed as by Kafka's Java client, and records without one fill a batch at a time.
    ///
    /// It runs inside `send`, and must not use the producer.
    pub fn partitioner(
        mut self,
        place: impl Fn(&Placement<'_>) -> Option<u32> + Send + Sync + 'static,
    ) -> Self {
        self.settings.partitioner = Some(Arc::new(place));
        self
    }

    /// Makes the producer transactional: see [`Producer::begin`]. Building it fences any earlier
    /// producer with this id, and aborts that one's open transaction.
    pub fn transactional_id(mut self, id: impl Into<String>) -> Self {
        self.settings.transactional_id = Some(id.into());
        self
    }

    /// How long a transaction may stay open before the cluster aborts it. 60 s by default, 15 minutes at most.
    pub fn transaction_timeout(mut self, timeout: Duration) -> Self {
        self.settings.transaction_timeout = timeout;
        self
    }

    /// Gets a producer id from the cluster, and starts the task that sends batches.
    pub async fn build(self) -> Result<Producer> {
        Producer::start(self.client, self.settings).await
    }
}

impl fmt::Debug for ProducerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProducerBuilder").field("client", &self.client).finish_non_exhaustive()
    }
}
