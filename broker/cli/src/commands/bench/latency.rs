//! The time from producer to consumer.
//!
//! The load is open-loop: each record has an intended send time, and its latency counts from then. So a
//! stall shows in every record that it delays, and not only in the one that met it.

use std::time::{Duration, Instant};

use clap::Args;
use hdrhistogram::Histogram;
use logmill_client::{Consumer, RawRecord, TopicProducer};
use serde_json::json;

use super::{Common, Payload, Report, Scratch, record_size_parser};
use crate::connection::parse_seconds;
use crate::error::{Context, Result};
use crate::output::{Table, counted};
use crate::progress;

/// Records that are due this early meet connections being opened, and are not counted.
const WARM_UP: Duration = Duration::from_millis(500);
const PERCENTILES: [(&str, f64); 5] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];
const BAR_WIDTH: u64 = 40;

#[derive(Args, Debug)]
pub(crate) struct Latency {
    /// Records a second
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// How long to measure
    #[arg(long, value_name = "S", default_value = "10", value_parser = parse_seconds)]
    seconds: Duration,
    /// The size of each value
    #[arg(long, value_name = "BYTES", default_value_t = 100, value_parser = record_size_parser())]
    record_size: u32,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Clone, Copy)]
struct Schedule {
    start: Instant,
    rate: f64,
    warm_up_records: u64,
    records: u64,
}

impl Schedule {
    fn due(&self, sequence: u64) -> Instant {
        self.start + Duration::from_secs_f64(sequence.min(self.records) as f64 / self.rate)
    }
}

impl Latency {
    pub(super) async fn run(&self, scratch: &mut Scratch<'_>) -> Result<Report> {
        let name = scratch.own_topic().await?;
        let topic = scratch.client.producer().linger(Duration::ZERO).build().await?.raw_topic(&name).await?;
        let mut consumer = scratch.client.consumer().build_raw();
        consumer.assign_topic(&name).await?;

        let rate = f64::from(self.rate);
        let [warm_up_records, measured] =
            [WARM_UP, self.seconds].map(|time| (time.as_secs_f64() * rate).ceil() as u64);
        let schedule =
            Schedule { start: Instant::now(), rate, warm_up_records, records: warm_up_records + measured };
        // The runtime's timers tick in milliseconds, which would show in the result. A thread sleeps more exactly.
        let (runtime, payload) = (tokio::runtime::Handle::current(), Payload::new(self.record_size));
        let sending = tokio::task::spawn_blocking(move || runtime.block_on(send(topic, payload, schedule)));
        let sent = async { sending.await.context("the sender stopped")? };
        let ((), histogram) = tokio::try_join!(sent, receive(consumer, schedule))?;
        Ok(self.report(&histogram))
    }

    fn report(&self, micros: &Histogram<u64>) -> Report {
        let milliseconds = |micros: u64| micros as f64 / 1e3;
        let percentiles =
            PERCENTILES.map(|(name, share)| (name, milliseconds(micros.value_at_quantile(share))));
        let buckets = micros
            .iter_log(125, 2.0)
            .map(|step| (step.value_iterated_to() + 1, step.count_since_last_iteration()));
        let buckets: Vec<_> = buckets.skip_while(|&(_, count)| count == 0).collect();
        let fullest = buckets.iter().map(|&(_, count)| count).max().unwrap_or(1);
        let mut table = Table::new(&["UNDER", "RECORDS", ""]);
        for &(bound, count) in &buckets {
            let bar = "#".repeat((count * BAR_WIDTH).div_ceil(fullest) as usize);
            table.row(&[&format_args!("{} ms", milliseconds(bound)), &count, &bar]);
        }
        let summary = percentiles.map(|(name, value)| format!("{name} {value:.2} ms")).join(", ");
        let histogram = buckets
            .iter()
            .map(|&(bound, count)| json!({ "under_ms": milliseconds(bound), "records": count }));
        Report {
            text: format!(
                "{} at {} a second: {summary}.\n\n{table}",
                counted(micros.len(), "record"),
                self.rate
            ),
            json: json!({
                "records": micros.len(), "rate": self.rate, "histogram": histogram.collect::<Vec<_>>(),
                "latency_ms": serde_json::Map::from_iter(percentiles.map(|(name, value)| (name.to_owned(), value.into()))),
            }),
        }
    }
}

async fn send(topic: TopicProducer, mut payload: Payload, schedule: Schedule) -> Result {
    for sequence in 0..schedule.records {
        std::thread::sleep(schedule.due(sequence).saturating_duration_since(Instant::now()));
        let partition = (sequence % u64::from(topic.partitions())) as u32;
        topic
            .send_raw(RawRecord::new(None, Some(payload.with_number(sequence))).partition(partition))
            .await?;
    }
    Ok(topic.producer().flush().await?)
}

async fn receive(mut consumer: Consumer, schedule: Schedule) -> Result<Histogram<u64>> {
    const HOUR_MICROS: u64 = 3_600_000_000;
    let mut micros = Histogram::new_with_max(HOUR_MICROS, 3).context("cannot make a histogram")?;
    let (bar, mut received) = (progress::records(schedule.records), 0);
    while received < schedule.records
        && let Some(batch) = consumer.next_batch().await?
    {
        let now = Instant::now();
        for record in batch.iter() {
            let sequence = Payload::number_in(record?.value);
            if sequence >= schedule.warm_up_records {
                micros.saturating_record(
                    now.saturating_duration_since(schedule.due(sequence)).as_micros() as u64
                );
            }
        }
        received += batch.len() as u64;
        bar.set_position(received);
    }
    Ok(micros)
}
