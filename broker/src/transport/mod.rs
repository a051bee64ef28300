//! What every listener has in common: TLS, a cap on connections, and the rule that only loopback may go without
//! logins. What is said on a connection is up to its front end.

mod accept;
mod certificates;
mod dial;
mod exposure;
mod socket;
mod splice;
mod tls;

use std::{path::PathBuf, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) use self::accept::{Port, Refusal};
use self::tls::Tls;
pub use self::{
    accept::{Acceptor, Protocol},
    socket::Socket,
};
use crate::{Broker, NodeConfig, NodeError, node::NodeState};

/// How long a new connection has for its TLS handshake, and for its first words.
pub const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
const COMPLAIN_EVERY: Duration = Duration::from_secs(5);

/// TLS, and the limits on connections. Start from the default and set what differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TransportConfig {
    /// With these, every listener takes only TLS.
    pub tls: Option<TlsFiles>,
    /// Lets listeners outside loopback start although they take anybody.
    pub insecure: bool,
    /// The most connections on each listener for clients. Further ones are turned away.
    pub max_connections: usize,
    /// The most gRPC calls of clients that run at once. Further ones are refused as overloaded.
    pub max_calls: usize,
}

impl Default for TransportConfig {
    fn default() -> Self {
        Self { tls: None, insecure: false, max_connections: 10_000, max_calls: 50_000 }
    }
}

/// The PEM files of a node. It reads them again every second, and uses what is new for new connections.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TlsFiles {
    /// This node's certificate, followed by any intermediate ones.
    pub certificate: PathBuf,
    /// The certificate's private key, unencrypted.
    pub key: PathBuf,
    /// Whoever has a certificate from one of these authorities counts as a node of the cluster. Without them, only
    /// those do who have this node's own certificate.
    pub authorities: Option<PathBuf>,
}

impl TlsFiles {
    /// A certificate and its key, with no authorities.
    pub fn new(certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { certificate: certificate.into(), key: key.into(), authorities: None }
    }
}

pub(crate) struct Transport {
    tls: Option<Arc<Tls>>,
}

impl Transport {
    /// The addresses are those that clients and other nodes are told.
    pub fn new(config: &NodeConfig, address: &str, peer_address: &str) -> Result<Self, NodeError> {
        let has_peers = config.peers.len() > 1 || !config.join.is_empty();
        let advertised = [address, peer_address];
        let load = |files| Tls::load(files, advertised, has_peers).map(Arc::new).map_err(NodeError::Config);
        Ok(Self { tls: config.transport.tls.as_ref().map(load).transpose()? })
    }
}

pub(crate) fn start(node: &Arc<NodeState>) {
    if let Some(tls) = &node.transport.tls {
        node.spawn(tls.clone().follow_files());
    }
}

impl Broker {
    /// Whether this node's listeners take only TLS.
    pub fn uses_tls(&self) -> bool {
        self.node.transport.tls.is_some()
    }

    /// The TLS settings for a client inside this node's process. It trusts whom the node trusts, also after a reload.
    #[doc(hidden)]
    pub fn client_tls(&self) -> Option<Arc<rustls::ClientConfig>> {
        self.node.transport.tls.as_ref().map(|tls| tls.as_client.clone())
    }
}

/// Warnings that strangers can cause, and so must not fill the log. Most become debug messages.
#[derive(Debug, Default)]
pub struct Complaints(Mutex<Vec<(&'static str, Instant)>>);

impl Complaints {
    /// Logs a warning, unless one of this kind was logged in the last few seconds.
    pub fn warn(&self, kind: &'static str, message: std::fmt::Arguments<'_>) {
        let mut recent = self.0.lock();
        recent.retain(|(_, at)| at.elapsed() < COMPLAIN_EVERY);
        if recent.iter().any(|(said, _)| *said == kind) {
            drop(recent);
            return tracing::debug!("{message}");
        }
        recent.push((kind, Instant::now()));
        drop(recent);
        tracing::warn!("{message}");
    }
}
