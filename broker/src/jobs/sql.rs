//! Where SQL is plugged in. The broker keeps the catalog and runs the jobs, and knows nothing of the language.

use std::{fmt, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, future::BoxFuture, stream::BoxStream};
use logmill_proto::v1::{self, Error, ErrorCode, sql_server};
use logmill_streams::runtime::{JobCode, PlanError};
use tonic::{Request, Response, Status};

use crate::{Broker, node::NodeState};

/// Runs SQL for a node. It changes the catalog through [`Broker::define_relation`] and [`Broker::drop_relation`].
pub trait SqlEngine: fmt::Debug + Send + Sync {
    /// The job of a [definition](crate::NewRelation::definition). Every node must make the same of it.
    fn compile(&self, definition: &str) -> Result<Arc<dyn JobCode>, PlanError>;

    /// Runs a script for as long as the stream is kept.
    fn execute(
        &self,
        broker: Broker,
        script: String,
    ) -> BoxStream<'static, Result<v1::ExecuteSqlResponse, Error>>;

    /// Submits a job whose code is a script.
    fn submit(
        &self,
        broker: Broker,
        script: String,
        request: v1::SubmitJobRequest,
    ) -> BoxFuture<'static, Result<v1::JobSummary, Error>>;

    /// Updates a job with a script.
    fn update(
        &self,
        broker: Broker,
        script: String,
        request: v1::UpdateJobRequest,
    ) -> BoxFuture<'static, Result<v1::UpdateJobResponse, Error>>;
}

pub(super) fn engine(node: &NodeState) -> Result<&dyn SqlEngine, Error> {
    node.config.sql.as_deref().ok_or_else(|| {
        Error::new(ErrorCode::Refused, "this node was built without SQL; use the `logmill` binary")
    })
}

/// The script, if that is what a request's code is.
pub(super) fn script(code: Option<&v1::JobCode>) -> Result<Option<String>, Error> {
    match code {
        Some(v1::JobCode { source: Some(v1::job_code::Source::Sql(script)), params })
            if params.is_empty() =>
        {
            Ok(Some(script.clone()))
        }
        Some(v1::JobCode { source: Some(v1::job_code::Source::Sql(_)), .. }) => {
            Err(crate::error::invalid("SQL takes no parameters; write the values in the statements"))
        }
        _ => Ok(None),
    }
}

impl Broker {
    /// Runs a script with the caller's rights, for as long as the stream is kept. An error ends the stream.
    pub async fn execute_sql(
        &self,
        script: String,
    ) -> Result<BoxStream<'static, Result<v1::ExecuteSqlResponse, Error>>, Error> {
        self.check_login().await?;
        let events = engine(&self.node)?.execute(self.clone(), script);
        Ok(self.guarded(events.take_until(self.node.shutdown.clone().cancelled_owned()), |_| Ok(())))
    }
}

pub(super) struct SqlService(pub Broker);

#[tonic::async_trait]
impl sql_server::Sql for SqlService {
    type ExecuteSqlStream = BoxStream<'static, Result<v1::ExecuteSqlResponse, Status>>;

    async fn execute_sql(
        &self,
        request: Request<v1::ExecuteSqlRequest>,
    ) -> Result<Response<Self::ExecuteSqlStream>, Status> {
        let events = self.0.for_request(&request).execute_sql(request.into_inner().script).await?;
        Ok(Response::new(events.map_err(Status::from).boxed()))
    }
}
