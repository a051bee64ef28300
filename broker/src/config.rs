//! The settings of one node.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use logmill_streams::Registry;

use crate::ids::NodeId;

/// The default port for clients.
pub const CLIENT_PORT: u16 = 9190;
/// The default port for other nodes.
pub const PEER_PORT: u16 = 9191;

/// How to run a node. Start from [`NodeConfig::new`] and set what differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NodeConfig {
    /// Unique in the cluster, and fixed for the life of the data directory.
    pub node_id: NodeId,
    /// Where everything is stored. It is created if missing, and locked while the node runs.
    pub data_dir: PathBuf,
    /// HOST:PORT to listen on for clients. Port 0 picks a free one.
    pub listen: String,
    /// HOST:PORT that clients are told to use, if not the bound address.
    pub advertise: Option<String>,
    /// HOST:PORT to listen on for other nodes. Port 0 picks a free one.
    pub peer_listen: String,
    /// HOST:PORT that other nodes are told to use, if not the bound address.
    pub advertise_peer: Option<String>,
    /// The addresses of other front ends on this node, by protocol, published in the cluster's metadata.
    pub listeners: BTreeMap<String, String>,
    /// The peer addresses of the founding nodes, this one included. Empty for a node alone, or one that joins.
    pub peers: BTreeMap<NodeId, String>,
    /// Peer addresses of nodes of a running cluster to join.
    pub join: Vec<String>,
    /// A label for what fails together. A partition's replicas are spread over different labels.
    pub rack: String,
    /// How long a node stays unreachable before its replicas are rebuilt on others.
    pub rebuild_after: Duration,
    /// Writes are refused while the disk has less free space than this.
    pub min_free_bytes: u64,
    /// Writes are refused while this node's logs hold more than this.
    pub max_log_bytes: Option<u64>,
    /// The rate at which this node sends whole logs to replicas that are new or far behind.
    pub move_bytes_per_second: u64,
    /// How often retention and compaction look for work.
    pub clean_interval: Duration,
    /// The time between two checks of every checksum in this node's logs. The first is at the start.
    pub scrub_interval: Duration,
    /// The memory that the state of this node's tasks and standbys may use before it spills to disk.
    pub state_budget_bytes: u64,
    /// Logins and rights.
    pub access: crate::access::AccessConfig,
    /// TLS, and the limits on connections.
    pub transport: crate::transport::TransportConfig,
    /// The native topologies that jobs can run. By default the stock ones.
    pub topologies: Registry,
    /// What runs WebAssembly jobs. Without it they are refused.
    pub wasm: Option<std::sync::Arc<dyn crate::ModuleLoader>>,
    /// What runs SQL. Without it SQL is refused.
    pub sql: Option<std::sync::Arc<dyn crate::SqlEngine>>,
}

impl NodeConfig {
    /// Node 1, alone, on the default ports of the loopback address.
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        Self {
            node_id: NodeId(1),
            data_dir: data_dir.into(),
            listen: format!("127.0.0.1:{CLIENT_PORT}"),
            advertise: None,
            peer_listen: format!("127.0.0.1:{PEER_PORT}"),
            advertise_peer: None,
            listeners: BTreeMap::new(),
            peers: BTreeMap::new(),
            join: Vec::new(),
            rack: String::new(),
            rebuild_after: Duration::from_secs(600),
            min_free_bytes: 256 << 20,
            max_log_bytes: None,
            move_bytes_per_second: 100 << 20,
            clean_interval: Duration::from_secs(5),
            scrub_interval: Duration::from_secs(7 * 24 * 3600),
            state_budget_bytes: 256 << 20,
            access: Default::default(),
            transport: Default::default(),
            topologies: Registry::stock(),
            wasm: None,
            sql: None,
        }
    }
}
