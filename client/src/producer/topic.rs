//! Sending records to one topic.

use std::time::{SystemTime, UNIX_EPOCH};
use std::{cell::Cell, fmt, marker::PhantomData, pin::pin};

use bytes::Bytes;
use logmill_record::{Headers, Serde};

use super::buffer::{Appended, TopicIndex};
use super::{Delivery, Producer};
use crate::{Error, Result};

/// A larger encoding buffer is freed after use.
const KEPT_SCRATCH_BYTES: usize = 1 << 20;

thread_local! {
    static SCRATCH: Cell<[Vec<u8>; 2]> = const { Cell::new([Vec::new(), Vec::new()]) };
}

/// A record with more than a key and a value, for [`TopicProducer::send_record`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Outgoing<'a, K, V> {
    pub(super) key: K,
    pub(super) value: V,
    pub(super) headers: Headers<'a>,
    pub(super) partition: Option<u32>,
    timestamp: Option<i64>,
}

/// A record that is already encoded, for [`TopicProducer::send_raw`]. `None` is null.
pub type RawRecord<'a> = Outgoing<'a, Option<&'a [u8]>, Option<&'a [u8]>>;

impl<'a, K, V> Outgoing<'a, K, V> {
    /// A record with no headers, the present time, and the partition that its key gives.
    #[inline]
    pub fn new(key: K, value: V) -> Self {
        Self { key, value, headers: Headers::NONE, partition: None, timestamp: None }
    }

    /// Sends it to this partition, whatever its key.
    #[inline]
    pub fn partition(mut self, partition: u32) -> Self {
        self.partition = Some(partition);
        self
    }

    /// Its time, in milliseconds since the Unix epoch.
    #[inline]
    pub fn timestamp(mut self, epoch_millis: i64) -> Self {
        self.timestamp = Some(epoch_millis);
        self
    }

    /// Its headers: a slice of [`Header`](crate::Header)s, or those of a record that was read.
    #[inline]
    pub fn headers(mut self, headers: impl Into<Headers<'a>>) -> Self {
        self.headers = headers.into();
        self
    }
}

/// Sends keys of type `K` and values of type `V` to one topic. Made by [`Producer::topic`].
pub struct TopicProducer<K = Option<Bytes>, V = Option<Bytes>> {
    producer: Producer,
    topic: TopicIndex,
    name: String,
    types: PhantomData<fn(K, V)>,
}

impl<K: Serde, V: Serde> TopicProducer<K, V> {
    /// Queues a record, waiting only if the producer's buffer is full. The [`Delivery`] resolves to
    /// its offset.
    ///
    /// An error here concerns this record alone, and nothing was queued. The same holds if the
    /// future is dropped before it resolves.
    pub async fn send(&self, key: &K, value: &V) -> Result<Delivery> {
        self.send_record(Outgoing::new(key, value)).await
    }

    /// Like [`send`](Self::send), with headers, a timestamp or a partition.
    pub async fn send_record(&self, record: Outgoing<'_, &K, &V>) -> Result<Delivery> {
        match self.encode_and_append(&record)? {
            Appended::Done { delivery, .. } => Ok(delivery),
            // Boxing keeps the future of the common case small.
            other => Box::pin(self.persist(other, || self.encode_and_append(&record))).await,
        }
    }

    #[inline]
    fn encode_and_append(&self, record: &Outgoing<'_, &K, &V>) -> Result<Appended> {
        let Outgoing { key, value, headers, partition, timestamp } = *record;
        let mut scratch = SCRATCH.take();
        let [key_scratch, value_scratch] = &mut scratch;
        let key =
            key.encoded(key_scratch).map_err(|error| Error::from(error).context("cannot encode the key"))?;
        let value = value
            .encoded(value_scratch)
            .map_err(|error| Error::from(error).context("cannot encode the value"))?;
        let appended = self.append(&Outgoing { key, value, headers, partition, timestamp });
        if scratch.iter().all(|buffer| buffer.capacity() <= KEPT_SCRATCH_BYTES) {
            SCRATCH.set(scratch);
        }
        appended
    }
}

impl<K, V> TopicProducer<K, V> {
    pub(super) fn new(producer: Producer, topic: TopicIndex, name: String) -> Self {
        Self { producer, topic, name, types: PhantomData }
    }

    /// Like [`send`](Self::send), for bytes that need no encoding.
    pub async fn send_raw(&self, record: RawRecord<'_>) -> Result<Delivery> {
        match self.append(&record)? {
            Appended::Done { delivery, .. } => Ok(delivery),
            other => Box::pin(self.persist(other, || self.append(&record))).await,
        }
    }

    /// The producer that this belongs to, for flushing and transactions.
    pub fn producer(&self) -> &Producer {
        &self.producer
    }

    /// The topic's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many partitions the topic had when last seen.
    pub fn partitions(&self) -> u32 {
        self.producer.shared().buffer.lock().topics[self.topic].route.partitions.len() as u32
    }

    #[inline]
    fn append(&self, record: &RawRecord<'_>) -> Result<Appended> {
        let shared = self.producer.shared();
        let timestamp = record.timestamp.unwrap_or_else(now_millis);
        let appended = shared.buffer.lock().append(&shared.settings, self.topic, record, timestamp)?;
        if let Appended::Done { new_batch: true, .. } = appended {
            shared.work.notify_one();
        }
        Ok(appended)
    }

    /// Does what a failed append asks for, and tries again.
    async fn persist(
        &self,
        mut appended: Appended,
        append: impl Fn() -> Result<Appended>,
    ) -> Result<Delivery> {
        let shared = self.producer.shared();
        let mut refreshed = false;
        let mut room = pin!(None);
        loop {
            match appended {
                Appended::Done { delivery, .. } => return Ok(delivery),
                Appended::YieldFirst => tokio::task::yield_now().await,
                Appended::Unfit(error) if refreshed => return Err(error),
                Appended::Unfit(_) => {
                    shared.refresh_topic(&self.name).await?;
                    refreshed = true;
                }
                // This wait ends, since every batch is written or times out.
                Appended::NoRoom => {
                    if let Some(room) = room.as_mut().as_pin_mut() {
                        shared.hurry();
                        room.await;
                    }
                }
            }
            // Listening before trying means that room made in between is not missed.
            room.set(Some(shared.room.notified()));
            appended = append()?;
        }
    }
}

#[inline]
fn now_millis() -> i64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    since.as_secs() as i64 * 1000 + i64::from(since.subsec_millis())
}

impl<K, V> Clone for TopicProducer<K, V> {
    fn clone(&self) -> Self {
        Self::new(self.producer.clone(), self.topic, self.name.clone())
    }
}

impl<K, V> fmt::Debug for TopicProducer<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TopicProducer").field("topic", &self.name).finish_non_exhaustive()
    }
}
