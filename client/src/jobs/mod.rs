//! Running stream jobs, and reading their tables.

mod table;

use std::time::Duration;

use bytes::Bytes;
use logmill_proto::v1::{
    DeleteJobRequest, DescribeJobRequest, ErrorCode, ErrorPolicy, JobCode, JobDescription, JobSummary,
    ListJobsRequest, PauseJobRequest, ResetJobRequest, ResumeJobRequest, StartPosition, SubmitJobRequest,
    UpdateJobRequest, UpdateJobResponse, WaitJobRequest, job_code::Source, jobs_client::JobsClient,
    start_position::Place,
};
pub use table::{Key, Lookup, Query, Rows, Table};

use crate::client::rpc;
use crate::{Client, Error, Result};

/// What a job runs, and how.
#[derive(Clone, Debug)]
#[must_use]
pub struct JobSpec {
    code: JobCode,
    on_error: ErrorPolicy,
}

impl JobSpec {
    /// A topology that is compiled into the nodes.
    pub fn native(topology: impl Into<String>) -> Self {
        Self::new(Source::Native(topology.into()))
    }

    /// SQL `CREATE` statements, ending with the job's own or with a bare query.
    pub fn sql(text: impl Into<String>) -> Self {
        Self::new(Source::Sql(text.into()))
    }

    /// A module, for nodes that are built with WebAssembly.
    pub fn wasm(module: impl Into<Bytes>) -> Self {
        Self::new(Source::Wasm(module.into()))
    }

    fn new(source: Source) -> Self {
        Self {
            code: JobCode { source: Some(source), ..Default::default() },
            on_error: ErrorPolicy::Unspecified,
        }
    }

    /// Hands a parameter to the code.
    pub fn param(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.code.params.insert(name.into(), value.to_string());
        self
    }

    /// What to do with bad records. A new job fails by default, and an updated one keeps its policy.
    pub fn on_error(mut self, policy: ErrorPolicy) -> Self {
        self.on_error = policy;
        self
    }
}

/// A place in a job's input streams. Topics that it reads as tables are always read whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobStart {
    /// The first record retained.
    Beginning,
    /// After the last record present at the call.
    End,
    /// The first record whose timestamp is at least this, in milliseconds since the Unix epoch.
    Time(i64),
}

impl From<JobStart> for StartPosition {
    fn from(start: JobStart) -> Self {
        let place = match start {
            JobStart::Beginning => Place::Beginning(true),
            JobStart::End => Place::End(true),
            JobStart::Time(time) => Place::Time(time),
        };
        Self { place: Some(place) }
    }
}

/// What a reset does with a job's stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResetState {
    /// They stay, so records that are read again count again.
    Keep,
    /// They are emptied.
    Clear,
}

/// The calls that manage jobs, from [`Client::jobs`].
///
/// ```no_run
/// # use logmill_client::{Client, JobSpec};
/// # async fn run(client: Client) -> logmill_client::Result<()> {
/// let spec = JobSpec::native("wordcount").param("input", "lines").param("output", "word-counts");
/// client.jobs().submit("words", spec).await?;
/// client.jobs().wait("words").await?;
/// let count: Option<i64> = client.table("words", "counts").get(&"the".to_string()).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Jobs {
    client: Client,
}

impl Client {
    /// Manages jobs.
    pub fn jobs(&self) -> Jobs {
        Jobs { client: self.clone() }
    }
}

impl Jobs {
    /// Registers a job that starts at the beginning of its inputs, and creates the topics that it writes.
    pub async fn submit(&self, name: &str, spec: JobSpec) -> Result<JobSummary> {
        self.submit_from(name, spec, JobStart::Beginning).await
    }

    /// Like [`submit`](Self::submit), for a job that starts somewhere else.
    pub async fn submit_from(&self, name: &str, spec: JobSpec, start: JobStart) -> Result<JobSummary> {
        let request = SubmitJobRequest {
            name: name.into(),
            code: Some(spec.code),
            on_error: spec.on_error.into(),
            start: Some(start.into()),
            request_id: fastrand::u64(1..),
        };
        let response = self.client.call(rpc!(JobsClient::submit_job, request)).await?;
        response.job.ok_or_else(|| Error::protocol("the node's answer names no job"))
    }

    /// Returns once all input present now is processed and its output delivered, also by the jobs upstream.
    ///
    /// The client's timeout does not apply. Fails with [`ErrorCode::JobFailed`] if a job has failed.
    pub async fn wait(&self, name: &str) -> Result<()> {
        let request = WaitJobRequest { name: name.into() };
        self.client.call_within(Duration::MAX, rpc!(JobsClient::wait_job, request)).await.map(drop)
    }

    /// Every job, by name.
    pub async fn list(&self) -> Result<Vec<JobSummary>> {
        Ok(self.client.call(rpc!(JobsClient::list_jobs, ListJobsRequest {})).await?.jobs)
    }

    /// A job's plan, and how each of its tasks is doing.
    pub async fn describe(&self, name: &str) -> Result<JobDescription> {
        let request = DescribeJobRequest { name: name.into() };
        self.client.call(rpc!(JobsClient::describe_job, request)).await
    }

    /// Replaces a job's code, keeping its positions and the stores whose names stay.
    pub async fn update(&self, name: &str, spec: JobSpec) -> Result<UpdateJobResponse> {
        self.send_update(name, spec, false).await
    }

    /// Says what [`update`](Self::update) would do with the stores, and changes nothing.
    pub async fn check_update(&self, name: &str, spec: JobSpec) -> Result<UpdateJobResponse> {
        self.send_update(name, spec, true).await
    }

    async fn send_update(&self, name: &str, spec: JobSpec, dry_run: bool) -> Result<UpdateJobResponse> {
        let request = UpdateJobRequest {
            name: name.into(),
            code: Some(spec.code),
            on_error: spec.on_error.into(),
            dry_run,
            request_id: fastrand::u64(1..),
        };
        self.client.call(rpc!(JobsClient::update_job, request)).await
    }

    /// Stops a job's tasks. Its tables can still be read.
    pub async fn pause(&self, name: &str) -> Result<JobSummary> {
        let request = PauseJobRequest { name: name.into() };
        self.client.call(rpc!(JobsClient::pause_job, request)).await
    }

    /// Starts a paused or failed job from its last commit.
    pub async fn resume(&self, name: &str) -> Result<JobSummary> {
        let request = ResumeJobRequest { name: name.into(), skip: false };
        self.client.call(rpc!(JobsClient::resume_job, request)).await
    }

    /// Resumes a failed job past the bad record that failed it, or the input that retention deleted unread.
    pub async fn resume_skipping(&self, name: &str) -> Result<JobSummary> {
        let request = ResumeJobRequest { name: name.into(), skip: true };
        self.client.call(rpc!(JobsClient::resume_job, request)).await
    }

    /// Moves a job to another place in its inputs. What it has written stays in its output topics.
    pub async fn reset(&self, name: &str, to: JobStart, state: ResetState) -> Result<JobSummary> {
        let request = ResetJobRequest {
            name: name.into(),
            to: Some(to.into()),
            clear_state: state == ResetState::Clear,
            request_id: fastrand::u64(1..),
        };
        self.client.call(rpc!(JobsClient::reset_job, request)).await
    }

    /// Deletes a job with its state and internal topics. Its input and output topics stay.
    pub async fn delete(&self, name: &str) -> Result<()> {
        // With the id, a retry neither fails nor deletes a later job of the same name.
        let id = self.list().await?.into_iter().find(|job| job.name == name).map(|job| job.id);
        let unknown = format!("there is no job {name:?}; `logmill job list` shows those there are");
        let id = id.ok_or_else(|| Error::refused(ErrorCode::UnknownJob, unknown))?;
        let request = DeleteJobRequest { name: name.into(), id };
        self.client.call(rpc!(JobsClient::delete_job, request)).await.map(drop)
    }
}
