//! The kinds of work, and what each is measured in.

use serde::{Deserialize, Serialize};

use super::{Bench, Sample, jobs, recovery, topics};
use crate::Result;
use crate::workloads::{nexmark, operators};

/// Sizes are those at scale 1.
#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Produce { records: u64, size: usize },
    ProduceToAll { partitions: u32 },
    ProduceFile,
    Consume,
    Tail,
    ProducerTool,
    ConsumerTool,
    Latency { partitions: u32 },
    WordCount,
    HotKey,
    WindowedCount,
    StreamTable,
    StreamStream,
    ForeignKey,
    FilterMap,
    Nexmark(u8),
    JobLatency,
    Restore,
    Failover,
    Start,
    IdleMemory,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    PerSecond,
    P99Milliseconds,
    Seconds,
    Megabytes,
}

/// Does the work once, and checks its result.
type Run = Box<dyn FnMut(&mut Bench) -> Result<Sample>>;

/// Work whose input is in place.
pub struct Prepared {
    /// How many of [`Work::unit`] one run handles.
    pub amount: u64,
    pub run: Run,
}

impl Prepared {
    pub fn new(amount: u64, run: impl FnMut(&mut Bench) -> Result<Sample> + 'static) -> Self {
        Self { amount, run: Box::new(run) }
    }
}

impl Metric {
    /// How many times better `ours` is than `theirs`.
    pub fn advantage(self, ours: f64, theirs: f64) -> f64 {
        if self == Self::PerSecond { ours / theirs } else { theirs / ours }
    }
}

impl Work {
    pub fn metric(self) -> Metric {
        match self {
            Self::Latency { .. } | Self::JobLatency => Metric::P99Milliseconds,
            Self::Failover | Self::Start => Metric::Seconds,
            Self::IdleMemory => Metric::Megabytes,
            _ => Metric::PerSecond,
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::WordCount => "words",
            Self::Nexmark(_) => "events",
            Self::Restore | Self::Failover => "rows",
            _ => "records",
        }
    }

    /// Otherwise each run starts new processes, which an earlier run cannot warm.
    pub fn warms_up(self) -> bool {
        !matches!(self, Self::Failover | Self::Start | Self::IdleMemory)
    }

    pub fn uses_kafkas_tools(self) -> bool {
        matches!(self, Self::ProducerTool | Self::ConsumerTool)
    }

    pub(super) fn prepare(self, bench: &mut Bench) -> Result<Prepared> {
        let (plan, shape) = (bench.plan, &bench.plan.shape);
        match self {
            Self::Produce { records, size } => {
                Ok(topics::produce(shape.scaled(records), size, shape.partitions, false))
            }
            Self::ProduceToAll { partitions } => {
                Ok(topics::produce(shape.scaled(2_000_000), 100, partitions, true))
            }
            Self::ProduceFile => topics::produce_file(bench),
            Self::Consume => topics::consume(bench),
            Self::Tail => Ok(topics::tail(shape)),
            Self::ProducerTool => Ok(topics::producer_tool(shape)),
            Self::ConsumerTool => topics::consumer_tool(bench),
            Self::Latency { partitions } => Ok(topics::latency(shape, partitions)),
            Self::WordCount => jobs::throughput(bench, plan.corpus()?.word_count(shape)),
            Self::HotKey => jobs::throughput(bench, operators::hot_key(shape)),
            Self::WindowedCount => jobs::throughput(bench, operators::windowed_count(shape)),
            Self::StreamTable => jobs::throughput(bench, operators::stream_table(shape)),
            Self::StreamStream => jobs::throughput(bench, operators::stream_stream(shape)),
            Self::ForeignKey => jobs::throughput(bench, operators::foreign_key(shape)),
            Self::FilterMap => jobs::throughput(bench, operators::filter_map(shape)),
            Self::Nexmark(query) => jobs::throughput(bench, nexmark::workload(query, shape)?),
            Self::JobLatency => Ok(jobs::latency(shape)),
            Self::Restore => recovery::restore(bench),
            Self::Failover => Ok(recovery::failover(plan)),
            Self::Start => Ok(Prepared::new(1, recovery::start)),
            Self::IdleMemory => Ok(Prepared::new(1, recovery::idle_memory)),
        }
    }
}
