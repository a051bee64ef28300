//! The checks that a batch passes once, on its way into the log.
//!
//! A stored batch that cannot be parsed would stop every consumer of its partition, so every record
//! is walked here, decompressed if need be.

use bytes::Bytes;

use crate::layout::{self, put};
use crate::{Batch, BatchBuilder, BatchError, Compression, ProducerStamp, Records};

/// What a topic accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The largest batch as sent, header included.
    pub max_bytes: usize,
    /// The most that a compressed batch may unpack to.
    pub max_decompressed_bytes: usize,
    /// Whether every record needs a key, as on a compacted topic.
    pub keys_required: bool,
}

impl Default for Limits {
    /// Kafka's default batch size, and 64 MiB decompressed.
    fn default() -> Self {
        Self { max_bytes: 1_048_588, max_decompressed_bytes: 64 << 20, keys_required: false }
    }
}

impl Batch {
    /// Checks exactly one batch from a producer: framing, size, checksum, header and every record.
    ///
    /// The bytes are kept as they are, unless they need a repair that Kafka also makes: a wrong
    /// largest timestamp, flags that only a broker may set, or misnumbered compressed records.
    pub fn validate(bytes: Bytes, limits: &Limits) -> Result<Self, BatchError> {
        let batch = Self::from_stored(bytes)?;
        let size = batch.bytes().len();
        if size > limits.max_bytes {
            return Err(BatchError::TooLarge { size, limit: limits.max_bytes });
        }
        batch.verify_checksum()?;
        check_header(&batch)?;

        let mut records = batch.records(limits.max_decompressed_bytes)?;
        records.bases.append_time = None;
        let (mut max_timestamp, mut numbered_in_order) = (i64::MIN, true);
        for (index, record) in (0u32..).zip(&records) {
            let record = record?;
            if limits.keys_required && record.key.is_none() {
                return Err(BatchError::MissingKey { index });
            }
            numbered_in_order &= record.offset == i64::from(index);
            max_timestamp = max_timestamp.max(record.timestamp);
        }

        if !numbered_in_order {
            return renumber(&batch, &records, limits);
        }
        let flags = batch.flags() & (layout::CODEC_MASK | layout::TRANSACTIONAL);
        if flags == batch.flags() && max_timestamp == batch.max_timestamp() {
            return Ok(batch);
        }
        Ok(batch.rewritten(|header| {
            header[layout::FLAGS] = flags;
            put(header, layout::MAX_TIMESTAMP, max_timestamp.to_be_bytes());
        }))
    }
}

fn check_header(batch: &Batch) -> Result<(), BatchError> {
    let has_producer = batch.producer_id() >= 0;
    let broken_rule = if batch.base_offset() != 0 {
        "its base offset must be 0"
    } else if batch.record_count() as i32 <= 0 {
        "it must hold at least one record"
    } else if batch.record_count() != batch.offset_count() {
        "its record count must be its last offset delta plus one"
    } else if batch.is_control() {
        "only a broker may write a control batch"
    } else if batch.producer_id() < -1 {
        "its producer id must be -1 or one that the cluster gave out"
    } else if has_producer && (batch.base_sequence() < 0 || batch.producer_epoch() < 0) {
        "with a producer id, its epoch and sequence must not be negative"
    } else if batch.is_transactional() && !has_producer {
        "a transactional batch needs a producer id"
    } else {
        return Ok(());
    };
    Err(BatchError::Invalid(broken_rule))
}

fn renumber(batch: &Batch, records: &Records, limits: &Limits) -> Result<Batch, BatchError> {
    if batch.compression() == Compression::None {
        return Err(BatchError::Invalid("its records' offset deltas must count up from 0"));
    }
    let mut builder = BatchBuilder::new().compression(batch.compression()).producer(ProducerStamp {
        id: batch.producer_id(),
        epoch: batch.producer_epoch(),
        base_sequence: batch.base_sequence(),
        transactional: batch.is_transactional(),
    });
    let limit = limits.max_decompressed_bytes;
    for record in records {
        let record = record?;
        builder.push(record.timestamp, record.key, record.value, record.headers);
        if builder.len() - layout::BATCH_HEADER_BYTES > limit {
            return Err(BatchError::DecompressedTooLarge { limit });
        }
    }
    let renumbered = builder.finish();
    match renumbered.bytes().len() {
        size if size > limits.max_bytes => Err(BatchError::TooLarge { size, limit: limits.max_bytes }),
        _ => Ok(renumbered),
    }
}
