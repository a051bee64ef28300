//! Updates and resets. Both first bring the job to rest, and then change its record in one step.
//!
//! A job that can run is *drained*: its tasks stop reading sources and finish what is between its stages. Then
//! it stops, as a failed job does at once. Each task commits that it has, so that a node which hears of the change
//! late neither runs the old code again nor lets it read what the new code writes.
//!
//! The drain is a lease, so that a job goes on by itself if this node dies meanwhile.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use logmill_proto::v1::{Error, JobSummary, ResetJobRequest, UpdateJobRequest, UpdateJobResponse};
use logmill_streams::runtime::{Plan, Update};

use super::{
    PATIENCE, build,
    describe::{summary, task_summary},
    find, refused,
    state::edit_job,
    submit::{Starts, plan, policy, source},
    topics,
    wait::{Outcome, catch_up},
};
use crate::{
    Broker,
    cluster::{Drain, Edit, JobRecord, JobSource, JobState, StoreChanges},
    error::unavailable,
    jobs::{peer, worker::Mode},
    node::{NodeState, now_ms, random_id},
};

const LEASE: Duration = Duration::from_secs(15);
const RENEW_EVERY: Duration = Duration::from_secs(4);

pub(crate) async fn update(broker: &Broker, request: UpdateJobRequest) -> Result<UpdateJobResponse, Error> {
    let source = source(request.code.clone())?;
    let keeps_catalog = |edit: &mut Edit, plan: &Plan| match find(edit, &plan.job)?.source {
        JobSource::Sql { .. } => {
            Err(refused(format!("job {} is in the SQL catalog; update it with SQL", plan.job)))
        }
        _ => Ok(()),
    };
    replace(broker, request, source, keeps_catalog).await
}

/// Updates a job in one edit with whatever `also` changes.
pub(super) async fn replace(
    broker: &Broker,
    request: UpdateJobRequest,
    source: JobSource,
    also: impl Fn(&mut Edit, &Plan) -> Result<(), Error>,
) -> Result<UpdateJobResponse, Error> {
    let (node, name, on_error) = (&*broker.node, &request.name, policy(request.on_error)?);
    let metadata = node.sync_metadata().await?;
    let old = find(&metadata, name)?;
    let request_id = if request.request_id == 0 { random_id() } else { request.request_id };
    if old.request_id == request_id {
        return Ok(response(old.store_changes.clone()));
    }
    broker.rights().await?.check_takeover(old)?;
    old.check_intact()?;
    let fitted = old.plan.update_to(plan(broker, build(node, &source)?, name, &metadata).await?);
    let Update { plan, kept, new, dropped, .. } =
        fitted.map_err(|error| refused(format!("cannot update job {name}: {error}")))?;
    let (plan, changes) = (Arc::new(plan), StoreChanges { kept, new, dropped });
    let apply = |edit: &mut Edit, job: &mut JobRecord| {
        also(edit, &plan)?;
        let before = job.clone();
        (job.source, job.plan, job.store_changes) = (source.clone(), plan.clone(), changes.clone());
        (job.on_error, job.owner) = (on_error.unwrap_or(job.on_error), broker.user().map(str::to_owned));
        job.starts.retain(|topic, _| plan.sources.contains_key(topic));
        let obsolete =
            before.internal_topics().filter(|topic| job.internal_topics().all(|kept| kept != *topic));
        obsolete.for_each(|topic| edit.remove_topic(topic));
        topics::bind(edit, job)
    };
    // Whatever would refuse the update does so before the job is disturbed.
    apply(&mut node.edit(&metadata), &mut JobRecord::clone(old))?;
    if !request.dry_run {
        let change = Change { node, old, request_id };
        let steps = async {
            let rested = change.rest().await?;
            if matches!(rested.state, JobState::Failed(_)) {
                check_nothing_is_stranded(node, &rested, &plan).await?;
            }
            change.commit(&rested, apply).await
        };
        change.undo_on_failure(steps.await).await?;
    }
    Ok(response(changes))
}

fn response(StoreChanges { kept, new, dropped }: StoreChanges) -> UpdateJobResponse {
    UpdateJobResponse { kept_stores: kept, new_stores: new, dropped_stores: dropped }
}

/// A failed job cannot be drained, so the new plan must read on where records are left between its stages.
async fn check_nothing_is_stranded(node: &NodeState, job: &JobRecord, new: &Plan) -> Result<(), Error> {
    for (topic, stage) in job.plan.repartition_topics().collect::<Vec<_>>() {
        if new.repartition_topics().any(|(kept, _)| kept == topic) {
            continue;
        }
        let unread = |index| async move {
            let (Some(input), Some(task)) = (job.partition(topic, index), job.changelog(stage, index)) else {
                return Ok(0);
            };
            let status = peer::persist_for(node, PATIENCE, || peer::status(node, task)).await?;
            let end = peer::persist_for(node, PATIENCE, || peer::end(node, input)).await?;
            Ok::<_, Error>(end.offset - task_summary(job, &status)?.position(input).unwrap_or(0))
        };
        let unread: i64 = try_join_all((0..stage.partitions).map(unread)).await?.into_iter().sum();
        if unread > 0 {
            return Err(refused(format!(
                "job {} has failed with {unread} records left in topic {topic}, which the new code does not read; \
                 resume the job first, keep that repartition, or run `logmill job reset`",
                job.name
            )));
        }
    }
    Ok(())
}

pub(crate) async fn reset(node: &NodeState, request: ResetJobRequest) -> Result<JobSummary, Error> {
    let metadata = node.sync_metadata().await?;
    let old = find(&metadata, &request.name)?;
    let request_id = if request.request_id == 0 { random_id() } else { request.request_id };
    if old.request_id == request_id {
        return Ok(summary(old));
    }
    old.check_owner(&metadata)?;
    if !request.clear_state {
        old.check_intact()?;
    }
    let starts = Starts::find(node, &metadata, &old.plan, request.to).await?;
    let apply = |edit: &mut Edit, job: &mut JobRecord| {
        (job.starts, job.resets) = (starts.checked(edit)?, job.resets + 1);
        // Their notes would carry the old clocks to the new tasks.
        job.plan.repartition_topics().for_each(|(topic, _)| edit.remove_topic(topic));
        if request.clear_state {
            job.plan.stages.iter().for_each(|stage| edit.remove_topic(&stage.changelog));
            job.epoch = job.resets;
        }
        topics::bind(edit, job)
    };
    let change = Change { node, old, request_id };
    let steps = async { change.commit(&change.rest().await?, apply).await };
    Ok(summary(&change.undo_on_failure(steps.await).await?))
}

/// One update or reset.
struct Change<'a> {
    node: &'a NodeState,
    /// The job as the change was planned for it.
    old: &'a JobRecord,
    request_id: u64,
}

impl Change<'_> {
    fn check_unchanged(&self, job: &JobRecord) -> Result<(), Error> {
        if (job.id, job.revision) == (self.old.id, self.old.revision) {
            return Ok(());
        }
        // The retry finds out whether that was an earlier attempt at this very change.
        Err(unavailable(format!("job {} was changed meanwhile; retry", job.name)))
    }

    fn is_own(&self, drain: Option<Drain>) -> bool {
        drain.is_some_and(|drain| drain.request_id == self.request_id)
    }

    /// Takes or renews the lease. With the number of a run that has drained, it also stops that run.
    async fn take_lease(&self, drained_run: u64) -> Result<JobRecord, Error> {
        let leased = edit_job(self.node, &self.old.name, |job| {
            self.check_unchanged(job)?;
            if job.drain.is_some_and(|drain| drain.until > now_ms()) && !self.is_own(job.drain) {
                return Err(unavailable(format!(
                    "another update or reset of job {} is under way; retry",
                    job.name
                )));
            }
            job.run += u64::from(!self.is_own(job.drain));
            let until = now_ms() + LEASE.as_millis() as i64;
            let drained_run = job.drain.map_or(0, |drain| drain.drained_run).max(drained_run);
            job.drain = Some(Drain { request_id: self.request_id, until, drained_run });
            Ok(())
        });
        leased.await
    }

    /// Drains the job unless it has failed, stops it, and gives its record as of then.
    async fn rest(&self) -> Result<JobRecord, Error> {
        let mut drained_run = 0;
        loop {
            let job = self.take_lease(drained_run).await?;
            // Its outputs may wait for ever behind ones that are lost, and its changelogs are about to go.
            if job.check_intact().is_err() {
                return Ok(job);
            }
            let renew = async {
                loop {
                    tokio::time::sleep(RENEW_EVERY).await;
                    if let Err(error) = self.take_lease(drained_run).await {
                        return error;
                    }
                }
            };
            let outcome = tokio::select! {
                error = renew => return Err(error),
                outcome = catch_up(self.node, &job) => outcome?,
            };
            match outcome {
                Outcome::CaughtUp if job.mode() == Mode::Stop => return Ok(job),
                Outcome::CaughtUp => drained_run = job.run,
                Outcome::JobChanged => {}
            }
        }
    }

    /// Makes the change, unless the job has left its rest.
    async fn commit(
        &self,
        rested: &JobRecord,
        apply: impl Fn(&mut Edit, &mut JobRecord) -> Result<(), Error>,
    ) -> Result<JobRecord, Error> {
        let committed = self.node.update(|edit| {
            let mut job = JobRecord::clone(find(edit, &rested.name)?);
            self.check_unchanged(&job)?;
            if self.old.check_intact().is_ok() {
                job.check_intact()?;
            }
            if !self.is_own(job.drain) || job.run != rested.run {
                return Err(unavailable(format!("job {} went on meanwhile; retry", job.name)));
            }
            apply(edit, &mut job)?;
            if let JobState::Failed(_) = job.state {
                job.state =
                    if self.old.state == JobState::Paused { JobState::Paused } else { JobState::Running };
            }
            (job.revision, job.run, job.request_id) = (job.revision + 1, job.run + 1, self.request_id);
            (job.drain, job.skip) = (None, Vec::new());
            edit.put_job(job.clone());
            Ok(job)
        });
        committed.await
    }

    async fn undo_on_failure(&self, outcome: Result<JobRecord, Error>) -> Result<JobRecord, Error> {
        if outcome.is_err() {
            let release = edit_job(self.node, &self.old.name, |job| {
                end_drain(job, self.is_own(job.drain));
                Ok(())
            });
            // If this fails too, the lease runs out.
            drop(release.await);
        }
        outcome
    }
}

/// Tasks that have rested start again only in a new run.
fn end_drain(job: &mut JobRecord, is_due: bool) {
    if is_due {
        (job.drain, job.run) = (None, job.run + 1);
    }
}

/// Lets jobs go on whose update or reset was given up half-way. Runs for the life of the node.
pub(crate) async fn end_abandoned_drains(node: Arc<NodeState>) {
    let is_abandoned = |job: &JobRecord| job.drain.is_some_and(|drain| drain.until < now_ms());
    let mut versions = node.watch_metadata();
    while versions.wait_for(|metadata| metadata.jobs.values().any(|job| job.drain.is_some())).await.is_ok() {
        tokio::time::sleep(RENEW_EVERY / 4).await;
        for job in node.metadata().jobs.values() {
            if is_abandoned(job) {
                let release = edit_job(&node, &job.name, |job| {
                    end_drain(job, is_abandoned(job));
                    Ok(())
                });
                // The next round tries again.
                drop(release.await);
            }
        }
    }
}
