//! Growing, shrinking and restarting a cluster under load.

use std::collections::BTreeSet;

use logmill_client::{ClusterStatus, ErrorCode, NewTopic, TopicChanges};
use logmill_tests::{Cluster, Ledger, eventually, once, read_topic};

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
async fn a_node_that_was_removed_while_it_was_down_is_turned_away() {
    let mut cluster = Cluster::start(3).await;
    let (client, admin) = (cluster.client(), cluster.admin());
    admin.create_topic(NewTopic::new("t").partitions(3)).await.unwrap();
    cluster.add_node(&[]);
    cluster.wait_healthy().await;
    let ledger = Ledger::start_slowly(&client, "t").await;
    ledger.wait_for_progress().await;
    cluster.kill(1);
    let removal = async || once(admin.remove_node(1).await.unwrap(), |removal| removal.done);
    eventually("the node is removed", removal).await;

    cluster.restart(1);
    cluster.wait_for_exit(1).await;
    assert!(cluster.log(1).contains("node 1 was removed from the cluster"), "{}", cluster.log(1));
    assert_eq!(cluster.wait_healthy().await.nodes.iter().map(|node| node.id).collect::<Vec<_>>(), [2, 3, 4]);
    ledger.verify(&client, "t").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_slept_through_a_topics_recreation_brings_back_no_record() {
    let cluster = Cluster::start(3).await;
    let client = cluster.client();
    client.admin().create_topic(NewTopic::new("t").partitions(1)).await.unwrap();
    cluster.wait_healthy().await;
    let old = Ledger::start(&client, "t").await;
    old.wait_for_progress().await;
    old.finish().await;

    // It wakes as the leader of the old topic, with the longer log.
    let sleeper = cluster.leader_of("t", 0).await;
    cluster.pause(sleeper);
    let awake = cluster.client_at(sleeper % 3 + 1);
    let is_down = |status: &Result<ClusterStatus, _>| {
        status.as_ref().is_ok_and(|status| status.nodes.iter().any(|node| !node.alive))
    };
    eventually("it counts as down", async || once(awake.admin().cluster_status().await, is_down))
        .await
        .unwrap();
    awake.admin().delete_topic("t").await.unwrap();
    awake.admin().create_topic(NewTopic::new("t").partitions(1).replicas(3)).await.unwrap();
    cluster.resume(sleeper);
    let topic = awake.producer().build().await.unwrap().topic::<(), String>("t").await.unwrap();
    assert_eq!(topic.send(&(), &"new".to_owned()).await.unwrap().await.unwrap().offset, 0);
    cluster.wait_healthy().await;
    let values: Vec<_> =
        read_topic(&awake, "t").await.into_iter().map(|record| record.value.unwrap()).collect();
    assert_eq!(values, ["new"]);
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

#[tokio::test(flavor = "multi_thread")]
async fn a_throttled_replica_does_not_vote_until_it_has_the_log() {
    let mut cluster = Cluster::start_with(1, &[]).await;
    let (client, admin) = (cluster.client(), cluster.admin());
    admin.create_topic(NewTopic::new("t").partitions(1)).await.unwrap();
    let topic = client.producer().build().await.unwrap().topic::<(), String>("t").await.unwrap();
    let write = async |bytes| topic.send(&(), &"x".repeat(bytes)).await.unwrap().await.unwrap().offset;
    cluster.add_node(&[]);
    cluster.wait_healthy().await;
    for _ in 0..3 {
        write(1_000_000).await;
    }

    // At this rate the copy would take most of an hour.
    cluster.stop(1).await;
    cluster.set_variable(1, "LOGMILL_MOVE_BYTES_PER_SECOND", "1000");
    cluster.restart(1);
    admin.alter_topic("t", TopicChanges::new().replicas(2)).await.unwrap();
    eventually("the move begins", async || {
        once(admin.cluster_status().await.unwrap(), |status| status.moving_partitions == 1)
    })
    .await;
    for offset in 3..100 {
        assert_eq!(write(1).await, offset);
    }
    let partition = async || admin.describe_topic("t").await.unwrap().metadata.unwrap().partitions.remove(0);
    assert_eq!((partition().await.replicas, partition().await.in_sync), (vec![1, 2], vec![1]));
    cluster.kill(2);
    assert_eq!(write(1).await, 100, "a voter's death would have stopped a group of two");

    cluster.stop(1).await;
    cluster.set_variable(1, "LOGMILL_MOVE_BYTES_PER_SECOND", "100000000");
    (1..=2).for_each(|node| cluster.restart(node));
    cluster.wait_healthy().await;
    assert_eq!(partition().await.in_sync, [1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_shares_no_protocol_version_is_told_to_upgrade() {
    #[derive(prost::Message)]
    struct Protocol {
        #[prost(uint32, tag = "1")]
        oldest: u32,
        #[prost(uint32, tag = "2")]
        newest: u32,
    }
    #[derive(prost::Message)]
    struct Register {
        #[prost(message, optional, tag = "5")]
        protocol: Option<Protocol>,
    }

    let cluster = Cluster::start(1).await;
    let channel = tonic::transport::Endpoint::new(format!("http://{}", cluster.peer_address(1))).unwrap();
    let mut peer = tonic::client::Grpc::new(channel.connect().await.unwrap());
    let mut register = async |oldest, newest| {
        let request = tonic::Request::new(Register { protocol: Some(Protocol { oldest, newest }) });
        let (path, codec) =
            ("/logmill.peer.Peer/Register".parse().unwrap(), logmill_proto::Codec::<_, ()>::default());
        peer.ready().await.unwrap();
        peer.unary(request, path, codec).await.unwrap_err().message().to_owned()
    };
    assert!(
        register(900, 901)
            .await
            .contains("peer protocols 900 to 901 and the other 1 to 1; upgrade the older one")
    );
    assert!(
        register(1, 901).await.contains("bad node record"),
        "a newer node that still speaks version 1 is heard"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn releases_that_share_a_peer_protocol_roll_and_one_that_shares_none_is_refused() {
    let mut cluster = Cluster::start(3).await;
    let client = cluster.client();
    client.admin().create_topic(NewTopic::new("t").partitions(3)).await.unwrap();
    let ledger = Ledger::start_slowly(&client, "t").await;

    cluster.stop(1).await;
    cluster.set_variable(1, "SIM_PEER_PROTOCOLS", "2-2");
    cluster.restart(1);
    cluster.wait_for_log(1, "peer protocols 2 to 2 and the other 1 to 1; upgrade the older one").await;
    ledger.wait_for_progress().await;
    cluster.kill(1);
    cluster.set_variable(1, "SIM_PEER_PROTOCOLS", "1-2");
    cluster.restart(1);
    cluster.wait_healthy().await;

    for (node, protocols) in [(2, "1-2"), (3, "1-2"), (1, "2-2")] {
        cluster.stop(node).await;
        cluster.set_variable(node, "SIM_PEER_PROTOCOLS", protocols);
        cluster.restart(node);
        cluster.wait_healthy().await;
        ledger.wait_for_progress().await;
    }
    ledger.verify(&client, "t").await;
}
