//! The Kafka port of one node.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use logmill_broker::{
    Broker, NodeConfig, NodeError,
    transport::{Complaints, Protocol, Socket},
};
use tokio::sync::Semaphore;

use crate::connection::{self, Closed};

/// The default port for Kafka's clients.
pub const KAFKA_PORT: u16 = 9092;

/// The name under which nodes publish this listener's address.
pub(crate) const LISTENER_NAME: &str = "kafka";
/// For the large requests of all connections together.
const FRAME_BUDGET_BYTES: usize = 256 << 20;

/// How to serve the Kafka protocol. Start from the default and set what differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KafkaConfig {
    /// HOST:PORT to listen on. Port 0 picks a free one.
    pub listen: String,
    /// HOST:PORT that clients are told to use, if not the bound address.
    pub advertise: Option<String>,
    /// Whether a client creates a topic by asking for its metadata.
    pub auto_create_topics: bool,
    /// How long an empty group's first rebalance waits for further members.
    pub initial_rebalance_delay: Duration,
}

impl Default for KafkaConfig {
    fn default() -> Self {
        Self {
            listen: format!("127.0.0.1:{KAFKA_PORT}"),
            advertise: None,
            auto_create_topics: true,
            initial_rebalance_delay: Duration::from_secs(3),
        }
    }
}

/// A bound Kafka port. It is bound before its node starts, because the node publishes the address.
#[derive(Debug)]
pub struct KafkaListener {
    socket: TcpListener,
    address: SocketAddr,
    advertised: String,
    config: KafkaConfig,
}

/// What a node's connections share.
pub(crate) struct Shared {
    /// Anonymous. Each connection has a handle of its own for whoever logs in on it.
    pub broker: Broker,
    pub config: KafkaConfig,
    pub frame_budget: Semaphore,
    complaints: Complaints,
}

impl KafkaListener {
    /// Binds the address in the settings.
    pub fn bind(config: KafkaConfig) -> Result<Self, NodeError> {
        let bound = TcpListener::bind(&config.listen).and_then(|socket| Ok((socket.local_addr()?, socket)));
        let (address, socket) = bound.map_err(|cause| NodeError::Listen {
            address: config.listen.clone(),
            flag: "--kafka-listen",
            cause: Arc::new(cause),
        })?;
        let advertised = config.advertise.clone().unwrap_or_else(|| address.to_string());
        let is_reachable = |(host, port): (&str, u16)| {
            port != 0
                && !host.is_empty()
                && !host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_unspecified())
        };
        if !host_and_port(&advertised).is_some_and(is_reachable) {
            return Err(NodeError::Config(format!(
                "Kafka's clients cannot connect to {advertised}; say where they can with --advertise-kafka HOST:PORT"
            )));
        }
        Ok(Self { socket, address, advertised, config })
    }

    /// The address that is bound.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Adds this listener to the settings of its node, so that other nodes can send clients here.
    pub fn publish(&self, node: &mut NodeConfig) {
        node.listeners.insert(LISTENER_NAME.to_owned(), self.advertised.clone());
    }

    /// Serves clients in the background until the node stops, with the node's TLS and logins.
    ///
    /// It fails if the port is outside loopback and would take anybody. To know that before binding, call
    /// [`NodeConfig::check_exposure`].
    pub fn serve(self, broker: Broker) -> Result<(), NodeError> {
        let mut acceptor = broker.accept(self.socket, Protocol::Kafka)?;
        let (frame_budget, complaints) = (Semaphore::new(FRAME_BUDGET_BYTES), Complaints::default());
        let shared =
            Arc::new(Shared { broker: broker.clone(), config: self.config, frame_budget, complaints });
        broker.spawn(async move {
            while let Some(socket) = acceptor.next().await {
                shared.broker.spawn(serve_client(shared.clone(), socket));
            }
        });
        Ok(())
    }
}

async fn serve_client(shared: Arc<Shared>, socket: Socket) {
    let client = socket.remote_address();
    let Err(why) = connection::serve(&shared, socket).await else { return };
    let kind = match &why {
        Closed::Io(error) if error.kind() != io::ErrorKind::InvalidData => {
            return tracing::debug!("lost Kafka client {client}: {error}");
        }
        Closed::UnacknowledgedFailure(_) | Closed::NotReady(_) => "passing",
        Closed::Io(_) | Closed::Malformed(_) | Closed::Unsupported { .. } => "frame",
        Closed::LoginRefused(_) => "refused",
        Closed::NoLogin | Closed::UnknownMechanism | Closed::LoginOutOfOrder => "login",
    };
    shared.complaints.warn(kind, format_args!("closed the connection of Kafka client {client}: {why}"));
}

/// An IPv6 host comes without its brackets, as clients expect.
pub(crate) fn host_and_port(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    Some((host.trim_start_matches('[').trim_end_matches(']'), port.parse().ok()?))
}
