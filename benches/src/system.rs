//! What a system under test can do. Rows are written against this, so both sides do the same work.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;

use crate::Result;

pub type Counts = HashMap<String, u64>;

#[derive(Deserialize)]
pub struct Timed {
    pub seconds: f64,
}

#[derive(Deserialize)]
pub struct Consumed {
    pub seconds: f64,
    pub records: u64,
    pub bytes: u64,
    /// The sum of the sequence numbers at the start of the values.
    pub sequence_sum: u64,
}

/// A running cluster of three nodes, with its own client. Every topic has three replicas.
pub trait System {
    fn name(&self) -> &'static str;
    fn runs_on_jvm(&self) -> bool;
    fn create_topic(&mut self, topic: &str, partitions: u32) -> Result<()>;
    /// Deletes every topic, so that the next run starts as this one did.
    fn clear(&mut self) -> Result<()>;
    /// Writes numbered records without keys, until all are acknowledged.
    fn produce(&mut self, topic: &str, records: u64, record_size: usize) -> Result<Timed>;
    /// Reads the topic from its start to its end.
    fn consume(&mut self, topic: &str) -> Result<Consumed>;
    fn load_lines(&mut self, topic: &str, file: &Path) -> Result<()>;
    /// Counts exactly once, until the output for all `words` is delivered.
    fn count_words(&mut self, input: &str, output: &str, words: u64) -> Result<Timed>;
    /// Ends the word count, and gives each word's last value in its output topic.
    fn finish_counting(&mut self, output: &str) -> Result<Counts>;
}
