//! Producing and consuming as fast as possible.

use std::time::Instant;

use clap::Args;
use indicatif::HumanCount;
use logmill_client::{Client, RawRecord};
use serde_json::json;

use super::{Common, Payload, Report, Scratch, record_size_parser};
use crate::error::Result;
use crate::feed::bulk_producer;
use crate::output::counted;
use crate::progress;

const RECORDS_PER_UPDATE: u64 = 8192;

#[derive(Args, Debug)]
pub(crate) struct Throughput {
    /// Use this topic, and leave it [default: a new one, deleted afterwards]
    #[arg(long, conflicts_with_all = ["partitions", "replicas"])]
    topic: Option<String>,
    /// How many records to write. `consume --topic` writes none, and reads all
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    records: u64,
    /// The size of each value
    #[arg(long, value_name = "BYTES", default_value_t = 100, value_parser = record_size_parser())]
    record_size: u32,
    #[command(flatten)]
    pub common: Common,
}

impl Throughput {
    pub(super) async fn produce(&self, scratch: &mut Scratch<'_>) -> Result<Report> {
        let topic = match &self.topic {
            Some(topic) => topic.clone(),
            None => scratch.own_topic().await?,
        };
        let seconds = self.write(&scratch.client, &topic).await?;
        Ok(report("Produced", self.records, self.records.saturating_mul(self.record_size.into()), seconds))
    }

    async fn write(&self, client: &Client, topic: &str) -> Result<f64> {
        let producer = bulk_producer(client).build().await?;
        let topic = producer.raw_topic(topic).await?;
        let (mut payload, bar) = (Payload::new(self.record_size), progress::records(self.records));
        let mut watched = None;
        let started = Instant::now();
        for sequence in 0..self.records {
            let delivery = topic.send_raw(RawRecord::new(None, Some(payload.with_number(sequence)))).await?;
            if sequence % RECORDS_PER_UPDATE == 0 {
                bar.set_position(sequence);
                // One delivery at a time is watched, so that a failure ends the run early.
                if let Some(outcome) = futures_util::FutureExt::now_or_never(watched.get_or_insert(delivery))
                {
                    outcome?;
                    watched = None;
                }
            }
        }
        producer.flush().await?;
        Ok(started.elapsed().as_secs_f64())
    }

    pub(super) async fn consume(&self, scratch: &mut Scratch<'_>) -> Result<Report> {
        let topic = match &self.topic {
            Some(topic) => topic.clone(),
            None => {
                let topic = scratch.own_topic().await?;
                self.write(&scratch.client, &topic).await?;
                topic
            }
        };
        let mut consumer = scratch.client.consumer().stop_at_end().build_raw();
        let (mut records, mut bytes, mut sequence_sum) = (0, 0, 0u64);
        let started = Instant::now();
        consumer.assign_topic(&topic).await?;
        while let Some(batch) = consumer.next_batch().await? {
            for record in batch.iter() {
                let value = record?.value;
                records += 1;
                bytes += value.map_or(0, <[u8]>::len) as u64;
                sequence_sum = sequence_sum.wrapping_add(Payload::number_in(value));
            }
        }
        let mut report = report("Consumed", records, bytes, started.elapsed().as_secs_f64());
        report.json["sequence_sum"] = sequence_sum.into();
        Ok(report)
    }
}

fn report(verb: &str, records: u64, bytes: u64, seconds: f64) -> Report {
    let (records_per_second, bytes_per_second) = (records as f64 / seconds, bytes as f64 / seconds);
    Report {
        text: format!(
            "{verb} {} in {seconds:.2} s: {} records/s, {:.1} MB/s.",
            counted(records, "record"),
            HumanCount(records_per_second as u64),
            bytes_per_second / 1e6
        ),
        json: json!({
            "records": records, "bytes": bytes, "seconds": seconds,
            "records_per_second": records_per_second, "bytes_per_second": bytes_per_second,
        }),
    }
}
