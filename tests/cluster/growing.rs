//! Three nodes grow to five and shrink back, while a producer, a group and two jobs go on.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use logmill_client::{Client, ClusterStatus, TopicChanges};
use logmill_tests::{Cluster, Ledger, PATIENCE, Stored, assert_same, eventually, once, read_topic};
use tokio::{sync::Mutex, task::JoinHandle};

use crate::jobs_support::{Counts, assert_rises_to, create, settled, spec, tasks};

const PARTITIONS: u32 = 5;

/// A member of the group, which notes every record that it is given.
async fn member(client: &Client, seen: Arc<Mutex<Vec<Stored>>>) -> JoinHandle<()> {
    let builder = client
        .consumer()
        .group("readers")
        .session_timeout(PATIENCE)
        .commit_interval(Duration::from_millis(200));
    let mut consumer = builder.build::<Option<String>, Option<String>>();
    consumer.subscribe(["numbers"]).await.unwrap();
    tokio::spawn(async move {
        while let Some(record) = consumer.recv().await.unwrap() {
            seen.lock().await.push(Stored {
                partition: record.partition,
                offset: record.offset,
                key: record.key,
                value: record.value,
            });
        }
    })
}

async fn wait_for_tasks_on(client: &Client, nodes: &[u32]) {
    let used = async || {
        tasks(&client.jobs().describe("sums").await.unwrap())
            .filter_map(|task| task.node)
            .collect::<BTreeSet<_>>()
    };
    eventually("the tasks are spread", async || once(used().await, |used| used.iter().eq(nodes))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn growing_and_shrinking_under_load_loses_and_repeats_nothing() {
    let mut cluster = Cluster::start(3).await;
    let (client, admin) = (cluster.client(), cluster.admin());
    create(&client, "numbers", PARTITIONS).await;
    client.jobs().submit("sums", spec("sum-by-key", "numbers", "totals")).await.unwrap();
    client.jobs().submit("copy", spec("copy", "numbers", "copies")).await.unwrap();
    let seen = Arc::new(Mutex::new(Vec::new()));
    let members = [member(&client, seen.clone()).await, member(&client, seen.clone()).await];
    let ledger = Ledger::start_slowly(&client, "numbers").await;
    ledger.wait_for_progress().await;

    cluster.add_node(&[]);
    cluster.add_node(&[]);
    let shares = |status: &ClusterStatus| status.nodes.iter().map(|node| node.replicas).collect::<Vec<_>>();
    let even = |status: &ClusterStatus| {
        let shares = shares(status);
        status.healthy && shares.len() == 5 && shares.iter().all(|share| share * 7 >= shares.iter().sum())
    };
    eventually("the replicas are spread", async || once(admin.cluster_status().await.unwrap(), even)).await;
    wait_for_tasks_on(&client, &[1, 2, 3, 4, 5]).await;
    ledger.wait_for_progress().await;

    // Two of the founders go, so most of the data has to live on the newcomers.
    for node in [1, 2] {
        eventually("the node is removed", async || {
            once(admin.remove_node(node).await.unwrap(), |removal| removal.done)
        })
        .await;
        assert!(cluster.wait_for_exit(node).await.success(), "{}", cluster.log(node));
        ledger.wait_for_progress().await;
    }
    assert_eq!(cluster.wait_healthy().await.nodes.iter().map(|node| node.id).collect::<Vec<_>>(), [3, 4, 5]);
    wait_for_tasks_on(&client, &[3, 4, 5]).await;

    let written = ledger.verify(&client, "numbers").await;
    let mut sums = Counts::new();
    for record in &written {
        *sums.entry(record.key.clone().unwrap()).or_default() +=
            record.value.as_ref().unwrap().parse::<i64>().unwrap();
    }
    assert_eq!(settled::<i64>(&client, "sums", "sums").await, sums);
    assert_rises_to(&client, "totals", &sums).await;
    client.jobs().wait("copy").await.unwrap();
    assert_same(&read_topic(&client, "copies").await, &written);

    let all_seen = async || {
        assert!(!members.iter().any(JoinHandle::is_finished), "a member failed");
        once(admin.group_offsets("readers").await.unwrap().values().sum::<i64>(), |committed| {
            *committed == written.len() as i64
        })
    };
    eventually("the group has committed everything", all_seen).await;
    let mut seen = seen.lock().await;
    seen.sort();
    assert_same(&seen, &written);
    members.iter().for_each(JoinHandle::abort);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_joins_without_waiting_for_a_slow_move() {
    let mut cluster = Cluster::start_with(1, &["--move-bytes-per-second", "1000"]).await;
    let (client, admin) = (cluster.client(), cluster.admin());
    create(&client, "t", 1).await;
    let topic = client.producer().build().await.unwrap().topic::<(), String>("t").await.unwrap();
    topic.send(&(), &"x".repeat(1_000_000)).await.unwrap().await.unwrap();
    cluster.add_node(&[]);
    cluster.wait_healthy().await;
    admin.alter_topic("t", TopicChanges::new().replicas(2)).await.unwrap();
    // Not even before the move has begun is it safe to stop the node with the only copy.
    assert!(!admin.cluster_status().await.unwrap().healthy);
    let moving = |status: &ClusterStatus| status.moving_partitions == 1;
    eventually("the move begins", async || once(admin.cluster_status().await.unwrap(), moving)).await;

    let newcomer = cluster.add_node(&[]);
    let address = cluster.client_address(newcomer).to_string();
    let admin = Client::builder(address).timeout(PATIENCE).build().unwrap().admin();
    let joined = |status: &ClusterStatus| status.writable && moving(status);
    eventually("the newcomer serves", async || once(admin.cluster_status().await.unwrap(), joined)).await;
}
