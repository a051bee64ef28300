//! Starting and stopping a node.

use std::{
    fs::File,
    net::{SocketAddr, TcpListener},
    sync::Arc,
    thread::JoinHandle,
    time::Duration,
};

use futures_util::future::join_all;
use logmill_storage::OsFs;
use tokio::{sync::Semaphore, time::timeout};

use super::{IdentityFile, MAX_UNACKNOWLEDGED_BYTES, NodeState, health, janitor, joining, replicas};
use crate::{
    Broker, NodeConfig, NodeError,
    cluster::{NodeRecord, follow_controller, run_balancer},
    coordinator,
    error::blocking,
    grpc,
    ids::{NodeId, PartitionId},
    partition::Shards,
    peer::{Presence, Throttle, endpoint, watch_peers},
};

const HAND_OVER_LIMIT: Duration = Duration::from_secs(10);
const CLOSE_LIMIT: Duration = Duration::from_secs(10);

/// A node's sockets, bound before it starts. Binding several nodes first lets each be told the others'
/// addresses when they all use port 0.
#[derive(Debug)]
pub struct Listeners {
    client: (TcpListener, SocketAddr),
    peer: (TcpListener, SocketAddr),
}

impl Listeners {
    /// Binds the addresses in the settings, unless [one would take anybody](NodeConfig::check_own_exposure).
    pub fn bind(config: &NodeConfig) -> Result<Self, NodeError> {
        config.check_own_exposure()?;
        let bind = |address: &String, flag| {
            let bound = TcpListener::bind(address).and_then(|listener| {
                listener.set_nonblocking(true)?;
                listener.local_addr().map(|bound| (listener, bound))
            });
            bound.map_err(|cause| NodeError::Listen {
                address: address.clone(),
                flag,
                cause: Arc::new(cause),
            })
        };
        Ok(Self {
            client: bind(&config.listen, "--listen")?,
            peer: bind(&config.peer_listen, "--peer-listen")?,
        })
    }

    /// The address bound for clients.
    pub fn client_address(&self) -> SocketAddr {
        self.client.1
    }

    /// The address bound for other nodes.
    pub fn peer_address(&self) -> SocketAddr {
        self.peer.1
    }
}

/// A running node. Dropping it is like a crash, which loses nothing; [`Node::stop`] is gentler on clients.
pub struct Node {
    state: Arc<NodeState>,
    client_address: SocketAddr,
    peer_address: SocketAddr,
    threads: Vec<JoinHandle<()>>,
    _data_dir_lock: File,
}

impl Node {
    /// Starts a node on the current tokio runtime. It returns once the node listens, and then finds its
    /// cluster in the background: see [`Node::ready`] and [`Node::failed`].
    pub async fn start(config: NodeConfig) -> Result<Self, NodeError> {
        Self::start_on(Listeners::bind(&config)?, config).await
    }

    /// As [`Node::start`], on sockets that are bound already.
    pub async fn start_on(listeners: Listeners, config: NodeConfig) -> Result<Self, NodeError> {
        config.check_exposure_of(listeners.client.1, listeners.peer.1)?;
        check(&config)?;
        let address = advertised(&config.advertise, listeners.client.1, "--advertise")?;
        let listed = config.advertise_peer.clone().or_else(|| config.peers.get(&config.node_id).cloned());
        let peer_address = advertised(&listed, listeners.peer.1, "--advertise-peer")?;
        let access = crate::access::Access::new(&config)?;
        let transport = crate::transport::Transport::new(&config, &address, &peer_address)?;
        raise_open_file_limit();

        let (dir, id) = (config.data_dir.clone(), config.node_id);
        let has_peers = config.peers.len() > 1 || !config.join.is_empty();
        let opened = blocking(move || IdentityFile::open(Arc::new(OsFs), &dir, id, has_peers)).await;
        let (identity, lock) = opened.map_err(|error| NodeError::Config(error.message))??;
        let known = identity.get();
        if known.founders.len() == 1
            && config.peers.keys().any(|peer| *peer != id && !known.peers.contains_key(peer))
        {
            return Err(NodeError::OtherCluster {
                dir: config.data_dir,
                peers: "the nodes in --peers".to_owned(),
            });
        }

        let (shards, unstarted) = Shards::new();
        let (rack, others) = (config.rack.clone(), config.listeners.clone());
        let state = Arc::new(NodeState {
            id,
            disk: known.disk,
            record: NodeRecord {
                disk: known.disk,
                address,
                peer_address,
                listeners: others,
                rack,
                leaving: false,
            },
            #[cfg(not(feature = "sim"))]
            fs: Arc::new(OsFs),
            #[cfg(feature = "sim")]
            fs: crate::sim::disk::file_system(),
            identity,
            shards,
            links: Default::default(),
            presence: Presence::new(id),
            throttle: Throttle::new(config.move_bytes_per_second),
            health: Default::default(),
            coordinated: Default::default(),
            jobs: crate::jobs::Jobs::new(&config),
            access,
            transport,
            metrics: Default::default(),
            unacknowledged: Arc::new(Semaphore::new(MAX_UNACKNOWLEDGED_BYTES)),
            edit_turn: Default::default(),
            shutdown: Default::default(),
            tasks: Default::default(),
            replicas: Default::default(),
            metadata: Default::default(),
            fatal: Default::default(),
            config,
        });
        let Listeners { client: (clients, client_address), peer: (peers, peer_address) } = listeners;
        let mut node = Self {
            state: state.clone(),
            client_address,
            peer_address,
            threads: Vec::new(),
            _data_dir_lock: lock,
        };
        let no_resources =
            |error| NodeError::Config(format!("cannot start: {error}; raise the process's limits"));
        node.threads = unstarted.start(&state).map_err(no_resources)?;
        grpc::serve(&state, clients, peers)?;
        state.spawn(joining::run(state.clone()));
        state.spawn(replicas::run(state.clone()));
        state.spawn(replicas::heal(state.clone()));
        state.spawn(follow_controller(state.clone()));
        state.spawn(run_balancer(state.clone()));
        state.spawn(watch_peers(state.clone()));
        state.spawn(health::watch_disk(state.clone()));
        state.spawn(health::scrub(state.clone()));
        state.spawn(janitor::run(state.clone()));
        coordinator::start(&state);
        crate::jobs::start(&state);
        crate::access::start(&state);
        crate::transport::start(&state);
        Ok(node)
    }

    /// The address bound for clients.
    pub fn client_address(&self) -> SocketAddr {
        self.client_address
    }

    /// The address bound for other nodes.
    pub fn peer_address(&self) -> SocketAddr {
        self.peer_address
    }

    /// A handle for serving requests on this node, for other front ends.
    pub fn broker(&self) -> Broker {
        Broker::new(self.state.clone())
    }

    /// Waits until the node is a registered member of a cluster whose controller has a leader.
    pub async fn ready(&self) -> Result<(), NodeError> {
        let registered = async {
            while !self.state.is_ready() {
                self.state.presence.pause_for_news().await;
            }
        };
        tokio::select! {
            () = registered => Ok(()),
            error = self.failed() => Err(error),
        }
    }

    /// Waits until the node cannot go on, which may be never. Stop it then.
    pub async fn failed(&self) -> NodeError {
        let mut fatal = self.state.fatal.subscribe();
        loop {
            if let Some(error) = fatal.borrow_and_update().clone() {
                return error;
            }
            // The sender lives as long as this node does.
            let _ = fatal.changed().await;
        }
    }

    /// Hands leadership to other nodes, syncs every log, and releases the sockets and the data directory.
    pub async fn stop(self) {
        let state = self.state.clone();
        state.health.begin_stopping();
        state.local_partitions().iter().for_each(|local| local.with_replica(|replica| replica.retire()));
        let handed_over = async {
            while state.presence.leads_with_successor() > 0 {
                state.presence.pause_for_news().await;
            }
            // The answers that send clients to the new leaders are still on their way out.
            state.presence.pause_for_news().await;
        };
        let _ = timeout(HAND_OVER_LIMIT, handed_over).await;
        match state.local_partitions().iter().filter(|local| local.view().leading).count() {
            0 => tracing::info!("handed over every partition"),
            kept => tracing::info!(
                "stopping as the leader of {kept} partitions that no other node could take over"
            ),
        }

        state.shutdown.cancel();
        state.tasks.close();
        let closed = async {
            state.tasks.wait().await;
            join_all(state.local_partitions().iter().map(|local| local.close())).await;
        };
        let _ = timeout(CLOSE_LIMIT, closed).await;
        let _ = blocking(move || drop(self)).await;
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.state.shutdown.cancel();
        self.state.shards.stop();
        // The directory stays locked until nothing writes to its logs.
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl std::fmt::Debug for Node {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Node {} at {}", self.state.id, self.client_address)
    }
}

impl NodeState {
    /// Whether the node is registered as it is now, and can reach the controller.
    pub fn is_ready(&self) -> bool {
        let metadata = self.metadata();
        let registered = metadata
            .nodes
            .get(&self.id)
            .is_some_and(|known| NodeRecord { leaving: false, ..known.clone() } == self.record);
        registered && self.leader_of(PartitionId::CONTROLLER).is_some() && !self.health.is_stopping()
    }
}

fn check(config: &NodeConfig) -> Result<(), NodeError> {
    let id = config.node_id;
    let bad_address = config.peers.values().chain(&config.join).find_map(|address| endpoint(address).err());
    Err(NodeError::Config(
        if let Some(large) = config.peers.keys().chain([&id]).find(|id| **id > NodeId::MAX) {
            format!("node id {large} is too large; use one up to {}", NodeId::MAX)
        } else if !config.peers.is_empty() && !config.peers.contains_key(&id) {
            format!("--peers does not list this node, {id}; add it, or use --join to enter a running cluster")
        } else if !config.peers.is_empty() && !config.join.is_empty() {
            "--peers founds a cluster and --join enters one; give only one of them".to_owned()
        } else if config.rack.len() > 100 {
            "the rack label is too long; use at most 100 bytes".to_owned()
        } else if config.clean_interval.is_zero() || config.scrub_interval.is_zero() {
            "--clean-interval and --scrub-interval must be more than zero".to_owned()
        } else if let Some(error) = bad_address {
            error.message
        } else {
            return Ok(());
        },
    ))
}

fn advertised(given: &Option<String>, bound: SocketAddr, flag: &str) -> Result<String, NodeError> {
    match given {
        Some(address) => {
            endpoint(address).map(|_| address.clone()).map_err(|error| NodeError::Config(error.message))
        }
        None if bound.ip().is_unspecified() => Err(NodeError::Config(format!(
            "others cannot connect to {bound}; say where they can with {flag} HOST:PORT"
        ))),
        None => Ok(bound.to_string()),
    }
}

/// Each partition keeps a file open, and the usual soft limit is 1,024.
fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    // If it is refused, a replica that hits the limit says so.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum.or(Some(1 << 20)), ..limit });
}
