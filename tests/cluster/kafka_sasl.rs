//! Logins and rights on the Kafka port.

use std::collections::BTreeSet;

use bytes::Bytes;
use logmill_client::{NewTopic, NewUser, Operation, ResourceKind, Right, UserChanges, handshakes::Scram};
use logmill_kafka::protocol::{self, codes::*, *};
use logmill_tests::{ADMIN_PASSWORD, Cluster};

use crate::{kafka_client::*, kafka_cluster::Kafka, kafka_transactions::Producer};

const MECHANISMS: [&str; 3] = ["SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"];
const PASSWORD: &str = "pässword, with = signs";

/// One node with TLS and logins, the topic "t" with a record, and the user "eve", who has no right.
async fn secured() -> Cluster {
    let flags = ["--kafka-initial-rebalance-delay-ms", "0"];
    let cluster = Cluster::builder(1).tls().admin().flags(&flags).start().await;
    let admin = cluster.admin();
    admin.create_topic(NewTopic::new("t").partitions(1)).await.unwrap();
    admin.create_user(NewUser::new("eve", PASSWORD)).await.unwrap();
    let mut client = logged_in(&cluster, "admin", ADMIN_PASSWORD).await;
    until("the topic takes writes", async || client.produce("t", &batch(&["k:v"])).await.ok()).await;
    cluster
}

async fn logged_in(cluster: &Cluster, user: &str, password: &str) -> Connection {
    let mut client = Connection::open_tls(cluster, 1).await;
    client.log_in("SCRAM-SHA-256", user, password).await.unwrap();
    client
}

async fn grant(cluster: &Cluster, operation: Operation, kind: ResourceKind, name: &str) {
    cluster
        .admin()
        .alter_user("eve", UserChanges::new().grant(Right::on(operation, kind, name)))
        .await
        .unwrap();
}

/// What a user with no rights gets.
#[derive(Clone, Copy, Debug)]
enum Outcome {
    /// This error code, which an administrator does not get.
    Denied(i16),
    /// A list with no entries, where an administrator sees some.
    Empty,
    /// No error, as Kafka needs no right for it either.
    Served,
}

struct Case {
    api: Api,
    frame: Vec<u8>,
    /// The error code in an answer, or the length of its list.
    read: Box<dyn Fn(Bytes) -> i16>,
    outcome: Outcome,
}

fn case_at<R: Request + 'static>(
    version: i16,
    outcome: Outcome,
    request: R,
    read: fn(R::Response) -> i16,
) -> Case {
    Case {
        api: R::API,
        frame: encode_request(version, 0, "test", &request).concat(),
        read: Box::new(move |frame| read(decode_response::<R>(version, frame).unwrap().1)),
        outcome,
    }
}

fn case<R: Request + 'static>(outcome: Outcome, request: R, read: fn(R::Response) -> i16) -> Case {
    case_at(*R::API.versions.end(), outcome, request, read)
}

/// What destroys comes last.
#[rustfmt::skip]
fn cases(producer: &Producer) -> Vec<Case> {
    use Outcome::*;
    let [topic, group, cluster, id] = [
        TOPIC_AUTHORIZATION_FAILED, GROUP_AUTHORIZATION_FAILED, CLUSTER_AUTHORIZATION_FAILED,
        TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    ].map(Denied);
    let (t, g) = (|| "t".to_owned(), || "g".to_owned());
    macro_rules! with {
        ($name:ident { $($field:ident: $value:expr),* }) => { $name { $($field: $value,)* ..Default::default() } };
    }
    let named = |name: &str| with!(MetadataRequest { topics: Some(vec![MetadataRequestTopic { id: 0, name: Some(name.into()) }]) });
    let settings_of = |resource_type, name: &str| with!(DescribeConfigsRequest { resources: vec![ConfigResource { resource_type, name: name.into(), keys: None }] });
    let epoch = EpochTopic { name: t(), partitions: vec![EpochPartition::default()] };
    let new_topic = protocol::NewTopic { name: "new".into(), ..Default::default() };
    vec![
        case(Served, DescribeClusterRequest::default(), |answer| answer.error),
        case(Served, InitProducerIdRequest::default(), |answer| answer.error),
        case(Empty, MetadataRequest::default(), |answer| answer.topics.len() as i16),
        case(Empty, ListGroupsRequest::default(), |answer| answer.groups.len() as i16),
        case(Empty, ListTransactionsRequest::default(), |answer| answer.transactions.len() as i16),

        case(topic, named("t"), |answer| answer.topics[0].error),
        case(topic, named("made-by-asking"), |answer| answer.topics[0].error),
        case(topic, produce_request("t", &batch(&["k:v"])), |answer| answer.topics[0].partitions[0].error),
        case_at(12, topic, fetch_request("t", 0), |answer| answer.topics[0].partitions[0].error),
        case(topic, list_offsets_request("t", -1), |answer| answer.topics[0].partitions[0].error),
        case(topic, with!(OffsetForLeaderEpochRequest { topics: vec![epoch] }), |answer| answer.topics[0].partitions[0].error),
        case(topic, settings_of(2, "t"), |answer| answer.resources[0].error),
        case(cluster, settings_of(4, "1"), |answer| answer.resources[0].error),
        case(topic, with!(AlterConfigsRequest { resources: vec![with!(ResourceSettings { resource_type: 2, name: t() })] }), |answer| answer.resources[0].error),
        case(topic, with!(IncrementalAlterConfigsRequest { resources: vec![with!(ResourceEdits { resource_type: 2, name: t() })] }), |answer| answer.resources[0].error),
        case(topic, with!(CreateTopicsRequest { topics: vec![new_topic] }), |answer| answer.topics[0].error),
        case(topic, with!(CreatePartitionsRequest { topics: vec![with!(NewPartitions { name: t(), count: 2 })] }), |answer| answer.topics[0].error),

        case(group, with!(FindCoordinatorRequest { keys: vec![g()] }), |answer| answer.coordinators[0].error),
        case_at(3, id, with!(FindCoordinatorRequest { key: "x".into(), key_type: 1 }), |answer| answer.error),
        case(group, commit_request("g", "t", 0), |answer| answer.topics[0].partitions[0].error),
        case(group, with!(OffsetFetchRequest { groups: vec![OffsetFetchGroup { group: g(), topics: None }] }), |answer| answer.groups[0].error),
        case(group, join_request("g", ""), |answer| answer.error),
        case(group, with!(SyncGroupRequest { group: g() }), |answer| answer.error),
        case(group, with!(HeartbeatRequest { group: g() }), |answer| answer.error),
        case(group, with!(LeaveGroupRequest { group: g() }), |answer| answer.error),
        case(group, with!(DescribeGroupsRequest { groups: vec![g()] }), |answer| answer.groups[0].error),

        case(id, producer.add_partitions(), |answer| answer.topics[0].partitions[0].error),
        case(id, producer.add_offsets(), |answer| answer.error),
        case(id, producer.commit_offset(0), |answer| answer.topics[0].partitions[0].error),
        case(id, DescribeTransactionsRequest { transactional_ids: vec!["x".into()] }, |answer| answer.transactions[0].error),
        case(id, producer.end(false), |answer| answer.error),
        case(id, with!(InitProducerIdRequest { transactional_id: Some("x".into()), timeout_ms: 60_000 }), |answer| answer.error),

        case(group, OffsetDeleteRequest { group: g(), topics: first_partition("t") }, |answer| answer.error),
        case(group, DeleteGroupsRequest { groups: vec![g()] }, |answer| answer.groups[0].error),
        case(topic, with!(DeleteRecordsRequest { topics: vec![TrimTopic { name: t(), partitions: vec![TrimPartition { index: 0, offset: 1 }] }] }), |answer| answer.topics[0].partitions[0].error),
        case(topic, with!(DeleteTopicsRequest { topics: vec![DoomedTopic { name: Some(t()), id: 0 }] }), |answer| answer.topics[0].error),
    ]
}

impl Case {
    /// None if the connection is closed instead.
    async fn try_on(&self, client: &mut Connection) -> Option<i16> {
        client.send_bytes(&self.frame).await;
        client.next_frame().await.map(&self.read)
    }
}

#[tokio::test]
async fn every_api_needs_a_login_and_its_right() {
    let cluster = secured().await;
    let mut admin = logged_in(&cluster, "admin", ADMIN_PASSWORD).await;
    let producer = Producer::init(&mut admin, "x", 600_000).await;
    let commit = commit_request("g", "t", 1);
    until("the group exists", async || {
        (admin.call(&commit).await.topics[0].partitions[0].error == NONE).then_some(())
    })
    .await;

    let cases = cases(&producer);
    let before_a_login = [ApiVersionsRequest::API, SaslHandshakeRequest::API, SaslAuthenticateRequest::API];
    let listed = cases.iter().map(|case| &case.api).chain(&before_a_login).map(|api| api.key);
    let served = Connection::open_tls(&cluster, 1).await.call(&ApiVersionsRequest::default()).await.apis;
    assert_eq!(BTreeSet::from_iter(listed), served.iter().map(|api| api.key).collect(), "an API has no case");

    let mut eve = logged_in(&cluster, "eve", PASSWORD).await;
    for (case, mechanism) in cases.iter().zip(MECHANISMS.iter().cycle()) {
        let (name, open) = (case.api.name, async || Connection::open_tls(&cluster, 1).await);
        assert_eq!(case.try_on(&mut open().await).await, None, "{name} with no login");

        let mut half_way = open().await;
        half_way.call(&SaslHandshakeRequest { mechanism: mechanism.to_string() }).await;
        assert_eq!(case.try_on(&mut half_way).await, None, "{name} during a login");

        let mut wrong = open().await;
        assert_eq!(
            wrong.log_in(mechanism, "admin", PASSWORD).await.unwrap_err().0,
            SASL_AUTHENTICATION_FAILED
        );
        assert_eq!(case.try_on(&mut wrong).await, None, "{name} after a wrong login");

        let expected = if let Outcome::Denied(code) = case.outcome { code } else { 0 };
        assert_eq!(case.try_on(&mut eve).await, Some(expected), "{name} with no right");
    }

    let offsets = [admin.list_offset("t", -2, 0).await.offset, admin.list_offset("t", -1, 0).await.offset];
    assert_eq!((offsets, admin.committed("g", "t", true).await.offset), ([0, 1], 1));
    let topics =
        admin.call(&MetadataRequest::default()).await.topics.into_iter().filter(|topic| !topic.is_internal);
    assert_eq!(topics.map(|topic| topic.partitions.len()).collect::<Vec<_>>(), [1]);

    for case in &cases {
        let answer = case.try_on(&mut admin).await.unwrap();
        let is_let_through = match case.outcome {
            Outcome::Denied(code) => answer != code,
            Outcome::Empty => answer > 0,
            Outcome::Served => answer == NONE,
        };
        assert!(is_let_through, "{} gives an administrator {answer}", case.api.name);
    }
}

#[tokio::test]
async fn a_denial_names_what_is_missing_and_spares_the_rest_of_its_request() {
    let cluster = secured().await;
    cluster.admin().create_topic("secret").await.unwrap();
    let mut eve = logged_in(&cluster, "eve", PASSWORD).await;
    grant(&cluster, Operation::Write, ResourceKind::Topic, "t").await;
    assert_eq!(eve.produce("t", &batch(&["k:v"])).await, Ok(1));
    assert_eq!(eve.fetch("t", 0, 0).await.error, TOPIC_AUTHORIZATION_FAILED);
    let records = stamped(7, 0, 0, true, &["k:v"]);
    let in_transaction =
        ProduceRequest { transactional_id: Some("x".into()), ..produce_request("t", &records) };
    assert_eq!(outcome(eve.call(&in_transaction).await), Err(TRANSACTIONAL_ID_AUTHORIZATION_FAILED));

    // By id, a topic that cannot be described does not even give its name away.
    let mut by_id = fetch_request("", 0);
    by_id.topics[0].id =
        logged_in(&cluster, "admin", ADMIN_PASSWORD).await.metadata("secret").await.topics[0].id;
    assert_eq!(eve.call(&by_id).await.topics[0].partitions[0].error, UNKNOWN_TOPIC_ID);

    grant(&cluster, Operation::Write, ResourceKind::TransactionalId, "x").await;
    let producer = Producer::init(&mut eve, "x", 600_000).await;
    assert_eq!(eve.call(&producer.add_offsets()).await.error, GROUP_AUTHORIZATION_FAILED);
    let topics = [first_partition("t"), first_partition("secret")].concat();
    let added = eve.call(&AddPartitionsToTxnRequest { topics, ..producer.add_partitions() }).await.topics;
    let codes: Vec<_> = added.iter().map(|topic| topic.partitions[0].error).collect();
    assert_eq!(codes, [OPERATION_NOT_ATTEMPTED, TOPIC_AUTHORIZATION_FAILED]);

    grant(&cluster, Operation::Read, ResourceKind::Group, "g").await;
    assert_eq!(
        eve.call(&commit_request("g", "t", 0)).await.topics[0].partitions[0].error,
        TOPIC_AUTHORIZATION_FAILED
    );
    let keys = vec!["other".into(), "g".into()];
    let found = eve.call(&FindCoordinatorRequest { keys, ..Default::default() }).await.coordinators;
    assert_eq!([found[0].error, found[1].error], [GROUP_AUTHORIZATION_FAILED, NONE]);

    grant(&cluster, Operation::Describe, ResourceKind::Cluster, "").await;
    let resources = vec![ConfigResource { resource_type: 4, name: "1".into(), keys: None }];
    assert_eq!(
        eve.call(&DescribeConfigsRequest { resources, ..Default::default() }).await.resources[0].error,
        NONE
    );
}

#[tokio::test]
async fn each_mechanism_logs_in_and_tells_no_user_from_a_wrong_password() {
    let cluster = secured().await;
    let open = async || Connection::open_tls(&cluster, 1).await;
    for mechanism in MECHANISMS {
        let mut client = open().await;
        client.log_in(mechanism, "eve", PASSWORD).await.unwrap();
        assert_eq!(client.metadata("t").await.topics[0].error, TOPIC_AUTHORIZATION_FAILED);
        let wrong_password = open().await.log_in(mechanism, "eve", "another one").await.unwrap_err();
        assert_eq!(open().await.log_in(mechanism, "no=body,", PASSWORD).await, Err(wrong_password));
    }
    assert!(!cluster.log(1).contains(PASSWORD) && !cluster.log(1).contains("another one"));

    // After a handshake in version 0 the messages have no header.
    let mut client = open().await;
    client.call_at(0, &SaslHandshakeRequest { mechanism: MECHANISMS[1].into() }).await;
    let mut round = async |message: Vec<u8>| {
        client.send_bytes(&[&(message.len() as u32).to_be_bytes()[..], &message].concat()).await;
        client.next_frame().await.unwrap()
    };
    let scram = Scram::new(MECHANISMS[1], "admin", ADMIN_PASSWORD).unwrap();
    let challenge = round(scram.first_message()).await;
    let (message, proof) = scram.answer(&challenge).await.unwrap();
    proof.check(&round(message).await).unwrap();
    assert_eq!(visible(&client.fetch("t", 0, 0).await), ["k:v"]);
}

#[tokio::test]
async fn a_login_that_goes_astray_is_told_why_and_closed() {
    let mut cluster = secured().await;
    cluster.cap_memory(1, 64);
    let open = async || Connection::open_tls(&cluster, 1).await;
    let handshake = |mechanism: &str| SaslHandshakeRequest { mechanism: mechanism.into() };
    let message = |text: String| SaslAuthenticateRequest { token: SaslToken(text.into()) };

    let mut client = open().await;
    let offer = client.call(&handshake("GSSAPI")).await;
    assert_eq!(
        (offer.error, offer.mechanisms),
        (UNSUPPORTED_SASL_MECHANISM, MECHANISMS.map(String::from).into())
    );
    assert_eq!(client.next_frame().await, None);

    let mut client = open().await;
    assert_eq!(client.call(&message(format!("\0eve\0{PASSWORD}"))).await.error, ILLEGAL_SASL_STATE);
    assert_eq!(client.next_frame().await, None);

    let mut client = logged_in(&cluster, "eve", PASSWORD).await;
    assert_eq!(client.call(&handshake("PLAIN")).await.error, ILLEGAL_SASL_STATE);
    assert_eq!(client.next_frame().await, None);

    for mechanism in MECHANISMS {
        for bad in
            [String::new(), format!("admin\0eve\0{PASSWORD}"), format!("\0eve\0{PASSWORD}\0"), "n,,r=".into()]
        {
            let mut client = open().await;
            client.call(&handshake(mechanism)).await;
            let answer = client.call(&message(bad)).await;
            assert_eq!(answer.error, SASL_AUTHENTICATION_FAILED, "{answer:?}");
            assert_eq!(client.next_frame().await, None);
        }
    }
    assert!(!cluster.log(1).contains(PASSWORD));

    let mut client = open().await;
    client.send_bytes(&(9u32 << 10).to_be_bytes()).await;
    assert_eq!(client.next_frame().await, None);
    cluster.wait_for_log(1, "over the limit of 8192 before a login").await;
}

#[tokio::test]
async fn a_connection_ends_with_its_password_and_an_anonymous_one_with_the_first_user() {
    let (kafka, mut anonymous) = Kafka::with_topic("t").await;
    let (code, why) = kafka.any().await.log_in("PLAIN", "eve", PASSWORD).await.unwrap_err();
    assert!(code == SASL_AUTHENTICATION_FAILED && why.contains("no users"), "{why}");
    kafka.cluster.admin().create_user(NewUser::new("eve", PASSWORD).admin()).await.unwrap();
    anonymous.send(9, &produce_request("t", &batch(&["k:v"]))).await;
    assert_eq!(anonymous.next_frame().await, None);

    let (mut client, native) = (kafka.any().await, kafka.cluster.client_as("eve", PASSWORD).admin());
    client.log_in("PLAIN", "eve", PASSWORD).await.unwrap();
    assert_eq!(client.produce("t", &batch(&[&format!("k:{}", "v".repeat(100_000))])).await, Ok(0));
    let changer = kafka.cluster.client_as("eve", PASSWORD).admin();
    native.describe_topic("t").await.unwrap();
    changer.alter_user("eve", UserChanges::new().password("a new password")).await.unwrap();
    client.send(12, &MetadataRequest::default()).await;
    assert_eq!(client.next_frame().await, None);
    let refusal = native.describe_topic("t").await.unwrap_err();
    assert!(refusal.to_string().contains("password is wrong"), "{refusal}");

    // Our own client logs in again by itself when its token is no longer taken.
    let changer = kafka.cluster.client_as("eve", "a new password").admin();
    changer.delete_topic("t").await.unwrap();
    changer.create_user(NewUser::new("root", PASSWORD).admin()).await.unwrap();
    let root = kafka.cluster.client_as("root", PASSWORD).admin();
    root.delete_user("eve").await.unwrap();
    root.create_user(NewUser::new("eve", "a new password").admin()).await.unwrap();
    changer.create_topic("again").await.unwrap();
}

#[tokio::test]
async fn a_user_over_its_quota_is_told_to_pause() {
    let cluster = secured().await;
    grant(&cluster, Operation::All, ResourceKind::Topic, "t").await;
    let mut eve = logged_in(&cluster, "eve", PASSWORD).await;
    let write = produce_request("t", &batch(&[&format!("k:{}", "v".repeat(500_000))]));
    assert_eq!(eve.call(&write).await.throttle_ms, 0);
    assert_eq!(eve.call_at(12, &fetch_request("t", 1)).await.throttle_ms, 0);

    // At this rate each puts the user 8 minutes ahead.
    cluster
        .admin()
        .alter_user("eve", UserChanges::new().produce_quota(1024).fetch_quota(1024))
        .await
        .unwrap();
    let written = eve.call(&write).await;
    assert!((300_000..=500_000).contains(&written.throttle_ms), "{written:?}");
    assert_eq!(outcome(written), Ok(2));
    let fetched = eve.call_at(12, &fetch_request("t", 1)).await;
    assert!((300_000..=500_000).contains(&fetched.throttle_ms), "{}", fetched.throttle_ms);
}
