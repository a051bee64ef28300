//! Retention, background compaction and a full disk.

use std::{fs, path::Path};

use logmill_client::{Client, ErrorCode, NewTopic, Position, RawRecord, TopicChanges, TopicPartition};
use logmill_tests::{Cluster, eventually, once, read_topic};

const EAGER: [&str; 2] = ["--clean-interval", "50ms"];
const MONTH_MS: i64 = 30 * 24 * 3600 * 1000;

/// Writes records of about 1 KB, each in a batch of its own.
async fn write(client: &Client, keys: impl IntoIterator<Item = u32>) -> logmill_client::Result<()> {
    let topic = client.producer().build().await?.raw_topic("t").await?;
    for key in keys {
        // The records are from 1970, which must not make them expire.
        topic
            .send_raw(RawRecord::new(Some(key.to_string().as_bytes()), Some(&[b'v'; 1000])).timestamp(1))
            .await?
            .await?;
    }
    Ok(())
}

async fn keys(client: &Client) -> Vec<u32> {
    read_topic(client, "t").await.iter().map(|record| record.key.as_ref().unwrap().parse().unwrap()).collect()
}

async fn start_offset(client: &Client) -> i64 {
    client.admin().topic_offsets("t").await.unwrap()[0].start
}

fn set_clock_error(clocks: &Path, node: u32, error_ms: i64) {
    fs::write(clocks.join("next"), error_ms.to_string()).unwrap();
    fs::rename(clocks.join("next"), clocks.join(node.to_string())).unwrap();
}

/// How many records' values are in the files under a directory.
fn values_on_disk(dir: &Path) -> usize {
    let count = |path: std::path::PathBuf| match path.is_dir() {
        true => values_on_disk(&path),
        false => fs::read(path)
            .unwrap_or_default()
            .split(|byte| *byte != b'v')
            .filter(|run| run.len() >= 1000)
            .count(),
    };
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| count(entry.path())).sum()
}

async fn wait_until_disks_hold(cluster: &Cluster, test: impl Fn(usize) -> bool) {
    for node in cluster.running() {
        eventually("the files are cleaned", async || {
            once(values_on_disk(&cluster.data_dir(node)), |count| test(*count))
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_by_size_keeps_the_newest_records_on_every_replica() {
    let cluster = Cluster::start_with(3, &EAGER).await;
    let client = cluster.client();
    let topic =
        NewTopic::new("t").partitions(1).config("segment.bytes", 5_000).config("retention.bytes", 20_000);
    client.admin().create_topic(topic).await.unwrap();
    write(&client, 0..100).await.unwrap();
    wait_until_disks_hold(&cluster, |count| count < 25).await;
    let kept = keys(&client).await;
    assert!(kept.len() >= 16, "{kept:?}");
    assert_eq!(kept, (100 - kept.len() as u32..100).collect::<Vec<_>>());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leaders_clock_that_jumps_either_way_deletes_nothing() {
    let (mut cluster, clocks) = (Cluster::start_with(3, &EAGER).await, tempfile::tempdir().unwrap());
    cluster.restart_all_with("SIM_CLOCK_FILE", clocks.path()).await;
    let client = cluster.client();
    // Retention by size shows when the leader has looked at the records. By time they last a week.
    let topic =
        NewTopic::new("t").partitions(1).config("segment.bytes", 3_000).config("retention.bytes", 40_000);
    client.admin().create_topic(topic.config("retention.ms", MONTH_MS / 4)).await.unwrap();
    write(&client, 0..40).await.unwrap();
    cluster.wait_healthy().await;

    let leader = cluster.leader_of("t", 0).await;
    for (error_ms, logged) in
        [(MONTH_MS, "ahead of most"), (-MONTH_MS, "behind most"), (0, "agrees with most")]
    {
        set_clock_error(clocks.path(), leader, error_ms);
        cluster.wait_for_log(leader, logged).await;
        let end = client.admin().topic_offsets("t").await.unwrap()[0].end;
        let count = if error_ms < 0 { 40 } else { 10 };
        write(&client, 0..count).await.unwrap();
        let end = end + i64::from(count);
        let start = eventually("the log is trimmed", async || {
            once(start_offset(&client).await, |start| *start > end - 40)
        })
        .await;
        assert!(end - start > 30, "{} records are left with a clock {error_ms} ms off", end - start);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn tombstones_expire_by_the_clocks_of_all_and_not_by_the_leaders_alone() {
    let (mut cluster, clocks) = (Cluster::start_with(3, &EAGER).await, tempfile::tempdir().unwrap());
    cluster.restart_all_with("SIM_CLOCK_FILE", clocks.path()).await;
    let (client, admin) = (cluster.client(), cluster.admin());
    admin.create_topic(NewTopic::new("t").partitions(1).config("cleanup.policy", "compact")).await.unwrap();
    write(&client, [0, 1]).await.unwrap();
    let producer = client.producer().build().await.unwrap().raw_topic("t").await.unwrap();
    producer.send_raw(RawRecord::new(Some(b"0"), None)).await.unwrap().await.unwrap();
    admin.compact_topic("t").await.unwrap();
    cluster.wait_healthy().await;

    let leader = cluster.leader_of("t", 0).await;
    set_clock_error(clocks.path(), leader, MONTH_MS);
    cluster.wait_for_log(leader, "ahead of most").await;
    write(&client, [1]).await.unwrap();
    admin.compact_topic("t").await.unwrap();
    assert_eq!(keys(&client).await, [0, 1]);

    // While they are stopped, since running nodes doubt a jump.
    cluster.kill_all();
    for node in 1..=3 {
        set_clock_error(clocks.path(), node, MONTH_MS);
        cluster.restart(node);
    }
    eventually("the tombstone is gone", async || once(keys(&client).await, |keys| *keys == [1])).await;
}

/// A topic `t` of 40 records that last a week, on nodes whose clocks have then all jumped a month ahead.
async fn after_a_jump(nodes: u32) -> (Cluster, tempfile::TempDir) {
    let (mut cluster, clocks) = (Cluster::start_with(nodes, &EAGER).await, tempfile::tempdir().unwrap());
    let wait_for_agreement = async |cluster: &Cluster, starts| {
        for node in 1..=nodes {
            let agreements = || cluster.log(node).matches("most nodes agree on the time").count();
            eventually("clocks are compared", async || once(agreements(), |count| *count == starts)).await;
        }
    };
    wait_for_agreement(&cluster, 1).await;
    cluster.restart_all_with("SIM_CLOCK_FILE", clocks.path()).await;
    wait_for_agreement(&cluster, 2).await;
    let topic = NewTopic::new("t").partitions(1).config("segment.bytes", 3_000);
    cluster.admin().create_topic(topic).await.unwrap();
    write(&cluster.client(), 0..40).await.unwrap();

    (1..=nodes).for_each(|node| set_clock_error(clocks.path(), node, MONTH_MS));
    for node in 1..=nodes {
        cluster.wait_for_log(node, "the time has jumped").await;
    }
    (cluster, clocks)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_jump_of_every_clock_deletes_nothing_until_a_restart_confirms_it() {
    for nodes in [1, 3] {
        let (mut cluster, clocks) = after_a_jump(nodes).await;
        let client = cluster.client();
        if nodes > 1 {
            // The preferred leader leads again once it has caught up, and knows of the jump only from the others.
            let topic = client.admin().describe_topic("t").await.unwrap().metadata.unwrap();
            let leader = topic.partitions[0].replicas[0];
            cluster.kill(leader);
            cluster.restart(leader);
            cluster.wait_healthy().await;
            eventually("it leads", async || once(cluster.leader_of("t", 0).await, |id| *id == leader)).await;
        }
        // Retention by size shows when the leader has looked at the records.
        client.admin().alter_topic("t", TopicChanges::new().set("retention.bytes", 35_000)).await.unwrap();
        eventually("the log is trimmed", async || once(start_offset(&client).await, |start| *start > 0))
            .await;
        assert!(keys(&client).await.len() >= 30);

        cluster.restart_all_with("SIM_CLOCK_FILE", clocks.path()).await;
        eventually("most records expire", async || once(start_offset(&client).await, |start| *start > 35))
            .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn records_written_while_the_clock_was_ahead_still_expire_once_it_is_corrected() {
    let (cluster, clocks) = after_a_jump(1).await;
    let client = cluster.client();
    write(&client, 40..50).await.unwrap();
    set_clock_error(clocks.path(), 1, 0);
    // The segment that was begun meanwhile will not fill up.
    let changes = TopicChanges::new().set("retention.ms", 1).set("segment.bytes", 256 << 20);
    client.admin().alter_topic("t", changes).await.unwrap();
    eventually("they expire", async || {
        write(&client, [0]).await.unwrap();
        once(start_offset(&client).await, |start| *start >= 50)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_by_time_can_be_shortened_live_and_offsets_go_on() {
    let mut cluster = Cluster::start_with(3, &EAGER).await;
    let (client, admin) = (cluster.client(), cluster.admin());
    admin.create_topic(NewTopic::new("t").partitions(1).config("segment.bytes", 5_000)).await.unwrap();
    write(&client, 0..30).await.unwrap();
    assert_eq!(keys(&client).await.len(), 30);

    // This follower comes back to a log that begins after its own ends.
    let laggard = cluster.leader_of("t", 0).await % 3 + 1;
    cluster.kill(laggard);
    write(&client, 30..40).await.unwrap();
    admin.alter_topic("t", TopicChanges::new().set("retention.ms", 1)).await.unwrap();
    wait_until_disks_hold(&cluster, |count| count == 0).await;
    admin.alter_topic("t", TopicChanges::new().unset("retention.ms")).await.unwrap();
    cluster.restart(laggard);
    cluster.wait_healthy().await;
    write(&client, [40]).await.unwrap();
    wait_until_disks_hold(&cluster, |count| count == 1).await;
    assert_eq!((start_offset(&client).await, read_topic(&client, "t").await[0].offset), (40, 40));
}

#[tokio::test(flavor = "multi_thread")]
async fn compaction_runs_by_itself_once_the_lag_allows_and_then_drops_tombstones() {
    let cluster = Cluster::start_with(3, &EAGER).await;
    let (client, admin) = (cluster.client(), cluster.admin());
    let topic =
        NewTopic::new("t").partitions(1).config("cleanup.policy", "compact").config("segment.bytes", 5_000);
    admin.create_topic(topic.config("min.compaction.lag.ms", 3_600_000)).await.unwrap();
    write(&client, (0..40).map(|number| number % 4)).await.unwrap();
    let producer = client.producer().build().await.unwrap().raw_topic("t").await.unwrap();
    producer.send_raw(RawRecord::new(Some(b"0"), None)).await.unwrap().await.unwrap();
    admin.compact_topic("t").await.unwrap();
    assert_eq!(keys(&client).await.len(), 41, "everything is younger than the lag");

    admin
        .alter_topic("t", TopicChanges::new().unset("min.compaction.lag.ms").set("max.compaction.lag.ms", 1))
        .await
        .unwrap();
    wait_until_disks_hold(&cluster, |count| count == 3).await;
    assert_eq!(keys(&client).await, [1, 2, 3, 0]);
    admin.alter_topic("t", TopicChanges::new().set("delete.retention.ms", 0)).await.unwrap();
    eventually("the tombstone is gone", async || once(keys(&client).await, |keys| *keys == [1, 2, 3])).await;
    assert_eq!(
        read_topic(&client, "t").await.iter().map(|record| record.offset).collect::<Vec<_>>(),
        [37, 38, 39]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_can_be_both_compacted_and_expired() {
    let cluster = Cluster::start_with(1, &EAGER).await;
    let (client, admin) = (cluster.client(), cluster.admin());
    admin
        .create_topic(NewTopic::new("t").partitions(1).config("cleanup.policy", "compact,delete"))
        .await
        .unwrap();
    write(&client, [1, 2, 1]).await.unwrap();
    admin.compact_topic("t").await.unwrap();
    assert_eq!(keys(&client).await, [2, 1]);
    admin.alter_topic("t", TopicChanges::new().set("retention.ms", 1)).await.unwrap();
    wait_until_disks_hold(&cluster, |count| count == 0).await;
    assert_eq!(start_offset(&client).await, 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_nearly_full_disk_refuses_writes_until_there_is_room() {
    let mut cluster = Cluster::start_with(3, &EAGER).await;
    let (client, admin) = (cluster.client(), cluster.admin());
    admin.create_topic(NewTopic::new("t").partitions(1).config("segment.bytes", 10_000)).await.unwrap();
    write(&client, 0..100).await.unwrap();
    let follower = cluster.leader_of("t", 0).await % 3 + 1;
    cluster.stop(follower).await;
    cluster.add_flags(follower, &["--max-log-bytes", "80000"]);
    cluster.restart(follower);

    let mut next = 100;
    let refusal = eventually("a write is refused", async || {
        next += 1;
        write(&client, [next - 1]).await.err().ok_or("it was taken")
    })
    .await;
    assert_eq!(refusal.code(), Some(ErrorCode::DiskFull));
    assert!(!refusal.may_have_happened());
    assert!(
        refusal.to_string().contains(&format!("the disk of node {follower} is nearly full")),
        "{refusal}"
    );
    assert_eq!(keys(&client).await, (0..next - 1).collect::<Vec<_>>());

    admin.alter_topic("t", TopicChanges::new().set("retention.bytes", 20_000)).await.unwrap();
    eventually("writes resume", async || write(&client, [1000]).await).await;
    assert_eq!(keys(&client).await.last(), Some(&1000));
}

#[tokio::test(flavor = "multi_thread")]
async fn deleted_records_and_topics_stay_deleted_through_a_restart() {
    let mut cluster = Cluster::start_with(3, &EAGER).await;
    let (client, admin) = (cluster.client(), cluster.admin());
    admin.create_topic(NewTopic::new("t").partitions(1)).await.unwrap();
    write(&client, 0..10).await.unwrap();
    assert_eq!(admin.delete_records(&TopicPartition::new("t", 0), Position::Offset(7)).await.unwrap(), 7);
    cluster.kill_all();
    (1..=3).for_each(|node| cluster.restart(node));
    assert_eq!(keys(&client).await, [7, 8, 9]);

    cluster.kill(3);
    admin.delete_topic("t").await.unwrap();
    admin.create_topic(NewTopic::new("t").partitions(1)).await.unwrap();
    cluster.restart(3);
    cluster.wait_healthy().await;
    wait_until_disks_hold(&cluster, |count| count == 0).await;
    assert_eq!(keys(&cluster.client()).await, Vec::<u32>::new());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_does_not_clean_by_settings_that_changed_while_it_was_down() {
    let mut cluster = Cluster::start(3).await;
    cluster.kill_all();
    for node in 1..=3 {
        cluster.set_variable(node, "LOGMILL_CLEAN_INTERVAL", "1h");
        cluster.restart(node);
    }
    let (client, admin) = (cluster.client(), cluster.admin());
    cluster.wait_healthy().await;
    let topic =
        NewTopic::new("t").partitions(1).config("cleanup.policy", "compact").config("segment.bytes", 5_000);
    admin.create_topic(topic).await.unwrap();
    write(&client, [7; 40]).await.unwrap();
    wait_until_disks_hold(&cluster, |count| count >= 40).await;
    cluster.stop(3).await;
    admin.alter_topic("t", TopicChanges::new().set("cleanup.policy", "delete")).await.unwrap();
    cluster.kill_all();

    cluster.set_variable(3, "LOGMILL_CLEAN_INTERVAL", "50ms");
    cluster.restart(3);
    cluster.wait_for_log(3, "retention and compaction wait for the controller").await;
    (1..=2).for_each(|node| cluster.restart(node));
    cluster.wait_healthy().await;
    assert!(values_on_disk(&cluster.data_dir(3)) >= 40);
    assert_eq!(keys(&client).await, [7; 40]);
}
