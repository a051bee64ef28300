//! A job, as the controller keeps it. The field names are a stored format.

use std::{any::Any, collections::BTreeMap, fmt::Display, ops::Range, sync::Arc};

use logmill_proto::v1::{Error, ErrorCode};
use logmill_streams::runtime::{Culprit, ErrorPolicy, Plan};
use serde::{Deserialize, Serialize};

use crate::ids::{JobId, TopicId};

const MAX_FAILURE_BYTES: usize = 1500;

/// A registered job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct JobRecord {
    pub id: JobId,
    pub name: String,
    pub submitted_at: i64,
    /// The user with whose rights it runs. None if it was submitted without a login, and so has every right.
    #[serde(default)]
    pub owner: Option<String>,
    pub source: JobSource,
    pub on_error: ErrorPolicy,
    pub plan: Arc<Plan>,
    pub state: JobState,
    /// Every topic that it reads, writes or owns.
    pub topics: BTreeMap<String, TopicId>,
    /// Where it starts in each partition of an input stream, if not at the first record retained.
    pub starts: BTreeMap<String, Vec<i64>>,
    /// Rises with each update and reset.
    pub revision: u64,
    /// Rises with each resume, and when a drain begins or ends. Tasks then start again from their last commit.
    pub run: u64,
    pub resets: u32,
    /// What `resets` was when the changelogs were made, and so its tasks' sequence numbers began.
    pub epoch: u32,
    /// Bad records to go past.
    pub skip: Vec<Culprit>,
    /// The last run that was told to go past input that retention had deleted.
    pub skip_gaps_in_run: u64,
    pub drain: Option<Drain>,
    /// The request that made this revision, so that its retry succeeds too, and what it did to the stores.
    pub request_id: u64,
    pub store_changes: StoreChanges,
}

/// What a job runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum JobSource {
    Native { topology: String, params: BTreeMap<String, String> },
    Wasm { module: super::Module, params: BTreeMap<String, String> },
    Sql { definition: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum JobState {
    Running,
    Paused,
    Failed(JobFailure),
}

/// An update or reset waits for the job to finish the records between its stages.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Drain {
    pub request_id: u64,
    /// The request renews this while it lives. Once this wall-clock time has passed, any node ends the drain.
    pub until: i64,
    /// The run that has finished draining, and whose tasks are now to stop.
    #[serde(default)]
    pub drained_run: u64,
}

/// The names of the stores that an update keeps, adds and drops.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoreChanges {
    pub kept: Vec<String>,
    pub new: Vec<String>,
    pub dropped: Vec<String>,
}

/// Why a job has failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobFailure {
    /// The cause and the next step.
    pub message: String,
    /// The bad record, if it was one.
    pub culprit: Option<Culprit>,
    /// A recovery left its state at odds with its topics, so only a reset that clears the state mends it.
    #[serde(default)]
    pub needs_reset: bool,
}

impl JobFailure {
    pub(crate) fn new(mut message: String) -> Self {
        message.truncate(message.floor_char_boundary(MAX_FAILURE_BYTES));
        Self { message, culprit: None, needs_reset: false }
    }

    pub(crate) fn bad_record(error: &dyn Display, culprit: Culprit) -> Self {
        let advice = "go past it with `logmill job resume --skip`, or change the code or --on-error with `logmill job update`";
        Self { culprit: Some(culprit), ..Self::new(format!("{error}; {advice}")) }
    }

    pub(crate) fn gap(topic: &str, partition: u32, offsets: Range<i64>) -> Self {
        Self::new(format!(
            "offsets {} to {} of topic {topic}, partition {partition}, were deleted before the job read them; \
             go on without them with `logmill job resume --skip`",
            offsets.start,
            offsets.end - 1
        ))
    }

    pub(crate) fn missed_deletion(topic: &str, partition: u32) -> Self {
        Self::new(format!(
            "compaction dropped a deletion in topic {topic}, partition {partition}, before the job read it; load \
             the table again with `logmill job reset --clear-state`, or go on with `logmill job resume --skip`"
        ))
    }

    pub(crate) fn panic(panic: Box<dyn Any + Send>) -> Self {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
        Self::new(format!("the job's code panicked: {}", text.unwrap_or("no message")))
    }
}

impl JobRecord {
    /// Fails if the job may not run again with the state that it has.
    pub fn check_intact(&self) -> Result<(), Error> {
        match &self.state {
            JobState::Failed(failure) if failure.needs_reset => {
                Err(Error::new(ErrorCode::Refused, failure.message.clone()))
            }
            _ => Ok(()),
        }
    }

    /// Whether the job reads or writes the topic, which then cannot be deleted.
    pub fn uses(&self, topic: TopicId) -> bool {
        self.topics.values().any(|used| *used == topic)
    }

    /// Why the topic's partition count cannot change while this job exists, if it cannot.
    pub fn depends_on_partition_count(&self, topic: TopicId) -> Option<String> {
        let mut names = self.plan.sources.keys().map(String::as_str).chain(self.internal_topics());
        names
            .any(|name| self.topics.get(name) == Some(&topic))
            .then(|| "its tasks and state are divided by that count".to_owned())
    }

    /// The topics that are created and deleted with the job.
    pub fn internal_topics(&self) -> impl Iterator<Item = &str> {
        let changelogs = self.plan.stages.iter().map(|stage| stage.changelog.as_str());
        changelogs.chain(self.plan.repartition_topics().map(|(name, _)| name))
    }
}
