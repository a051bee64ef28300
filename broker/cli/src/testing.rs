//! A cluster inside a test's own process.

use std::time::Duration;

use logmill_broker::{Listeners, Node, NodeConfig, NodeError, NodeId};
use logmill_client::Client;
use logmill_kafka::{KafkaConfig, KafkaListener};
use tempfile::TempDir;

use crate::App;

const START_LIMIT: Duration = Duration::from_secs(120);

/// Real nodes on the current tokio runtime, on free loopback ports, with their data in a temporary directory.
/// Dropping it stops them and deletes the data.
///
/// Nodes are numbered from 1. As suits a test, each method panics if it fails, and says why.
///
/// ```
/// use logmill::testing::TestCluster;
///
/// # #[tokio::main]
/// # async fn main() -> logmill::client::Result<()> {
/// let cluster = TestCluster::start(3).await;
/// let client = cluster.client();
/// client.admin().create_topic("greetings").await?;
///
/// let greetings = client.producer().build().await?.topic::<(), String>("greetings").await?;
/// let ack = greetings.send(&(), &"hello".to_owned()).await?.await?;
/// assert_eq!(ack.offset, 0);
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct TestCluster {
    // The nodes are dropped before their directory.
    nodes: Vec<(NodeConfig, Option<Node>)>,
    /// In the order of the nodes.
    kafka_addresses: Vec<String>,
    _directory: TempDir,
}

impl TestCluster {
    /// Starts this many nodes with the stock topologies, and waits until they can take writes.
    pub async fn start(nodes: u32) -> Self {
        Self::start_with(nodes, App::new()).await
    }

    /// As [`start`](Self::start), with the topologies of `app`.
    pub async fn start_with(nodes: u32, app: App) -> Self {
        assert!(nodes > 0, "a cluster needs at least one node");
        let directory = TempDir::with_prefix("logmill-test-").expect("cannot create a temporary directory");
        let bind = |id| {
            let mut config = NodeConfig::new(directory.path().join(format!("node-{id}")));
            config.node_id = NodeId(id);
            config.min_free_bytes = 0;
            app.equip(&mut config);
            (config.listen, config.peer_listen) = ("127.0.0.1:0".to_owned(), "127.0.0.1:0".to_owned());
            let listeners = Listeners::bind(&config).unwrap_or_else(|error| panic!("{error}"));
            // A restart takes the same ports.
            (config.listen, config.peer_listen) =
                (listeners.client_address().to_string(), listeners.peer_address().to_string());
            (config, listeners)
        };
        let bound: Vec<_> = (1..=nodes).map(bind).collect();
        let peers: Vec<_> =
            bound.iter().map(|(config, _)| (config.node_id, config.peer_listen.clone())).collect();
        let mut cluster = Self { nodes: Vec::new(), kafka_addresses: Vec::new(), _directory: directory };
        for (mut config, listeners) in bound {
            config.peers.extend(peers.clone());
            let kafka = bind_kafka("127.0.0.1:0").unwrap_or_else(|error| panic!("{error}"));
            kafka.publish(&mut config);
            cluster.kafka_addresses.push(kafka.address().to_string());
            let node =
                Node::start_on(listeners, config.clone()).await.unwrap_or_else(|error| panic!("{error}"));
            kafka.serve(node.broker()).unwrap_or_else(|error| panic!("{error}"));
            cluster.nodes.push((config, Some(node)));
        }
        for node in cluster.nodes.iter().filter_map(|(_, node)| node.as_ref()) {
            await_ready(node).await;
        }
        cluster
    }

    /// The nodes' client addresses, separated by commas, as `--broker` and [`Client::builder`] take them.
    pub fn brokers(&self) -> String {
        self.nodes.iter().map(|(config, _)| config.listen.as_str()).collect::<Vec<_>>().join(",")
    }

    /// The nodes' Kafka addresses, separated by commas, as `bootstrap.servers` takes them.
    pub fn kafka_brokers(&self) -> String {
        self.kafka_addresses.join(",")
    }

    /// A new client with the default settings.
    pub fn client(&self) -> Client {
        Client::builder(self.brokers()).build().expect("the nodes' addresses are valid")
    }

    /// Stops a node as SIGTERM does: it hands its leaderships over first.
    pub async fn stop(&mut self, id: u32) {
        self.take(id).stop().await;
    }

    /// Stops a node with no hand-over, as a crash would.
    pub fn kill(&mut self, id: u32) {
        drop(self.take(id));
    }

    /// Starts a stopped or killed node again, with its data and addresses. It rejoins in the background.
    pub async fn restart(&mut self, id: u32) {
        let kafka_addresses = self.kafka_addresses.clone();
        let (config, node) = self.slot(id);
        assert!(node.is_none(), "node {id} is running");
        // A killed node's tasks hold its sockets until the runtime next polls them.
        let deadline = tokio::time::Instant::now() + START_LIMIT;
        let kafka_address = &kafka_addresses[id as usize - 1];
        let (listeners, kafka) = loop {
            match Listeners::bind(config).and_then(|listeners| Ok((listeners, bind_kafka(kafka_address)?))) {
                Ok(bound) => break bound,
                Err(error) => assert!(tokio::time::Instant::now() < deadline, "{error}"),
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        };
        let started =
            Node::start_on(listeners, config.clone()).await.unwrap_or_else(|error| panic!("{error}"));
        kafka.serve(node.insert(started).broker()).unwrap_or_else(|error| panic!("{error}"));
    }

    fn take(&mut self, id: u32) -> Node {
        self.slot(id).1.take().unwrap_or_else(|| panic!("node {id} is not running"))
    }

    fn slot(&mut self, id: u32) -> &mut (NodeConfig, Option<Node>) {
        let found = self.nodes.iter_mut().find(|(config, _)| config.node_id == NodeId(id));
        found.unwrap_or_else(|| panic!("there is no node {id}; they are numbered from 1"))
    }
}

fn bind_kafka(address: &str) -> Result<KafkaListener, NodeError> {
    let mut config = KafkaConfig::default();
    (config.listen, config.initial_rebalance_delay) = (address.to_owned(), Duration::ZERO);
    KafkaListener::bind(config)
}

async fn await_ready(node: &Node) {
    match tokio::time::timeout(START_LIMIT, node.ready()).await {
        Ok(ready) => ready.unwrap_or_else(|error| panic!("{node:?} failed: {error}")),
        Err(_) => panic!("{node:?} did not become ready within {START_LIMIT:?}"),
    }
}
