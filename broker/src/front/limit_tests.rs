//! Limits that calls alone would be slow to reach, or reach only by luck. A node in this process is filled directly.

use std::{
    iter,
    ops::Range,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use futures_util::{FutureExt, stream};
use logmill_proto::v1::{self, Error, ErrorCode, Operation, log_client::LogClient};
use logmill_streams::runtime::Culprit;
use tempfile::TempDir;
use tokio::task::unconstrained;

use crate::{
    Broker, FirstSequence, NewRelation, Node, NodeConfig,
    cluster::{Edit, JobFailure, JobRecord, JobState, NewTopic, RelationRecord},
    ids::JobId,
};

/// A node with the topic "in".
struct Test {
    broker: Broker,
    node: Node,
    _data_dir: TempDir,
}

impl Test {
    async fn start() -> Self {
        let data_dir = TempDir::new().unwrap();
        let mut config = NodeConfig::new(data_dir.path());
        (config.listen, config.peer_listen) = ("127.0.0.1:0".into(), "127.0.0.1:0".into());
        let node = Node::start(config).await.unwrap();
        node.ready().await.unwrap();
        let topic = v1::CreateTopicRequest { name: "in".into(), partitions: Some(1), ..Default::default() };
        node.broker().create_topic(topic).await.unwrap();
        Self { broker: node.broker(), node, _data_dir: data_dir }
    }

    async fn commit(&self, change: impl Fn(&mut Edit)) -> Result<(), Error> {
        let edit = self.broker.node.update(|edit| {
            change(edit);
            Ok(())
        });
        edit.await
    }

    /// An edit that is never committed.
    fn trial(&self) -> Edit {
        self.broker.node.edit(&self.broker.node.metadata())
    }

    async fn submit(&self, name: &str) -> Result<JobRecord, Error> {
        let code = v1::JobCode {
            source: Some(v1::job_code::Source::Native("copy".into())),
            params: [("input".into(), "in".into()), ("output".into(), "out".into())].into(),
        };
        let request = v1::SubmitJobRequest { name: name.into(), code: Some(code), ..Default::default() };
        self.broker.submit_job(request).await?;
        Ok(JobRecord::clone(&self.broker.node.metadata().jobs[name]))
    }

    async fn add_relations(&self, count: usize, definition_bytes: usize) -> Result<(), Error> {
        let definition = "x".repeat(definition_bytes);
        let relation = RelationRecord { definition, topic: "in".into(), own_topic: None, inputs: Vec::new() };
        let add = |edit: &mut Edit| {
            (0..count).for_each(|number| edit.put_relation(&format!("r{number}"), Some(relation.clone())))
        };
        self.commit(add).await
    }

    /// Holds the Raft thread of "in" still until the result is dropped.
    async fn stall_writes(&self) -> mpsc::Sender<()> {
        let (_, partition) = self.broker.find_leading(Operation::Write, "in", 0, 0).await.unwrap();
        let (stall, ended) = mpsc::channel();
        partition.with_replica(move |_| _ = ended.recv());
        stall
    }

    async fn add_admin(&self) {
        let (name, password) = ("root".into(), "the right one".into());
        let request = v1::CreateUserRequest { name, password, admin: true, ..Default::default() };
        self.broker.create_user(request).await.unwrap();
    }
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T, Error>, code: ErrorCode, part: &str) {
    let error = outcome.map(drop).unwrap_err();
    assert!(error.code() == code && error.message.contains(part), "{error:?}");
}

#[tokio::test]
async fn a_cluster_holds_50_000_partitions() {
    let mut edit = Test::start().await.trial();
    let mut create = |name: &str, count| {
        edit.create_topic(NewTopic { name: name.into(), partitions: Some(count), ..Default::default() })
    };
    for (name, count) in [("a", 10_000), ("b", 10_000), ("c", 10_000), ("d", 10_000), ("e", 9999)] {
        create(name, count).unwrap();
    }
    assert_refused(create("f", 1), ErrorCode::InvalidPartitions, "at most 50000 partitions");
}

#[tokio::test]
async fn a_cluster_has_2000_users() {
    let test = Test::start().await;
    test.add_admin().await;
    let mut edit = test.trial();
    let export: serde_json::Value = serde_json::from_slice(&edit.export_users()).unwrap();
    let mut import = |numbers: Range<u32>| {
        let renamed = |number| {
            let mut user = export["users"][0].clone();
            user["name"] = format!("user{number}").into();
            user
        };
        let mut copies = export.clone();
        copies["users"] = numbers.map(renamed).collect();
        edit.import_users(copies.to_string().as_bytes())
    };
    import(1..2000).unwrap();
    assert_refused(import(2000..2001), ErrorCode::Refused, "at most 2000 users");
}

#[tokio::test]
async fn a_cluster_runs_1000_jobs() {
    let test = Test::start().await;
    let mut idle = test.submit("first").await.unwrap();
    // Without stages, the copies have no tasks to start.
    Arc::make_mut(&mut idle.plan).stages.clear();
    let fill = |edit: &mut Edit| {
        for number in 2..1000 {
            let id = JobId(edit.new_id());
            edit.put_job(JobRecord { id, name: format!("idle{number}"), ..idle.clone() });
        }
    };
    test.commit(fill).await.unwrap();
    test.submit("last").await.unwrap();
    assert_refused(test.submit("further").await, ErrorCode::Refused, "at most 1000 jobs");
}

#[tokio::test]
async fn a_job_remembers_the_last_256_skipped_records() {
    let test = Test::start().await;
    let record = |offset| Culprit::Record { topic: "in".into(), partition: 0, offset };
    let failed = JobRecord {
        skip: (0..256).map(record).collect(),
        state: JobState::Failed(JobFailure::bad_record(&"it is bad", record(256))),
        ..test.submit("j").await.unwrap()
    };
    test.commit(|edit| edit.put_job(failed.clone())).await.unwrap();
    test.broker.resume_job(v1::ResumeJobRequest { name: "j".into(), skip: true }).await.unwrap();
    assert_eq!(test.broker.node.metadata().jobs["j"].skip, Vec::from_iter((1..=256).map(record)));
}

#[tokio::test]
async fn a_cluster_has_2000_streams_and_tables_which_can_still_be_replaced() {
    let test = Test::start().await;
    test.add_relations(1999, 1).await.unwrap();
    let define = async |name: &str| {
        let relation = NewRelation { name: name.into(), topic: "in".into(), ..Default::default() };
        test.broker.define_relation(&test.broker.sql_catalog().await?, &relation).await
    };
    define("last").await.unwrap();
    assert_refused(define("further").await, ErrorCode::Refused, "at most 2000 streams and tables");
    define("r0").await.unwrap();
}

/// The end of a restore is one such change.
#[tokio::test]
async fn a_change_of_the_metadata_over_16_mib_is_refused_whole() {
    let test = Test::start().await;
    assert_refused(test.add_relations(64, 256 << 10).await, ErrorCode::Refused, "over 16777216 bytes");
    assert!(test.broker.node.sync_metadata().await.unwrap().relations.is_empty());
}

#[tokio::test]
async fn only_256_passwords_wait_even_if_their_callers_hang_up() {
    let test = Test::start().await;
    test.add_admin().await;
    test.broker.log_in("root", "the right one").await.unwrap();
    // This thread does not yield from here on, so no check gets to run.
    let attempt = |password| unconstrained(test.broker.log_in("root", password)).now_or_never();
    assert!((0..256).all(|_| attempt("a wrong one").is_none()));
    assert_refused(attempt("a wrong one").expect("it waits"), ErrorCode::Overloaded, "too many passwords");
    assert!(attempt("the right one").is_some_and(|login| login.is_ok()), "a remembered password waits");
}

fn write_of(bytes: usize) -> v1::ProduceBatch {
    let records = vec![v1::Record { value: Some(vec![0; bytes].into()), ..Default::default() }];
    v1::ProduceBatch { topic: "in".into(), records, ..Default::default() }
}

#[tokio::test]
async fn a_write_waits_while_64_mib_are_unanswered() {
    let test = Test::start().await;
    let queue = || unconstrained(test.broker.produce(write_of(1_000_000), FirstSequence::Zero));
    let stall = test.stall_writes().await;
    let queued = iter::from_fn(|| queue().now_or_never()).take(70).map(Result::unwrap).count();
    assert_eq!(queued, (64 << 20) / 1_000_000);
    // Nobody reads those answers, and they make room all the same.
    drop(stall);
    assert_eq!(queue().await.unwrap().await.unwrap().base_offset, queued as i64);
}

#[tokio::test]
async fn a_stream_is_read_no_further_than_4096_unanswered_writes() {
    let test = Test::start().await;
    let mut client = LogClient::connect(format!("http://{}", test.node.client_address())).await.unwrap();
    let room = || test.broker.node.unacknowledged.available_permits();
    let (stall, all_room) = (test.stall_writes().await, room());
    drop(test.broker.produce(write_of(1), FirstSequence::Zero).await.unwrap());
    let cost = all_room - room();
    let read_from_stream = || (all_room - room()) / cost - 1;

    let request = v1::ProduceRequest { batches: vec![write_of(1); 4200] };
    let mut answers = client.produce(stream::iter([request])).await.unwrap().into_inner();
    // The node serves on this thread, so each further call gives the stream turns in which to read on.
    let (mut turns_when_full, hung_at) = (0, Instant::now() + Duration::from_secs(120));
    while turns_when_full < 10 {
        assert!(Instant::now() < hung_at, "only {} writes were read", read_from_stream());
        client.init_producer(v1::InitProducerRequest {}).await.unwrap();
        turns_when_full += u32::from(read_from_stream() >= 4096);
    }
    assert_eq!(read_from_stream(), 4096);

    drop(stall);
    let mut written = 0;
    while let Some(answer) = answers.message().await.unwrap() {
        written += answer.results.iter().filter(|result| result.error.is_none()).count();
    }
    assert_eq!(written, 4200);
}
