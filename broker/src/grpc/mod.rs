//! The two gRPC listeners. The one for clients asks for a login. The one for peers trusts its callers, and has
//! the coordinators' public services, so that forwarding a call to another node is making the same call there.

mod admin;
mod health;
mod log;
mod login;
mod reflection;
pub(crate) mod socket;
mod users;

use std::{net::TcpListener, sync::Arc, time::Duration};

use logmill_proto::{
    MAX_MESSAGE_BYTES,
    v1::{
        admin_server::AdminServer, log_server::LogServer, sessions_server::SessionsServer,
        users_server::UsersServer,
    },
};
use tonic::service::Routes;

use crate::{
    Broker, NodeError, coordinator, jobs,
    node::NodeState,
    peer::{PeerService, proto::peer_server::PeerServer},
    transport::Port,
};

pub(crate) const STREAM_WINDOW: u32 = 8 << 20;
pub(crate) const CONNECTION_WINDOW: u32 = 32 << 20;
pub(crate) const MAX_FRAME: u32 = 1 << 20;
pub(crate) const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(2);
pub(crate) const KEEP_ALIVE_LIMIT: Duration = Duration::from_secs(8);

fn public_routes(node: &Arc<NodeState>) -> Routes {
    let broker = Broker::new(node.clone());
    Routes::new(LogServer::new(log::LogService(broker.clone())).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(AdminServer::new(admin::AdminService(broker.clone())))
        .add_service(UsersServer::new(users::UsersService(broker.clone())))
        .add_service(
            SessionsServer::new(login::SessionsService(broker))
                .max_decoding_message_size(login::MAX_OPEN_BYTES),
        )
}

pub(crate) fn serve(
    node: &Arc<NodeState>,
    clients: TcpListener,
    peers: TcpListener,
) -> Result<(), NodeError> {
    let for_clients =
        coordinator::add_routes(jobs::add_routes(public_routes(node), node, false), node, false)
            .add_service(health::server(node).max_decoding_message_size(login::MAX_OPEN_BYTES))
            .add_service(reflection::lazy(|builder| builder.build_v1()))
            .add_service(reflection::lazy(|builder| builder.build_v1alpha()));
    let for_peers = coordinator::add_routes(jobs::add_routes(Routes::default(), node, true), node, true)
        .add_service(PeerServer::new(PeerService(node.clone())).max_decoding_message_size(MAX_MESSAGE_BYTES));
    let for_clients = crate::backup::add_routes(for_clients, node, false);
    let for_peers = crate::backup::add_routes(for_peers, node, true);
    socket::listen(node, clients, login::gated(for_clients, Broker::new(node.clone())), Port::Clients)?;
    socket::listen(node, peers, for_peers, Port::Peers)?;
    Ok(())
}
