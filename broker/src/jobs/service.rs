//! The calls on jobs and tables, as methods of [`Broker`] and as gRPC services.

use std::sync::Arc;

use futures_util::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use logmill_proto::{
    MAX_MESSAGE_BYTES,
    v1::{
        self, Error,
        Operation::{Alter, Create, Delete, Describe, Read},
        RowBatch,
        jobs_server::{self, JobsServer},
        tables_server::{self, TablesServer},
    },
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, service::Routes};

use super::{
    answers::TasksService, control, peer::proto::tasks_server::TasksServer, query, sql, until_shutdown,
};
use crate::{
    Broker,
    access::{Resource, Rights},
    node::NodeState,
};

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
    ($(
        $(#[$doc:meta])*
        fn $name:ident($broker:ident, $request:ident: $input:ident $(, needs $operation:ident)?) -> $output:ident
        $body:block
    )*) => {
        impl Broker {$(
            $(#[$doc])*
            pub async fn $name(&self, request: v1::$input) -> Result<v1::$output, Error> {
                self.check_login().await?;
                $(self.authorize($operation, Resource::Job(&request.name)).await?;)?
                let ($broker, $request) = (self, request);
                until_shutdown(&self.node, async move $body).await
            }
        )*}

        #[tonic::async_trait]
        impl jobs_server::Jobs for Service {$(
            async fn $name(&self, request: Request<v1::$input>) -> Result<Response<v1::$output>, Status> {
                Ok(Response::new(self.0.for_request(&request).$name(request.into_inner()).await?))
            }
        )*}
    };
}

jobs_calls! {
    /// Registers a job, and creates the topics that it writes.
    fn submit_job(broker, request: SubmitJobRequest, needs Create) -> SubmitJobResponse {
        let job = match sql::script(request.code.as_ref())? {
            Some(script) => sql::engine(&broker.node)?.submit(broker.clone(), script, request).await?,
            None => control::submit(broker, request).await?,
        };
        Ok(v1::SubmitJobResponse { job: Some(job) })
    }
    /// Returns once a job, and those upstream of it, have processed the input that is present now.
    fn wait_job(broker, request: WaitJobRequest, needs Describe) -> WaitJobResponse {
        tokio::select! {
            waited = control::wait(broker, &request.name) => waited.map(|()| v1::WaitJobResponse {}),
            error = broker.refused(|rights| rights.check(Describe, Resource::Job(&request.name))) => Err(error),
        }
    }
    /// Lists the jobs that the caller may describe.
    fn list_jobs(broker, _request: ListJobsRequest) -> ListJobsResponse {
        let (mut jobs, rights) = (control::list(&broker.node).await?, broker.rights().await?);
        jobs.retain(|job| rights.allows(Describe, Resource::Job(&job.name)));
        Ok(v1::ListJobsResponse { jobs })
    }
    /// Describes a job's plan and tasks.
    fn describe_job(broker, request: DescribeJobRequest, needs Describe) -> JobDescription {
        control::describe(&broker.node, &request.name).await
    }
    /// Replaces a job's code, and keeps its state. The caller becomes its owner.
    fn update_job(broker, request: UpdateJobRequest, needs Alter) -> UpdateJobResponse {
        match sql::script(request.code.as_ref())? {
            Some(script) => sql::engine(&broker.node)?.update(broker.clone(), script, request).await,
            None => control::update(broker, request).await,
        }
    }
    /// Stops a job's tasks.
    fn pause_job(broker, request: PauseJobRequest, needs Alter) -> JobSummary {
        control::pause(&broker.node, &request.name).await
    }
    /// Starts a paused or failed job from its last commit.
    fn resume_job(broker, request: ResumeJobRequest, needs Alter) -> JobSummary {
        control::resume(&broker.node, request).await
    }
    /// Moves a job to another place in its inputs.
    fn reset_job(broker, request: ResetJobRequest, needs Alter) -> JobSummary {
        control::reset(&broker.node, request).await
    }
    /// Deletes a job with its state and internal topics.
    fn delete_job(broker, request: DeleteJobRequest, needs Delete) -> DeleteJobResponse {
        control::delete(&broker.node, request).await.map(|()| v1::DeleteJobResponse {})
    }
}

impl Broker {
    /// Looks up one key in a job's store.
    pub async fn get_row(&self, request: v1::GetRowRequest) -> Result<v1::GetRowResponse, Error> {
        may_read(&request.table)(&self.rights().await?)?;
        until_shutdown(&self.node, query::get(&self.node, request)).await
    }

    /// The rows of a job's store, in order. An error ends the stream.
    pub async fn scan_rows(
        &self,
        request: v1::ScanRowsRequest,
    ) -> Result<impl Stream<Item = Result<RowBatch, Error>> + Send + use<>, Error> {
        let check = may_read(&request.table);
        check(&self.rights().await?)?;
        let rows = until_shutdown(&self.node, query::scan(&self.node, request)).await?;
        Ok(self.guarded(ReceiverStream::new(rows), check))
    }

    /// The rows of a job's store, and then every change. An error ends the stream.
    pub async fn subscribe_rows(
        &self,
        request: v1::SubscribeRowsRequest,
    ) -> Result<impl Stream<Item = Result<RowBatch, Error>> + Send + use<>, Error> {
        let check = may_read(&request.table);
        check(&self.rights().await?)?;
        let rows = until_shutdown(&self.node, query::subscribe(&self.node, request)).await?;
        Ok(self.guarded(ReceiverStream::new(rows), check))
    }
}

fn may_read(table: &Option<v1::TableName>) -> impl Fn(&Rights) -> Result<(), Error> + Send + use<> {
    let v1::TableName { job, store } = table.clone().unwrap_or_default();
    move |rights| rights.check(Read, Resource::Table(&job, &store))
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
        Ok(Response::new(self.0.for_request(&request).get_row(request.into_inner()).await?))
    }

    async fn scan_rows(&self, request: Request<v1::ScanRowsRequest>) -> Result<Response<Rows>, Status> {
        Ok(Response::new(
            self.0.for_request(&request).scan_rows(request.into_inner()).await?.err_into().boxed(),
        ))
    }

    async fn subscribe_rows(
        &self,
        request: Request<v1::SubscribeRowsRequest>,
    ) -> Result<Response<Rows>, Status> {
        Ok(Response::new(
            self.0.for_request(&request).subscribe_rows(request.into_inner()).await?.err_into().boxed(),
        ))
    }
}
