//! The settings of `serve` for TLS, and its limits on connections.

use std::path::PathBuf;

use clap::{Args, value_parser};
use logmill_broker::transport::{TlsFiles, TransportConfig};

use crate::error::{Failure, Result};

#[derive(Args, Clone, Debug)]
pub(crate) struct TransportSettings {
    /// This node's certificate chain, in PEM. With it every listener takes only TLS
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    tls_key: Option<PathBuf>,
    /// The authorities that sign the nodes' certificates. Whoever has such a certificate counts as a node
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    peer_ca: Option<PathBuf>,
    /// Listen outside loopback even without logins, or without certificates between nodes
    #[arg(long, help_heading = "Security")]
    insecure: bool,

    /// The most connections on each of the client, Kafka and HTTP ports [default: 10000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Tuning")]
    max_connections: Option<u32>,
    /// The most calls that run at once on the client port [default: 50000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Tuning")]
    max_calls: Option<u32>,
}

impl TransportSettings {
    pub fn config(&self) -> Result<TransportConfig> {
        let mut config = TransportConfig::default();
        // Not left to clap, whose rules do not cover the values of a settings file.
        config.tls = match (&self.tls_cert, &self.tls_key, &self.peer_ca) {
            (None, None, None) => None,
            (Some(certificate), Some(key), authorities) => {
                let mut files = TlsFiles::new(certificate, key);
                files.authorities = authorities.clone();
                Some(files)
            }
            _ => {
                return Err(Failure::usage(
                    "TLS needs both --tls-cert and --tls-key; give them, or leave out those flags, --peer-ca \
                     and their variables",
                ));
            }
        };
        config.insecure = self.insecure;
        config.max_connections = self.max_connections.map_or(config.max_connections, |limit| limit as usize);
        config.max_calls = self.max_calls.map_or(config.max_calls, |limit| limit as usize);
        Ok(config)
    }
}
