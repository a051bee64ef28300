//! The batches that `send` fills, until the driver takes them. One lock guards it all.

use std::{collections::VecDeque, sync::Arc};

use logmill_proto::v1::ErrorCode;
use logmill_record::{BATCH_HEADER_BYTES, BatchBuilder, Compression, partition_for_key};
use tokio::time::Instant;

use super::delivery::{Completion, Delivery};
use super::lane::{Identity, Parcel, Payload, Shape};
use super::settings::{Placement, Settings};
use super::topic::RawRecord;
use super::transaction::Transaction;
use crate::routes::{Route, check_partition, leader_id};
use crate::{Error, Result};

/// What a batch costs beyond its bytes, so that many tiny ones are bounded too.
const BATCH_OVERHEAD_BYTES: usize = 256;
/// A sender that never has to wait still lets the driver run this often.
const YIELD_EVERY_BYTES: usize = 256 << 10;
/// Half of what one gRPC message can hold.
const LARGEST_BATCH_BYTES: usize = logmill_proto::MAX_MESSAGE_BYTES / 2;

/// An index into [`Buffer::topics`].
pub(super) type TopicIndex = usize;
/// An index into [`Buffer::queues`], and into the driver's lanes.
pub(super) type LaneIndex = usize;

pub(super) struct Buffer {
    pub topics: Vec<Topic>,
    pub queues: Vec<Queue>,
    /// Queues that have got a batch since the driver last looked.
    pub touched: Vec<LaneIndex>,
    /// The bytes of every batch that is not settled, here or with the driver.
    pub used_bytes: usize,
    pub identity: Identity,
    pub transaction: Option<Transaction>,
    pub first_failure: Option<Error>,
    pub acknowledged: u64,
    /// Every handle is gone, so the driver ends once it has sent what is left.
    pub released: bool,
    pub driver_gone: bool,
    since_yield_bytes: usize,
}

pub(super) struct Topic {
    pub route: Route,
    /// By partition. After a re-creation there can be more than the route has.
    pub lanes: Vec<LaneIndex>,
    sticky_partition: u32,
    sticky_bytes: usize,
}

/// One partition's batches. Only the last can take more records.
pub(super) struct Queue {
    pub topic: TopicIndex,
    pub partition: u32,
    batches: VecDeque<OpenBatch>,
    /// Batches settle in order, so waiting for the newest is waiting for all.
    newest: Option<Arc<Completion>>,
    last_size: usize,
}

struct OpenBatch {
    builder: BatchBuilder,
    completion: Arc<Completion>,
    /// When its linger ends.
    due: Instant,
    shape: Shape,
}

pub(super) enum Appended {
    /// `new_batch` says that the driver needs waking.
    Done {
        delivery: Delivery,
        new_batch: bool,
    },
    NoRoom,
    YieldFirst,
    /// The topic as last seen does not take the record, but it may have been altered since.
    Unfit(Error),
}

impl Buffer {
    pub fn new(identity: Identity, transaction: Option<Transaction>) -> Self {
        Self {
            topics: Vec::new(),
            queues: Vec::new(),
            touched: Vec::new(),
            used_bytes: 0,
            identity,
            transaction,
            first_failure: None,
            acknowledged: 0,
            released: false,
            driver_gone: false,
            since_yield_bytes: 0,
        }
    }

    /// Adds a topic, or updates what is known of it.
    pub fn set_route(&mut self, route: Route) -> TopicIndex {
        let index =
            self.topics.iter().position(|topic| topic.route.name == route.name).unwrap_or_else(|| {
                let sticky_partition = fastrand::u32(..route.partitions.len() as u32);
                self.topics.push(Topic {
                    route: route.clone(),
                    lanes: Vec::new(),
                    sticky_partition,
                    sticky_bytes: 0,
                });
                self.topics.len() - 1
            });
        let topic = &mut self.topics[index];
        for partition in topic.lanes.len() as u32..route.partitions.len() as u32 {
            topic.lanes.push(self.queues.len());
            self.queues.push(Queue {
                topic: index,
                partition,
                batches: VecDeque::new(),
                newest: None,
                last_size: 0,
            });
        }
        topic.sticky_partition %= route.partitions.len() as u32;
        topic.route = route;
        index
    }

    #[inline]
    pub fn append(
        &mut self,
        settings: &Settings,
        topic: TopicIndex,
        record: &RawRecord<'_>,
        timestamp: i64,
    ) -> Result<Appended> {
        if self.driver_gone {
            return Err(Error::closed());
        }
        if let Some(transaction) = &self.transaction {
            transaction.check_open()?;
        }
        let RawRecord { key, value, headers, .. } = *record;
        let size = BatchBuilder::size_alone(key, value, headers);
        let topic = &mut self.topics[topic];
        let full_bytes =
            settings.batch_bytes.min(topic.route.max_message_bytes as usize).min(LARGEST_BATCH_BYTES);
        let (partition, sticky) = match topic.fit(settings, record, size) {
            Ok(Some(partition)) => (partition, false),
            Ok(None) => (topic.sticky(size, full_bytes), true),
            Err(error) => return Ok(Appended::Unfit(error)),
        };
        if self.used_bytes + size > settings.buffer_bytes && self.used_bytes > 0 {
            return Ok(Appended::NoRoom);
        }
        if self.since_yield_bytes >= YIELD_EVERY_BYTES {
            self.since_yield_bytes = 0;
            return Ok(Appended::YieldFirst);
        }

        let lane = topic.lanes[partition as usize];
        let queue = &mut self.queues[lane];
        let shape = Shape::of(&topic.route);
        let joined = queue.batches.back_mut().filter(|open| open.shape == shape).and_then(|open| {
            let (index, before) = (open.builder.record_count(), open.builder.len());
            let fits = open.builder.push_within(full_bytes, timestamp, key, value, headers);
            fits.then(|| (Delivery::new(open.completion.clone(), index), open.builder.len() - before))
        });
        let new_batch = joined.is_none();
        let (delivery, growth) = joined.unwrap_or_else(|| {
            self.touched.push(lane);
            self.used_bytes += BATCH_OVERHEAD_BYTES;
            (queue.open(settings, shape, full_bytes, record, timestamp), size)
        });
        self.used_bytes += growth;
        self.since_yield_bytes += growth;
        if sticky {
            topic.sticky_bytes += growth;
        }
        Ok(Appended::Done { delivery, new_batch })
    }

    /// Ends the linger of every batch.
    pub fn hurry(&mut self) {
        let now = Instant::now();
        for open in self.queues.iter_mut().filter_map(|queue| queue.batches.back_mut()) {
            open.due = open.due.min(now);
        }
    }

    /// Futures that resolve once every record appended so far is settled.
    pub fn unsettled(&self) -> Vec<Delivery> {
        let newest = self.queues.iter().filter_map(|queue| queue.newest.as_ref());
        newest.filter(|completion| !completion.is_settled()).cloned().map(Delivery::of_whole).collect()
    }
}

impl Topic {
    /// Checks the record against the topic, and gives its partition unless any will do.
    #[inline]
    fn fit(&self, settings: &Settings, record: &RawRecord<'_>, size: usize) -> Result<Option<u32>> {
        let route = &*self.route;
        // The limit applies after compression, so then only the broker can tell.
        let compressed = settings.compression != Compression::None;
        if size > LARGEST_BATCH_BYTES || (size > route.max_message_bytes as usize && !compressed) {
            return Err(self.too_large(size));
        }
        if route.requires_keys && record.key.is_none() {
            let message = format!("topic {:?} is compacted, so each record needs a key", route.name);
            return Err(Error::refused(ErrorCode::InvalidRecord, message));
        }
        let partitions = route.partitions.len() as u32;
        let chosen = record.partition.or_else(|| {
            let place = settings.partitioner.as_ref()?;
            place(&Placement { topic: &route.name, partitions, key: record.key, value: record.value })
        });
        match chosen {
            Some(partition) => check_partition(route, partition).map(|()| Some(partition)),
            None => Ok(record.key.map(|key| partition_for_key(key, partitions))),
        }
    }

    #[cold]
    fn too_large(&self, size: usize) -> Error {
        let limit = (self.route.max_message_bytes as usize).min(LARGEST_BATCH_BYTES);
        let message = format!(
            "the record takes {size} bytes with its batch header, and topic {:?} allows {limit}; \
             send less or raise the topic's max.message.bytes",
            self.route.name
        );
        Error::refused(ErrorCode::RecordTooLarge, message)
    }

    /// Stays with one partition for a batch's worth of bytes, then moves to the next that has a leader.
    #[inline]
    fn sticky(&mut self, size: usize, full_bytes: usize) -> u32 {
        if self.sticky_bytes > 0 && self.sticky_bytes + size - BATCH_HEADER_BYTES / 2 > full_bytes {
            let count = self.route.partitions.len() as u32;
            let mut after = (1..=count).map(|step| (self.sticky_partition + step) % count);
            let led = after.find(|&partition| leader_id(&self.route, partition).is_some());
            self.sticky_partition = led.unwrap_or((self.sticky_partition + 1) % count);
            self.sticky_bytes = 0;
        }
        self.sticky_partition
    }
}

impl Queue {
    fn open(
        &mut self,
        settings: &Settings,
        shape: Shape,
        full_bytes: usize,
        record: &RawRecord<'_>,
        timestamp: i64,
    ) -> Delivery {
        // The last batch predicts this one, which saves growing the buffer step by step.
        let last_size = self.batches.back().map_or(self.last_size, |open| open.builder.len());
        let capacity = (last_size + last_size / 4).min(full_bytes);
        let mut builder = BatchBuilder::with_capacity(capacity).compression(settings.compression);
        builder.push(timestamp, record.key, record.value, record.headers);
        let completion = Arc::<Completion>::default();
        self.newest = Some(completion.clone());
        let due = Instant::now() + settings.linger;
        self.batches.push_back(OpenBatch { builder, completion: completion.clone(), due, shape });
        Delivery::new(completion, 0)
    }

    /// When the batch that is still being filled should go.
    pub fn due(&self) -> Option<Instant> {
        self.batches.back().map(|open| open.due)
    }

    /// Takes the oldest batch if it is full, or if `even_open` is set.
    pub fn take(&mut self, now: Instant, even_open: bool) -> Option<Parcel> {
        if self.batches.len() == 1 && !even_open {
            return None;
        }
        let OpenBatch { builder, completion, due, shape } = self.batches.pop_front()?;
        self.last_size = builder.len();
        Some(Parcel {
            records: builder.record_count(),
            bytes: builder.len() + BATCH_OVERHEAD_BYTES,
            payload: Payload::Open(builder),
            completion,
            due: due.min(now),
            shape,
        })
    }
}
