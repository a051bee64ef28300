//! Fetch. There are no sessions: every request names all its partitions, and every response lists them all.

use logmill_broker::{Fetched, access::Traffic};
use logmill_proto::v1 as native;
use logmill_record::{Batch, Compression};

use super::{Call, metadata::topic_name, offsets::check_epoch, throttle_ms};
use crate::{
    errors,
    protocol::{codes::*, *},
};

pub(super) const READ_COMMITTED: i8 = 1;

pub(super) async fn fetch(call: Call<'_>, request: FetchRequest) -> FetchResponse {
    if request.session_id != 0 && request.session_epoch > 0 {
        return FetchResponse { error: FETCH_SESSION_ID_NOT_FOUND, ..Default::default() };
    }
    // To the broker a limit of 0 means none. To Kafka it means one batch at most, as a limit of 1 does.
    let limit = |bytes: i32| bytes.max(1).unsigned_abs();
    let mut reading = native::FetchRequest {
        max_wait_ms: if request.min_bytes > 0 { request.max_wait_ms.try_into().unwrap_or(0) } else { 0 },
        min_bytes: limit(request.min_bytes),
        max_bytes: limit(request.max_bytes),
        read_uncommitted: request.isolation_level != READ_COMMITTED,
        ..Default::default()
    };
    let mut topics = Vec::with_capacity(request.topics.len());
    for FetchTopic { name, id, partitions } in request.topics {
        let found = if call.version < 13 { Ok(name.clone()) } else { topic_name(call, id).await };
        let mut answers = Vec::with_capacity(partitions.len());
        for FetchPartition { index, current_leader_epoch, offset, max_bytes, .. } in partitions {
            let partition = index.cast_unsigned();
            let checked = match &found {
                Ok(topic) => {
                    check_epoch(call, topic, partition, current_leader_epoch).await.map(|()| topic.clone())
                }
                Err(error) => Err(*error),
            };
            answers.push(FetchedPartition {
                index,
                error: *checked.as_ref().err().unwrap_or(&NONE),
                ..Default::default()
            });
            match checked {
                Ok(topic) => reading.partitions.push(native::FetchPartition {
                    topic,
                    topic_id: id as u64,
                    partition,
                    offset,
                    max_bytes: limit(max_bytes),
                }),
                Err(_) => reading.max_wait_ms = 0,
            }
        }
        topics.push(FetchedTopic { name, id, partitions: answers });
    }

    let answers =
        topics.iter_mut().flat_map(|topic| &mut topic.partitions).filter(|answer| answer.error == NONE);
    match call.broker.fetch(&reading).await {
        Ok(fetched) => answers.zip(fetched).for_each(|(answer, read)| fill(call, &reading, answer, read)),
        Err(error) => answers.for_each(|answer| answer.error = errors::read(&error)),
    }
    FetchResponse { topics, throttle_ms: throttle_ms(call.broker, Traffic::Fetch), ..Default::default() }
}

fn fill(call: Call<'_>, reading: &native::FetchRequest, answer: &mut FetchedPartition, read: Fetched) {
    answer.error = match &read.error {
        Some(error) => errors::read(error),
        None if call.version < 10
            && read.batches.iter().any(|batch| batch.compression() == Compression::Zstd) =>
        {
            UNSUPPORTED_COMPRESSION_TYPE
        }
        None => NONE,
    };
    if answer.error != NONE {
        return;
    }
    answer.high_watermark = read.end_offset;
    answer.last_stable_offset = read.stable_offset;
    answer.start_offset = read.start_offset;
    let aborted = read.aborted.iter();
    let aborted = aborted
        .map(|span| AbortedTransaction { producer_id: span.producer_id, first_offset: span.first_offset });
    answer.aborted = (!reading.read_uncommitted).then(|| aborted.collect());
    answer.records = RecordSet(read.batches.into_iter().map(Batch::into_bytes).collect());
}
