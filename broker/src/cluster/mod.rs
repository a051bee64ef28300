//! The controller: the cluster's nodes, topics, placement, jobs and users.
//!
//! The metadata is a compacted log of key-value records, replicated like any partition, to every node.
//! Any node changes it by computing an [`Edit`] from the newest version and appending that on condition
//! that nothing came between. The controller's leader also runs the balancer.

mod balancer;
mod edit;
mod follow;
mod job_record;
mod members;
mod metadata;
mod module;
mod placement;
mod recover;
mod relation;
mod restore;
#[cfg(feature = "sim")]
pub(crate) mod sim;
mod topic_config;
mod update;

pub use self::job_record::JobFailure;
pub use self::module::ModuleLoader;
pub(crate) use self::{
    balancer::run_balancer,
    edit::{Edit, NewTopic, check_name},
    follow::{catch_up, follow_controller},
    job_record::{Drain, JobRecord, JobSource, JobState, StoreChanges},
    metadata::{Metadata, NodeRecord, Placement, Topic, TopicKind},
    module::Module,
    relation::RelationRecord,
    restore::RestorePlan,
    topic_config::TopicConfig,
};
