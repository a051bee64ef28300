//! Windows, timers and joins, where they depend on what the broker does: its clock, notes, and order of reads.

use std::fs;

use logmill_client::{Client, ErrorCode, ErrorPolicy, JobSpec, JobStart, NewTopic, Query, Serde};
use logmill_tests::{Cluster, eventually, once};

use crate::jobs_support::*;

/// A cluster with the topics `in` and `other`, and an output `out` that keeps everything in one order.
async fn with_topics(nodes: u32, flags: &[&str], partitions: u32) -> (Cluster, Client) {
    let cluster = Cluster::start_with(nodes, flags).await;
    let client = cluster.client();
    for (topic, partitions) in [("in", partitions), ("other", partitions), ("out", 1)] {
        create(&client, topic, partitions).await;
    }
    (cluster, client)
}

async fn submit(client: &Client, spec: JobSpec) {
    client.jobs().submit("job", spec).await.unwrap();
}

async fn output(client: &Client) -> Vec<String> {
    client.jobs().wait("job").await.unwrap();
    texts(client, "out").await
}

async fn first_output(client: &Client) -> Vec<String> {
    eventually("there is output", async || once(output(client).await, |output| !output.is_empty())).await
}

#[tokio::test]
async fn a_window_closes_in_silence_only_if_asked_to() {
    let (_cluster, client) = with_topics(1, &[], 2).await;
    write(&client, "in", ["k:a@100", "k:a@200"]).await;
    submit(&client, spec("windows", "in", "out")).await;
    assert_eq!(output(&client).await, [""; 0]);
    assert_says(&client.jobs().describe("job").await.unwrap().notes.concat(), "wait for event time");
    client.jobs().update("job", spec("windows", "in", "out").param("quiet", true)).await.unwrap();
    assert_eq!(first_output(&client).await, ["a:0=2"]);
}

#[tokio::test]
async fn a_left_join_gives_up_on_its_match_in_silence() {
    let (_cluster, client) = with_topics(1, &[], 1).await;
    write(&client, "in", ["k:left@100"]).await;
    submit(&client, spec("pair", "in", "out").param("quiet", true)).await;
    assert_eq!(first_output(&client).await, ["k:left,null"]);
    write(&client, "other", ["k:right@100"]).await;
    assert_eq!(output(&client).await, ["k:left,null"]);
}

#[tokio::test]
async fn late_and_far_future_records_are_set_aside_and_counted() {
    let (_cluster, client) = with_topics(1, &[], 1).await;
    write(&client, "in", ["k:b@5000", "k:a@5", "k:z@9000000000000", "k:b@5500", "k:c@6000"]).await;
    submit(&client, spec("windows", "in", "out").on_error(ErrorPolicy::DeadLetter)).await;
    assert_eq!(output(&client).await, ["b:5000=2"]);
    assert_eq!(texts(&client, "late").await, ["a:a"]);
    assert_eq!(texts(&client, "job-dead-letters").await, ["k:z"]);
    let description = client.jobs().describe("job").await.unwrap();
    assert_eq!(
        tasks(&description).fold((0, 0), |sum, task| (sum.0 + task.late_records, sum.1 + task.bad_records)),
        (1, 1)
    );
}

#[tokio::test]
async fn windows_can_be_queried_by_key_and_time() {
    let (_cluster, client) = with_topics(1, &[], 1).await;
    write(&client, "in", ["k:a@100", "k:b@200", "k:a@1100", "k:a@1200", "k:ab@1300", "k:a@2100"]).await;
    submit(&client, spec("windows", "in", "out")).await;
    client.jobs().wait("job").await.unwrap();
    let table = client.table("job", "counts");
    let show = |row: &logmill_client::Row| {
        format!(
            "{}@{}={}",
            row.key.escape_ascii(),
            row.window_start(),
            i64::decode(row.value.as_deref()).unwrap()
        )
    };
    let rows = async |query| {
        table.scan(query).await.unwrap().snapshot().await.unwrap().iter().map(show).collect::<Vec<_>>()
    };
    assert_eq!(rows(Query::all().key("a")).await, ["a@0=1", "a@1000=2", "a@2000=1"]);
    assert_eq!(rows(Query::all().from_time(1000).before_time(2000)).await, ["a@1000=2", "ab@1000=1"]);
    assert_eq!(show(&table.lookup("a").await.unwrap().row.unwrap()), "a@2000=1");
}

#[tokio::test]
async fn a_job_follows_the_clocks_of_the_job_that_feeds_it() {
    let (_cluster, client) = with_topics(1, &[], 1).await;
    create(&client, "middle", 4).await;
    client.jobs().submit("feeder", spec("copy", "in", "middle")).await.unwrap();
    submit(&client, spec("windows", "middle", "out")).await;
    // One key reaches one partition of four. Only notes tell the others that time has moved.
    write(&client, "in", ["k:a@100", "k:a@200", "k:a@1500"]).await;
    assert_eq!(output(&client).await, ["a:0=2"]);
}

#[tokio::test]
async fn an_expired_row_stays_gone_after_a_restart() {
    let (mut cluster, client) = with_topics(1, &[], 1).await;
    submit(&client, spec("mirror", "in", "").param("ttl_ms", 300)).await;
    client.jobs().wait("job").await.unwrap();
    let mut changes = client.table("job", "rows").subscribe(Query::all()).await.unwrap();
    write(&client, "in", ["a:1"]).await;
    while changes.next().await.unwrap().unwrap().value.is_some() {}
    assert!(settled::<String>(&client, "job", "rows").await.is_empty());
    cluster.kill(1);
    cluster.restart(1);
    assert!(settled::<String>(&client, "job", "rows").await.is_empty());
}

#[tokio::test]
async fn records_that_wait_in_a_join_survive_the_loss_of_the_store() {
    let (mut cluster, client) = with_topics(1, &["--state-budget-bytes", "0"], 1).await;
    submit(&client, spec("pair", "in", "out")).await;
    write(&client, "in", (1..=5).map(|number| format!("k:l{number}@100"))).await;
    assert_eq!(output(&client).await, [""; 0]);
    let state = cluster.data_dir(1).join("state");
    eventually("the store is on disk", async || once(state.exists(), |exists| *exists)).await;
    cluster.kill(1);
    fs::remove_dir_all(state).unwrap();
    cluster.restart(1);
    write(&client, "other", ["k:r@200"]).await;
    assert_eq!(output(&client).await, ["k:l1,r", "k:l2,r", "k:l3,r", "k:l4,r", "k:l5,r"]);
    assert_says(
        &refusal(client.table("job", "pairs").lookup("k").await, ErrorCode::InvalidArgument),
        "buffer",
    );
}

/// The table loads first, and from then on a record finds every row that was acknowledged before it.
async fn finds_earlier_rows(client: &Client, spec: JobSpec) {
    write(client, "other", ["u1:Ann@200", "u2:Bob@200", "u2@201"]).await;
    write(client, "in", ["u1:click@100", "u2:click@100"]).await;
    submit(client, spec).await;
    let mut expected = vec!["u1:click,Ann".to_owned(), "u2:click,null".to_owned()];
    client.jobs().wait("job").await.unwrap();
    let producer = client.producer().build().await.unwrap();
    let names = producer.topic::<String, String>("other").await.unwrap();
    let clicks = producer.topic::<String, String>("in").await.unwrap();
    for user in (3..60).map(|number| format!("u{number}")) {
        names.send(&user, &user.to_uppercase()).await.unwrap().await.unwrap();
        clicks.send(&user, &"click".to_owned()).await.unwrap().await.unwrap();
        expected.push(format!("{user}:click,{}", user.to_uppercase()));
    }
    let mut found = output(client).await;
    found.sort();
    expected.sort();
    assert_eq!(found, expected);
}

#[tokio::test]
async fn a_stream_finds_the_table_rows_that_were_written_before_it() {
    let (_cluster, client) = with_topics(3, &[], 2).await;
    finds_earlier_rows(&client, spec("enrich", "in", "out")).await;
}

#[tokio::test]
async fn a_global_table_is_whole_on_nodes_without_a_replica_of_its_topic() {
    let (mut cluster, client) = with_topics(3, &["--state-budget-bytes", "4096"], 3).await;
    client.admin().delete_topic("other").await.unwrap();
    client.admin().create_topic(NewTopic::new("other").partitions(2).replicas(1)).await.unwrap();
    finds_earlier_rows(&client, spec("enrich", "in", "out").param("global", true)).await;

    cluster.kill_all();
    (1..=3).for_each(|node| cluster.restart(node));
    let names = client.table("job", "names");
    let mut rows = names.subscribe(Query::all().key("u1")).await.unwrap();
    assert_eq!(rows.snapshot().await.unwrap().len(), 1);
    write(&client, "other", ["u1:Anne"]).await;
    write(&client, "in", ["u1:return"]).await;
    assert_eq!(decode::<String>(&rows.next().await.unwrap().unwrap()).1, "Anne");
    assert_eq!(output(&client).await.pop().unwrap(), "u1:return,Anne");
    assert_eq!(scan::<String>(&names, Query::all()).await.len(), 58);
}

#[tokio::test]
async fn waiting_covers_the_replies_of_a_foreign_key_join() {
    let (_cluster, client) = with_topics(3, &[], 3).await;
    write(&client, "other", ["f1:r1", "f2:r2"]).await;
    submit(&client, spec("foreign", "in", "out")).await;
    let mut expected = Vec::new();
    for (key, row) in [("f1", "k:l,r1"), ("f2", "k:l,r2"), ("none", "k:l,null"), ("f1", "k:l,r1")] {
        write(&client, "in", [format!("k:{key}")]).await;
        expected.push(row);
        assert_eq!(output(&client).await, expected);
    }
    write(&client, "other", ["f1:r3"]).await;
    client.jobs().wait("job").await.unwrap();
    client.jobs().update("job", spec("foreign", "in", "out")).await.unwrap();
    assert_eq!(settled::<String>(&client, "job", "rows").await["k"], "l,r3");
}

#[tokio::test]
async fn a_job_that_starts_late_is_told_the_clocks_of_silent_feeders() {
    let (_cluster, client) = with_topics(1, &[], 1).await;
    for input in ["in", "other"] {
        client.jobs().submit(&format!("copy-{input}"), spec("copy", input, "middle")).await.unwrap();
    }
    client.jobs().submit("earlier", spec("windows", "middle", "elsewhere")).await.unwrap();
    write(&client, "other", ["k:z@9000"]).await;
    client.jobs().wait("earlier").await.unwrap();
    client.jobs().submit_from("job", spec("windows", "middle", "out"), JobStart::End).await.unwrap();
    write(&client, "in", ["k:a@100", "k:a@1500"]).await;
    assert_eq!(output(&client).await, ["a:0=1"]);
}
