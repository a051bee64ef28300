//! The HTTP port of one node.

use std::{
    net::{SocketAddr, TcpListener},
    sync::Arc,
};

use futures_util::FutureExt;
use logmill_broker::{Broker, NodeError, transport::Protocol};
use logmill_client::Client;
use logmill_proto::v1;
use tokio::sync::Semaphore;

use crate::{caller::MAX_REQUESTS, clients::Clients, connection, guard::Hosts, lines::MAX_STREAMS, routes};

/// The default port for HTTP.
pub const HTTP_PORT: u16 = 9180;

/// How many pages of records are read at once. Others wait their turn.
const RECORD_READERS: usize = 8;

/// How to serve HTTP. Start from the default and set what differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HttpConfig {
    /// HOST:PORT to listen on. Port 0 picks a free one.
    pub listen: String,
    /// The names by which requests may address this node, besides `localhost`, its IP addresses and the host of
    /// `listen`. A port in one is ignored.
    pub allowed_hosts: Vec<String>,
}

impl Default for HttpConfig {
    fn default() -> Self {
        Self { listen: format!("127.0.0.1:{HTTP_PORT}"), allowed_hosts: Vec::new() }
    }
}

/// A bound HTTP port. It is bound before its node starts, so that a port in use stops the node early.
#[derive(Debug)]
pub struct HttpListener {
    socket: TcpListener,
    address: SocketAddr,
    hosts: Hosts,
}

/// What a node's requests share.
pub(crate) struct Shared {
    /// Not logged in, so it has no rights on a cluster with users.
    pub broker: Broker,
    pub hosts: Hosts,
    pub clients: Clients,
    pub requests: Arc<Semaphore>,
    pub streams: Arc<Semaphore>,
    pub record_readers: Semaphore,
}

impl HttpListener {
    /// Binds the address in the settings.
    pub fn bind(config: HttpConfig) -> Result<Self, NodeError> {
        let bound = TcpListener::bind(&config.listen).and_then(|socket| Ok((socket.local_addr()?, socket)));
        let (address, socket) = bound.map_err(|cause| NodeError::Listen {
            address: config.listen.clone(),
            flag: "--http-listen",
            cause: Arc::new(cause),
        })?;
        let names = config.allowed_hosts.iter().chain([&config.listen]).map(String::as_str);
        Ok(Self { socket, address, hosts: Hosts::new(address.ip(), names) })
    }

    /// The address that is bound.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves requests in the background until the node stops, with the node's TLS and users.
    ///
    /// Records and offsets may be on any node, so they are read through a client. `client_of` makes one of the
    /// node's own cluster, which must act as the caller of the handle that it is given.
    pub fn serve<F>(
        self,
        broker: Broker,
        client_of: impl Fn(Broker) -> F + Send + Sync + 'static,
    ) -> Result<(), NodeError>
    where
        F: Future<Output = Result<Client, v1::Error>> + Send + 'static,
    {
        let mut acceptor = broker.accept(self.socket, Protocol::Http)?;
        let router = routes::router(Arc::new(Shared {
            broker: broker.clone(),
            hosts: self.hosts,
            clients: Clients::new(Box::new(move |broker| client_of(broker).boxed())),
            requests: Arc::new(Semaphore::new(MAX_REQUESTS)),
            streams: Arc::new(Semaphore::new(MAX_STREAMS)),
            record_readers: Semaphore::new(RECORD_READERS),
        }));
        broker.clone().spawn(async move {
            while let Some(socket) = acceptor.next().await {
                broker.spawn(connection::serve(socket, router.clone()));
            }
        });
        Ok(())
    }
}
