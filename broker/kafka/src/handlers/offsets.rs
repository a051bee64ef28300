//! ListOffsets and OffsetForLeaderEpoch.

use std::cmp::Ordering;

use logmill_broker::Lookup;

use super::{Call, fetch::READ_COMMITTED, in_parallel, metadata::epoch};
use crate::{
    errors,
    protocol::{codes::*, *},
};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const LARGEST_TIMESTAMP: i64 = -3;

pub(super) async fn list(call: Call<'_>, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let read_uncommitted = request.isolation_level != READ_COMMITTED;
    let mut topics = Vec::new();
    for ListOffsetsTopic { name, partitions } in request.topics {
        let topic = name.as_str();
        let answers = in_parallel(partitions, |asked| async move {
            let found = look_up(call, topic, &asked, read_uncommitted).await;
            ListedPartition {
                index: asked.index,
                ..found.unwrap_or_else(|error| ListedPartition { error, ..Default::default() })
            }
        });
        topics.push(ListedTopic { partitions: answers.await, name });
    }
    ListOffsetsResponse { topics, ..Default::default() }
}

async fn look_up(
    call: Call<'_>,
    topic: &str,
    asked: &ListOffsetsPartition,
    read_uncommitted: bool,
) -> Result<ListedPartition, i16> {
    let partition = asked.index.cast_unsigned();
    check_epoch(call, topic, partition, asked.current_leader_epoch).await?;
    let lookup = match asked.timestamp {
        LATEST | EARLIEST => Lookup::Bounds,
        LARGEST_TIMESTAMP => Lookup::LargestTimestamp,
        time @ 0.. => Lookup::AtTime(time),
        _ => return Err(UNSUPPORTED_VERSION),
    };
    let offsets = call.broker.offsets(topic, partition, lookup, read_uncommitted).await;
    let offsets = offsets.map_err(|error| errors::read(&error))?;
    let (offset, timestamp) = match (asked.timestamp, offsets.found) {
        (LATEST, _) => (offsets.end_offset, -1),
        (EARLIEST, _) => (offsets.start_offset, -1),
        (_, Some(found)) => found,
        (_, None) => return Ok(ListedPartition::default()),
    };
    let listed = if asked.max_offsets > 0 { vec![offset] } else { Vec::new() };
    Ok(ListedPartition {
        offsets: listed,
        timestamp,
        offset,
        leader_epoch: epoch(offsets.term),
        ..Default::default()
    })
}

pub(super) async fn for_leader_epoch(
    call: Call<'_>,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let mut topics = Vec::new();
    for EpochTopic { name, partitions } in request.topics {
        let topic = name.as_str();
        let answers = in_parallel(partitions, |asked| async move {
            let unknown = EpochEnd { index: asked.index, ..Default::default() };
            match end_of_epoch(call, topic, &asked).await {
                Ok(Some((term, end_offset))) => EpochEnd { leader_epoch: epoch(term), end_offset, ..unknown },
                Ok(None) => unknown,
                Err(error) => EpochEnd { error, ..unknown },
            }
        });
        topics.push(EpochEndTopic { partitions: answers.await, name });
    }
    OffsetForLeaderEpochResponse { topics, ..Default::default() }
}

async fn end_of_epoch(
    call: Call<'_>,
    topic: &str,
    asked: &EpochPartition,
) -> Result<Option<(u64, i64)>, i16> {
    let partition = asked.index.cast_unsigned();
    check_epoch(call, topic, partition, asked.current_leader_epoch).await?;
    // A negative epoch is as unknown as one from the future.
    let term = asked.leader_epoch.try_into().unwrap_or(u64::MAX);
    call.broker.end_of_term(topic, partition, term).await.map_err(|error| errors::read(&error))
}

/// Checks the leader epoch that a client believes in, unless it has none.
pub(super) async fn check_epoch(
    call: Call<'_>,
    topic: &str,
    partition: u32,
    believed: i32,
) -> Result<(), i16> {
    if believed < 0 {
        return Ok(());
    }
    let term = call.broker.leader_term(topic, partition).await.map_err(|error| errors::read(&error))?;
    match believed.cmp(&epoch(term)) {
        Ordering::Less => Err(FENCED_LEADER_EPOCH),
        Ordering::Equal => Ok(()),
        Ordering::Greater => Err(UNKNOWN_LEADER_EPOCH),
    }
}
