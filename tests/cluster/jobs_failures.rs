//! Bad records, bad code, and input that goes away.

use logmill_client::{
    Client, ErrorCode, ErrorPolicy, JobState, NewTopic, Position, RawRecord, TopicPartition,
};
use logmill_tests::{Cluster, PATIENCE, eventually, once, read_topic};
use tokio::time::timeout;

use crate::jobs_support::*;

async fn node_with_input(partitions: u32) -> (Cluster, Client) {
    let cluster = Cluster::start(1).await;
    let client = cluster.client();
    create(&client, "in", partitions).await;
    (cluster, client)
}

async fn failure(client: &Client, job: &str) -> String {
    let message = refusal(client.jobs().wait(job).await, ErrorCode::JobFailed);
    let summary = summary(client, job).await;
    assert_eq!(summary.state(), JobState::Failed);
    assert_says(&message, &summary.error);
    summary.error
}

#[tokio::test]
async fn a_bad_record_fails_the_job_until_it_is_skipped() {
    let (_cluster, client) = node_with_input(1).await;
    write(&client, "in", ["a:1", "a:one", "a:2", "a:two", "a:4"]).await;
    client.jobs().submit("sums", spec("sum-by-key", "in", "out")).await.unwrap();
    assert_says(&failure(&client, "sums").await, "topic in, partition 0, offset 1");
    client.jobs().resume("sums").await.unwrap();
    assert_says(&failure(&client, "sums").await, "offset 1");
    client.jobs().resume_skipping("sums").await.unwrap();
    assert_says(&failure(&client, "sums").await, "offset 3");
    client.jobs().resume_skipping("sums").await.unwrap();
    assert_eq!(settled::<i64>(&client, "sums", "sums").await, counts([("a", 7)]));
    assert_rises_to(&client, "out", &counts([("a", 7)])).await;
}

#[tokio::test]
async fn an_update_can_turn_a_failure_into_a_dead_letter() {
    let (_cluster, client) = node_with_input(1).await;
    write(&client, "in", ["a:1", "b:", "c:2"]).await;
    let sums = || spec("sum-by-key", "in", "out");
    client.jobs().submit("sums", sums()).await.unwrap();
    failure(&client, "sums").await;
    client.jobs().update("sums", sums().on_error(ErrorPolicy::DeadLetter)).await.unwrap();
    assert_eq!(settled::<i64>(&client, "sums", "sums").await, counts([("a", 1), ("c", 2)]));
    assert_eq!(texts(&client, "sums-dead-letters").await, ["b:"]);
    let task = client.jobs().describe("sums").await.unwrap().stages.remove(0).tasks.remove(0);
    assert_eq!(task.bad_records, 1);
    assert_says(&task.last_error, "not a 64-bit decimal integer");
}

#[tokio::test]
async fn an_output_over_its_topics_limit_is_a_bad_record() {
    let (_cluster, client) = node_with_input(1).await;
    client.admin().create_topic(NewTopic::new("out").config("max.message.bytes", 200)).await.unwrap();
    write(&client, "in", ["a:small".to_owned(), format!("b:{}", "x".repeat(300))]).await;
    client.jobs().submit("copy", spec("copy", "in", "out")).await.unwrap();
    assert_says(&failure(&client, "copy").await, "max.message.bytes");
    client
        .admin()
        .alter_topic("out", logmill_client::TopicChanges::new().unset("max.message.bytes"))
        .await
        .unwrap();
    client.jobs().resume("copy").await.unwrap();
    client.jobs().wait("copy").await.unwrap();
    assert_eq!(read_topic(&client, "out").await.len(), 2);
}

#[tokio::test]
async fn a_failure_between_stages_is_mended_by_an_update_that_reads_on_there() {
    let (_cluster, client) = node_with_input(2).await;
    write(&client, "in", ["1:a", "2:b", "3:a"]).await;
    client.jobs().submit("tally", spec("tally", "in", "out").param("poison", "b")).await.unwrap();
    assert_says(&failure(&client, "tally").await, "cannot stand b");
    let stranding = client.jobs().update("tally", spec("copy", "in", "out")).await;
    assert_says(&refusal(stranding, ErrorCode::Refused), "records left");
    client.jobs().update("tally", spec("tally", "in", "out")).await.unwrap();
    assert_eq!(settled::<i64>(&client, "tally", "counts").await, counts([("a", 2), ("b", 1)]));
}

/// Runs a job that misbehaves on every lane, and checks that another goes on beside it.
async fn goes_on_beside(order: &str) -> (Cluster, Client) {
    let lanes = std::thread::available_parallelism().unwrap().get().min(8) as u32;
    let (cluster, client) = node_with_input(2).await;
    create(&client, "orders", lanes).await;
    client.jobs().submit("bad", spec("misbehave", "orders", "obeyed")).await.unwrap();
    client.jobs().submit("sums", spec("sum-by-key", "in", "out")).await.unwrap();
    write(&client, "in", ["a:1", "b:1"]).await;
    client.jobs().wait("sums").await.unwrap();
    let orders = client.producer().build().await.unwrap().raw_topic("orders").await.unwrap();
    for partition in 0..lanes {
        let record = RawRecord::new(Some(b"k"), Some(order.as_bytes())).partition(partition);
        orders.send_raw(record).await.unwrap().await.unwrap();
    }
    write(&client, "in", ["a:2", "b:3"]).await;
    assert_eq!(settled::<i64>(&client, "sums", "sums").await, counts([("a", 3), ("b", 4)]));
    (cluster, client)
}

#[tokio::test]
async fn a_panic_fails_its_job_and_no_other() {
    let (_cluster, client) = goes_on_beside("panic").await;
    assert_says(&failure(&client, "bad").await, "told to");
}

#[tokio::test]
async fn code_that_never_returns_holds_up_neither_other_jobs_nor_the_node() {
    let (mut cluster, client) = goes_on_beside("hang").await;
    assert!(tasks(&client.jobs().describe("bad").await.unwrap()).all(|task| task.lag == 1));
    client.jobs().delete("bad").await.unwrap();
    cluster.stop(1).await;
}

#[tokio::test]
async fn code_that_never_returns_on_any_node_holds_up_no_election() {
    let mut cluster = Cluster::start(3).await;
    let client = cluster.client();
    let lanes = std::thread::available_parallelism().unwrap().get().min(8) as u32;
    create(&client, "orders", 3 * lanes).await;
    create(&client, "in", 1).await;
    client.jobs().submit("bad", spec("misbehave", "orders", "obeyed")).await.unwrap();
    client.jobs().wait("bad").await.unwrap();
    let orders = client.producer().build().await.unwrap().raw_topic("orders").await.unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (order, mut stalls) = (format!("stall {}", listener.local_addr().unwrap().port()), Vec::new());
    for partition in 0..3 * lanes {
        let record = RawRecord::new(Some(b"k"), Some(order.as_bytes())).partition(partition);
        orders.send_raw(record).await.unwrap().await.unwrap();
    }
    while stalls.len() < 3 * lanes as usize {
        stalls.push(timeout(PATIENCE, listener.accept()).await.unwrap().unwrap());
    }

    cluster.kill(cluster.leader_of("in", 0).await);
    write(&client, "in", ["a:1"]).await;
    assert_eq!(texts(&client, "in").await, ["a:1"]);
}

#[tokio::test]
async fn tasks_that_left_a_stalled_thread_before_they_began_stay_healthy_when_it_goes_on() {
    let (cluster, client) = node_with_input(1).await;
    // Enough for one to be put on the stalled thread.
    create(&client, "wide", 1 + std::thread::available_parallelism().unwrap().get() as u32).await;
    client.jobs().submit("slow", spec("misbehave", "in", "out")).await.unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    write(&client, "in", [format!("k:stall {}", listener.local_addr().unwrap().port())]).await;
    let stall = timeout(PATIENCE, listener.accept()).await.unwrap().unwrap();
    client.jobs().submit("moved", spec("copy", "wide", "copies")).await.unwrap();
    client.jobs().wait("moved").await.unwrap();
    cluster.wait_healthy().await;

    drop(stall);
    client.jobs().wait("slow").await.unwrap();
    cluster.wait_healthy().await;
}

#[tokio::test]
async fn a_job_that_kills_its_node_twice_is_quarantined() {
    let (mut cluster, client) = node_with_input(1).await;
    client.jobs().submit("bad", spec("misbehave", "in", "out")).await.unwrap();
    client.jobs().pause("bad").await.unwrap();
    write(&client, "in", ["k:exit"]).await;
    let resume = tokio::spawn({
        let jobs = client.jobs();
        async move { jobs.resume("bad").await }
    });
    assert_eq!(cluster.wait_for_exit(1).await.code(), Some(70));
    resume.abort();
    cluster.restart(1);
    assert_eq!(cluster.wait_for_exit(1).await.code(), Some(70));
    cluster.restart(1);
    assert_says(&failure(&client, "bad").await, "quarantined");
    client.jobs().update("bad", spec("copy", "in", "out")).await.unwrap();
    client.jobs().wait("bad").await.unwrap();
    assert_eq!(texts(&client, "out").await, ["k:exit"]);
}

#[tokio::test]
async fn retention_that_overtakes_a_job_fails_it_until_the_gap_is_skipped() {
    let (_cluster, client) = node_with_input(1).await;
    let (admin, input) = (client.admin(), TopicPartition::new("in", 0));
    write(&client, "in", ["a:100", "a:1"]).await;
    admin.delete_records(&input, Position::Offset(1)).await.unwrap();
    client.jobs().submit("sums", spec("sum-by-key", "in", "out")).await.unwrap();
    assert_eq!(settled::<i64>(&client, "sums", "sums").await, counts([("a", 1)]));

    for (gap, total) in [("offsets 2 to 3", 3), ("offsets 5 to 6", 5)] {
        client.jobs().pause("sums").await.unwrap();
        write(&client, "in", ["a:100", "a:100"]).await;
        admin.delete_records(&input, Position::End).await.unwrap();
        write(&client, "in", ["a:2"]).await;
        client.jobs().resume("sums").await.unwrap();
        assert_says(&failure(&client, "sums").await, gap);
        client.jobs().resume_skipping("sums").await.unwrap();
        assert_eq!(settled::<i64>(&client, "sums", "sums").await, counts([("a", total)]));
    }
}

#[tokio::test]
async fn compaction_keeps_tombstones_until_the_job_has_read_them() {
    let cluster = Cluster::start(1).await;
    let client = cluster.client();
    let topic = NewTopic::new("in")
        .partitions(1)
        .config("cleanup.policy", "compact")
        .config("delete.retention.ms", 0);
    client.admin().create_topic(topic).await.unwrap();
    write(&client, "in", ["a:1", "b:1"]).await;
    client.jobs().submit("mirror", spec("mirror", "in", "")).await.unwrap();
    client.jobs().wait("mirror").await.unwrap();
    client.jobs().pause("mirror").await.unwrap();
    write(&client, "in", ["a", "c:1"]).await;
    let compacted = async || {
        client.admin().compact_topic("in").await.unwrap();
        texts(&client, "in").await
    };
    for _ in 0..3 {
        assert_eq!(compacted().await, ["b:1", "a", "c:1"]);
    }
    client.jobs().resume("mirror").await.unwrap();
    assert!(settled::<String>(&client, "mirror", "rows").await.keys().eq(["b", "c"]));
    eventually("the tombstone is dropped", async || once(compacted().await, |left| left == &["b:1", "c:1"]))
        .await;
}

#[tokio::test]
async fn a_job_skips_aborted_transactions_and_stops_at_open_ones() {
    let (_cluster, client) = node_with_input(1).await;
    client.jobs().submit("sums", spec("sum-by-key", "in", "out")).await.unwrap();
    let producer = client.producer().transactional_id("writer").build().await.unwrap();
    let (topic, key) = (producer.topic::<String, String>("in").await.unwrap(), "a".to_owned());
    let begin_with = async |value: &str| {
        producer.begin().unwrap();
        topic.send(&key, &value.to_owned()).await.unwrap().await.unwrap();
    };
    begin_with("100").await;
    producer.abort().await.unwrap();
    begin_with("1").await;
    assert_eq!(settled::<i64>(&client, "sums", "sums").await, counts([]));
    producer.commit().await.unwrap();
    let sums = async || once(settled::<i64>(&client, "sums", "sums").await, |sums| !sums.is_empty());
    assert_eq!(eventually("the transaction is read", sums).await, counts([("a", 1)]));
}

#[tokio::test]
async fn a_node_runs_only_code_that_matches_the_plan() {
    let (mut cluster, client) = node_with_input(1).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let fickle = || spec("fickle", "in", "").param("file", file.path().display());
    std::fs::write(&file, "old").unwrap();
    client.jobs().submit("job", fickle()).await.unwrap();
    client.jobs().wait("job").await.unwrap();
    cluster.kill(1);
    std::fs::write(&file, "new").unwrap();
    cluster.restart(1);
    write(&client, "in", ["a:1"]).await;
    assert_says(&failure(&client, "job").await, "does not match its plan");
    client.jobs().update("job", fickle()).await.unwrap();
    assert_eq!(settled::<i64>(&client, "job", "new").await, counts([("a", 1)]));
}

#[tokio::test]
async fn a_job_waits_out_a_full_disk() {
    let cluster = Cluster::start_with(1, &["--max-log-bytes", "3000000"]).await;
    let client = cluster.client();
    create(&client, "in", 1).await;
    create(&client, "ballast", 1).await;
    client.jobs().submit("sums", spec("sum-by-key", "in", "out")).await.unwrap();
    client.jobs().pause("sums").await.unwrap();
    write(&client, "in", ["a:1", "a:2"]).await;
    let ballast = client.producer().build().await.unwrap().raw_topic("ballast").await.unwrap();
    let value = vec![0; 500_000];
    let fill = async || {
        ballast.send_raw(RawRecord::new(None, Some(&value))).await.unwrap().await.err().ok_or("there is room")
    };
    assert_eq!(eventually("the disk is full", fill).await.code(), Some(ErrorCode::DiskFull));

    client.jobs().resume("sums").await.unwrap();
    let trouble =
        async || client.jobs().describe("sums").await.unwrap().stages.remove(0).tasks.remove(0).last_error;
    eventually("the task says why it waits", async || {
        once(trouble().await, |why| why.contains("nearly full"))
    })
    .await;
    client.admin().delete_topic("ballast").await.unwrap();
    assert_eq!(settled::<i64>(&client, "sums", "sums").await, counts([("a", 3)]));
}

#[tokio::test]
async fn a_job_goes_on_by_itself_after_an_update_is_abandoned() {
    let (mut cluster, client) = node_with_input(1).await;
    let (tally, gate) = (spec("tally", "in", "out"), tempfile::NamedTempFile::new().unwrap());
    client.jobs().submit("tally", tally.clone().param("gate", gate.path().display())).await.unwrap();
    write(&client, "in", ["1:a"]).await;
    let describe = async || client.jobs().describe("tally").await.unwrap();
    eventually("the record is between stages", async || {
        once(describe().await, |job| job.stages[1].tasks[0].lag == 1)
    })
    .await;
    let is_draining =
        async || once(describe().await.notes, |notes| notes.concat().contains("update or reset"));
    let jobs = client.jobs();
    tokio::select! {
        outcome = jobs.update("tally", tally) => panic!("the update did not wait for the record: {outcome:?}"),
        _ = eventually("the job drains", is_draining) => cluster.kill(1),
    }
    drop(gate);
    cluster.restart(1);
    write(&client, "in", ["2:a"]).await;
    assert_eq!(settled::<i64>(&client, "tally", "counts").await, counts([("a", 2)]));
    assert_eq!(summary(&client, "tally").await.revision, 1);
}

#[tokio::test]
async fn a_value_too_large_to_replicate_fails_its_job() {
    let (_cluster, client) = node_with_input(1).await;
    write(&client, "in", ["k:70000000"]).await;
    client.jobs().submit("hoard", spec("hoard", "in", "")).await.unwrap();
    assert_says(&failure(&client, "hoard").await, "in store \"rows\" is over the limit");
}
