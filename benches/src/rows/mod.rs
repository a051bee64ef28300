//! The rows of the comparison: what each does, how Kafka may be tuned for it, and its target.

mod bench;
mod jobs;
mod recovery;
mod runs;
mod topics;
mod work;

pub use self::bench::{Bench, Plan, Side};
pub use self::runs::{Measured, Sample, measure};
pub use self::work::{Metric, Work};
use crate::Result;
use crate::report::target::Target::{self, *};
use crate::system::kafka::settings::*;

pub struct Row {
    pub name: &'static str,
    pub title: &'static str,
    pub work: Work,
    /// Empty if Kafka does not run it.
    pub tunings: &'static [Tuning],
    /// A Nexmark query has none of its own: they share [`NEXMARK_TARGET`].
    pub target: Option<Target>,
}

/// For the geometric mean of the queries' ratios.
pub const NEXMARK_TARGET: Target = Times(4.0);
const KAFKAS_RATE_ON_HALF_ITS_CPU: Target = Both(&Times(1.0), &ShareOfBrokerCpu(0.5));

const fn row(
    name: &'static str,
    title: &'static str,
    work: Work,
    tunings: &'static [Tuning],
    target: Target,
) -> Row {
    Row { name, title, work, tunings, target: Some(target) }
}

const fn query(name: &'static str, title: &'static str, number: u8, tunings: &'static [Tuning]) -> Row {
    Row { name, title, work: Work::Nexmark(number), tunings, target: None }
}

/// In the order in which they run. Those that need a cluster of their own come last, as that costs Kafka
/// its warm JVMs.
#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    row("produce-100b", "Produce 100 B", Work::Produce { records: 4_000_000, size: 100 }, THROUGHPUT, Times(2.0)),
    row("produce-1kb", "Produce 1 KB", Work::Produce { records: 500_000, size: KILOBYTE }, THROUGHPUT,
        Either(&Times(1.2), &ShareOfDisk(0.8))),
    row("produce-synced-8", "Produce, both syncing, 8 partitions", Work::ProduceToAll { partitions: 8 },
        SYNCED_THROUGHPUT, Times(3.0)),
    row("produce-synced-256", "Produce, both syncing, 256 partitions", Work::ProduceToAll { partitions: 256 },
        SYNCED_THROUGHPUT, Times(3.0)),
    row("produce-file", "logmill produce of 1 KB lines", Work::ProduceFile, &[], ShareOfDisk(0.6)),
    row("consume", "Consume from the start", Work::Consume, THROUGHPUT, Times(2.0)),
    row("consume-tail", "Consume, tailing", Work::Tail, THROUGHPUT, Times(2.0)),
    row("tools-produce", "Kafka's ProducerPerformance", Work::ProducerTool, THROUGHPUT, KAFKAS_RATE_ON_HALF_ITS_CPU),
    row("tools-consume", "Kafka's ConsumerPerformance", Work::ConsumerTool, THROUGHPUT, KAFKAS_RATE_ON_HALF_ITS_CPU),
    row("latency-8", "Produce to consume, 8 partitions", Work::Latency { partitions: 8 }, LATENCY, Times(1.0)),
    row("latency-256", "Produce to consume, both syncing, 256 partitions", Work::Latency { partitions: 256 },
        SYNCED_LATENCY, Times(3.0)),

    row("wordcount", "Word count", Work::WordCount, CACHED_JOB, Times(10.0)),
    row("wordcount-loop", "Word count against a plain loop", Work::WordCount, &[], ShareOfPlainLoop(0.4)),
    row("hot-key", "Sum with a hot key, re-keyed", Work::HotKey, CACHED_JOB, Times(10.0)),
    row("windowed-count", "Windowed count of a million keys", Work::WindowedCount, SPARSE_JOB, Times(5.0)),
    row("join-stream-table", "Stream-table join", Work::StreamTable, SPARSE_JOB, Times(3.0)),
    row("join-stream-stream", "Stream-stream join", Work::StreamStream, WINDOWED_JOIN, Times(3.0)),
    row("join-foreign-key", "Foreign-key join", Work::ForeignKey, SPARSE_JOB, Times(3.0)),
    row("filter-map", "Filter and map", Work::FilterMap, CACHED_JOB, Times(3.0)),
    query("nexmark-q0", "Nexmark q0, pass through", 0, CACHED_JOB),
    query("nexmark-q1", "Nexmark q1, currency conversion", 1, CACHED_JOB),
    query("nexmark-q2", "Nexmark q2, selection", 2, CACHED_JOB),
    query("nexmark-q3", "Nexmark q3, local items", 3, SPARSE_JOB),
    query("nexmark-q4", "Nexmark q4, average price", 4, CACHED_JOB),
    query("nexmark-q5", "Nexmark q5, hot items", 5, CACHED_JOB),
    query("nexmark-q7", "Nexmark q7, highest bid", 7, CACHED_JOB),
    query("nexmark-q8", "Nexmark q8, new users", 8, SPARSE_JOB),
    row("job-latency-default", "Input to output, Streams' defaults", Work::JobLatency, DEFAULT_JOB_LATENCY, Times(10.0)),
    row("job-latency-tuned", "Input to output, Streams tuned", Work::JobLatency, TUNED_JOB_LATENCY, Times(1.0)),

    row("restore", "Restoring a table", Work::Restore, RESTORE, Times(3.0)),
    row("failover", "Output resumes after kill -9", Work::Failover, DEFAULT_FAILOVER,
        Both(&WithinSeconds(3.0), &Times(10.0))),
    row("start", "Start to first acknowledgement", Work::Start, SMALL_AND_QUICK, Times(20.0)),
    row("memory", "Idle memory of three nodes", Work::IdleMemory, SMALL_AND_QUICK, Times(20.0)),
];

/// The size of a record in the rows that are set against the disk.
pub const KILOBYTE: usize = 1000;

/// A name selects its row or, failing that, those that start with it and a dash.
pub fn select(names: &[&str]) -> Result<Vec<&'static Row>> {
    let selects = |name: &str, row: &Row| match ROWS.iter().any(|row| row.name == name) {
        true => row.name == name,
        false => row.name.starts_with(&format!("{name}-")),
    };
    if let Some(unknown) = names.iter().find(|name| !ROWS.iter().any(|row| selects(name, row))) {
        return Err(format!("no row is named {unknown}; --help lists them").into());
    }
    Ok(ROWS.iter().filter(|row| names.iter().any(|name| selects(name, row))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_selects_its_row_or_its_group() {
        let names = |names| Vec::from_iter(select(names).unwrap().iter().map(|row| row.name));
        assert_eq!(names(&["latency", "consume"]), ["consume", "latency-8", "latency-256"]);
        assert!(select(&["laten"]).is_err());
    }
}
