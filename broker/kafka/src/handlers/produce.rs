//! Produce.

use std::hash::BuildHasher;

use foldhash::HashMap;
use logmill_broker::FirstSequence;
use logmill_proto::v1::ProduceBatch;
use logmill_record::{Batch, Compression};

use super::{Call, in_parallel};
use crate::{
    errors,
    protocol::{codes::*, *},
};

/// Only a client that never retries its failures has more.
const MAX_FIRST_BATCHES: usize = 20_000;

/// For each producer and partition of a connection, the epoch and sequence of a batch that is not acknowledged.
///
/// A partition takes a producer that it does not know at any sequence. If it refused the first batch, say during
/// an election, and took the second from the same pipeline, the first could never be written. So a batch that
/// comes behind an unacknowledged one does not get that favour.
#[derive(Default)]
pub(crate) struct FirstBatches(HashMap<u64, (i16, i32)>);

/// A response, and the entries of `FirstBatches` whose producer its partition now knows.
pub(crate) struct Produced {
    response: ProduceResponse,
    known: Vec<u64>,
}

impl FirstBatches {
    fn admit(&mut self, topic: &str, index: i32, batch: &Batch) -> (u64, FirstSequence) {
        if self.0.len() >= MAX_FIRST_BATCHES {
            self.0.clear();
        }
        let key = self.0.hasher().hash_one((topic, index, batch.producer_id()));
        let place = (batch.producer_epoch(), batch.base_sequence());
        let first = self.0.entry(key).or_insert(place);
        *first = place.min(*first);
        (key, if *first == place { FirstSequence::Any } else { FirstSequence::Zero })
    }

    pub fn settle(&mut self, produced: Produced) -> ProduceResponse {
        produced.known.iter().for_each(|key| _ = self.0.remove(key));
        produced.response
    }
}

/// Queues every batch at its partition, and gives the future of the response.
pub(crate) async fn produce(
    call: Call<'_>,
    request: ProduceRequest,
    first_batches: &mut FirstBatches,
) -> impl Future<Output = Produced> + Send + use<> {
    let (mut response, mut writes) = (ProduceResponse::default(), Vec::new());
    for (topic_slot, ProduceTopic { name, partitions }) in request.topics.into_iter().enumerate() {
        let mut answers = Vec::with_capacity(partitions.len());
        for ProducePartition { index, mut records } in partitions {
            let bytes = records.0.pop().unwrap_or_default();
            let header = Batch::from_stored(bytes.clone()).ok();
            let error = match header.as_ref().map(Batch::compression) {
                _ if call.version < 3 => UNSUPPORTED_VERSION,
                _ if !(-1..=1).contains(&request.acks) => INVALID_REQUIRED_ACKS,
                Some(Compression::Zstd) if call.version < 7 => UNSUPPORTED_COMPRESSION_TYPE,
                _ => NONE,
            };
            if error == NONE {
                let idempotent = header.filter(|header| header.producer_id() >= 0);
                let first = idempotent.map(|header| first_batches.admit(&name, index, &header));
                let batch = ProduceBatch {
                    topic: name.clone(),
                    partition: index.cast_unsigned(),
                    batch: bytes,
                    ..Default::default()
                };
                writes.push(((topic_slot, answers.len()), first, batch));
            }
            answers.push(ProducedPartition { index, error, ..Default::default() });
        }
        response.topics.push(ProducedTopic { name, partitions: answers });
    }

    // A request has one batch for each partition, so they can be decompressed and verified side by side.
    let transactional_id = request.transactional_id.as_deref().unwrap_or_default();
    let queued = in_parallel(writes, |(place, first, batch)| async move {
        let (key, first_sequence) = first.unzip();
        let batch = ProduceBatch { transactional_id: transactional_id.to_owned(), ..batch };
        (place, key, call.broker.produce(batch, first_sequence.unwrap_or(FirstSequence::Any)).await)
    })
    .await;

    async move {
        let mut known = Vec::new();
        for ((topic_slot, slot), key, outcome) in queued {
            let answer = &mut response.topics[topic_slot].partitions[slot];
            match async { outcome?.await }.await {
                Ok(written) => {
                    (answer.base_offset, answer.start_offset) = (written.base_offset, written.start_offset);
                    answer.append_time = written.append_time.unwrap_or(-1);
                    known.extend(key);
                }
                Err(error) => {
                    (answer.error, answer.error_message) = (errors::produce(&error), Some(error.message))
                }
            }
        }
        Produced { response, known }
    }
}
