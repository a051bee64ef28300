//! Producing and consuming.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::time::Instant;

use serde::Deserialize;
use serde_json::json;

use super::bench::Purpose;
use super::work::Prepared;
use super::{Bench, KILOBYTE, Sample};
use crate::Result;
use crate::system::request::{Consumed, Flood, Flow, Latencies, Request, Tally, Timed};
use crate::workloads::Shape;

const RECORDS: u64 = 4_000_000;
const RECORD_BYTES: usize = 100;
const STEADY_RATE: u64 = 10_000;
/// The first half second meets connections being opened.
const UNMEASURED_RECORDS: u64 = STEADY_RATE / 2;

pub fn produce(records: u64, size: usize, partitions: u32, round_robin: bool) -> Prepared {
    Prepared::new(records, move |bench| {
        // A few partitions warm the same code, and a cold JVM takes most of a minute over 256.
        let is_brief = bench.plan.is_quick && bench.purpose == Purpose::WarmUp;
        let topic = if is_brief { bench.topic("records") } else { bench.topic_with("records", partitions) }?;
        let request = Request::PrimedProduce(Flood { topic: topic.clone(), records, size, round_robin });
        let (timed, cost) = bench.meter(|system| system.ask::<Timed>(&request))?;
        read_back_and_delete(bench, &topic)?.check(Tally::of_numbered(records, size))?;
        Ok(Sample::rate(records, timed.seconds, cost))
    })
}

fn read_back_and_delete(bench: &mut Bench, topic: &str) -> Result<Tally> {
    let tally = bench.system()?.consume(topic)?.tally;
    bench.system()?.delete_topics(topic).map(|()| tally)
}

pub fn produce_file(bench: &mut Bench) -> Result<Prepared> {
    let (lines, path) = (bench.plan.shape.scaled(500_000), bench.file("lines")?);
    let (mut file, mut expected) = (BufWriter::new(File::create(&path)?), Tally::default());
    let filler: String = std::iter::repeat_with(fastrand::alphanumeric).take(KILOBYTE - 8).collect();
    for number in 0..lines {
        let line = format!("{number:08x}{filler}");
        expected.add(line.as_bytes());
        writeln!(file, "{line}")?;
    }
    // Or the kernel would write it out while the nodes need the disk.
    file.into_inner()?.sync_all()?;
    Ok(Prepared::new(lines, move |bench| {
        let topic = bench.topic("lines")?;
        let (seconds, cost) = bench.meter(|system| {
            let (logmill, start) = (system.as_logmill().ok_or("only Logmill runs this")?, Instant::now());
            logmill.run(&["produce", &topic, &path.to_string_lossy()])?;
            Ok(start.elapsed().as_secs_f64())
        })?;
        read_back_and_delete(bench, &topic)?.check(expected)?;
        Ok(Sample::rate(lines, seconds, cost))
    }))
}

fn flood(bench: &mut Bench) -> Result<Flood> {
    let records = bench.plan.shape.scaled(RECORDS);
    Ok(Flood { topic: bench.topic("records")?, records, size: RECORD_BYTES, round_robin: false })
}

fn filled_topic(bench: &mut Bench) -> Result<Flood> {
    let flood = flood(bench)?;
    bench.system()?.request(&Request::Produce(flood.clone())).map(|_| flood)
}

pub fn consume(bench: &mut Bench) -> Result<Prepared> {
    let Flood { topic, records, size, .. } = filled_topic(bench)?;
    Ok(Prepared::new(records, move |bench| {
        let (consumed, cost) = bench.meter(|system| system.consume(&topic))?;
        consumed.tally.check(Tally::of_numbered(records, size))?;
        Ok(Sample::rate(records, consumed.seconds, cost))
    }))
}

pub fn tail(shape: &Shape) -> Prepared {
    Prepared::new(shape.scaled(RECORDS), |bench| {
        let flood = flood(bench)?;
        let (consumed, cost) = bench.meter(|system| system.ask::<Consumed>(&Request::Tail(flood.clone())))?;
        consumed.tally.check(Tally::of_numbered(flood.records, flood.size))?;
        bench.system()?.delete_topics(&flood.topic)?;
        Ok(Sample::rate(flood.records, consumed.seconds, cost))
    })
}

/// What one of Kafka's tools printed.
#[derive(Deserialize)]
struct ToolReport {
    records: u64,
    per_second: f64,
}

fn run_tool(bench: &mut Bench, op: &str, Flood { topic, records, size, .. }: &Flood) -> Result<Sample> {
    let request = json!({ "op": op, "topic": topic, "records": records, "size": size });
    let (report, cost) = bench.meter(|system| system.java_client()?.ask::<ToolReport>(&request))?;
    if report.records != *records {
        return Err(format!("the tool handled {} records instead of {records}", report.records).into());
    }
    Ok(Sample::new(report.per_second, cost))
}

pub fn producer_tool(shape: &Shape) -> Prepared {
    Prepared::new(shape.scaled(RECORDS), |bench| {
        let flood = flood(bench)?;
        let sample = run_tool(bench, "producer-tool", &flood)?;
        // The tool's records are random, and have no numbers.
        let found = read_back_and_delete(bench, &flood.topic)?;
        found
            .check(Tally { number_sum: found.number_sum, ..Tally::of_numbered(flood.records, flood.size) })?;
        Ok(sample)
    })
}

pub fn consumer_tool(bench: &mut Bench) -> Result<Prepared> {
    let flood = filled_topic(bench)?;
    Ok(Prepared::new(flood.records, move |bench| run_tool(bench, "consumer-tool", &flood)))
}

/// Ten seconds' worth.
pub fn paced_records(shape: &Shape) -> u64 {
    shape.scaled(10 * STEADY_RATE)
}

pub fn latency(shape: &Shape, partitions: u32) -> Prepared {
    Prepared::new(paced_records(shape), move |bench| {
        let topic = bench.topic_with("records", partitions)?;
        let sample = echo(bench, &topic, &topic)?;
        bench.system()?.delete_topics(&topic).map(|()| sample)
    })
}

/// Times records from `input` to `output`, and checks that each arrived once.
pub fn echo(bench: &mut Bench, input: &str, output: &str) -> Result<Sample> {
    let measured = paced_records(&bench.plan.shape);
    let (records, size) = (UNMEASURED_RECORDS + measured, RECORD_BYTES);
    let flow = Flow { input: input.to_owned(), output: output.to_owned(), rate: STEADY_RATE };
    let request = Request::Echo { flow, size, records, unmeasured: UNMEASURED_RECORDS };
    let (Latencies { mut micros }, cost) = bench.meter(|system| system.ask(&request))?;
    if micros.len() as u64 != measured {
        return Err(format!("{} records were timed instead of {measured}", micros.len()).into());
    }
    bench.system()?.consume(output)?.tally.check(Tally::of_numbered(records, size))?;
    micros.sort_unstable();
    let [p50, p99] = [50, 99].map(|percent| percentile(&micros, percent) as f64 / 1e3);
    Ok(Sample { figure: p99, p50_milliseconds: Some(p50), cost })
}

/// The least value that `percent` of them do not exceed.
fn percentile(sorted: &[u64], percent: usize) -> u64 {
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_go_by_nearest_rank() {
        assert_eq!([50, 99].map(|percent| percentile(&Vec::from_iter(1..=200), percent)), [100, 198]);
        assert_eq!(percentile(&[1, 2, 90], 99), 90);
    }
}
