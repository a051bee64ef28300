//! Growing, shrinking and restarting a cluster under load.

use std::collections::BTreeSet;

use logmill_client::{ClusterStatus, ErrorCode, NewTopic};
use logmill_tests::{Cluster, Ledger, eventually, once};

#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_restart_under_load_shows_clients_no_error() {
    let mut cluster = Cluster::start(3).await;
    let client = cluster.client();
    client.admin().create_topic(NewTopic::new("t").partitions(6)).await.unwrap();
    let ledger = Ledger::start(&client, "t").await;
    for node in 1..=3 {
        ledger.wait_for_progress().await;
        cluster.stop(node).await;
        assert!(cluster.log(node).contains("handed over every partition"), "{}", cluster.log(node));
        ledger.wait_for_progress().await;
        cluster.restart(node);
        cluster.wait_healthy().await;
    }
    let admin = client.admin();
    let even = |status: &ClusterStatus| status.nodes.iter().all(|node| node.leaders == 2);
    eventually("leadership is even again", async || once(admin.cluster_status().await.unwrap(), even)).await;
    ledger.verify(&client, "t").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_spread_over_racks() {
    let mut cluster = Cluster::start_with(1, &[]).await;
    cluster.stop(1).await;
    cluster.add_flags(1, &["--rack", "a"]);
    cluster.restart(1);
    let racks = ["a", "a", "b", "b"];
    for rack in &racks[1..] {
        cluster.add_node(&["--rack", rack]);
    }
    cluster.wait_healthy().await;
    let topic = cluster.admin().create_topic(NewTopic::new("t").partitions(8).replicas(2)).await.unwrap();
    for partition in topic.metadata.unwrap().partitions {
        let used: BTreeSet<_> = partition.replicas.iter().map(|node| racks[*node as usize - 1]).collect();
        assert_eq!(used.len(), 2, "{partition:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_removal_that_would_cost_a_replica_is_refused() {
    let cluster = Cluster::start(3).await;
    let admin = cluster.admin();
    admin.create_topic("t").await.unwrap();
    let refusal = admin.remove_node(3).await.unwrap_err();
    assert!(refusal.to_string().contains("topic \"t\" has 3 replicas"), "{refusal}");
    assert_eq!(admin.remove_node(9).await.unwrap_err().code(), Some(ErrorCode::UnknownNode));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_node_with_a_running_nodes_id_is_turned_away() {
    let cluster = Cluster::start(3).await;
    let dir = tempfile::tempdir().unwrap();
    let mut serve = std::process::Command::new(logmill_tests::binary());
    serve.args(["serve", "--node-id", "2", "--listen", "127.0.0.1:0", "--peer-listen", "127.0.0.1:0"]);
    serve.env("LOGMILL_KAFKA_LISTEN", "127.0.0.1:0").args(["--join", &cluster.peer_address(1).to_string()]);
    let output = serve.arg("--data-dir").arg(dir.path()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("another node 2 is running"));
    assert!(cluster.admin().cluster_status().await.unwrap().healthy);
}
