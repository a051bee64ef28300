//! Running jobs in a test, with no broker.
//!
//! The driver uses the same planner, operators and tasks as a cluster, over topics
//! in memory and a wall clock that only the test moves.
//!
//! ```
//! use logmill_streams::{JobBuilder, testing::TestDriver, words};
//!
//! fn word_count(job: &JobBuilder) {
//!     job.stream::<(), String>("lines")
//!         .flat_map_values(|line| words(&line))
//!         .group_by(|_key, word| word.clone())
//!         .count("counts")
//!         .to_stream()
//!         .to("word-counts");
//! }
//!
//! let driver = TestDriver::builder().partitions(3).start(word_count)?;
//! let lines = driver.topic::<(), String>("lines");
//! lines.send((), "to be or not")?;
//! driver.crash();
//! lines.send((), "To be!")?;
//!
//! assert_eq!(driver.table::<String, i64>("counts").get("be")?, Some(2));
//! assert_eq!(driver.topic::<String, i64>("word-counts").read()?.len(), 6);
//! # Ok::<(), logmill_streams::testing::TestError>(())
//! ```

mod cluster;
mod handles;
mod log;
mod worker;

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cluster::Cluster;
pub use handles::{TestTable, TestTopic};
use logmill_record::SerdeError;

use crate::dsl::millis;
use crate::runtime::{ErrorPolicy, JobCode, PartitionCounts, Plan, PlanError};
#[doc(inline)]
pub use crate::runtime::{Query, QueryError, TaskError, Update, UpdateError};
use crate::{JobBuilder, Topology, Value};

/// Why a call on the driver failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TestError {
    /// The job cannot be planned.
    #[error(transparent)]
    Plan(#[from] PlanError),
    /// The job failed. It does so again on each run, until it is updated or told to [skip](TestDriver::skip).
    #[error(transparent)]
    Task(#[from] TaskError),
    /// The update is refused.
    #[error(transparent)]
    Update(#[from] UpdateError),
    /// The store cannot be queried in this way.
    #[error(transparent)]
    Query(#[from] QueryError),
    /// A key or value does not have the type that the test gave.
    #[error(transparent)]
    Serde(#[from] SerdeError),
    /// The test asked for something that is not there.
    #[error("{0}")]
    Usage(String),
}

/// Sets up a [`TestDriver`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TestDriverBuilder {
    partitions: u32,
    topics: PartitionCounts,
    on_error: ErrorPolicy,
    now: i64,
    max_batch_bytes: usize,
    seed: Option<u64>,
}

impl TestDriverBuilder {
    /// Sets how many partitions a topic has, unless it is named in [`topic`](Self::topic). By default 1.
    pub fn partitions(mut self, partitions: u32) -> Self {
        self.partitions = partitions.max(1);
        self
    }

    /// Sets how many partitions one topic has.
    pub fn topic(mut self, name: impl Into<String>, partitions: u32) -> Self {
        self.topics.insert(name.into(), partitions.max(1));
        self
    }

    /// Sets what jobs do with bad records. By default they fail.
    pub fn on_error(mut self, policy: ErrorPolicy) -> Self {
        self.on_error = policy;
        self
    }

    /// Sets where the wall clock starts. By default at the start of 2050, so that real timestamps are past.
    pub fn wall_clock(mut self, now: i64) -> Self {
        self.now = now;
        self
    }

    /// Sets the largest batch that a job may write. By default 1 MiB.
    pub fn max_batch_bytes(mut self, bytes: usize) -> Self {
        self.max_batch_bytes = bytes;
        self
    }

    /// Makes every run a hard one: tasks take turns at random with tiny caches, read a little at a time,
    /// commit at random points, deliver late, and crash. The same seed gives the same run.
    pub fn chaos(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// A driver with no job yet. [`submit`](TestDriver::submit) any number.
    pub fn build(self) -> TestDriver {
        TestDriver(RefCell::new(Cluster::new(self)))
    }

    /// A driver with the job that `define` builds, under the name `test`.
    pub fn start(self, define: impl FnOnce(&JobBuilder)) -> Result<TestDriver, TestError> {
        let driver = self.build();
        driver.submit("test", Arc::new(Topology::new(define)?))?;
        Ok(driver)
    }
}

/// Runs jobs over topics in memory. Topics are created as they are named.
pub struct TestDriver(RefCell<Cluster>);

/// The figures of a job, over all its tasks, as of their last commits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobFigures {
    /// The records that came after their window had closed.
    pub late: u64,
    /// The records that were skipped or sent to the dead-letter topic.
    pub bad: u64,
    /// The keys that were found in the wrong partition.
    pub stray_keys: u64,
    /// The rows in all stores, the operators' own included.
    pub stored_rows: usize,
    /// The records that went through repartition topics.
    pub shuffled: u64,
    /// The latest bad record or warning of some task.
    pub last_error: Option<String>,
}

impl TestDriver {
    /// Starts setting up a driver.
    pub fn builder() -> TestDriverBuilder {
        TestDriverBuilder {
            partitions: 1,
            topics: PartitionCounts::new(),
            on_error: ErrorPolicy::Fail,
            now: 2_524_608_000_000,
            max_batch_bytes: 1 << 20,
            seed: None,
        }
    }

    /// A driver with one partition for each topic, and the job that `define` builds, under the name `test`.
    pub fn start(define: impl FnOnce(&JobBuilder)) -> Result<Self, TestError> {
        Self::builder().start(define)
    }

    /// Adds a job, which starts at the beginning of its inputs with the next run. It can read what others write.
    /// The code is a [`Topology`] in an `Arc`; `JobCode` is not for implementing.
    pub fn submit(&self, job: &str, code: Arc<dyn JobCode>) -> Result<(), TestError> {
        self.0.borrow_mut().submit(job, code)
    }

    /// Drains a job's repartition topics, and gives it new code that keeps its positions and stores.
    pub fn update(&self, job: &str, code: Arc<dyn JobCode>) -> Result<Update, TestError> {
        self.0.borrow_mut().update(job, code)
    }

    /// A topic, with the types to write and read it as.
    pub fn topic<K: Value, V: Value>(&self, name: &str) -> TestTopic<'_, K, V> {
        TestTopic::new(self, name)
    }

    /// The committed rows of a store, named `STORE` or `JOB/STORE`.
    pub fn table<K: Value, V: Value>(&self, name: &str) -> TestTable<'_, K, V> {
        TestTable::new(self, name)
    }

    /// Runs every job until all input is processed, committed and delivered.
    pub fn run(&self) -> Result<(), TestError> {
        self.0.borrow_mut().run()
    }

    /// Has every task process what it can without committing, so that a [`crash`](Self::crash) loses it.
    pub fn run_uncommitted(&self) -> Result<(), TestError> {
        self.0.borrow_mut().run_uncommitted()
    }

    /// Kills every task. What it has not committed is lost, and the next run starts from its last commit.
    pub fn crash(&self) {
        self.0.borrow_mut().crash();
    }

    /// Stops every task in good order, so that processors close. The next run starts new ones.
    pub fn restart(&self) {
        self.0.borrow_mut().restart();
    }

    /// Lets the jobs go past the record that failed them, as `job resume --skip` does, and runs them.
    pub fn skip(&self) -> Result<(), TestError> {
        self.0.borrow_mut().skip();
        self.run()
    }

    /// The wall clock, in milliseconds since the Unix epoch.
    pub fn now(&self) -> i64 {
        self.0.borrow().now
    }

    /// Runs the jobs, moves the wall clock in one jump, and runs them again.
    pub fn advance(&self, by: Duration) -> Result<(), TestError> {
        self.run()?;
        let now = self.now().saturating_add(millis(by));
        self.0.borrow_mut().now = now;
        self.run()
    }

    /// A job's plan.
    #[doc(hidden)]
    pub fn plan(&self, job: &str) -> Result<Plan, TestError> {
        self.0.borrow().job(job).map(|job| Plan::clone(&job.plan))
    }

    /// A job's figures.
    pub fn figures(&self, job: &str) -> Result<JobFigures, TestError> {
        self.0.borrow().figures(job)
    }
}

impl fmt::Debug for TestDriver {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("TestDriver").finish_non_exhaustive()
    }
}
