//! What a system under test can do. Rows are written against this, so both sides do the same work.

pub mod kafka;
pub mod logmill;
pub mod request;

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::kafka::driver::Driver;
use self::kafka::settings::Tuning;
use self::logmill::Logmill;
use self::request::{Consumed, Request};
use crate::Result;
use crate::meter::Cost;

pub const NODES: usize = 3;

/// One run of a job, exactly once.
#[derive(Clone, Serialize)]
pub struct Job {
    /// Also the name of its output topic, and the start of its internal topics' names.
    pub name: String,
    /// What both sides call its code.
    pub topology: &'static str,
    /// Logmill's code, if that is SQL. `{name}` and `{ROLE}` stand for the job and its inputs.
    #[serde(skip)]
    pub sql: Option<&'static str>,
    /// The topic for each role.
    pub inputs: BTreeMap<&'static str, String>,
}

/// A cluster of three nodes, with its own client. Every topic has three replicas.
pub trait System {
    /// Starts the nodes, and does not wait for them.
    fn launch(&mut self) -> Result<()>;
    fn await_ready(&mut self) -> Result<()>;
    /// The nodes' processes.
    fn node_ids(&self) -> Vec<u32>;
    /// Applies Kafka's settings to what follows. With Logmill they reach only [`Self::java_client`].
    fn tune(&mut self, tuning: &Tuning) -> Result<()>;

    fn create_topic(&mut self, topic: &str, partitions: u32) -> Result<()>;
    fn delete_topics(&mut self, prefix: &str) -> Result<()>;
    /// Has the system's own client carry it out.
    fn request(&mut self, request: &Request) -> Result<Value>;
    /// A JVM with Kafka's client and tools, connected to this cluster.
    fn java_client(&mut self) -> Result<&mut Driver>;

    /// Runs a job over what its inputs hold. Gives the seconds until all its output was delivered.
    fn run_job(&mut self, job: &Job) -> Result<f64>;
    /// The same, but it may give up once `limit` seconds have passed.
    fn run_job_within(&mut self, job: &Job, _limit: Option<f64>) -> Result<f64> {
        self.run_job(job)
    }
    /// Starts a job on empty inputs, and returns once it is ready for records.
    fn start_job(&mut self, job: &Job) -> Result<()>;
    /// The same, with its tasks spread over three processes.
    fn start_spread_job(&mut self, job: &Job) -> Result<()>;
    /// Returns once the job has delivered the output for all its input.
    fn await_job(&mut self, job: &Job) -> Result<()>;
    /// The process that runs the most tasks of a spread job.
    fn busiest_process(&mut self, job: &Job) -> Result<u32>;
    /// Discards every copy of the job's stores. Gives the seconds and the cost of restoring them.
    fn restore_stores(&mut self, job: &Job) -> Result<(f64, Cost)>;
    /// Ends the job, and brings back a node that was killed. Its output topic stays.
    fn stop_job(&mut self, job: &Job) -> Result<()>;

    /// For the rows that only Logmill runs.
    fn as_logmill(&self) -> Option<&Logmill> {
        None
    }
}

impl dyn System + '_ {
    pub fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        Ok(serde_json::from_value(self.request(request)?)?)
    }

    pub fn consume(&mut self, topic: &str) -> Result<Consumed> {
        self.ask(&Request::Consume { topic: topic.to_owned() })
    }

    /// Writes numbered records, reads them back, and checks them.
    pub fn write_and_read(&mut self, topic: &str, records: u64, size: usize) -> Result<()> {
        let flood = request::Flood { topic: topic.to_owned(), records, size, round_robin: false };
        self.request(&Request::Produce(flood))?;
        self.consume(topic)?.tally.check(request::Tally::of_numbered(records, size))
    }
}
