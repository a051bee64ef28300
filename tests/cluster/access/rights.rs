//! Rights on topics, groups and transactions, as a client meets them.

use logmill_client::{
    ErrorCode::{self, TopicDenied, TransactionalIdDenied},
    Operation::{All, Delete, Describe, Read, Write},
    ResourceKind::{Group, Topic, TransactionalId},
};
use logmill_proto::v1;
use logmill_record::{BatchBuilder, Headers, ProducerStamp};
use logmill_tests::{Cluster, eventually, once};

use super::support::{PASSWORD, Wire, code, revoke, user};
use crate::{
    client_support::{self, create, read_numbers, take, within},
    jobs_support::{assert_says, refusal},
};

#[tokio::test]
async fn an_exactly_once_copy_needs_four_rights_and_listings_show_no_more() {
    let cluster = Cluster::builder(3).tls().admin().start().await;
    let root = cluster.client();
    for topic in ["ann-in", "ann-out", "payroll"] {
        create(&root, topic, 2).await;
        client_support::write(&root, topic, 0..if topic == "ann-out" { 0 } else { 10 }).await;
    }
    let grants = [
        (Read, Topic, "ann-in"),
        (Write, Topic, "ann-out"),
        (Read, Group, "ann*"),
        (Write, TransactionalId, "ann*"),
    ];
    let ann = user(&cluster, "ann", &grants).await;
    for (client, name, input) in
        [(&ann, "ann", "ann-in"), (&root, "ann", "payroll"), (&root, "boss", "payroll")]
    {
        let producer = client.producer().transactional_id(name).build().await.unwrap();
        let output = producer.topic::<(), i64>("ann-out").await.unwrap();
        let mut consumer = client.consumer().group(name).manual_commits().build::<(), i64>();
        consumer.subscribe([input]).await.unwrap();
        producer.begin().unwrap();
        for number in take(&mut consumer, 10).await {
            output.send(&(), &number).await.unwrap();
        }
        producer.send_offsets(&consumer.checkpoint().unwrap()).await.unwrap();
        producer.commit().await.unwrap();
        consumer.close().await.unwrap();
    }
    eventually("all is copied", async || once(read_numbers(&root, "ann-out").await.len(), |n| *n == 30))
        .await;

    let admin = ann.admin();
    let topics = admin.list_topics().await.unwrap().into_iter().map(|topic| topic.metadata.unwrap().name);
    assert_eq!(Vec::from_iter(topics), ["ann-in", "ann-out"]);
    assert_eq!(
        Vec::from_iter(admin.list_groups().await.unwrap().into_iter().map(|group| group.name)),
        ["ann"]
    );
    assert_eq!(admin.list_transactions().await.unwrap().len(), 1);
    assert_eq!(Vec::from_iter(admin.list_users().await.unwrap().into_iter().map(|user| user.name)), ["ann"]);
    assert_eq!(root.admin().group_offsets("ann").await.unwrap().len(), 4);
    assert_eq!(admin.group_offsets("ann").await.unwrap().len(), 2);

    let existing = refusal(admin.describe_topic("payroll").await, TopicDenied);
    assert_says(&existing, "`logmill acl add ann --allow describe --topic payroll`");
    assert_eq!(existing.replace("payroll", "none"), refusal(admin.describe_topic("none").await, TopicDenied));
    assert_says(&refusal(admin.describe_topic("$(id)").await, TopicDenied), "--topic NAME`");
    refusal(ann.producer().transactional_id("boss").build().await.map(drop), TransactionalIdDenied);
}

#[tokio::test]
async fn a_call_on_several_topics_is_refused_only_for_those_without_a_right() {
    let cluster = Cluster::builder(1).admin().start().await;
    let names = ["other-1", "own-1", "other-2", "other-3", "own-2", "other-4"];
    for name in names {
        create(&cluster.client(), name, 1).await;
    }
    user(&cluster, "ann", &[(All, Topic, "own-*"), (Read, Group, "g"), (Delete, Group, "g")]).await;
    let wire = Wire::to(&cluster, 1).basic("ann", PASSWORD);
    let expected = names.map(|name| name.starts_with("other").then_some(TopicDenied));
    let codes = |outcomes: Vec<v1::Outcome>| -> Vec<_> {
        outcomes.into_iter().map(|outcome| outcome.error.map(|error| error.code())).collect()
    };

    let offsets = names.map(|name| v1::GroupOffset { topic: name.into(), offset: 1, ..Default::default() });
    let request =
        v1::CommitOffsetsRequest { group: "g".into(), offsets: offsets.into(), ..Default::default() };
    let commit =
        async || wire.call::<_, v1::CommitOffsetsResponse>("Groups/CommitOffsets", request.clone()).await;
    assert_eq!(codes(eventually("the group has a coordinator", commit).await.offsets), expected);
    assert_eq!(cluster.admin().group_offsets("g").await.unwrap().len(), 2);

    let partitions = names.map(|name| v1::TopicPartition { topic: name.into(), partition: 0 }).into();
    let request = v1::DeleteOffsetsRequest { group: "g".into(), partitions };
    let deleted: v1::DeleteOffsetsResponse = wire.call("Groups/DeleteOffsets", request).await.unwrap();
    assert_eq!(codes(deleted.partitions), expected);

    let request = v1::GetMetadataRequest { all_topics: true, ..Default::default() };
    let metadata: v1::GetMetadataResponse = wire.call("Log/GetMetadata", request).await.unwrap();
    assert_eq!(Vec::from_iter(metadata.topics.iter().map(|topic| &topic.name)), ["own-1", "own-2"]);

    let stamp = ProducerStamp { id: 7, epoch: 0, base_sequence: 0, transactional: true };
    let mut batch = BatchBuilder::new().producer(stamp);
    batch.push(0, None, Some(b"v"), Headers::NONE);
    let (topic, transactional_id, batch) = ("own-1".into(), "boss".into(), batch.finish().into_bytes());
    let write = v1::ProduceBatch { topic, transactional_id, batch, ..Default::default() };
    assert_eq!(code(wire.produce(write).await), Some(TransactionalIdDenied));
}

#[tokio::test]
async fn a_reader_that_is_waiting_gets_nothing_that_is_written_after_its_right_went() {
    let cluster = Cluster::builder(3).admin().start().await;
    let root = cluster.client();
    create(&root, "t", 1).await;
    client_support::write(&root, "t", 0..3).await;
    let ann = user(&cluster, "ann", &[(Read, Topic, "t"), (Describe, Topic, "*")]).await;
    let mut consumer = ann.consumer().build::<(), i64>();
    consumer.assign_topic("t").await.unwrap();
    assert_eq!(take(&mut consumer, 3).await, [0, 1, 2]);
    let wire = Wire::to(&cluster, cluster.leader_of("t", 0).await).basic("ann", PASSWORD);
    wire.ping().await.unwrap();
    let waiting = tokio::spawn(async move { wire.fetch("t", 3, 60_000).await });

    revoke(&cluster, "ann", (Read, Topic, "t")).await;
    client_support::write(&root, "t", 3..6).await;
    assert_eq!(code(waiting.await.unwrap()), Some(TopicDenied));
    assert_eq!(within(consumer.recv()).await.unwrap_err().code(), Some(ErrorCode::TopicDenied));
}
