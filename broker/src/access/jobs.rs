//! A job runs with its owner's rights.
//!
//! A task can reach only the topics in its job's plan, so the rights are checked against that, and not for each
//! record: whenever a job is set running, and in the same edit that takes a right away.

use logmill_proto::v1::{Error, ErrorCode, Operation};

use super::Resource;
use crate::cluster::{Edit, JobFailure, JobRecord, JobState, Metadata};

impl JobRecord {
    /// Fails unless the owner may read every input and write every output.
    pub(crate) fn check_owner(&self, metadata: &Metadata) -> Result<(), Error> {
        let plan = &self.plan;
        let globals = plan.globals.iter().map(|global| global.topic.as_str());
        let inputs: Vec<_> = plan.sources.keys().map(String::as_str).chain(globals).collect();
        // An uploaded module writes its own plan, so the kind that it gives an output is not believed.
        let outputs = plan.stages.iter().flat_map(|stage| &stage.outputs).map(|output| output.topic.as_str());
        let outputs = outputs.filter(|topic| self.internal_topics().all(|own| own != *topic));
        // A task can write the topic of this name whenever the job has it, even as an input.
        let dead_letters = plan.dead_letter_topic();
        let dead_letters = Some(dead_letters.as_str()).filter(|name| {
            self.on_error == logmill_streams::runtime::ErrorPolicy::DeadLetter || inputs.contains(name)
        });
        inputs.iter().try_for_each(|topic| self.check_owner_may(metadata, Operation::Read, topic))?;
        outputs
            .chain(dead_letters)
            .try_for_each(|topic| self.check_owner_may(metadata, Operation::Write, topic))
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
