//! gRPC's standard health service.

use std::{sync::Arc, time::Duration};

use tonic::{Request, Response, Status};
use tonic_health::{
    ServingStatus,
    pb::{
        HealthCheckRequest, HealthCheckResponse,
        health_server::{Health, HealthServer},
    },
    server::{HealthReporter, HealthService, WatchStream},
};

use crate::node::NodeState;

/// How soon a watcher hears of a change.
const POLL_EVERY: Duration = Duration::from_millis(200);
/// The service name that stands for the whole node.
const NODE: &str = "";

pub(super) struct NodeHealth {
    node: Arc<NodeState>,
    polled: HealthService,
}

pub(super) fn server(node: &Arc<NodeState>) -> HealthServer<NodeHealth> {
    let reporter = HealthReporter::new();
    let polled = HealthService::from_health_reporter(reporter.clone());
    let watched = node.clone();
    node.spawn(async move {
        let mut reported = None;
        loop {
            let status = status(&watched);
            if reported.replace(status) != Some(status) {
                reporter.set_service_status(NODE, status).await;
            }
            tokio::time::sleep(POLL_EVERY).await;
        }
    });
    HealthServer::new(NodeHealth { node: node.clone(), polled })
}

fn status(node: &NodeState) -> ServingStatus {
    if node.is_ready() { ServingStatus::Serving } else { ServingStatus::NotServing }
}

#[tonic::async_trait]
impl Health for NodeHealth {
    type WatchStream = WatchStream;

    /// Looks at the node itself, so that the answer is never older than that of another call.
    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        if request.get_ref().service != NODE {
            return self.polled.check(request).await;
        }
        let status = tonic_health::pb::health_check_response::ServingStatus::from(status(&self.node));
        Ok(Response::new(HealthCheckResponse { status: status.into() }))
    }

    async fn watch(&self, request: Request<HealthCheckRequest>) -> Result<Response<WatchStream>, Status> {
        self.polled.watch(request).await
    }
}
