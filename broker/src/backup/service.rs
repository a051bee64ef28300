//! The `Backup` service, for administrators, and the `Keeping` service, for other nodes.

use std::{future::ready, sync::Arc};

use futures_util::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use logmill_proto::{
    MAX_MESSAGE_BYTES,
    v1::{self, Error, ErrorCode, backup_server},
};
use tonic::{Request, Response, Status, Streaming, service::Routes};

use super::{create::create, cut, recovery, restore::restore, stage::stage};
use crate::{
    Broker,
    error::unavailable,
    node::NodeState,
    peer::proto::{self, keeping_server},
};

type Answer<T> = Result<Response<T>, Status>;

struct BackupService {
    node: Arc<NodeState>,
    /// On the listener for peers, the node that passed a call on has checked its caller.
    for_peers: bool,
}

struct KeepingService(Arc<NodeState>);

/// Adds the services to the listener for clients, or to the one for peers.
pub(crate) fn add_routes(routes: Routes, node: &Arc<NodeState>, for_peers: bool) -> Routes {
    let routes =
        routes.add_service(backup_server::BackupServer::new(BackupService { node: node.clone(), for_peers }));
    let keeping = keeping_server::KeepingServer::new(KeepingService(node.clone()));
    if for_peers { routes.add_service(keeping.max_decoding_message_size(MAX_MESSAGE_BYTES)) } else { routes }
}

impl BackupService {
    fn authorize<T>(&self, request: &Request<T>) -> impl Future<Output = Result<(), Error>> + use<T> {
        let caller = (!self.for_peers).then(|| Broker::new(self.node.clone()).for_request(request));
        async move {
            match caller {
                Some(caller) => caller.authorize_admin().await,
                None => Ok(()),
            }
        }
    }

    /// Runs work to its end even if the caller goes, so that it can tidy up.
    async fn detached<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Answer<T> {
        let (sender, outcome) = tokio::sync::oneshot::channel();
        self.node.spawn(async { drop(sender.send(work.await)) });
        let stopped = |_| Error::new(ErrorCode::OutcomeUnknown, format!("node {} is stopping", self.node.id));
        Ok(Response::new(outcome.await.map_err(stopped)??))
    }
}

#[tonic::async_trait]
impl backup_server::Backup for BackupService {
    type CreateBackupStream = BoxStream<'static, Result<v1::CreateBackupResponse, Status>>;

    async fn create_backup(
        &self,
        request: Request<v1::CreateBackupRequest>,
    ) -> Answer<Self::CreateBackupStream> {
        self.authorize(&request).await?;
        let pieces = create(&self.node).await?.map_ok(|data| v1::CreateBackupResponse { data });
        Ok(Response::new(pieces.map_err(Status::from).boxed()))
    }

    async fn restore_backup(
        &self,
        request: Request<Streaming<v1::RestoreBackupRequest>>,
    ) -> Answer<v1::RestoreBackupResponse> {
        self.authorize(&request).await?;
        let (node, requests) = (self.node.clone(), request.into_inner().map_err(Error::from).boxed());
        self.detached(async move { restore(&node, requests).await }).await
    }

    async fn recover_cluster(
        &self,
        request: Request<v1::RecoverClusterRequest>,
    ) -> Answer<v1::RecoverClusterResponse> {
        // Decided first, since the users may be loaded just after a check without them.
        let caller = match (self.for_peers, self.node.metadata().users.is_empty()) {
            (true, _) => recovery::Caller::Peer,
            (false, true) => recovery::Caller::Unchecked,
            (false, false) => recovery::Caller::Admin,
        };
        self.authorize(&request).await?;
        let node = self.node.clone();
        self.detached(async move { recovery::recover(&node, request.into_inner(), caller).await }).await
    }
}

/// The messages before the first error. Both sides count what they must get, so a short stream is noticed.
fn until_broken<T: Send + 'static>(messages: Streaming<T>) -> impl Stream<Item = T> + Send + Unpin {
    messages.scan((), |(), message| ready(message.ok()))
}

#[tonic::async_trait]
impl keeping_server::Keeping for KeepingService {
    type CutStream = BoxStream<'static, Result<proto::CutAnswer, Status>>;

    async fn cut(&self, request: Request<Streaming<proto::CutOrder>>) -> Answer<Self::CutStream> {
        Ok(Response::new(
            cut::serve(&self.0, until_broken(request.into_inner())).map_err(Status::from).boxed(),
        ))
    }

    async fn stage(&self, request: Request<Streaming<proto::StagePiece>>) -> Answer<proto::Staged> {
        Ok(Response::new(stage(&self.0, until_broken(request.into_inner())).await?))
    }

    async fn survey(&self, request: Request<proto::SurveyRequest>) -> Answer<proto::SurveyResponse> {
        Ok(Response::new(recovery::survey(&self.0, request.into_inner()).await?))
    }

    async fn refound(&self, request: Request<proto::RefoundRequest>) -> Answer<proto::Refounded> {
        let node = self.0.clone();
        // A replica must not be left half closed if the caller goes.
        let step = tokio::spawn(async move { recovery::take_step(&node, request.into_inner()).await });
        Ok(Response::new(step.await.map_err(|_| unavailable("the node is stopping"))??))
    }

    async fn standing(&self, request: Request<proto::StandingRequest>) -> Answer<proto::StandingResponse> {
        Ok(Response::new(recovery::standing(&self.0, request.into_inner())?))
    }
}
