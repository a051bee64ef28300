//! Managing jobs. Any node does it, by editing the controller's records and asking the tasks' nodes.

mod catalog;
mod change;
mod describe;
mod state;
mod submit;
mod topics;
mod wait;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use logmill_proto::v1::{Error, ErrorCode};
use logmill_streams::runtime::{JobCode, PlanError};

pub use self::catalog::{NewRelation, SqlCatalog};
pub(super) use self::{
    change::{end_abandoned_drains, reset, update},
    describe::{describe, describe_store, list},
    state::{delete, pause, report_failure, resume},
    submit::submit,
    wait::wait,
};
use crate::{
    cluster::{JobFailure, JobRecord, JobSource, Metadata},
    error::invalid,
    node::NodeState,
};

/// How long a call that should be quick waits for leaders, before it leaves the retrying to its client.
pub(super) const PATIENCE: Duration = Duration::from_secs(8);

pub(super) fn find<'a>(metadata: &'a Metadata, name: &str) -> Result<&'a Arc<JobRecord>, Error> {
    metadata.jobs.get(name).ok_or_else(|| {
        let name = &name[..name.floor_char_boundary(200)];
        Error::new(
            ErrorCode::UnknownJob,
            format!("there is no job {name:?}; `logmill job list` shows those there are"),
        )
    })
}

/// This node's code for a job.
pub(super) fn build(node: &NodeState, source: &JobSource) -> Result<Arc<dyn JobCode>, Error> {
    match source {
        JobSource::Native { topology, params } => {
            let params = params.clone().into_iter().collect();
            Ok(Arc::new(guarded(|| node.config.topologies.build(topology, &params))?))
        }
        JobSource::Sql { definition } => {
            let engine = super::sql::engine(node)?;
            guarded(|| engine.compile(definition))
        }
        JobSource::Wasm { module, params } => match &node.config.wasm {
            Some(loader) => Ok(loader.load(module.0.clone(), params)),
            None => Err(refused("this node was built without WebAssembly; build it with the feature `wasm`")),
        },
    }
}

/// Runs a user's planning code.
fn guarded<T>(plan: impl FnOnce() -> Result<T, PlanError>) -> Result<T, Error> {
    let planned =
        catch_unwind(AssertUnwindSafe(plan)).map_err(|panic| invalid(JobFailure::panic(panic).message))?;
    planned.map_err(|error| match error {
        PlanError::UnknownTopic(_) => Error::new(ErrorCode::UnknownTopic, error.to_string()),
        _ => invalid(error.to_string()),
    })
}

fn refused(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::Refused, message)
}
