//! A job's shape: its stages, the topics between them and their stores. It holds no code.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use logmill_record::Format;
use serde::{Deserialize, Serialize};

/// The version of [`Plan`] that this build writes and runs.
pub const PLAN_VERSION: u32 = 1;

/// How many partitions each topic has, by name.
pub type PartitionCounts = BTreeMap<String, u32>;

/// Names a stage for the life of its job. An update keeps it, and it is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StageId(pub u32);

/// Names a store for the life of its job. An update keeps it, and it is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StoreId(pub u32);

impl fmt::Display for StageId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Why a job cannot be planned or run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PlanError {
    /// The topology, or a parameter of it, is wrong.
    #[error("{0}")]
    Invalid(String),
    /// A source topic has no partition count.
    #[error("the job reads topic {0:?}, which does not exist; create it first")]
    UnknownTopic(String),
    /// The plan was written by another version.
    #[error("the job's plan has version {0}, and this build runs version {PLAN_VERSION}; upgrade this node")]
    UnknownVersion(u32),
    /// The code gives another plan than the stored one.
    #[error(
        "this node's code for the job does not match its plan; run the same build everywhere, or update the job"
    )]
    Mismatch,
}

/// Everything that a host must know about a job in order to run it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Plan {
    /// [`PLAN_VERSION`] when it was made.
    pub version: u32,
    /// The job's name, with which the names of its internal topics start.
    pub job: String,
    /// The partition counts of the source topics that it was made for.
    pub sources: PartitionCounts,
    /// The stages. A stage's place here can change in an update; its id does not.
    pub stages: Vec<StagePlan>,
    /// The global tables.
    pub globals: Vec<GlobalPlan>,
    /// How event time moves.
    pub time: TimeRules,
    /// Stage and store ids from this one on have never been used.
    pub next_id: u32,
}

/// How a job's clocks move. Durations are in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TimeRules {
    /// How long a partition must be silent before it stops holding the others back.
    pub idle_timeout: i64,
    /// Whether an idle clock runs on at wall-clock speed.
    pub close_when_quiet: bool,
    /// How far a timestamp may be ahead of the wall clock.
    pub max_future: i64,
}

impl Default for TimeRules {
    fn default() -> Self {
        Self { idle_timeout: 10_000, close_when_quiet: false, max_future: 24 * 60 * 60 * 1000 }
    }
}

/// A part of a job that needs no shuffle. It has one task for each partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StagePlan {
    /// Its id.
    pub id: StageId,
    /// How many tasks it has. Each of its inputs has as many partitions.
    pub partitions: u32,
    /// The name of its changelog topic.
    pub changelog: String,
    /// What it reads. Never empty, and a topic can appear twice. Task *p* reads partition *p* of each.
    pub inputs: Vec<InputPlan>,
    /// What it writes, without the dead-letter topic. No topic appears twice.
    pub outputs: Vec<OutputPlan>,
    /// The stores of each task.
    pub stores: Vec<StorePlan>,
    /// What it does, step by step, for people.
    pub operators: Vec<String>,
}

/// A topic that a stage reads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct InputPlan {
    /// The topic's name.
    pub topic: String,
    /// What the topic is to the job.
    pub kind: InputKind,
    /// Whether something downstream in this job depends on its clock.
    pub timed: bool,
    /// Whether timestamps come from [`StageCode::event_times`](super::StageCode::event_times).
    pub extracts_time: bool,
    /// Whether it is read to its end, when it is new, before the other inputs start.
    pub loads_first: bool,
    /// What to do about a key that belongs in another partition.
    pub key_check: KeyCheck,
    /// How many bytes at the end of a key take no part in partitioning.
    pub unhashed_suffix: usize,
}

/// What an input topic is to its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum InputKind {
    /// A user's topic, read from the job's [`StartPosition`](super::StartPosition).
    Stream,
    /// A user's topic, read whole.
    Table,
    /// A repartition topic, which only this stage reads.
    Repartition,
    /// A repartition topic that closes a cycle of stages, as the replies of a foreign-key join do.
    Feedback,
}

impl InputKind {
    /// Whether the job owns the topic.
    pub fn is_internal(self) -> bool {
        matches!(self, Self::Repartition | Self::Feedback)
    }
}

/// What a task does about a key that was not partitioned by murmur2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum KeyCheck {
    /// Nothing depends on where keys are.
    Off,
    /// It goes on, and counts the key in [`TaskStatus::stray_keys`](super::TaskStatus::stray_keys).
    Warn,
    /// It fails, whatever the error policy.
    Fail,
}

/// A topic that a stage writes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OutputPlan {
    /// The topic's name.
    pub topic: String,
    /// What the topic is to the job.
    pub kind: OutputKind,
    /// Whether something downstream in this job depends on its clock.
    pub timed: bool,
    /// Whether all tasks of the stage reach the same clock on it, so that none is skipped when idle.
    pub shared_clock: bool,
    /// If it carries a table that loads first, the inputs that must have loaded before it has.
    pub loads_after: Vec<usize>,
}

/// What an output topic is to its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OutputKind {
    /// A user's topic.
    Topic,
    /// A repartition topic.
    Repartition,
}

/// One store of a stage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StorePlan {
    /// Its id.
    pub id: StoreId,
    /// Its name, which is unique in the job.
    pub name: String,
    /// How its rows are laid out.
    pub kind: StoreKind,
    /// How its keys are encoded, without the window.
    pub key_format: Format,
    /// How its values are encoded.
    pub value_format: Format,
    /// How many bytes at the end of a key take no part in partitioning.
    pub unhashed_suffix: usize,
    /// How many bytes at the end of a value are the operator's own, and hidden from queries.
    pub hidden_suffix: usize,
    /// Whether the host should keep it in memory and not on disk. It has a changelog either way.
    pub in_memory: bool,
}

/// How a store's rows are laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum StoreKind {
    /// One row for each key.
    KeyValue,
    /// One row for each key and window or session.
    Window,
    /// The keys and values of a topic, as they are.
    Global,
    /// An operator's buffer or index, which cannot be queried.
    Internal,
}

impl StoreKind {
    /// The name to show.
    pub fn name(self) -> &'static str {
        match self {
            Self::KeyValue => "key-value",
            Self::Window => "window",
            Self::Global => "global",
            Self::Internal => "internal",
        }
    }
}

/// A table that every task can read whole.
///
/// The host keeps one copy on each node, from all partitions of the topic: the latest value of each key,
/// without null keys, where a null value deletes. It loads that copy before it runs a task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GlobalPlan {
    /// The topic's name.
    pub topic: String,
    /// The store through which tasks read it, with [`Store::get`](super::Store::get).
    pub store: StorePlan,
}

impl Plan {
    /// The stage with this id.
    pub fn stage(&self, id: StageId) -> Option<&StagePlan> {
        self.stages.iter().find(|stage| stage.id == id)
    }

    /// Every store but those of global tables, with its stage.
    pub fn stores(&self) -> impl Iterator<Item = (&StagePlan, &StorePlan)> {
        self.stages.iter().flat_map(|stage| stage.stores.iter().map(move |store| (stage, store)))
    }

    /// The store with this name, and its stage. Global tables are in [`globals`](Self::globals).
    pub fn store(&self, name: &str) -> Option<(&StagePlan, &StorePlan)> {
        self.stores().find(|(_, store)| store.name == name)
    }

    /// The repartition topics, each with the stage that reads it and has as many partitions.
    pub fn repartition_topics(&self) -> impl Iterator<Item = (&str, &StagePlan)> {
        self.stages.iter().flat_map(|stage| {
            let internal = stage.inputs.iter().filter(|input| input.kind.is_internal());
            internal.map(move |input| (input.topic.as_str(), stage))
        })
    }

    /// The users' topics that the job writes, without the dead-letter topic, each with the partition
    /// count to create it with if it is missing.
    pub fn output_topics(&self) -> PartitionCounts {
        let mut topics = PartitionCounts::new();
        for stage in &self.stages {
            for output in stage.outputs.iter().filter(|output| output.kind == OutputKind::Topic) {
                let count = topics.entry(output.topic.clone()).or_default();
                *count = stage.partitions.max(*count);
            }
        }
        topics
    }

    /// The topic that takes bad records under [`ErrorPolicy::DeadLetter`](super::ErrorPolicy::DeadLetter).
    pub fn dead_letter_topic(&self) -> String {
        format!("{}-dead-letters", self.job)
    }

    /// The stages that write a topic.
    pub fn writers_of<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = &'a StagePlan> {
        self.stages.iter().filter(move |stage| stage.outputs.iter().any(|output| output.topic == topic))
    }

    /// The source topics on whose clocks this job depends. See
    /// [`Task::set_timed_readers`](super::Task::set_timed_readers).
    pub fn timed_sources(&self) -> BTreeSet<&str> {
        let inputs = self.stages.iter().flat_map(|stage| &stage.inputs);
        let timed = inputs.filter(|input| input.timed && !input.kind.is_internal());
        timed.map(|input| input.topic.as_str()).collect()
    }

    /// What the job's owner should know about it, for people.
    pub fn notes(&self) -> Vec<String> {
        let waits = !self.timed_sources().is_empty() && !self.time.close_when_quiet;
        let note = "windows and timers wait for event time, which moves only when newer records arrive; \
                    the option close_when_quiet lets it run on while the input is silent";
        waits.then(|| note.to_owned()).into_iter().collect()
    }

    /// Refuses a plan that this build cannot run, or whose parts do not fit together.
    pub fn check(&self) -> Result<(), PlanError> {
        if self.version != PLAN_VERSION {
            return Err(PlanError::UnknownVersion(self.version));
        }
        let fits = |stage: &StagePlan| {
            let has_source = |input: &InputPlan| match input.kind.is_internal() {
                true => self.writers_of(&input.topic).next().is_some(),
                false => self.sources.get(&input.topic) == Some(&stage.partitions),
            };
            stage.partitions > 0
                && !stage.inputs.is_empty()
                && stage.inputs.iter().all(has_source)
                && stage
                    .outputs
                    .iter()
                    .flat_map(|output| &output.loads_after)
                    .all(|&i| i < stage.inputs.len())
        };
        match self.stages.iter().find(|stage| !fits(stage)) {
            Some(stage) => Err(PlanError::Invalid(format!("stage {} does not fit its inputs", stage.id))),
            None => Ok(()),
        }
    }
}

impl StagePlan {
    pub(crate) fn changelog_name(job: &str, id: StageId) -> String {
        format!("{job}-{id}-changelog")
    }

    /// The name holds the reader's id, so that an edge that moves to another stage gets a new topic.
    pub(crate) fn repartition_name(job: &str, reader: StageId, edge: &str) -> String {
        format!("{job}-{reader}-{edge}-repartition")
    }
}
