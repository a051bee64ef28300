//! A real node whose disk hangs or fails a sync, or that runs out of maps or descriptors.

use std::{fs, path::Path};

use logmill_client::{RawRecord, TopicChanges};
use logmill_kafka::protocol::ProduceRequest;
use logmill_tests::{Cluster, Ledger, eventually, once};
use tempfile::TempDir;

use crate::{
    healing::replica_of,
    jobs_support::create,
    kafka_client::{Connection, batch, outcome, produce_request, until},
    load::{assert_grew_less, assert_reads, assert_reads_keys, memory_mib, reader, write},
};

/// Nodes with one partition of the topic `t`.
struct BadDisks {
    cluster: Cluster,
    orders: TempDir,
    leader: u32,
}

impl BadDisks {
    async fn start() -> Self {
        Self::of(3).await
    }

    async fn of(nodes: u32) -> Self {
        let (mut cluster, orders) = (Cluster::start(nodes).await, tempfile::tempdir().unwrap());
        cluster.restart_all_with("SIM_DISK_FILE", orders.path()).await;
        create(&cluster.client(), "t", 1).await;
        cluster.wait_healthy().await;
        Self { leader: cluster.leader_of("t", 0).await, cluster, orders }
    }

    fn strike(&self, node: u32, fault: &str, dir: &Path) {
        let next = self.orders.path().join("next");
        fs::write(&next, format!("{fault} {}", dir.display())).unwrap();
        fs::rename(next, self.orders.path().join(node.to_string())).unwrap();
    }

    fn strike_leader(&self, fault: &str) {
        self.strike(self.leader, fault, &replica_of(&self.cluster, self.leader));
    }

    async fn wait_for_held_threads(&self, least: usize) {
        let held = || self.cluster.log(self.leader).matches("a thread is held").count();
        eventually("threads wait for the disk", async || once(held(), |held| *held >= least)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_failed_sync_costs_the_replica_and_no_record() {
    let disks = BadDisks::start().await;
    let (client, replica) = (disks.cluster.client(), replica_of(&disks.cluster, disks.leader));
    let ledger = Ledger::start_slowly(&client, "t").await;
    ledger.wait_for_progress().await;
    disks.strike_leader("failed-sync");
    eventually("the replica is replaced", async || once(replica.exists(), |exists| !exists)).await;
    ledger.wait_for_progress().await;
    disks.cluster.wait_healthy().await;
    ledger.verify(&client, "t").await;
}

#[tokio::test]
async fn a_node_whose_syncs_hang_stops_leading_and_keeps_little() {
    let disks = BadDisks::start().await;
    let (cluster, node) = (&disks.cluster, disks.leader);
    let before = memory_mib(cluster, node);
    disks.strike_leader("hung-syncs");
    let most = write(cluster, "t", 0..256, node).await;
    disks.wait_for_held_threads(1).await;
    eventually("another node leads", async || once(cluster.leader_of("t", 0).await, |now| *now != node))
        .await;
    assert_grew_less(before, most, 192);

    disks.strike_leader("none");
    cluster.wait_healthy().await;
    assert_reads(reader(&cluster.client(), "t").await, 256).await;
}

#[tokio::test]
async fn a_kafka_connection_is_not_read_past_256_unanswered_writes_or_16_mib() {
    let disks = BadDisks::of(1).await;
    let (stuck, address) = (replica_of(&disks.cluster, 1), disks.cluster.kafka_address(1).to_string());
    let open = async || Connection::open(&address).await.unwrap();
    let (mut eager, mut other, small) = (open().await, open().await, batch(&["k:v"]));
    for (topic, count, bytes) in [("many", 255, 1), ("large", 16, 1_000_000)] {
        create(&disks.cluster.client(), topic, 1).await;
        disks.cluster.wait_healthy().await;
        let filler = batch(&[&format!("k:{}", "v".repeat(bytes))]);
        disks.strike(1, "hung-syncs", &stuck);
        let mut ids = Vec::new();
        for _ in 0..count {
            ids.push(eager.send(9, &produce_request("t", &filler)).await);
        }
        // Answers go in order, so these wait behind the others, though their own disk is sound.
        let last_read = eager.send(9, &produce_request(topic, &filler)).await;
        let unread = eager.send(9, &produce_request(topic, &small)).await;
        let written = async || (other.list_offset(topic, -1, 0).await.offset > 0).then_some(());
        until("the last write within the limit is stored", written).await;
        assert_eq!(other.produce(topic, &small).await, Ok(1), "the node read past the limit");

        disks.strike(1, "none", &stuck);
        for id in ids {
            outcome(eager.receive::<ProduceRequest>(9, id).await).unwrap();
        }
        assert_eq!(outcome(eager.receive::<ProduceRequest>(9, last_read).await), Ok(0));
        assert_eq!(outcome(eager.receive::<ProduceRequest>(9, unread).await), Ok(2));
    }
}

#[tokio::test]
async fn reads_that_wait_for_the_disk_hold_up_no_write() {
    let mut disks = BadDisks::start().await;
    let (leader, follower) = (disks.leader, disks.leader % 3 + 1);
    disks.cluster.kill(follower);
    // A follower that returns soon gets the 128 appends in flight from a queue. Only the rest need the disk.
    let producer = disks.cluster.client_at(leader).producer().build().await.unwrap();
    let (topic, missed) = (producer.raw_topic("t").await.unwrap(), 140_u32);
    for number in 0..missed {
        topic.send_raw(RawRecord::new(Some(&number.to_be_bytes()[..]), Some(&b"v"[..]))).await.unwrap();
        producer.flush().await.unwrap();
    }
    disks.strike_leader("hung-reads");
    disks.cluster.restart(follower);
    disks.wait_for_held_threads(1).await;

    // More than the node has async threads.
    let count = 2 + std::thread::available_parallelism().unwrap().get().min(64);
    let mut readers = Vec::new();
    for _ in 0..count {
        readers.push(tokio::spawn(assert_reads_keys(reader(&disks.cluster.client(), "t").await, missed)));
    }
    disks.wait_for_held_threads(1 + count).await;
    write(&disks.cluster, "t", 0..1, leader).await;
    assert_eq!(disks.cluster.leader_of("t", 0).await, leader);

    disks.strike_leader("none");
    for reader in readers {
        reader.await.unwrap();
    }
    disks.cluster.wait_healthy().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_node_running_out_of_maps_at_once_loses_nothing() {
    let disks = BadDisks::start().await;
    let (cluster, client) = (&disks.cluster, disks.cluster.client());
    client.admin().alter_topic("t", TopicChanges::new().set("segment.bytes", 3000)).await.unwrap();
    let replicas = [1, 2, 3].map(|node| (node, replica_of(cluster, node)));
    let ledger = Ledger::start_slowly(&client, "t").await;
    ledger.wait_for_progress().await;

    replicas.iter().for_each(|(node, dir)| disks.strike(*node, "no-maps", dir));
    let stopped = || (1..=3).filter(|node| cluster.log(*node).contains("raise vm.max_map_count")).count();
    eventually("most replicas have stopped", async || once(stopped(), |count| *count >= 2)).await;
    replicas.iter().for_each(|(node, dir)| disks.strike(*node, "none", dir));

    ledger.wait_for_progress().await;
    cluster.wait_healthy().await;
    ledger.verify(&client, "t").await;
    assert!(replicas.iter().all(|(_, dir)| dir.exists()), "a sound replica was replaced");
}

#[tokio::test]
async fn a_node_that_starts_without_descriptors_waits_for_them() {
    let mut disks = BadDisks::start().await;
    let (node, replica) = (disks.leader, replica_of(&disks.cluster, disks.leader));
    disks.cluster.kill(node);
    disks.strike(node, "no-descriptors", replica.parent().unwrap());
    disks.cluster.restart(node);
    disks.cluster.wait_for_log(node, "raise the limit on open files").await;

    disks.strike(node, "none", &replica);
    disks.cluster.wait_healthy().await;
    assert!(replica.exists());
}

#[tokio::test]
async fn a_node_that_cannot_write_while_it_joins_waits_until_it_can() {
    let mut cluster = Cluster::start(3).await;
    cluster.kill_all();
    fs::remove_dir_all(cluster.data_dir(3)).unwrap();
    cluster.restart(3);
    let (identity, obstacle) = (cluster.data_dir(3).join("node"), cluster.data_dir(3).join("node.tmp"));
    eventually("the new disk has a name", async || once(identity.exists(), |exists| *exists)).await;
    fs::create_dir(&obstacle).unwrap();
    cluster.restart(1);
    cluster.restart(2);
    cluster.wait_for_log(3, "node.tmp").await;

    fs::remove_dir(obstacle).unwrap();
    cluster.wait_healthy().await;
}
