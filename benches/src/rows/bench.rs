//! The cluster that one side's rows share, and the chores that they have in common.

use std::cell::OnceCell;
use std::fs;
use std::path::PathBuf;

use clap::ValueEnum;

use crate::meter::{Cost, meter};
use crate::record_file;
use crate::system::kafka::Kafka;
use crate::system::kafka::jars::Jars;
use crate::system::kafka::settings::{BULK, Tuning};
use crate::system::logmill::Logmill;
use crate::system::request::Request;
use crate::system::{Job, System};
use crate::workloads::corpus::{Corpus, fetch_gcide};
use crate::workloads::{Expected, Input, Shape};
use crate::{Result, directory};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Side {
    Logmill,
    Kafka,
}

/// What is the same for both sides.
pub struct Plan {
    pub shape: Shape,
    pub runs: usize,
    /// Kafka gets each row's first tuning, and the slowest rows take short cuts.
    pub is_quick: bool,
    pub cache: PathBuf,
    pub kafka_version: String,
    pub state_budget: String,
    pub text: Option<PathBuf>,
    pub jars: OnceCell<Jars>,
}

impl Plan {
    pub fn corpus(&self) -> Result<Corpus> {
        Corpus::read(&self.text.clone().map_or_else(|| fetch_gcide(&self.cache), Ok)?, self.shape.scale)
    }

    pub fn jars(&self) -> Result<&Jars> {
        if let Some(jars) = self.jars.get() {
            return Ok(jars);
        }
        let jars = Jars::fetch(&self.kafka_version, &self.cache)?;
        Ok(self.jars.get_or_init(|| jars))
    }
}

/// What a run is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    WarmUp,
    /// It counts only if it beats this figure.
    Challenge(f64),
    Measure,
}

struct Cluster {
    system: Box<dyn System>,
    directory: PathBuf,
}

pub struct Bench<'a> {
    pub plan: &'a Plan,
    pub side: Side,
    pub tuning: &'static Tuning,
    pub purpose: Purpose,
    cluster: Option<Cluster>,
    /// A job that lasts through all the runs of a row.
    pub lasting_job: Option<Job>,
    topics: u32,
}

impl<'a> Bench<'a> {
    pub fn new(plan: &'a Plan, side: Side) -> Self {
        Self {
            plan,
            side,
            tuning: &BULK,
            purpose: Purpose::Measure,
            cluster: None,
            lasting_job: None,
            topics: 0,
        }
    }

    pub fn has_cluster(&self) -> bool {
        self.cluster.is_some()
    }

    /// Replaces the cluster by an empty one that is yet to be launched. Kafka always has a Java client.
    pub fn renew(&mut self, tuning: &Tuning, with_java_client: bool) -> Result<&mut dyn System> {
        self.discard();
        let directory = directory::renew(&self.plan.cache)?;
        let system: Box<dyn System> = match self.side {
            Side::Kafka => Box::new(Kafka::prepare(self.plan.jars()?.clone(), &directory, tuning)?),
            Side::Logmill => {
                let mut logmill =
                    Logmill::prepare(&directory, &["--state-budget-bytes", &self.plan.state_budget])?;
                if with_java_client {
                    logmill.attach_java_client(self.plan.jars()?, tuning)?;
                }
                Box::new(logmill)
            }
        };
        self.cluster = Some(Cluster { system, directory });
        self.system()
    }

    pub fn discard(&mut self) {
        (self.cluster, self.lasting_job) = (None, None);
    }

    /// Leaves the cluster as the row found it.
    pub fn clear(&mut self) -> Result<()> {
        let Some(Cluster { system, .. }) = &mut self.cluster else { return Ok(()) };
        if let Some(job) = self.lasting_job.take() {
            system.stop_job(&job)?;
        }
        system.delete_topics("")
    }

    pub fn system(&mut self) -> Result<&mut dyn System> {
        Ok(self.cluster.as_mut().ok_or("no cluster is running")?.system.as_mut())
    }

    /// A path that goes with the cluster.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        Ok(self.cluster.as_ref().ok_or("no cluster is running")?.directory.join(name))
    }

    /// Creates a topic whose name is no other's prefix, and is fit for SQL.
    pub fn topic_with(&mut self, role: &str, partitions: u32) -> Result<String> {
        self.topics += 1;
        let name = format!("t{:05}_{role}", self.topics);
        self.system()?.create_topic(&name, partitions)?;
        Ok(name)
    }

    pub fn topic(&mut self, role: &str) -> Result<String> {
        self.topic_with(role, self.plan.shape.partitions)
    }

    pub fn meter<T>(&mut self, work: impl FnOnce(&mut dyn System) -> Result<T>) -> Result<(T, Cost)> {
        let system = self.system()?;
        meter(&system.node_ids(), || work(system))
    }

    pub fn load(&mut self, topic: &str, input: Input) -> Result<()> {
        let file = self.file("input")?;
        let mut writer = record_file::Writer::create(&file)?;
        for record in input.records {
            writer.write(
                record.partition,
                record.timestamp,
                record.key.as_deref(),
                record.value.as_deref(),
            )?;
        }
        writer.finish()?;
        self.system()?.request(&Request::Load { topic: topic.to_owned(), file: file.clone() })?;
        Ok(fs::remove_file(file)?)
    }

    pub fn check(&mut self, topic: &str, expected: &Expected) -> Result<()> {
        let file = self.file("output")?;
        self.system()?.request(&Request::Dump { topic: topic.to_owned(), file: file.clone() })?;
        expected.check(record_file::read(&file)?)?;
        Ok(fs::remove_file(file)?)
    }
}
