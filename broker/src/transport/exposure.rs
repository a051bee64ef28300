//! The rule that only loopback may go without authentication.

use std::net::{SocketAddr, ToSocketAddrs};

use super::Port;
use crate::{NodeConfig, NodeError};

impl NodeConfig {
    /// Refuses a listener for clients at this HOST:PORT if it is outside loopback and would take anybody. Call it
    /// before binding. `flag` names the listener in the message.
    ///
    /// It goes by the settings alone, because the cluster's users are not known before the node has started.
    pub fn check_exposure(&self, flag: &str, address: &str) -> Result<(), NodeError> {
        if self.transport.insecure || self.access.requires_login() || is_loopback(address) {
            return Ok(());
        }
        Err(NodeError::Config(format!(
            "{address} ({flag}) is not a loopback address, so anybody who reaches it could read and delete \
             everything; require logins with --admin-password-file, or accept that with --insecure"
        )))
    }

    /// The same for both of the node's own listeners. Other nodes are authenticated by their certificates.
    pub fn check_own_exposure(&self) -> Result<(), NodeError> {
        self.check_exposure_of(&self.listen, &self.peer_listen)
    }

    pub(crate) fn check_exposure_of(
        &self,
        clients: impl ToString,
        peers: impl ToString,
    ) -> Result<(), NodeError> {
        self.check_port_exposure(Port::Clients, &clients.to_string())?;
        self.check_port_exposure(Port::Peers, &peers.to_string())
    }

    pub(super) fn check_port_exposure(&self, port: Port, address: &str) -> Result<(), NodeError> {
        if port != Port::Peers {
            return self.check_exposure(port.flag(), address);
        }
        if self.transport.insecure || self.transport.tls.is_some() || is_loopback(address) {
            return Ok(());
        }
        Err(NodeError::Config(format!(
            "{address} (--peer-listen) is not a loopback address, so anybody who reaches it could act as a node; \
             require certificates with --tls-cert, --tls-key and --peer-ca, keep a lone node's --peer-listen on \
             127.0.0.1, or accept that with --insecure"
        )))
    }
}

/// A name that does not resolve passes, as binding it fails with the better message. What is bound is checked again.
pub(super) fn is_loopback(address: &str) -> bool {
    let is_local = |resolved: SocketAddr| resolved.ip().to_canonical().is_loopback();
    address.to_socket_addrs().into_iter().flatten().all(is_local)
}
