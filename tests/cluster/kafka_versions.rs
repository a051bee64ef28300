//! Every advertised version of every API does its job.

use std::collections::BTreeSet;

use bytes::Bytes;
use logmill_kafka::protocol::{codes::*, *};
use logmill_tests::{ADMIN_PASSWORD, Cluster};

use crate::{kafka_client::*, kafka_cluster::Kafka, kafka_transactions::Producer};

/// A client that keeps track of what it has tried. In round N it uses version N, or the nearest that exists.
struct Tour {
    client: Connection,
    round: i16,
    tried: BTreeSet<(i16, i16)>,
}

impl Tour {
    fn version<R: Request>(&self) -> i16 {
        self.round.clamp(*R::API.versions.start(), *R::API.versions.end())
    }

    async fn call<R: Request>(&mut self, request: &R) -> R::Response {
        self.tried.insert((R::API.key, self.version::<R>()));
        self.client.call_at(self.version::<R>(), request).await
    }

    async fn log_in(&mut self) {
        assert_eq!(self.call(&SaslHandshakeRequest { mechanism: "PLAIN".into() }).await.error, NONE);
        let message = Bytes::from(format!("\0admin\0{ADMIN_PASSWORD}"));
        if self.version::<SaslHandshakeRequest>() == 0 {
            self.client.send_bytes(&[&(message.len() as u32).to_be_bytes()[..], &message].concat()).await;
            return assert_eq!(self.client.next_frame().await, Some(Bytes::new()));
        }
        // It comes into play one round late.
        let version = (self.round - 1).min(*SaslAuthenticateRequest::API.versions.end());
        self.tried.insert((SaslAuthenticateRequest::API.key, version));
        let answer =
            self.client.call_at(version, &SaslAuthenticateRequest { token: SaslToken(message) }).await;
        assert_eq!(answer.error, NONE);
    }

    async fn topics(&mut self) -> u128 {
        let settings = vec![Setting { name: "retention.ms".into(), value: Some("5000000".into()) }];
        let topics = vec![NewTopic { name: "t".into(), partitions: 1, settings, ..Default::default() }];
        assert_eq!(
            self.call(&CreateTopicsRequest { topics, ..Default::default() }).await.topics[0].error,
            NONE
        );
        let topics = vec![NewPartitions { name: "t".into(), count: 2, assignments: None }];
        assert_eq!(
            self.call(&CreatePartitionsRequest { topics, ..Default::default() }).await.topics[0].error,
            NONE
        );

        let topics = Some(vec![MetadataRequestTopic { id: 0, name: Some("t".into()) }]);
        let metadata = self.call(&MetadataRequest { topics, ..Default::default() }).await;
        let leaders: Vec<_> =
            metadata.topics[0].partitions.iter().map(|partition| partition.leader).collect();
        assert_eq!((metadata.brokers[0].id, leaders), (1, vec![1, 1]));
        let cluster = self.call(&DescribeClusterRequest::default()).await;
        assert_eq!((cluster.controller_id, cluster.brokers[0].port), (1, metadata.brokers[0].port));
        self.client.metadata("t").await.topics[0].id
    }

    async fn settings(&mut self) {
        let settings = vec![Setting { name: "segment.ms".into(), value: Some("60000".into()) }];
        let resources = vec![ResourceSettings { resource_type: 2, name: "t".into(), settings }];
        assert_eq!(
            self.call(&AlterConfigsRequest { resources, validate_only: false }).await.resources[0].error,
            NONE
        );
        let edits =
            vec![SettingEdit { name: "cleanup.policy".into(), operation: 2, value: Some("compact".into()) }];
        let resources = vec![ResourceEdits { resource_type: 2, name: "t".into(), edits }];
        assert_eq!(
            self.call(&IncrementalAlterConfigsRequest { resources, validate_only: false }).await.resources[0]
                .error,
            NONE
        );

        let resources = vec![ConfigResource { resource_type: 2, name: "t".into(), keys: None }];
        let described = self.call(&DescribeConfigsRequest { resources, ..Default::default() }).await;
        let set = described.resources[0].settings.iter().filter(|setting| setting.source == 1);
        let set: Vec<_> = set.map(|setting| (&*setting.name, setting.value.as_deref().unwrap())).collect();
        assert_eq!(set, [("cleanup.policy", "delete,compact"), ("segment.ms", "60000")]);
    }

    async fn records(&mut self, topic_id: u128) {
        let records = batch(&["a:1", "b:2"]);
        let written = outcome(self.call(&produce_request("t", &records)).await);
        if self.round < 3 {
            assert_eq!(written, Err(UNSUPPORTED_VERSION));
            self.client.produce("t", &records).await.unwrap();
        }
        let mut fetch = fetch_request("t", 0);
        fetch.topics[0].id = topic_id;
        let fetched = self.call(&fetch).await.topics.remove(0).partitions.remove(0);
        assert_eq!(visible(&fetched), ["a:1", "b:2"]);

        let listed = self.call(&list_offsets_request("t", -1)).await.topics.remove(0).partitions.remove(0);
        assert_eq!(if self.round == 0 { listed.offsets } else { vec![listed.offset] }, [2]);
        let partitions =
            vec![EpochPartition { leader_epoch: batches(&fetched)[0].leader_epoch(), ..Default::default() }];
        let epochs = OffsetForLeaderEpochRequest {
            topics: vec![EpochTopic { name: "t".into(), partitions }],
            ..Default::default()
        };
        assert_eq!(self.call(&epochs).await.topics[0].partitions[0].end_offset, 2);
        let topics =
            vec![TrimTopic { name: "t".into(), partitions: vec![TrimPartition { index: 0, offset: 1 }] }];
        assert_eq!(
            self.call(&DeleteRecordsRequest { topics, ..Default::default() }).await.topics[0].partitions[0]
                .start_offset,
            1
        );
    }

    async fn group(&mut self) {
        let found =
            self.call(&FindCoordinatorRequest { key: "g".into(), key_type: 0, keys: vec!["g".into()] }).await;
        assert_eq!(found.coordinators.first().map_or(found.node_id, |found| found.node_id), 1);
        let mut joined = self.call(&join_request("g", "")).await;
        if self.round >= 4 {
            assert_eq!(joined.error, MEMBER_ID_REQUIRED);
            joined = self.call(&join_request("g", &joined.member_id)).await;
        }
        assert_eq!((joined.error, &*joined.protocol, joined.members.len()), (NONE, "range", 1));
        let (group, generation, member_id) = ("g".to_owned(), joined.generation, joined.member_id);
        let assignments =
            vec![MemberAssignment { member_id: member_id.clone(), assignment: Bytes::from_static(b"all") }];
        let sync = SyncGroupRequest {
            group: group.clone(),
            generation,
            member_id: member_id.clone(),
            assignments,
            ..Default::default()
        };
        assert_eq!(self.call(&sync).await.assignment, "all");
        let heartbeat = HeartbeatRequest {
            group: group.clone(),
            generation,
            member_id: member_id.clone(),
            instance_id: None,
        };
        assert_eq!(self.call(&heartbeat).await.error, NONE);

        self.call(&OffsetCommitRequest {
            generation,
            member_id: member_id.clone(),
            ..commit_request("g", "t", 2)
        })
        .await;
        assert_eq!(self.committed().await, 2);
        let described =
            self.call(&DescribeGroupsRequest { groups: vec![group.clone()], ..Default::default() }).await;
        assert_eq!(described.groups[0].members[0].client_id, "test");
        assert_eq!(self.call(&ListGroupsRequest::default()).await.groups[0].protocol_type, "consumer");
        let forget = OffsetDeleteRequest { group: group.clone(), topics: first_partition("t") };
        assert_eq!(self.call(&forget).await.topics[0].partitions[0].error, GROUP_SUBSCRIBED_TO_TOPIC);
        let delete = DeleteGroupsRequest { groups: vec![group.clone()] };
        assert_eq!(self.call(&delete).await.groups[0].error, NON_EMPTY_GROUP);

        let members = vec![LeavingMember { member_id: member_id.clone(), ..Default::default() }];
        self.call(&LeaveGroupRequest { group, member_id, members }).await;
        self.call(&forget).await;
        assert_eq!(self.committed().await, -1);
        assert_eq!(self.call(&delete).await.groups[0].error, NONE);
    }

    async fn committed(&mut self) -> i64 {
        let topics = Some(first_partition("t"));
        let groups = vec![OffsetFetchGroup { group: "g".into(), topics: topics.clone() }];
        let found =
            self.call(&OffsetFetchRequest { group: "g".into(), topics, groups, require_stable: false }).await;
        found.groups.first().map_or(&found.topics, |group| &group.topics)[0].partitions[0].offset
    }

    async fn transaction(&mut self) {
        let init = InitProducerIdRequest {
            transactional_id: Some("x".into()),
            timeout_ms: 600_000,
            ..Default::default()
        };
        let held = self.call(&init).await;
        assert_eq!((held.error, held.epoch), (NONE, self.round));
        let producer = Producer::new("x", &held);
        assert_eq!(self.call(&producer.add_partitions()).await.topics[0].partitions[0].error, NONE);
        assert_eq!(self.call(&producer.add_offsets()).await.error, NONE);
        assert_eq!(self.call(&producer.commit_offset(7)).await.topics[0].partitions[0].error, NONE);
        let describe = DescribeTransactionsRequest { transactional_ids: vec!["x".into()] };
        assert_eq!(self.call(&describe).await.transactions[0].topics, first_partition("t"));
        assert_eq!(self.call(&producer.end(true)).await.error, NONE);
        let complete =
            ListTransactionsRequest { states: vec!["CompleteCommit".into()], producer_ids: vec![] };
        until("it is complete", async || self.call(&complete).await.transactions.pop()).await;
        assert_eq!(self.committed().await, 7);
    }
}

#[tokio::test]
async fn every_advertised_version_works() {
    let cluster = Cluster::builder(1).admin().flags(&["--kafka-initial-rebalance-delay-ms", "0"]);
    let kafka = Kafka { cluster: cluster.start().await };
    let mut tour = Tour { client: kafka.any().await, round: 0, tried: BTreeSet::new() };
    let advertised = tour.call(&ApiVersionsRequest::default()).await.apis;
    for round in 0..=advertised.iter().map(|api| api.max).max().unwrap() {
        println!("round {round}");
        (tour.round, tour.client) = (round, kafka.any().await);
        assert_eq!(tour.call(&ApiVersionsRequest::default()).await.apis, advertised);
        tour.log_in().await;
        let id = tour.topics().await;
        tour.settings().await;
        tour.records(id).await;
        tour.group().await;
        tour.transaction().await;
        let delete = DeleteTopicsRequest {
            names: vec!["t".into()],
            topics: vec![DoomedTopic { name: None, id }],
            timeout_ms: 0,
        };
        assert_eq!(tour.call(&delete).await.topics[0].error, NONE);
    }
    let all = advertised.iter().flat_map(|api| (api.min..=api.max).map(|version| (api.key, version)));
    assert_eq!(tour.tried, all.collect());
}

#[tokio::test]
async fn api_versions_from_the_future_gets_a_version_0_answer_and_keeps_the_connection() {
    let kafka = Kafka::start(1).await;
    let mut client = kafka.any().await;
    client.send(99, &ApiVersionsRequest::default()).await;
    // Correlation id 1, error 35, and one API: key 18, versions 0 to 4.
    assert_eq!(client.next_frame().await.unwrap(), b"\0\0\0\x01\0\x23\0\0\0\x01\0\x12\0\0\0\x04"[..]);
    assert_eq!(client.call(&ApiVersionsRequest::default()).await.error, NONE);
}

/// The manual's table has a row for each API, with its versions.
#[test]
fn the_manual_lists_what_is_advertised() {
    let manual = include_str!("../../docs/kafka.md");
    for api in APIS {
        let versions = BTreeSet::from([api.versions.start(), api.versions.end()]);
        let versions: Vec<_> = versions.iter().map(|version| version.to_string()).collect();
        let row = format!("| {} | {} | {} |", api.key, api.name, versions.join("–"));
        assert!(manual.contains(&row), "docs/kafka.md lacks {row}");
    }
}
