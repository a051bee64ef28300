//! What a host needs to run jobs. The broker and the test driver are the two hosts; someone who only
//! writes jobs needs nothing here.
//!
//! A host only moves bytes. Every rule about time, order and errors is in [`Task`].
//!
//! 1. Ask the [`JobCode`] for its [source topics](JobCode::source_topics), and give their partition counts
//!    to [`JobCode::plan`]. Keep the [`Plan`], and create the topics that it names.
//! 2. For each stage and partition, make the stage's code with [`JobCode::stage`] and a [`Task`] over it,
//!    on the thread that is to run it.
//! 3. In a loop, [feed](Task::feed) the task what it [wants](Task::wants), [run](Task::run) it, and
//!    [commit](Task::commit) when it [has changes](Task::has_changes).
//! 4. Make each commit durable in one step with the writes that the [`Store`] has taken since the last
//!    one. Then deliver its outputs, in order for each partition.
//!
//! After any error, or a commit that fails, drop the task and the store's uncommitted writes, and make a
//! new task from the last committed progress.
//!
//! Stages can form a cycle, and their order says nothing about the flow. A job has caught up when every
//! task [is settled](Task::is_settled) and has been fed everything that was delivered.

mod code;
mod options;
mod plan;
mod query;
mod store;
pub(crate) mod task;
mod update;

pub use code::{
    Clock, EmitError, EventTime, Host, InputRecord, JobCode, Outlook, OutputRecord, Rejected,
    STAGE_CODE_VERSION, StageCode, StageError,
};
pub use options::{ErrorPolicy, StartPosition};
pub use plan::{
    GlobalPlan, InputKind, InputPlan, KeyCheck, OutputKind, OutputPlan, PLAN_VERSION, PartitionCounts, Plan,
    PlanError, StageId, StagePlan, StoreId, StoreKind, StorePlan, TimeRules,
};
pub use query::{KeyRange, Query, QueryError, Row};
pub use store::{MAX_KEY_BYTES, MemoryStore, Store, StoreError, Visit};
pub use task::{
    Chunk, Commit, Culprit, Destination, Fetched, InputStatus, Output, Run, Sender, Task, TaskError,
    TaskSetup, TaskStatus,
};
pub use update::{Update, UpdateError};
