//! Topics and their settings through the Kafka port.

use logmill_kafka::protocol::{codes::*, *};

use crate::{kafka_client::*, kafka_cluster::Kafka};

fn asking_for(names: &[&str], allow_auto_creation: bool) -> MetadataRequest {
    let topics = names.iter().map(|name| MetadataRequestTopic { id: 0, name: Some(name.to_string()) });
    MetadataRequest { topics: Some(topics.collect()), allow_auto_creation, ..Default::default() }
}

fn errors(response: MetadataResponse) -> Vec<i16> {
    response.topics.iter().map(|topic| topic.error).collect()
}

#[tokio::test]
async fn metadata_creates_a_topic_only_if_both_sides_allow_it() {
    let kafka = Kafka::start(1).await;
    let mut client = kafka.any().await;
    assert_eq!(errors(client.call(&asking_for(&["t"], false)).await), [UNKNOWN_TOPIC_OR_PARTITION]);
    assert_eq!(
        errors(client.call(&asking_for(&["t", "t", "a b"], true)).await),
        [NONE, INVALID_TOPIC_EXCEPTION]
    );
    // An empty list means every topic in version 0, and none after that.
    assert_eq!(errors(client.call_at(0, &asking_for(&[], true)).await), [NONE]);
    assert!(client.call_at(1, &asking_for(&[], true)).await.topics.is_empty());

    let strict = Kafka::start_with(1, &["--kafka-auto-create-topics", "false"]).await;
    assert_eq!(
        errors(strict.any().await.call_at(1, &asking_for(&["t"], true)).await),
        [UNKNOWN_TOPIC_OR_PARTITION]
    );
}

#[tokio::test]
async fn a_topic_that_is_created_again_has_a_new_id() {
    let (_kafka, mut client) = Kafka::with_topic("t").await;
    let old = client.metadata("t").await.topics[0].id;
    client.call_at(5, &DeleteTopicsRequest { names: vec!["t".into()], ..Default::default() }).await;
    let new = client.create_topic("t", 1, &[]).await.id;
    let topics = Some([old, new].map(|id| MetadataRequestTopic { id, name: None }).into());
    let found = client.call(&MetadataRequest { topics, ..Default::default() }).await.topics;
    let found: Vec<_> = found.iter().map(|topic| (topic.id, topic.error, topic.name.as_deref())).collect();
    assert_eq!(found, [(old, UNKNOWN_TOPIC_ID, None), (new, NONE, Some("t"))]);
}

#[tokio::test]
async fn each_new_topic_succeeds_or_fails_by_itself() {
    let (_kafka, mut client) = Kafka::with_topic("t").await;
    let named = |name: &str| NewTopic { name: name.into(), ..Default::default() };
    let cases = [
        (named("defaults"), NONE),
        (named("t"), TOPIC_ALREADY_EXISTS),
        (named(".."), INVALID_TOPIC_EXCEPTION),
        (NewTopic { partitions: 0, ..named("a") }, INVALID_PARTITIONS),
        (NewTopic { replicas: 3, ..named("b") }, INVALID_REPLICATION_FACTOR),
        (
            NewTopic { settings: vec![Setting { name: "x".into(), value: Some("1".into()) }], ..named("c") },
            INVALID_CONFIG,
        ),
        (
            NewTopic { assignments: vec![ReplicaAssignment::default()], ..named("d") },
            INVALID_REPLICA_ASSIGNMENT,
        ),
    ];
    for validate_only in [true, false] {
        let topics = cases.iter().map(|(topic, _)| topic.clone()).collect();
        let created =
            client.call(&CreateTopicsRequest { topics, validate_only, ..Default::default() }).await.topics;
        assert_eq!(
            created.iter().map(|topic| topic.error).collect::<Vec<_>>(),
            cases.each_ref().map(|case| case.1)
        );
        assert_eq!((created[0].partitions, created[0].replicas), (4, 1));
        assert!(created[1..].iter().all(|topic| topic.error_message.is_some()));
    }
}

#[tokio::test]
async fn records_of_a_topic_that_is_only_compacted_cannot_be_deleted() {
    let (_kafka, mut client) = Kafka::with_topic("t").await;
    client.create_topic("table", 1, &[("cleanup.policy", "compact")]).await;
    client.produce("t", &batch(&["a:1", "b:2"])).await.unwrap();
    for (name, offset, expected) in [
        ("table", -1, (POLICY_VIOLATION, -1)),
        ("t", 3, (OFFSET_OUT_OF_RANGE, -1)),
        ("t", -1, (NONE, 2)),
        ("t", 1, (NONE, 2)),
    ] {
        let topics =
            vec![TrimTopic { name: name.into(), partitions: vec![TrimPartition { index: 0, offset }] }];
        let trimmed = client
            .call(&DeleteRecordsRequest { topics, ..Default::default() })
            .await
            .topics
            .remove(0)
            .partitions
            .remove(0);
        assert_eq!((trimmed.error, trimmed.start_offset), expected);
    }
}

#[tokio::test]
async fn settings_are_edited_one_by_one_and_a_node_describes_its_own() {
    let (_kafka, mut client) = Kafka::with_topic("t").await;
    let describe = async |client: &mut Connection, resource_type, name: &str, key: &str| {
        let resources =
            vec![ConfigResource { resource_type, name: name.into(), keys: Some(vec![key.into()]) }];
        let mut found = client
            .call(&DescribeConfigsRequest { resources, ..Default::default() })
            .await
            .resources
            .remove(0);
        assert_eq!(found.settings.len(), 1, "{found:?}");
        found.settings.pop().map(|setting| (setting.value.unwrap(), setting.source)).unwrap()
    };
    for (operation, value, error, expected) in [
        (0, "compact,delete", NONE, ("compact,delete", 1)),
        (3, "delete", NONE, ("compact", 1)),
        (2, "shred", INVALID_CONFIG, ("compact", 1)),
        (1, "", NONE, ("delete", 5)),
    ] {
        let edits = vec![SettingEdit { name: "cleanup.policy".into(), operation, value: Some(value.into()) }];
        let resources = vec![ResourceEdits { resource_type: 2, name: "t".into(), edits }];
        assert_eq!(
            client.call(&IncrementalAlterConfigsRequest { resources, validate_only: false }).await.resources
                [0]
            .error,
            error
        );
        assert_eq!(describe(&mut client, 2, "t", "cleanup.policy").await, (expected.0.into(), expected.1));
    }
    assert_eq!(describe(&mut client, 4, "1", "num.partitions").await, ("4".into(), 5));
}

#[tokio::test]
async fn a_node_without_a_controller_does_not_call_a_topic_unknown() {
    let mut kafka = Kafka::start(3).await;
    kafka.any().await.create_topic("t", 1, &[]).await;
    kafka.cluster.kill(2);
    kafka.cluster.kill(3);
    let topics = kafka.any().await.call(&asking_for(&["t", "perhaps"], false)).await.topics;
    assert_eq!(
        (topics[0].error, topics[0].partitions.len(), topics[1].error),
        (NONE, 1, LEADER_NOT_AVAILABLE)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_in_process_test_cluster_has_a_kafka_port_that_outlives_a_restart() {
    let mut cluster = logmill::testing::TestCluster::start(1).await;
    let mut client = Connection::open(&cluster.kafka_brokers()).await.unwrap();
    let id = client.create_topic("t", 1, &[]).await.id;
    cluster.stop(1).await;
    assert_eq!(client.next_frame().await, None);
    cluster.restart(1).await;
    let mut client = Connection::open(&cluster.kafka_brokers()).await.unwrap();
    assert_eq!(client.metadata("t").await.topics[0].id, id);
}

#[tokio::test]
async fn a_dead_node_is_offline_and_in_the_end_unlisted() {
    let mut kafka = Kafka::start(3).await;
    let mut client = kafka.connect(2).await;
    client.create_topic("t", 1, &[]).await;
    kafka.cluster.kill(1);
    let offline = |found: &MetadataResponse| found.topics[0].partitions[0].offline == [1];
    let found = until("node 1 is offline", async || Some(client.metadata("t").await).filter(offline)).await;
    assert_eq!(found.controller_id, 2);
    until("node 1 is unlisted", async || (client.metadata("t").await.brokers.len() == 2).then_some(())).await;
}
