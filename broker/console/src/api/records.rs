//! A page of a topic's records.
//!
//! A request bounds each partition's offsets, and takes the newest or the oldest records within those bounds. The
//! answer says which bounds it covered, so the next page meets it exactly. Partitions are merged by time, and
//! each keeps its own order.

use std::{collections::VecDeque, ops::Range, time::Duration};

use axum::{Json, extract::Query};
use logmill_broker::access::{Operation, Resource};
use logmill_client::{Client, OutOfRange, PartitionOffsets, Position, RecordRef, TopicPartition};
use logmill_proto::v1::ErrorCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{gather, within};
use crate::{
    caller::Caller,
    failure::{Failure, Result},
    instant,
    shown::Reading,
};

const PAGE_RECORDS: usize = 50;
/// How many records the partitions offer for a page together, unless there are more partitions.
const CANDIDATES: usize = 8 * PAGE_RECORDS;
const SHOWN_BYTES: usize = 16 << 10;
const SHOWN_HEADERS: usize = 20;
const SHOWN_HEADER_BYTES: usize = 1 << 10;
const FETCH_BUFFER_BYTES: usize = 256 << 10;
const STEP_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Take {
    #[default]
    Newest,
    Oldest,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Request {
    topic: String,
    partition: Option<u32>,
    take: Take,
    /// An offset for each partition, with commas. `to` is exclusive.
    from: Option<String>,
    to: Option<String>,
    /// Instead of `from`: one offset, or one time, for all partitions.
    offset: Option<String>,
    time: Option<String>,
    key_format: Reading,
    value_format: Reading,
}

/// All the records of one partition in a range of offsets.
#[derive(Default)]
struct Run {
    covered: Range<i64>,
    records: VecDeque<Shown>,
}

struct Shown {
    offset: i64,
    timestamp: i64,
    json: Value,
}

pub(crate) async fn page(caller: Caller, Query(request): Query<Request>) -> Result<Json<Value>> {
    // An empty range reads nothing, and must be refused all the same.
    caller.broker.authorize(Operation::Read, Resource::Topic(&request.topic)).await?;
    let client = caller.client().await?;
    let bounded = within(STEP_TIMEOUT, request.bounds(&client)).await?;
    let share =
        (CANDIDATES / bounded.iter().filter(|(_, it)| !it.is_empty()).count().max(1)).clamp(1, PAGE_RECORDS);

    let _turn = caller.shared.record_readers.acquire().await;
    let mut reads = Vec::new();
    for (extent, bounds) in &bounded {
        reads.push(request.run(&client, &extent.partition, bounds.clone(), share));
    }
    let mut runs = gather(STEP_TIMEOUT, reads).await.into_iter().collect::<Result<Vec<_>>>()?;
    let records = merge(&mut runs, request.take);

    let chosen =
        || bounded.iter().map(|(extent, _)| extent).zip(&runs).filter(|(it, _)| request.includes(it));
    Ok(Json(json!({
        "records": records, "limit": PAGE_RECORDS,
        "from": runs.iter().map(|run| run.covered.start).collect::<Value>(),
        "to": runs.iter().map(|run| run.covered.end).collect::<Value>(),
        "has_older": chosen().any(|(extent, run)| run.covered.start > extent.start),
        "has_newer": chosen().any(|(extent, run)| run.covered.end < extent.end),
        "is_empty": chosen().all(|(extent, _)| extent.start == extent.end),
    })))
}

impl Request {
    fn includes(&self, extent: &PartitionOffsets) -> bool {
        self.partition.is_none_or(|only| only == extent.partition.partition)
    }

    /// Every partition, with the offsets wanted of it.
    async fn bounds(&self, client: &Client) -> Result<Vec<(PartitionOffsets, Range<i64>)>> {
        let (admin, topic) = (client.admin(), &self.topic);
        let extents = admin.topic_offsets(topic).await?;
        if !extents.iter().any(|extent| self.includes(extent)) {
            let message = format!("topic {topic:?} has only {} partitions, counted from 0", extents.len());
            return Err(Failure::of(ErrorCode::UnknownPartition, message));
        }
        let from = match (&self.time, &self.offset) {
            (Some(time), _) => {
                let time = Position::Time(instant::parse("the start", time)?);
                admin.offsets_at(topic, time).await?.into_values().collect()
            }
            (_, Some(offset)) => vec![parse_offset(offset)?; extents.len()],
            _ => parse_offsets(self.from.as_deref())?,
        };
        let to = parse_offsets(self.to.as_deref())?;
        let bound = |(index, extent): (usize, PartitionOffsets)| {
            let end = to.get(index).map_or(extent.end, |to| extent.end.min(*to)).max(extent.start);
            let start = from.get(index).map_or(extent.start, |from| extent.start.max(*from)).min(end);
            let bounds = if self.includes(&extent) { start..end } else { 0..0 };
            (extent, bounds)
        };
        Ok(extents.into_iter().enumerate().map(bound).collect())
    }

    /// The newest or oldest `count` records within the bounds.
    async fn run(
        &self,
        client: &Client,
        name: &TopicPartition,
        bounds: Range<i64>,
        count: usize,
    ) -> Result<Run> {
        if self.take == Take::Oldest {
            return self.read(client, name, bounds, count).await;
        }
        // A log is read forwards, and compaction and transactions leave gaps, so it may take a longer run-up.
        let (mut run, mut span) = (Run { covered: bounds.end..bounds.end, ..Run::default() }, count as i64);
        while run.records.len() < count && run.covered.start > bounds.start {
            let earlier = bounds.start.max(run.covered.start.saturating_sub(span))..run.covered.start;
            let mut earlier = self.read(client, name, earlier, count - run.records.len()).await?;
            earlier.records.append(&mut run.records);
            run = Run { covered: earlier.covered.start..bounds.end, records: earlier.records };
            span = span.saturating_mul(4);
        }
        Ok(run)
    }

    async fn read(
        &self,
        client: &Client,
        name: &TopicPartition,
        bounds: Range<i64>,
        count: usize,
    ) -> Result<Run> {
        let mut run = Run { covered: bounds.clone(), ..Run::default() };
        if bounds.is_empty() {
            return Ok(run);
        }
        let builder =
            client.consumer().start(Position::Offset(bounds.start)).buffer_bytes(FETCH_BUFFER_BYTES);
        let mut consumer = builder.on_out_of_range(OutOfRange::Beginning).stop_at_end().build_raw();
        consumer.assign([name.clone()]).await?;
        while let Some(batch) = consumer.next_batch().await? {
            for record in batch.iter() {
                let record = record?;
                if record.offset >= bounds.end {
                    break;
                }
                if run.records.len() == count {
                    if self.take == Take::Oldest {
                        run.covered.end = record.offset;
                        return Ok(run);
                    }
                    run.covered.start = run.records.pop_front().map_or(record.offset, |it| it.offset + 1);
                }
                run.records.push_back(self.show(name.partition, &record));
            }
            if batch.next_offset() >= bounds.end {
                break;
            }
        }
        Ok(run)
    }

    fn show(&self, partition: u32, record: &RecordRef<'_>) -> Shown {
        let headers = record.headers.iter().take(SHOWN_HEADERS).map(|header| {
            let key = &header.key[..header.key.floor_char_boundary(SHOWN_HEADER_BYTES)];
            json!({ "key": key, "value": Reading::Auto.show(header.value, SHOWN_HEADER_BYTES) })
        });
        // The time goes as text, because a producer can choose one that no double holds.
        let json = json!({
            "partition": partition, "offset": record.offset, "timestamp": record.timestamp.to_string(),
            "key": self.key_format.show(record.key, SHOWN_BYTES),
            "value": self.value_format.show(record.value, SHOWN_BYTES),
            "headers": headers.collect::<Value>(), "header_count": record.headers.iter().count(),
        });
        Shown { offset: record.offset, timestamp: record.timestamp, json }
    }
}

fn parse_offset(text: &str) -> Result<i64> {
    text.parse().map_err(|_| Failure::invalid("the start is not an offset; give a whole number, such as 0"))
}

fn parse_offsets(text: Option<&str>) -> Result<Vec<i64>> {
    text.into_iter().flat_map(|text| text.split(',')).map(parse_offset).collect()
}

/// Takes a page from the runs, newest first, and narrows each to what the page has of it.
fn merge(runs: &mut [Run], take: Take) -> Vec<Value> {
    let mut page = VecDeque::new();
    for _ in 0..PAGE_RECORDS {
        let rest = runs.iter_mut().map(|run| &mut run.records).filter(|records| !records.is_empty());
        if take == Take::Newest {
            let newest = rest.max_by_key(|records| records.back().map(|it| it.timestamp));
            page.extend(newest.and_then(VecDeque::pop_back));
        } else if let Some(oldest) =
            rest.min_by_key(|records| records.front().map(|it| it.timestamp)).and_then(VecDeque::pop_front)
        {
            page.push_front(oldest);
        }
    }
    for Run { covered, records } in runs {
        match take {
            Take::Newest => covered.start = records.back().map_or(covered.start, |left| left.offset + 1),
            Take::Oldest => covered.end = records.front().map_or(covered.end, |left| left.offset),
        }
    }
    page.into_iter().map(|record| record.json).collect()
}
