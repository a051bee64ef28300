//! Taking a client's batch: it is checked here, once, and never re-encoded afterwards.

use logmill_proto::v1::{self, Error, ErrorCode, Operation};
use logmill_record::{Batch, BatchBuilder, BatchError, Compression, Header, Limits};

use super::{Broker, check_not_internal, turns::CHECKS};
use crate::{
    access::Resource,
    cluster::{Topic, TopicConfig},
    coordinator::Coordinators,
    error::invalid,
    node::{MAX_UNACKNOWLEDGED_BYTES, now_ms, random_id},
    replica::Proposal,
};

/// What a waiting batch is taken to cost beyond its bytes.
const BATCH_OVERHEAD_BYTES: usize = 512;

/// At which sequence a producer may start in a partition that does not know it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FirstSequence {
    /// Only at 0, so that a pipelined batch cannot overtake a refused one.
    Zero,
    /// At any, as in Kafka.
    Any,
}

/// A batch that a majority of the replicas has synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Produced {
    /// The offset of its first record.
    pub base_offset: i64,
    /// The timestamp that its records were given, if the topic uses `LogAppendTime`.
    pub append_time: Option<i64>,
    /// The first offset that the partition retains.
    pub start_offset: i64,
}

impl Broker {
    /// An id for an idempotent producer. It is random, so that getting one needs no other node.
    pub fn new_producer_id(&self) -> i64 {
        random_id() as i64
    }

    /// Checks a batch and queues it, waiting while the node has too much unacknowledged. The future
    /// that it returns gives the outcome. Batches are appended in the order in which these calls return.
    pub async fn produce(
        &self,
        request: v1::ProduceBatch,
        first_sequence: FirstSequence,
    ) -> Result<impl Future<Output = Result<Produced, Error>> + Send + use<>, Error> {
        let queued = self.queue_batch(request, first_sequence).await;
        queued.inspect_err(|error| self.node.metrics.count_failed_write(error))
    }

    async fn queue_batch(
        &self,
        request: v1::ProduceBatch,
        first_sequence: FirstSequence,
    ) -> Result<impl Future<Output = Result<Produced, Error>> + Send + use<>, Error> {
        let (topic, local) =
            self.find_leading(Operation::Write, &request.topic, request.topic_id, request.partition).await?;
        check_not_internal(&topic)?;
        self.node.check_room(local.id)?;

        let now = now_ms();
        let bytes = match (request.batch.is_empty(), request.records.is_empty()) {
            (false, true) => request.batch,
            (true, false) => encode_plain(request.records, now).into_bytes(),
            _ => return Err(invalid("a write needs either a batch or records, and not both")),
        };
        // Before the batch is checked, since that is most of its cost. One that is too large is only refused.
        if bytes.len() <= topic.config.max_message_bytes {
            self.pay_to_produce(bytes.len()).await?;
        }
        let compressed =
            Batch::from_stored(bytes.clone()).is_ok_and(|batch| batch.compression() != Compression::None);
        let checked = topic.clone();
        let check = move || check_batch(bytes, &checked, now);
        let mut batch = if compressed { CHECKS.run(check).await?? } else { check()? };
        let append_time = topic.config.use_append_time.then_some(now);
        if append_time.is_some() {
            batch = batch.with_append_time(now);
        }

        let transaction_checked_at = match batch.is_transactional() {
            true => {
                self.authorize(Operation::Write, Resource::TransactionalId(&request.transactional_id))
                    .await?;
                Coordinators::new(&self.node)
                    .check_transaction(&local, &batch, &request.transactional_id)
                    .await?
            }
            false => None,
        };
        let cost = (batch.bytes().len() + BATCH_OVERHEAD_BYTES).min(MAX_UNACKNOWLEDGED_BYTES);
        let permit = self.node.unacknowledged.clone().acquire_many_owned(cost as u32).await.ok();
        let any_first_sequence = first_sequence == FirstSequence::Any;
        let appended = local
            .propose_holding(Proposal::Produce { batch, any_first_sequence, transaction_checked_at }, permit);
        Ok(async move {
            let base_offset = appended.await?.base_offset;
            Ok(Produced { base_offset, append_time, start_offset: local.view().start_offset })
        })
    }
}

fn encode_plain(records: Vec<v1::Record>, now: i64) -> Batch {
    let mut batch = BatchBuilder::new();
    for record in records {
        let headers =
            record.headers.into_iter().map(|header| Header { key: header.key, value: header.value });
        let headers: Vec<_> = headers.collect();
        batch.push(
            record.timestamp.unwrap_or(now),
            record.key.as_deref(),
            record.value.as_deref(),
            &headers[..],
        );
    }
    batch.finish()
}

fn check_batch(bytes: bytes::Bytes, topic: &Topic, now: i64) -> Result<Batch, Error> {
    let config = &topic.config;
    let limits =
        Limits { max_bytes: config.max_message_bytes, keys_required: config.compact, ..Limits::default() };
    let refused = |error: BatchError| {
        let (code, setting) = match &error {
            BatchError::TooLarge { .. } => (ErrorCode::RecordTooLarge, " (max.message.bytes)"),
            error if error.is_too_large() => (ErrorCode::RecordTooLarge, ""),
            error if error.is_corrupt() => (ErrorCode::CorruptBatch, ""),
            _ => (ErrorCode::InvalidRecord, ""),
        };
        Error::new(code, format!("topic {:?} refused a batch: {error}{setting}", topic.name))
    };
    let batch = Batch::validate(bytes, &limits).map_err(refused)?;
    let unbounded = config.max_timestamp_ahead_ms == i64::MAX && config.max_timestamp_behind_ms == i64::MAX;
    if !unbounded && !config.use_append_time {
        for record in &batch.records(limits.max_decompressed_bytes).map_err(refused)? {
            check_timestamp(record.map_err(refused)?.timestamp, config, now)?;
        }
    }
    Ok(batch)
}

fn check_timestamp(timestamp: i64, config: &TopicConfig, now: i64) -> Result<(), Error> {
    let setting = if timestamp.saturating_sub(now) > config.max_timestamp_ahead_ms {
        "message.timestamp.after.max.ms"
    } else if now.saturating_sub(timestamp) > config.max_timestamp_behind_ms {
        "message.timestamp.before.max.ms"
    } else {
        return Ok(());
    };
    let message = format!(
        "timestamp {timestamp} is too far from the node's clock, {now}; correct it, or raise {setting}"
    );
    Err(Error::new(ErrorCode::InvalidTimestamp, message))
}
