//! Acknowledged records survive kills, pauses and compaction behind a follower's back.

use std::collections::BTreeMap;

use logmill_client::{NewTopic, RawRecord};
use logmill_tests::{Cluster, Ledger, assert_same, eventually, once, read_topic};

async fn cluster_under_load() -> (Cluster, Ledger) {
    let cluster = Cluster::start(3).await;
    cluster
        .admin()
        .create_topic(NewTopic::new("t").partitions(3).config("segment.bytes", 20_000))
        .await
        .unwrap();
    let ledger = Ledger::start(&cluster.client(), "t").await;
    ledger.wait_for_progress().await;
    (cluster, ledger)
}

#[tokio::test(flavor = "multi_thread")]
async fn killing_each_node_during_produce_loses_and_repeats_nothing() {
    let (mut cluster, ledger) = cluster_under_load().await;
    for node in 1..=3 {
        cluster.kill(node);
        ledger.wait_for_progress().await;
        cluster.restart(node);
        ledger.wait_for_progress().await;
    }
    ledger.verify(&cluster.client(), "t").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn killing_all_nodes_during_produce_loses_and_repeats_nothing() {
    let (mut cluster, ledger) = cluster_under_load().await;
    for _ in 0..2 {
        cluster.kill_all();
        (1..=3).for_each(|node| cluster.restart(node));
        ledger.wait_for_progress().await;
    }
    ledger.verify(&cluster.client(), "t").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_paused_leader_is_replaced_and_comes_back_as_a_follower() {
    let (cluster, ledger) = cluster_under_load().await;
    let leader = cluster.leader_of("t", 0).await;
    cluster.pause(leader);
    ledger.wait_for_progress().await;
    cluster.resume(leader);
    cluster.wait_healthy().await;
    ledger.verify(&cluster.client(), "t").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_node_alone_keeps_its_records_through_a_kill() {
    let mut cluster = Cluster::start(1).await;
    assert_eq!(cluster.admin().create_topic("t").await.unwrap().replicas, 1);
    let ledger = Ledger::start(&cluster.client(), "t").await;
    ledger.wait_for_progress().await;
    cluster.kill(1);
    cluster.restart(1);
    ledger.wait_for_progress().await;
    ledger.verify(&cluster.client(), "t").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_that_was_down_during_compaction_catches_up_without_deleted_keys() {
    let mut cluster = Cluster::start(3).await;
    let (client, admin) = (cluster.client(), cluster.admin());
    let topic =
        NewTopic::new("t").partitions(1).config("cleanup.policy", "compact").config("delete.retention.ms", 0);
    admin.create_topic(topic).await.unwrap();
    let producer = client.producer().build().await.unwrap();
    let topic = producer.raw_topic("t").await.unwrap();
    let mut table = BTreeMap::new();
    let mut write = async |key: String, value: Option<String>| {
        topic
            .send_raw(RawRecord::new(Some(key.as_bytes()), value.as_ref().map(String::as_bytes)))
            .await
            .unwrap();
        table.insert(Some(key), value);
    };
    for key in 0..100 {
        write(format!("k{key}"), Some("old".into())).await;
    }
    producer.flush().await.unwrap();
    cluster.wait_healthy().await;

    let laggard = cluster.leader_of("t", 0).await % 3 + 1;
    cluster.kill(laggard);
    for key in 0..80 {
        write(format!("k{key}"), (key % 2 == 0).then(|| "new".into())).await;
    }
    producer.flush().await.unwrap();
    // The second compaction drops the tombstones that the first one saw.
    admin.compact_topic("t").await.unwrap();
    admin.compact_topic("t").await.unwrap();
    let compacted = read_topic(&client, "t").await;
    table.retain(|_, value| value.is_some());
    assert_eq!(compacted.len(), table.len());
    assert_eq!(
        compacted.iter().map(|record| (record.key.clone(), record.value.clone())).collect::<BTreeMap<_, _>>(),
        table
    );

    // With the other copies removed, whatever is read comes from the laggard.
    cluster.restart(laggard);
    cluster.wait_healthy().await;
    admin.alter_topic("t", logmill_client::TopicChanges::new().replicas(1)).await.unwrap();
    for other in (1..=3).filter(|node| *node != laggard) {
        eventually("the node is removed", async || {
            once(admin.remove_node(other).await.unwrap(), |removal| removal.done)
        })
        .await;
    }
    assert_eq!(cluster.leader_of("t", 0).await, laggard);
    assert_same(&read_topic(&client, "t").await, &compacted);
}

#[tokio::test(flavor = "multi_thread")]
async fn idle_partitions_fail_over() {
    let mut cluster = Cluster::start(3).await;
    let client = cluster.client();
    client.admin().create_topic(NewTopic::new("t").partitions(60)).await.unwrap();
    cluster.wait_healthy().await;
    eventually("the groups are quiet", async || {
        once(cluster.client().admin().cluster_status().await.unwrap(), |status| {
            status.nodes.iter().all(|node| node.quiet_replicas >= 60)
        })
    })
    .await;

    // A pause closes no connection, so only the missing reports can wake the followers.
    cluster.pause(1);
    let survivors =
        logmill_client::Client::connect(cluster.client_address(2).to_string()).await.unwrap().admin();
    let led_by_others = |status: &logmill_client::ClusterStatus| status.writable && !status.nodes[0].alive;
    eventually("every partition has another leader", async || {
        once(survivors.cluster_status().await.unwrap(), led_by_others)
    })
    .await;
    cluster.kill(1);
    let ledger = Ledger::start(&client, "t").await;
    ledger.wait_for_progress().await;
    ledger.verify(&client, "t").await;
}
