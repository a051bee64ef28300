//! Nodes that lose or damage their data get it back from their peers.

use std::{
    fs,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use logmill_client::{ClusterStatus, NewTopic, Position, TopicPartition};
use logmill_tests::{Cluster, Ledger, Stored, assert_same, eventually, once, read_topic};

const OLD_RECORDS: i64 = 16;
/// The first segment, and a part of the second.
const DELETED_RECORDS: i64 = 5;

async fn cluster_with_records(nodes: u32, flags: &[&str]) -> (Cluster, Vec<Stored>) {
    let cluster = Cluster::start_with(nodes, flags).await;
    cluster
        .admin()
        .create_topic(NewTopic::new("t").partitions(4).config("segment.bytes", 2_000))
        .await
        .unwrap();
    let ledger = Ledger::start(&cluster.client(), "t").await;
    ledger.wait_for_progress().await;
    let written = ledger.finish().await;
    cluster.wait_healthy().await;
    (cluster, written)
}

fn listing(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// The directories of a node's replicas, the controller's first.
fn replica_dirs(cluster: &Cluster, node: u32) -> Vec<PathBuf> {
    listing(&cluster.data_dir(node).join("partitions"))
}

/// Flips a bit in the first entry of a replica's oldest segment, which no start reads. The file stays in place.
fn flip_an_old_bit(replica: &Path) {
    let (oldest, mut byte) = (open_oldest_segment(replica), [0]);
    oldest.read_exact_at(&mut byte, 60).unwrap();
    oldest.write_all_at(&[byte[0] ^ 1], 60).unwrap();
}

fn open_oldest_segment(replica: &Path) -> fs::File {
    fs::File::options().read(true).write(true).open(oldest_segment(replica)).unwrap()
}

fn oldest_segment(replica: &Path) -> PathBuf {
    let mut segments = listing(replica);
    segments.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
    assert!(segments.len() > 1, "no segment is sealed");
    segments.remove(0)
}

/// Three nodes with one partition of several segments. Gives its leader.
async fn cluster_with_old_segments(flags: &[&str]) -> (Cluster, u32) {
    let cluster = Cluster::start_with(3, &[flags, &["--clean-interval", "100ms"]].concat()).await;
    let client = cluster.client();
    client
        .admin()
        .create_topic(NewTopic::new("t").partitions(1).config("segment.bytes", 20_000))
        .await
        .unwrap();
    cluster.wait_healthy().await;
    let topic = client.producer().build().await.unwrap().topic::<(), String>("t").await.unwrap();
    for _ in 0..OLD_RECORDS {
        topic.send(&(), &"v".repeat(5000)).await.unwrap().await.unwrap();
    }
    cluster.wait_healthy().await;
    let first_segments = [1, 2, 3].map(|node| oldest_segment(&replica_of(&cluster, node)));
    // Cleaning saves a checkpoint, without which a start would read the whole log.
    client
        .admin()
        .delete_records(&TopicPartition::new("t", 0), Position::Offset(DELETED_RECORDS))
        .await
        .unwrap();
    let left = || first_segments.iter().filter(|segment| segment.exists()).count();
    eventually("the first segments are gone", async || once(left(), |left| *left == 0)).await;
    let leader = cluster.leader_of("t", 0).await;
    (cluster, leader)
}

pub fn replica_of(cluster: &Cluster, node: u32) -> PathBuf {
    replica_dirs(cluster, node).remove(1)
}

async fn assert_rebuilt(cluster: &Cluster, replica: &Path) {
    eventually("the replica is replaced", async || once(replica.exists(), |exists| !exists)).await;
    cluster.wait_healthy().await;
    assert_eq!(read_topic(&cluster.client(), "t").await.len() as i64, OLD_RECORDS - DELETED_RECORDS);
}

/// Flips a bit of every copy of the text in a replica's files.
fn damage(replica: &Path, text: &[u8]) {
    let mut flipped = 0;
    for path in listing(replica) {
        let mut bytes = fs::read(&path).unwrap();
        let places: Vec<_> = (0..bytes.len()).filter(|at| bytes[*at..].starts_with(text)).collect();
        places.iter().for_each(|at| bytes[*at] ^= 4);
        flipped += places.len();
        fs::write(path, bytes).unwrap();
    }
    assert!(flipped > 0, "{} does not hold the text", replica.display());
}

fn copy_dir(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for path in listing(from) {
        let copy = to.join(path.file_name().unwrap());
        if path.is_dir() {
            copy_dir(&path, &copy);
        } else {
            fs::copy(path, copy).unwrap();
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn replacing_each_disk_in_turn_loses_nothing() {
    let mut cluster = Cluster::start(3).await;
    cluster
        .admin()
        .create_topic(NewTopic::new("t").partitions(3).config("segment.bytes", 20_000))
        .await
        .unwrap();
    let ledger = Ledger::start(&cluster.client(), "t").await;
    for node in 1..=3 {
        ledger.wait_for_progress().await;
        cluster.kill(node);
        fs::remove_dir_all(cluster.data_dir(node)).unwrap();
        cluster.restart(node);
        cluster.wait_healthy().await;
    }
    ledger.verify(&cluster.client(), "t").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn damaged_and_missing_replicas_are_rebuilt_under_new_ids() {
    let (mut cluster, written) = cluster_with_records(3, &[]).await;
    for node in 1..=3 {
        cluster.stop(node).await;
        let before = replica_dirs(&cluster, node);
        damage(&before[0], b"topic/t");
        damage(&before[1], b"k");
        fs::remove_dir_all(&before[2]).unwrap();
        listing(&before[3]).iter().for_each(|file| fs::write(file, "").unwrap());
        cluster.restart(node);
        cluster.wait_healthy().await;
        let replaced =
            |dirs: &Vec<PathBuf>| dirs.len() == 5 && before[..4].iter().all(|old| !dirs.contains(old));
        let after =
            eventually("the old replicas are gone", async || once(replica_dirs(&cluster, node), replaced))
                .await;
        assert!(after.contains(&before[4]), "the healthy replica was kept");
    }
    assert_same(&read_topic(&cluster.client(), "t").await, &written);
}

#[tokio::test]
async fn damage_that_nobody_reads_is_found_at_a_start() {
    let (mut cluster, node) = cluster_with_old_segments(&[]).await;
    let replica = replica_of(&cluster, node);
    cluster.stop(node).await;
    flip_an_old_bit(&replica);
    cluster.restart(node);
    assert_rebuilt(&cluster, &replica).await;
}

#[tokio::test]
async fn a_page_that_cannot_be_read_costs_a_replica_and_not_the_node() {
    let (cluster, leader) = cluster_with_old_segments(&[]).await;
    let replica = replica_of(&cluster, leader);
    // Cutting a file makes its pages fail as those of a bad disk do.
    open_oldest_segment(&replica).set_len(0).unwrap();
    assert_eq!(read_topic(&cluster.client(), "t").await.len() as i64, OLD_RECORDS - DELETED_RECORDS);
    cluster.wait_for_log(leader, "the disk cannot read bytes").await;
    assert_rebuilt(&cluster, &replica).await;
}

/// After a failed sync, the page cache makes a log look whole in the same way.
#[tokio::test]
async fn a_replica_that_lost_data_stays_lost_though_it_looks_whole_after_a_restart() {
    let (mut cluster, node) = cluster_with_old_segments(&["--scrub-interval", "100ms"]).await;
    let replica = replica_of(&cluster, node);
    // Without a controller nothing replaces it yet.
    let others = [node % 3 + 1, (node + 1) % 3 + 1];
    others.iter().for_each(|other| cluster.kill(*other));
    let identity = cluster.data_dir(node).join("node");
    let before = fs::read(&identity).unwrap();
    flip_an_old_bit(&replica);
    eventually("the loss is noted", async || once(fs::read(&identity).unwrap(), |now| *now != before)).await;

    cluster.kill(node);
    flip_an_old_bit(&replica);
    (1..=3).for_each(|node| cluster.restart(node));
    assert_rebuilt(&cluster, &replica).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_identity_file_counts_as_a_new_disk() {
    let (mut cluster, written) = cluster_with_records(3, &[]).await;
    for node in 1..=3 {
        cluster.kill(node);
        fs::write(cluster.data_dir(node).join("node"), "garbage").unwrap();
        cluster.restart(node);
        cluster.wait_healthy().await;
    }
    assert_same(&read_topic(&cluster.client(), "t").await, &written);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_restored_from_an_old_backup_heals() {
    let (mut cluster, mut written) = cluster_with_records(3, &[]).await;
    let backup = cluster.data_dir(2).with_extension("backup");
    cluster.stop(2).await;
    copy_dir(&cluster.data_dir(2), &backup);
    cluster.restart(2);
    let ledger = Ledger::start(&cluster.client(), "t").await;
    ledger.wait_for_progress().await;
    written.extend(ledger.finish().await);
    written.sort();
    cluster.wait_healthy().await;

    cluster.stop(2).await;
    fs::remove_dir_all(cluster.data_dir(2)).unwrap();
    fs::rename(backup, cluster.data_dir(2)).unwrap();
    cluster.restart(2);
    cluster.wait_healthy().await;
    cluster.kill(1);
    assert_same(&read_topic(&cluster.client(), "t").await, &written);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_only_copy_that_is_damaged_stops_and_says_why() {
    let (mut cluster, _) = cluster_with_records(1, &[]).await;
    cluster.stop(1).await;
    let replica = replica_dirs(&cluster, 1).remove(1);
    damage(&replica, b"k");
    cluster.restart(1);
    let admin = cluster.admin();
    let explained = |status: &ClusterStatus| {
        status.leaderless_partitions == 1
            && status.problems.iter().any(|problem| problem.contains("partition 0 of topic t stopped"))
    };
    let status =
        eventually("the damage is reported", async || once(admin.cluster_status().await.unwrap(), explained))
            .await;
    assert!(!status.writable);
    assert!(replica.exists(), "the data is kept");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_nodes_replicas_are_rebuilt_elsewhere() {
    let (mut cluster, written) = cluster_with_records(4, &["--rebuild-after", "2s"]).await;
    cluster.kill(1);
    let admin = cluster.admin();
    let rebuilt = |status: &ClusterStatus| {
        status.writable
            && status.nodes[0].replicas == 0
            && status.under_replicated_partitions + status.moving_partitions == 0
    };
    eventually("three live nodes hold everything", async || {
        once(admin.cluster_status().await.unwrap(), rebuilt)
    })
    .await;
    eventually("the node is removed", async || {
        once(admin.remove_node(1).await.unwrap(), |removal| removal.done)
    })
    .await;
    cluster.kill(2);
    assert_same(&read_topic(&cluster.client(), "t").await, &written);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_disk_that_comes_back_after_another_took_its_place_heals() {
    let (mut cluster, written) = cluster_with_records(3, &[]).await;
    let unmounted = cluster.data_dir(2).with_extension("unmounted");
    cluster.stop(2).await;
    fs::rename(cluster.data_dir(2), &unmounted).unwrap();
    cluster.restart(2);
    cluster.wait_healthy().await;

    cluster.stop(2).await;
    fs::remove_dir_all(cluster.data_dir(2)).unwrap();
    fs::rename(unmounted, cluster.data_dir(2)).unwrap();
    cluster.restart(2);
    cluster.wait_healthy().await;
    cluster.kill(1);
    assert_same(&read_topic(&cluster.client(), "t").await, &written);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_node_running_out_of_descriptors_at_once_loses_nothing() {
    let cluster = Cluster::start(3).await;
    let client = cluster.client();
    client.admin().create_topic(NewTopic::new("t").partitions(1)).await.unwrap();
    cluster.wait_healthy().await;
    let topic = client.producer().build().await.unwrap().topic::<(), String>("t").await.unwrap();
    topic.send(&(), &"before".to_owned()).await.unwrap().await.unwrap();

    // Going idle after a write, each replica opens its state file in a sync.
    (1..=3).for_each(|node| cluster.allow_opening_files(node, false));
    let during = topic.send(&(), &"during".to_owned()).await.unwrap();
    let stopped = || (1..=3).filter(|node| cluster.log(*node).contains("of topic t stopped")).count();
    eventually("most replicas have stopped", async || once(stopped(), |count| *count >= 2)).await;
    (1..=3).for_each(|node| cluster.allow_opening_files(node, true));

    cluster.wait_healthy().await;
    during.await.unwrap();
    let values: Vec<_> =
        read_topic(&client, "t").await.into_iter().map(|record| record.value.unwrap()).collect();
    assert_eq!(values, ["before", "during"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_stopped_is_reopened_while_the_disk_is_still_nearly_full() {
    let (mut cluster, written) = cluster_with_records(1, &[]).await;
    cluster.stop(1).await;
    let (state, aside) = (replica_dirs(&cluster, 1)[1].join("state"), cluster.data_dir(1).join("aside"));
    fs::rename(&state, &aside).unwrap();
    std::os::unix::fs::symlink(cluster.data_dir(1), &state).unwrap();
    cluster.add_flags(1, &["--min-free-bytes", "1000000000000000000"]);
    cluster.restart(1);
    cluster.wait_for_log(1, "partition 0 of topic t stopped").await;
    cluster.wait_for_log(1, "the disk is nearly full").await;
    fs::rename(aside, state).unwrap();
    assert_same(&read_topic(&cluster.client(), "t").await, &written);
}
