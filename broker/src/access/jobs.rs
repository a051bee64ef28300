//! A job runs with its owner's rights.
//!
//! A task can reach only the topics in its job's plan, so the rights are checked against that, and not for each
//! record: whenever a job is set running, and in the same edit that takes a right away. An uploaded module
//! writes its own plan, and its sandbox refuses one that passes another topic off as internal.

use logmill_proto::v1::{Error, ErrorCode, Operation};
use logmill_streams::runtime::ErrorPolicy;

use super::Resource;
use crate::cluster::{Edit, JobFailure, JobRecord, JobState, Metadata};

impl JobRecord {
    /// Fails unless the owner may read every input and write every output.
    pub(crate) fn check_owner(&self, metadata: &Metadata) -> Result<(), Error> {
        let plan = &self.plan;
        let mut inputs = plan.sources.keys().chain(plan.globals.iter().map(|global| &global.topic));
        let dead_letters = (self.on_error == ErrorPolicy::DeadLetter).then(|| plan.dead_letter_topic());
        let mut outputs = plan.output_topics().into_keys().chain(dead_letters);
        inputs.try_for_each(|topic| self.check_owner_may(metadata, Operation::Read, topic))?;
        outputs.try_for_each(|topic| self.check_owner_may(metadata, Operation::Write, &topic))
    }

    pub(crate) fn check_owner_may(
        &self,
        metadata: &Metadata,
        operation: Operation,
        topic: &str,
    ) -> Result<(), Error> {
        let Some(owner) = self.owner.as_ref().filter(|_| !metadata.users.is_empty()) else { return Ok(()) };
        let name = &self.name;
        let Some(user) = metadata.users.get(owner) else {
            let message = format!(
                "job {name} runs with the rights of user {owner}, who was removed; take it over with \
                 `logmill job update`"
            );
            return Err(Error::new(ErrorCode::PermissionDenied, message));
        };
        user.check(operation, Resource::Topic(topic)).map_err(|error| Error {
            message: format!("job {name} runs with its owner's rights, and {}", error.message),
            ..error
        })
    }
}

impl Edit {
    /// Paused jobs fail too, since an update or reset would run them to drain them.
    pub(super) fn stop_jobs_without_rights(&mut self) {
        let live = self.jobs.values().filter(|job| !matches!(job.state, JobState::Failed(_)));
        let failed = |job: &std::sync::Arc<JobRecord>| {
            let state = JobState::Failed(JobFailure::new(job.check_owner(self).err()?.message));
            Some(JobRecord { state, ..JobRecord::clone(job) })
        };
        for job in live.filter_map(failed).collect::<Vec<_>>() {
            self.put_job(job);
        }
    }
}
