//! The two gRPC listeners. The one for peers also has the public services, so that forwarding a call to
//! another node is making the same call there.

mod admin;
mod log;
mod socket;

use std::{io, net::TcpListener, sync::Arc, time::Duration};

use logmill_proto::{
    FILE_DESCRIPTOR_SET, MAX_MESSAGE_BYTES,
    v1::{admin_server::AdminServer, log_server::LogServer},
};
use tonic::{service::Routes, transport::Server};
use tonic_health::ServingStatus;

use crate::{
    Broker, coordinator, jobs,
    node::NodeState,
    peer::{PeerService, proto::peer_server::PeerServer},
};

pub(crate) const STREAM_WINDOW: u32 = 8 << 20;
pub(crate) const CONNECTION_WINDOW: u32 = 32 << 20;
pub(crate) const MAX_FRAME: u32 = 1 << 20;
pub(crate) const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(2);
pub(crate) const KEEP_ALIVE_LIMIT: Duration = Duration::from_secs(8);
const CLIENT_KEEP_ALIVE: Duration = Duration::from_secs(30);
const MAX_CLIENT_STREAMS: u32 = 1024;
const MAX_PEER_STREAMS: u32 = 65_536;
const HEALTH_POLL: Duration = Duration::from_millis(200);

fn public_routes(node: &Arc<NodeState>) -> Routes {
    let broker = Broker::new(node.clone());
    Routes::new(LogServer::new(log::LogService(broker.clone())).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(AdminServer::new(admin::AdminService(broker.clone())))
}

pub(crate) fn serve(node: &Arc<NodeState>, clients: TcpListener, peers: TcpListener) -> io::Result<()> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let for_clients =
        coordinator::add_routes(jobs::add_routes(public_routes(node), node, false), node, false)
            .add_service(health)
            .add_service(reflection().build_v1().map_err(io::Error::other)?)
            .add_service(reflection().build_v1alpha().map_err(io::Error::other)?);
    let for_peers = coordinator::add_routes(jobs::add_routes(public_routes(node), node, true), node, true)
        .add_service(PeerServer::new(PeerService(node.clone())).max_decoding_message_size(MAX_MESSAGE_BYTES));
    listen(node, clients, for_clients, MAX_CLIENT_STREAMS, (CLIENT_KEEP_ALIVE, CLIENT_KEEP_ALIVE))?;
    listen(node, peers, for_peers, MAX_PEER_STREAMS, (KEEP_ALIVE_EVERY, KEEP_ALIVE_LIMIT))?;

    let watched = node.clone();
    node.spawn(async move {
        let mut reported = None;
        loop {
            let status = if watched.is_ready() { ServingStatus::Serving } else { ServingStatus::NotServing };
            if reported.replace(status) != Some(status) {
                reporter.set_service_status("", status).await;
            }
            tokio::time::sleep(HEALTH_POLL).await;
        }
    });
    Ok(())
}

fn listen(
    node: &NodeState,
    listener: TcpListener,
    routes: Routes,
    max_streams: u32,
    keep_alive: (Duration, Duration),
) -> io::Result<()> {
    let connections = socket::accept(tokio::net::TcpListener::from_std(listener)?, node.shutdown.clone());
    let server = Server::builder()
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(MAX_FRAME)
        .max_concurrent_streams(max_streams)
        .http2_max_pending_accept_reset_streams(Some(max_streams as usize))
        .http2_keepalive_interval(Some(keep_alive.0))
        .http2_keepalive_timeout(Some(keep_alive.1))
        .add_routes(routes);
    node.spawn(async {
        if let Err(error) = server.serve_with_incoming(connections).await {
            tracing::error!("a listener stopped: {error}");
        }
    });
    Ok(())
}
