//! Pausing, resuming, failing and deleting.

use std::sync::Arc;

use logmill_proto::v1::{DeleteJobRequest, Error, JobSummary, ResumeJobRequest};

use super::{PATIENCE, describe::summary, find, wait::catch_up};
use crate::{
    cluster::{JobFailure, JobRecord, JobState},
    ids::JobId,
    jobs::peer,
    node::NodeState,
};

/// How many skipped records a job remembers. It needs only those that it has not committed past.
const MAX_SKIPPED: usize = 256;

/// Changes a job's record, and gives the result.
pub(super) async fn edit_job(
    node: &NodeState,
    name: &str,
    mut change: impl FnMut(&mut JobRecord) -> Result<(), Error>,
) -> Result<JobRecord, Error> {
    let edited = node.update(|edit| {
        let mut job = JobRecord::clone(find(edit, name)?);
        change(&mut job)?;
        edit.put_job(job.clone());
        Ok(job)
    });
    edited.await
}

pub(crate) async fn pause(node: &NodeState, name: &str) -> Result<JobSummary, Error> {
    let paused = edit_job(node, name, |job| {
        if job.state == JobState::Running {
            job.state = JobState::Paused;
        }
        Ok(())
    });
    let job = paused.await?;
    // The pause stands either way. A task that cannot be reached stops as soon as it hears of it.
    drop(tokio::time::timeout(PATIENCE, catch_up(node, &job)).await);
    Ok(summary(&job))
}

pub(crate) async fn resume(node: &NodeState, request: ResumeJobRequest) -> Result<JobSummary, Error> {
    let resumed = node.update(|edit| {
        let mut job = JobRecord::clone(find(edit, &request.name)?);
        job.check_intact()?;
        job.check_owner(edit)?;
        let culprit = match std::mem::replace(&mut job.state, JobState::Running) {
            JobState::Running => return Ok(job),
            JobState::Paused => None,
            JobState::Failed(failure) => failure.culprit,
        };
        job.run += 1;
        match culprit {
            _ if !request.skip => {}
            Some(culprit) => job.skip.push(culprit),
            None => job.skip_gaps_in_run = job.run,
        }
        job.skip.drain(..job.skip.len().saturating_sub(MAX_SKIPPED));
        edit.put_job(job.clone());
        Ok(job)
    });
    Ok(summary(&resumed.await?))
}

/// Marks a job as failed, in the background, unless it has failed already or gone on to another run.
pub(crate) fn report_failure(node: &Arc<NodeState>, id: JobId, run: u64, failure: JobFailure) {
    let reporter = node.clone();
    node.spawn(async move {
        let mark = || {
            reporter.update(|edit| {
                let job = edit.jobs.values().find(|job| job.id == id && job.run == run);
                if let Some(job) = job.filter(|job| !matches!(job.state, JobState::Failed(_))) {
                    edit.put_job(JobRecord {
                        state: JobState::Failed(failure.clone()),
                        ..JobRecord::clone(job)
                    });
                }
                Ok(())
            })
        };
        while let Err(error) = peer::persist(&reporter, mark).await {
            tracing::warn!("cannot mark job {id} as failed yet: {error}");
            tokio::time::sleep(PATIENCE).await;
        }
    });
}

pub(crate) async fn delete(node: &NodeState, request: DeleteJobRequest) -> Result<(), Error> {
    let deleted = node.update(|edit| {
        let job = match find(edit, &request.name) {
            Ok(job) if request.id == 0 || job.id.0 == request.id => job.clone(),
            Err(unknown) if request.id == 0 => return Err(unknown),
            _ => return Ok(()),
        };
        remove_job(edit, &job)
    });
    deleted.await
}

pub(super) fn remove_job(edit: &mut crate::cluster::Edit, job: &JobRecord) -> Result<(), Error> {
    if let crate::cluster::JobSource::Sql { .. } = job.source {
        super::catalog::forget(edit, &job.name)?;
    }
    job.internal_topics().for_each(|topic| edit.remove_topic(topic));
    edit.remove_job(&job.name);
    Ok(())
}
