//! A cluster as Kafka's clients find their way in it.

use logmill_kafka::protocol::{codes::*, *};
use logmill_tests::Cluster;

use crate::kafka_client::{Connection, until};

pub struct Kafka {
    pub cluster: Cluster,
}

impl Kafka {
    /// Groups do not wait for further members.
    pub async fn start(nodes: u32) -> Self {
        Self::start_with(nodes, &["--kafka-initial-rebalance-delay-ms", "0"]).await
    }

    pub async fn start_with(nodes: u32, flags: &[&str]) -> Self {
        Self { cluster: Cluster::start_with(nodes, flags).await }
    }

    /// One node, with a topic of one partition.
    pub async fn with_topic(name: &str) -> (Self, Connection) {
        let kafka = Self::start(1).await;
        kafka.any().await.create_topic(name, 1, &[]).await;
        let (_, client) = kafka.leader(name).await;
        (kafka, client)
    }

    pub async fn connect(&self, node: u32) -> Connection {
        let address = self.cluster.kafka_address(node).to_string();
        until("the node listens", async || Connection::open(&address).await).await
    }

    pub async fn any(&self) -> Connection {
        self.connect(self.cluster.running()[0]).await
    }

    /// The node that serves partition 0.
    pub async fn leader(&self, topic: &str) -> (u32, Connection) {
        until("the partition has a leader", async || {
            let leader = self.any().await.metadata(topic).await.topics[0].partitions.first()?.leader;
            let (node, mut client) = self.running(leader).await?;
            (client.list_offset(topic, -1, 0).await.error == NONE).then_some((node, client))
        })
        .await
    }

    /// The node that coordinates a group (key type 0) or a transactional id (1).
    pub async fn coordinator(&self, key_type: i8, key: &str) -> (u32, Connection) {
        let request = FindCoordinatorRequest { key: key.into(), key_type, keys: Vec::new() };
        until("there is a coordinator", async || {
            self.running(self.any().await.call_at(3, &request).await.node_id).await
        })
        .await
    }

    /// Runs the `logmill` command, and gives what it printed.
    pub async fn logmill(&self, arguments: &str) -> String {
        let mut command = tokio::process::Command::from(self.cluster.command());
        let output = command.args(arguments.split(' ')).args(["--timeout", "120"]).output().await.unwrap();
        assert!(output.status.success(), "logmill {arguments}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    async fn running(&self, node: i32) -> Option<(u32, Connection)> {
        let node = node.try_into().ok().filter(|node| self.cluster.running().contains(node))?;
        Some((node, self.connect(node).await))
    }
}
