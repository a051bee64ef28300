//! Bad input gets a clear error and loses nothing.

use std::fs;
use std::net::TcpListener;

use logmill_proto::v1::{ErrorCode, ProduceBatch, ProduceRequest, log_client::LogClient};
use logmill_record::{BatchBuilder, Headers};
use logmill_storage::{OsFs, write_small_file};
use logmill_tests::Cluster;

use crate::cli_support::{Run, Running, at, logmill};

#[tokio::test]
async fn unknown_topics_bad_names_and_large_records() {
    let cluster = Cluster::start(1).await;
    for command in
        ["produce nope", "consume nope", "consume nope --group g", "topic describe nope", "topic delete nope"]
    {
        at(&cluster, command).feed("x\n").fails(1, &["no topic \"nope\"", "logmill topic list"]);
    }
    at(&cluster, "topic create ../up").run().fails(1, &["\"../up\" cannot name a topic", "use 1 to 249"]);
    at(&cluster, "topic create t --config colour=red").run().fails(1, &["\"colour\"", "retention.ms"]);
    at(&cluster, "topic create t --replicas 2").run().fails(1, &["2 replicas", "add nodes"]);

    at(&cluster, "topic create t --partitions 1 --config max.message.bytes=2000").run().ok();
    at(&cluster, "topic create t").run().fails(1, &["exists already"]);
    at(&cluster, "produce t --partition 1").feed("x\n").fails(1, &["no partition 1"]);
    at(&cluster, "produce t missing.txt").run().fails(1, &["cannot read missing.txt"]);
    let input = format!("before\n{}\nafter\n", "x".repeat(3000));
    at(&cluster, "produce t")
        .feed(&input)
        .fails(1, &["stdin, line 2", "max.message.bytes", "1 record was sent"]);
    at(&cluster, "consume t --to-end --value-format i64").run().fails(1, &["offset 0 of partition 0", "hex"]);
    assert_eq!(at(&cluster, "consume t --to-end").run().ok(), "before\n");
}

#[tokio::test]
async fn a_corrupt_batch_is_refused_and_the_stream_goes_on() {
    let cluster = Cluster::start(1).await;
    at(&cluster, "topic create t --partitions 1").run().ok();
    let mut builder = BatchBuilder::new();
    builder.push(1, None, Some(b"intact"), Headers::NONE);
    let intact = builder.finish().into_bytes().to_vec();
    let mut flipped = intact.clone();
    flipped[intact.len() - 2] ^= 1;
    let cut = intact[..intact.len() - 1].to_vec();
    let batch = |(bytes, tag): (Vec<u8>, u64)| ProduceBatch {
        tag,
        topic: "t".into(),
        batch: bytes.into(),
        ..Default::default()
    };
    let request =
        ProduceRequest { batches: [flipped, cut, intact].into_iter().zip(0..).map(batch).collect() };

    let mut log = LogClient::connect(format!("http://{}", cluster.client_address(1))).await.unwrap();
    let mut answers = log.produce(futures_util::stream::iter([request])).await.unwrap().into_inner();
    let mut results = Vec::new();
    while results.len() < 3 {
        results.extend(answers.message().await.unwrap().unwrap().results);
    }
    results.sort_by_key(|result| result.tag);
    let codes: Vec<_> =
        results.iter().map(|result| result.error.as_ref().map(|error| error.code())).collect();
    assert_eq!(codes, [Some(ErrorCode::CorruptBatch), Some(ErrorCode::CorruptBatch), None]);
    assert_eq!(at(&cluster, "consume t --to-end").run().ok(), "intact\n");
}

#[test]
fn a_port_in_use_is_named() {
    let (taken, directory) = (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
    let address = taken.local_addr().unwrap();
    let mut serve = logmill(&format!("serve --listen {address} --peer-listen :0"));
    serve.current_dir(&directory).run().fails(1, &[&format!("cannot listen on {address}"), "--listen"]);
    logmill(&format!("dev --port {}", address.port()))
        .run()
        .fails(1, &[&format!("cannot listen on {address}"), "--port"]);
}

#[tokio::test]
async fn a_data_directory_that_is_locked_or_another_nodes_or_newer_is_left_alone() {
    let mut cluster = Cluster::start(1).await;
    at(&cluster, "topic create t").run().ok();
    at(&cluster, "produce t").feed("kept\n").ok();
    let directory = cluster.data_dir(1);
    let serve = |flags: &str| {
        logmill(&format!("serve --listen :0 --peer-listen :0 {flags} --data-dir")).arg(&directory).run()
    };

    serve("").fails(1, &["is locked by a running node", "--data-dir"]);
    cluster.kill(1);
    serve("--node-id 2").fails(1, &["belongs to node 1, not node 2"]);

    let identity = directory.join("node");
    let original = fs::read(&identity).unwrap();
    write_small_file(&OsFs, &identity, b"LMND", 99, b"from a later release").unwrap();
    let newer = fs::read(&identity).unwrap();
    serve("").fails(1, &["version 99"]);
    assert_eq!(fs::read(&identity).unwrap(), newer);

    fs::write(&identity, original).unwrap();
    cluster.restart(1);
    assert_eq!(at(&cluster, "consume t --to-end").run().ok(), "kept\n");
}

#[tokio::test]
async fn a_data_directory_of_another_cluster_is_left_alone() {
    let (mut ours, mut theirs) = (Cluster::start(3).await, Cluster::start(3).await);
    at(&theirs, "topic create t").run().ok();
    at(&theirs, "produce t").feed("theirs\n").ok();
    theirs.kill_all();
    ours.kill(3);
    fs::remove_dir_all(ours.data_dir(3)).unwrap();
    fs::rename(theirs.data_dir(3), ours.data_dir(3)).unwrap();

    Running::start(&mut ours.serve_command(3)).ended().await.fails(1, &["belongs to another cluster"]);
    assert_eq!(at(&ours, "topic list --json").run().ok(), "[]\n");

    fs::rename(ours.data_dir(3), theirs.data_dir(3)).unwrap();
    [2, 3].into_iter().for_each(|id| theirs.restart(id));
    assert_eq!(at(&theirs, "consume t --to-end").run().ok(), "theirs\n");
}

#[tokio::test]
async fn no_broker_reachable() {
    let mut cluster = Cluster::start(1).await;
    cluster.kill(1);
    let address = cluster.client_address(1).to_string();
    for command in ["cluster status", "topic list", "produce t", "consume t", "job wait j", "table get j/s k"]
    {
        logmill(&format!("{command} --broker {address} --timeout 0.3")).feed("x\n").fails(1, &[&address]);
    }
}

#[test]
fn wrong_usage_exits_with_2() {
    for (command, part) in [
        ("topic", "Usage"),
        ("topic create t --config retention", "KEY=VALUE"),
        ("topic list --timeout soon", "number of seconds"),
        ("topic list --broker a:b:c", "--broker"),
        ("produce t --key-field id", "--format"),
        ("consume t --from-time 03/04/2024", "2024-04-03 or 2024-03-04"),
        ("consume t --from-beginning --from-offset 1", "cannot be used with"),
        ("job reset j --to-beginning", "--keep-state"),
        ("table get counts the", "JOB/STORE"),
        ("serve --node-id 4 --peers 1=a,2=b", "--join"),
    ] {
        logmill(command).run().fails(2, &[part]);
    }
}
