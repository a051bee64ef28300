//! What a worker is to run, as the controller's metadata has it.

use std::{collections::BTreeMap, sync::Arc};

use logmill_streams::runtime::{
    Culprit, Destination, ErrorPolicy, Plan, Sender, StageId, StagePlan, StoreId,
};

use crate::ids::{JobId, PartitionId, TopicId};

/// Whether a task runs. Within one run of a job it only moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It processes all its inputs.
    Run,
    /// It processes only its repartition topics.
    Drain,
    /// There is no task. What was committed is still delivered.
    Stop,
}

/// What a worker is to run. Make it with [`new`](Self::new), then set fields.
#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    /// What a task is made from. When it changes, the task starts again from its last commit.
    pub task: TaskSpec,
    /// Whether the task runs.
    pub mode: Mode,
    /// For each input, the tasks of other jobs that write it.
    pub upstream: Vec<Vec<Sender>>,
    /// Whether another job depends on this one's clocks.
    pub timed_readers: bool,
}

/// What a task is made from.
#[derive(Clone, Debug, PartialEq)]
pub struct TaskSpec {
    /// The job.
    pub job: JobId,
    /// Rises each time the job is resumed, and when an update or reset begins and ends.
    pub run: u64,
    /// How often the job was reset.
    pub resets: u32,
    /// How often it had been when its changelogs were made, and so its sequence numbers began.
    pub epoch: u32,
    /// The job's plan.
    pub plan: Arc<Plan>,
    /// The task's stage, by its place in the plan.
    pub stage: usize,
    /// The task's partition.
    pub partition: u32,
    /// For each input, its partition, and where to start if not at the first record retained.
    pub inputs: Vec<(PartitionId, Option<i64>)>,
    /// The topics that the stage may write, by name.
    pub destinations: BTreeMap<String, (TopicId, Destination)>,
    /// The job's global tables, each with its topic and that topic's partition count.
    pub globals: Vec<(StoreId, TopicId, u32)>,
    /// What to do with bad records.
    pub on_error: ErrorPolicy,
    /// Bad records to go past.
    pub skip: Vec<Culprit>,
    /// Input that retention deleted unread is passed over, if the last commit is from before this run.
    pub skip_gaps_in_run: u64,
    /// The jobs that read the stage's outputs, each with its run, if any depends on this job's clocks. A reader
    /// that starts may not find the notes sent so far, and a task that starts again sends its clocks anew.
    pub readers: Vec<(JobId, u64)>,
    /// About how much memory the operators' caches may take.
    pub cache_bytes: usize,
}

impl Assignment {
    /// The first run of a task, from the start of its inputs. `topic` looks a topic up by name, and must know
    /// those that the stage reads.
    pub fn new(
        job: JobId,
        plan: Arc<Plan>,
        stage: StageId,
        partition: u32,
        topic: impl Fn(&str) -> Option<(TopicId, Destination)>,
    ) -> Option<Self> {
        let place = plan.stages.iter().position(|other| other.id == stage)?;
        let stage = &plan.stages[place];
        let input = |name| Some((PartitionId { topic: topic(name)?.0, index: partition }, None));
        let outputs =
            stage.outputs.iter().map(|output| output.topic.clone()).chain([plan.dead_letter_topic()]);
        let globals = plan.globals.iter().map(|global| {
            topic(&global.topic).map(|(id, destination)| (global.store.id, id, destination.partitions))
        });
        let task = TaskSpec {
            job,
            run: 1,
            resets: 0,
            epoch: 0,
            stage: place,
            partition,
            inputs: stage.inputs.iter().map(|plan| input(&plan.topic)).collect::<Option<_>>()?,
            destinations: outputs.filter_map(|name| topic(&name).map(|found| (name, found))).collect(),
            globals: globals.collect::<Option<_>>()?,
            on_error: ErrorPolicy::Fail,
            skip: Vec::new(),
            skip_gaps_in_run: 0,
            readers: Vec::new(),
            cache_bytes: 16 << 20,
            plan: plan.clone(),
        };
        Some(Self { task, mode: Mode::Run, upstream: Vec::new(), timed_readers: false })
    }

    /// A number that is higher for later orders, whichever node has them.
    pub(super) fn rank(&self) -> u64 {
        3 * self.task.run + self.mode as u64
    }
}

impl TaskSpec {
    /// The task's stage.
    pub fn stage(&self) -> &StagePlan {
        &self.plan.stages[self.stage]
    }

    /// The task, as its destinations know it.
    pub fn sender(&self) -> crate::replica::Sender {
        crate::replica::Sender {
            job: self.job,
            epoch: self.epoch,
            stage: self.stage().id.0,
            partition: self.partition,
        }
    }
}
