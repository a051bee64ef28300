//! The calls on jobs and tables, as methods of [`Broker`] and as gRPC services.

use std::sync::Arc;

use futures_util::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use logmill_proto::{
    MAX_MESSAGE_BYTES,
    v1::{
        self, Error, RowBatch,
        jobs_server::{self, JobsServer},
        tables_server::{self, TablesServer},
    },
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, service::Routes};

use super::{
    answers::TasksService, control, peer::proto::tasks_server::TasksServer, query, sql, until_shutdown,
};
use crate::{Broker, node::NodeState};

pub(crate) fn add_routes(routes: Routes, node: &Arc<NodeState>, for_peers: bool) -> Routes {
    if for_peers {
        return routes.add_service(
            TasksServer::new(TasksService(node.clone())).max_decoding_message_size(MAX_MESSAGE_BYTES),
        );
    }
    let service = || Service(Broker::new(node.clone()));
    routes
        .add_service(JobsServer::new(service()).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(TablesServer::new(service()))
        .add_service(v1::sql_server::SqlServer::new(sql::SqlService(Broker::new(node.clone()))))
}

struct Service(Broker);

macro_rules! jobs_calls {
    ($($(#[$doc:meta])* fn $name:ident($node:ident, $request:tt: $input:ident) -> $output:ident $body:block)*) => {
        impl Broker {$(
            $(#[$doc])*
            pub async fn $name(&self, request: v1::$input) -> Result<v1::$output, Error> {
                let ($node, $request) = (&self.node, request);
                until_shutdown($node, async move $body).await
            }
        )*}

        #[tonic::async_trait]
        impl jobs_server::Jobs for Service {$(
            async fn $name(&self, request: Request<v1::$input>) -> Result<Response<v1::$output>, Status> {
                Ok(Response::new(self.0.$name(request.into_inner()).await?))
            }
        )*}
    };
}

jobs_calls! {
    /// Registers a job, and creates the topics that it writes.
    fn submit_job(node, request: SubmitJobRequest) -> SubmitJobResponse {
        let job = match sql::script(request.code.as_ref())? {
            Some(script) => sql::engine(node)?.submit(Broker::new(node.clone()), script, request).await?,
            None => control::submit(node, request).await?,
        };
        Ok(v1::SubmitJobResponse { job: Some(job) })
    }
    /// Returns once a job, and those upstream of it, have processed the input that is present now.
    fn wait_job(node, request: WaitJobRequest) -> WaitJobResponse {
        control::wait(node, &request.name).await.map(|()| v1::WaitJobResponse {})
    }
    /// Lists every job.
    fn list_jobs(node, _: ListJobsRequest) -> ListJobsResponse {
        Ok(v1::ListJobsResponse { jobs: control::list(node).await? })
    }
    /// Describes a job's plan and tasks.
    fn describe_job(node, request: DescribeJobRequest) -> JobDescription {
        control::describe(node, &request.name).await
    }
    /// Replaces a job's code, and keeps its state.
    fn update_job(node, request: UpdateJobRequest) -> UpdateJobResponse {
        match sql::script(request.code.as_ref())? {
            Some(script) => sql::engine(node)?.update(Broker::new(node.clone()), script, request).await,
            None => control::update(node, request).await,
        }
    }
    /// Stops a job's tasks.
    fn pause_job(node, request: PauseJobRequest) -> JobSummary {
        control::pause(node, &request.name).await
    }
    /// Starts a paused or failed job from its last commit.
    fn resume_job(node, request: ResumeJobRequest) -> JobSummary {
        control::resume(node, request).await
    }
    /// Moves a job to another place in its inputs.
    fn reset_job(node, request: ResetJobRequest) -> JobSummary {
        control::reset(node, request).await
    }
    /// Deletes a job with its state and internal topics.
    fn delete_job(node, request: DeleteJobRequest) -> DeleteJobResponse {
        control::delete(node, request).await.map(|()| v1::DeleteJobResponse {})
    }
}

impl Broker {
    /// Looks up one key in a job's store.
    pub async fn get_row(&self, request: v1::GetRowRequest) -> Result<v1::GetRowResponse, Error> {
        until_shutdown(&self.node, query::get(&self.node, request)).await
    }

    /// The rows of a job's store, in order. An error ends the stream.
    pub async fn scan_rows(
        &self,
        request: v1::ScanRowsRequest,
    ) -> Result<impl Stream<Item = Result<RowBatch, Error>> + Send + use<>, Error> {
        until_shutdown(&self.node, query::scan(&self.node, request)).await.map(ReceiverStream::new)
    }

    /// The rows of a job's store, and then every change. An error ends the stream.
    pub async fn subscribe_rows(
        &self,
        request: v1::SubscribeRowsRequest,
    ) -> Result<impl Stream<Item = Result<RowBatch, Error>> + Send + use<>, Error> {
        until_shutdown(&self.node, query::subscribe(&self.node, request)).await.map(ReceiverStream::new)
    }
}

type Rows = BoxStream<'static, Result<RowBatch, Status>>;

#[tonic::async_trait]
impl tables_server::Tables for Service {
    type ScanRowsStream = Rows;
    type SubscribeRowsStream = Rows;

    async fn get_row(
        &self,
        request: Request<v1::GetRowRequest>,
    ) -> Result<Response<v1::GetRowResponse>, Status> {
        Ok(Response::new(self.0.get_row(request.into_inner()).await?))
    }

    async fn scan_rows(&self, request: Request<v1::ScanRowsRequest>) -> Result<Response<Rows>, Status> {
        Ok(Response::new(self.0.scan_rows(request.into_inner()).await?.err_into().boxed()))
    }

    async fn subscribe_rows(
        &self,
        request: Request<v1::SubscribeRowsRequest>,
    ) -> Result<Response<Rows>, Status> {
        Ok(Response::new(self.0.subscribe_rows(request.into_inner()).await?.err_into().boxed()))
    }
}
