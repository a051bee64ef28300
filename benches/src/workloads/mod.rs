//! The input of each job, and the output that a plain recomputation gives. Both depend only on the [`Shape`].

pub mod corpus;
mod expected;
pub mod nexmark;
pub mod operators;

use std::time::{SystemTime, UNIX_EPOCH};

use logmill::client::partition_for_key;

pub use self::expected::Expected;
use crate::Result;
use crate::record_file::Record;

const HOUR_MS: i64 = 3_600_000;

#[derive(Clone, Copy)]
pub struct Shape {
    pub partitions: u32,
    /// 1 for the full sizes.
    pub scale: f64,
    /// When event time starts: on the hour, and recent enough for Kafka's retention to keep the records.
    pub epoch: i64,
}

impl Shape {
    pub fn new(partitions: u32, scale: f64) -> Result<Self> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as i64;
        Ok(Self { partitions, scale, epoch: (now / HOUR_MS - 48) * HOUR_MS })
    }

    pub fn scaled(&self, amount: u64) -> u64 {
        (amount as f64 * self.scale).ceil() as u64
    }
}

pub struct Workload {
    pub topology: &'static str,
    pub sql: Option<&'static str>,
    pub inputs: Vec<Input>,
    /// What the rate counts.
    pub amount: u64,
    pub expected: Expected,
}

impl Workload {
    fn native(topology: &'static str, inputs: Vec<Input>, expected: Expected) -> Self {
        let amount = inputs.iter().map(|input| input.records.len() as u64).sum();
        Self { topology, sql: None, inputs, amount, expected }
    }
}

/// The records of one topic.
pub struct Input {
    pub role: &'static str,
    pub records: Vec<Record>,
    shape: Shape,
}

impl Input {
    fn new(role: &'static str, shape: &Shape) -> Self {
        Self { role, records: Vec::new(), shape: *shape }
    }

    /// `millis` counts from the epoch of the shape. Records without a key go to each partition in turn.
    fn push(&mut self, millis: i64, key: Option<&[u8]>, value: Vec<u8>) {
        let (partitions, turn) = (self.shape.partitions, self.records.len() as u32);
        self.records.push(Record {
            partition: key.map_or(turn % partitions, |key| partition_for_key(key, partitions)),
            timestamp: self.shape.epoch + millis,
            key: key.map(<[u8]>::to_vec),
            value: Some(value),
        });
    }
}
