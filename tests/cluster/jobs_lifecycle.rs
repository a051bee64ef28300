//! Submitting, pausing, updating, resetting and deleting jobs.

use logmill_client::{Client, ErrorCode, JobSpec, JobStart, JobState, ResetState, TopicChanges};
use logmill_tests::{Cluster, eventually, once};

use crate::jobs_support::*;

fn tally() -> JobSpec {
    spec("tally", "in", "out")
}

/// A cluster on which the job `tally` has counted `a` three times and `b` once.
async fn counting(nodes: u32) -> (Cluster, Client) {
    let cluster = Cluster::start(nodes).await;
    let client = cluster.client();
    create(&client, "in", 3).await;
    write(&client, "in", ["1:a@1000", "2:a@2000", "3:b@3000", "4:a@4000"]).await;
    client.jobs().submit("tally", tally()).await.unwrap();
    assert_eq!(table(&client).await, counts([("a", 3), ("b", 1)]));
    (cluster, client)
}

async fn table(client: &Client) -> Counts {
    settled(client, "tally", "counts").await
}

async fn topic_names(client: &Client) -> Vec<String> {
    let topics = client.admin().list_topics().await.unwrap();
    topics
        .into_iter()
        .map(|topic| topic.metadata.unwrap().name)
        .filter(|name| !name.starts_with("__"))
        .collect()
}

#[tokio::test]
async fn a_wrong_submission_is_refused_and_leaves_nothing_behind() {
    let (_cluster, client) = counting(1).await;
    let (jobs, before) = (client.jobs(), topic_names(&client).await);
    let changelog = jobs.describe("tally").await.unwrap().internal_topics.remove(0).name;
    let long_name = "j".repeat(129);
    for (name, spec, code, part) in [
        ("tally", tally(), ErrorCode::JobExists, "job update"),
        ("a/b", tally(), ErrorCode::InvalidName, "'/'"),
        (&long_name, tally(), ErrorCode::InvalidName, "at most 128"),
        ("new", spec("nope", "in", "o"), ErrorCode::InvalidArgument, "wordcount"),
        ("new", JobSpec::native("copy"), ErrorCode::InvalidArgument, "--param input"),
        ("new", spec("copy", "missing", "o"), ErrorCode::UnknownTopic, "missing"),
        ("new", spec("copy", "in", "no good"), ErrorCode::InvalidName, "no good"),
        ("new", spec("copy", "in", &changelog), ErrorCode::Refused, "internal"),
        ("new", spec("copy", &changelog, "o"), ErrorCode::Refused, "internal"),
        ("new", JobSpec::sql("SELECT 1"), ErrorCode::InvalidArgument, "a job needs FROM"),
    ] {
        assert_says(&refusal(jobs.submit(name, spec).await, code), part);
    }
    assert_eq!(topic_names(&client).await, before);
    assert_eq!(jobs.list().await.unwrap().len(), 1);
    refusal(jobs.wait("new").await, ErrorCode::UnknownJob);
    refusal(jobs.delete("new").await, ErrorCode::UnknownJob);
}

#[tokio::test]
async fn a_job_can_start_at_the_end_or_at_a_time() {
    let (_cluster, client) = counting(1).await;
    client.jobs().submit_from("end", spec("tally", "in", "o1"), JobStart::End).await.unwrap();
    client.jobs().submit_from("time", spec("tally", "in", "o2"), JobStart::Time(3000)).await.unwrap();
    write(&client, "in", ["5:c"]).await;
    assert_eq!(settled::<i64>(&client, "end", "counts").await, counts([("c", 1)]));
    assert_eq!(settled::<i64>(&client, "time", "counts").await, counts([("a", 1), ("b", 1), ("c", 1)]));
}

#[tokio::test]
async fn describe_shows_each_task_beside_its_input() {
    let (_cluster, client) = counting(3).await;
    let description = client.jobs().describe("tally").await.unwrap();
    let kinds: Vec<_> = description.internal_topics.iter().map(|topic| topic.kind.as_str()).collect();
    assert_eq!(kinds, ["changelog", "changelog", "repartition"]);
    assert!(tasks(&description).all(|task| task.state == "running" && task.node.is_some() && task.lag == 0));
    for stage in &description.stages {
        assert_eq!(stage.tasks.iter().map(|task| task.processed_records).sum::<u64>(), 4);
    }
    assert!(tasks(&description).any(|task| task.state_bytes > 0));
    assert_eq!(tasks(&description).filter_map(|task| task.clock).max(), Some(4000));

    let nodes = async |topic: &str| {
        let partitions = client.admin().describe_topic(topic).await.unwrap().metadata.unwrap().partitions;
        partitions.into_iter().map(|partition| partition.replicas).collect::<Vec<_>>()
    };
    for topic in &description.internal_topics {
        assert_eq!(nodes(&topic.name).await, nodes("in").await);
    }
}

#[tokio::test]
async fn a_paused_job_reads_nothing_even_after_a_restart() {
    let (mut cluster, client) = counting(1).await;
    assert_eq!(client.jobs().pause("tally").await.unwrap().state(), JobState::Paused);
    write(&client, "in", ["5:a", "6:c"]).await;
    cluster.kill(1);
    cluster.restart(1);
    cluster.wait_healthy().await;
    assert_says(&refusal(client.jobs().wait("tally").await, ErrorCode::Refused), "job resume tally");
    assert_eq!(client.table("tally", "counts").get(&"a".to_owned()).await.unwrap(), Some(3i64));
    let description = client.jobs().describe("tally").await.unwrap();
    assert!(tasks(&description).all(|task| task.state == "stopped"));
    assert_eq!(tasks(&description).map(|task| task.lag).sum::<u64>(), 2);

    assert_eq!(client.jobs().resume("tally").await.unwrap().state(), JobState::Running);
    assert_eq!(table(&client).await, counts([("a", 4), ("b", 1), ("c", 1)]));
}

#[tokio::test]
async fn an_update_keeps_state_and_positions() {
    let (_cluster, client) = counting(3).await;
    let changes = client.jobs().update("tally", tally().param("without", "b")).await.unwrap();
    assert_eq!(
        (changes.kept_stores, changes.new_stores.len(), changes.dropped_stores.len()),
        (vec!["counts".into()], 0, 0)
    );
    write(&client, "in", ["5:a", "6:b"]).await;
    let expected = counts([("a", 4), ("b", 1)]);
    assert_eq!(table(&client).await, expected);
    assert_rises_to(&client, "out", &expected).await;
    assert_eq!(summary(&client, "tally").await.revision, 2);
}

#[tokio::test]
async fn an_update_adds_and_drops_stores_and_a_dry_run_only_says_so() {
    let (_cluster, client) = counting(1).await;
    let renamed = || tally().param("stores", "fresh");
    let planned = client.jobs().check_update("tally", renamed()).await.unwrap();
    assert_eq!(
        (&planned.new_stores[..], &planned.dropped_stores[..]),
        (&["fresh".to_owned()][..], &["counts".to_owned()][..])
    );
    assert_eq!(summary(&client, "tally").await.revision, 1);

    client.jobs().update("tally", tally().param("stores", "counts,other")).await.unwrap();
    write(&client, "in", ["5:a"]).await;
    assert_eq!(settled::<i64>(&client, "tally", "other").await, counts([("a", 1)]));
    client.jobs().update("tally", tally().param("stores", "other")).await.unwrap();
    assert_says(
        &refusal(client.table("tally", "counts").lookup("a").await, ErrorCode::UnknownStore),
        "it has other",
    );

    // The dropped store's rows leave the changelog, and a store that takes its name starts empty.
    client.jobs().wait("tally").await.unwrap();
    let changelog = client.jobs().describe("tally").await.unwrap().internal_topics.remove(1).name;
    let deletions = logmill_tests::read_topic(&client, &changelog)
        .await
        .into_iter()
        .filter(|change| change.value.is_none());
    assert_eq!(deletions.count(), 2);
    client.jobs().update("tally", tally().param("stores", "counts,other")).await.unwrap();
    write(&client, "in", ["6:a"]).await;
    assert_eq!(table(&client).await, counts([("a", 1)]));
    assert_eq!(settled::<i64>(&client, "tally", "other").await, counts([("a", 2)]));
}

#[tokio::test]
async fn an_update_that_would_misplace_state_is_refused() {
    let (_cluster, client) = counting(1).await;
    create(&client, "wider", 5).await;
    let refused = client.jobs().update("tally", spec("tally", "wider", "out")).await;
    assert_says(&refusal(refused, ErrorCode::Refused), "partition count");
    write(&client, "in", ["5:a"]).await;
    assert_eq!(table(&client).await, counts([("a", 4), ("b", 1)]));
}

#[tokio::test]
async fn an_update_first_finishes_the_records_between_stages() {
    let (_cluster, client) = counting(1).await;
    client.jobs().update("tally", tally().param("pause_ms", 2)).await.unwrap();
    write(&client, "in", (0..500).map(|key| format!("{key}:a"))).await;
    let first_stage_lag = async || {
        let description = client.jobs().describe("tally").await.unwrap();
        once(description.stages[0].tasks.iter().map(|task| task.lag).sum::<u64>(), |lag| *lag == 0)
    };
    eventually("the input is in the repartition topic", first_stage_lag).await;
    // This code has no second stage, so whatever was left for that would be lost.
    client.jobs().update("tally", spec("copy", "in", "copies")).await.unwrap();
    assert_rises_to(&client, "out", &counts([("a", 503), ("b", 1)])).await;
    write(&client, "in", ["x:y"]).await;
    client.jobs().wait("tally").await.unwrap();
    assert_eq!(texts(&client, "copies").await, ["x:y"]);
    assert_eq!(topic_names(&client).await.iter().filter(|name| name.starts_with("tally-")).count(), 1);
}

#[tokio::test]
async fn a_reset_reads_again_with_or_without_its_state() {
    let (_cluster, client) = counting(3).await;
    client.jobs().reset("tally", JobStart::Time(3000), ResetState::Keep).await.unwrap();
    assert_eq!(table(&client).await, counts([("a", 4), ("b", 2)]));
    client.jobs().reset("tally", JobStart::Time(4000), ResetState::Clear).await.unwrap();
    assert_eq!(table(&client).await, counts([("a", 1)]));
    assert_eq!(numbers(&client, "out").await["a"].last(), Some(&1));

    client.jobs().pause("tally").await.unwrap();
    let reset = client.jobs().reset("tally", JobStart::Beginning, ResetState::Clear).await.unwrap();
    assert_eq!(reset.state(), JobState::Paused);
    client.jobs().resume("tally").await.unwrap();
    assert_eq!(table(&client).await, counts([("a", 3), ("b", 1)]));
}

#[tokio::test]
async fn deleting_a_job_removes_its_topics_and_stores_and_frees_its_name() {
    let cluster = Cluster::start_with(1, &["--state-budget-bytes", "4096"]).await;
    let client = cluster.client();
    create(&client, "in", 2).await;
    write(&client, "in", (0..500).map(|key| format!("{key}:v{key}"))).await;
    client.jobs().submit("tally", tally()).await.unwrap();
    let expected = table(&client).await;
    // fjall keeps one keyspace for itself.
    let keyspaces = || cluster.data_dir(1).join("state/keyspaces").read_dir().map_or(0, Iterator::count);
    eventually("both stores are on disk", async || once(keyspaces(), |count| *count == 3)).await;
    assert_says(&refusal(client.admin().delete_topic("in").await, ErrorCode::Refused), "tally");
    refusal(client.admin().alter_topic("in", TopicChanges::new().partitions(3)).await, ErrorCode::Refused);

    client.jobs().delete("tally").await.unwrap();
    assert_eq!(topic_names(&client).await, ["in", "out"]);
    eventually("the stores are deleted", async || once(keyspaces(), |count| *count == 1)).await;
    refusal(client.table("tally", "counts").lookup("v1").await, ErrorCode::UnknownJob);
    client.jobs().submit("tally", tally()).await.unwrap();
    assert_eq!(table(&client).await, expected);
    assert!(numbers(&client, "out").await.values().all(|outputs| outputs == &[1, 1]));
}

#[tokio::test]
async fn waiting_for_a_job_covers_the_jobs_that_feed_it() {
    let cluster = Cluster::start(1).await;
    let client = cluster.client();
    create(&client, "in", 2).await;
    client.jobs().submit("first", spec("copy", "in", "middle")).await.unwrap();
    client.jobs().submit("second", spec("copy", "middle", "last")).await.unwrap();
    client.jobs().submit("tally", spec("tally", "last", "out")).await.unwrap();
    for round in 1..=5 {
        write(&client, "in", (0..100).map(|key| format!("{key}:a"))).await;
        assert_eq!(table(&client).await, counts([("a", 100 * round)]));
    }
    client.jobs().pause("first").await.unwrap();
    assert_says(
        &refusal(client.jobs().wait("tally").await, ErrorCode::Refused),
        "job first, which feeds job tally",
    );
}

#[tokio::test]
async fn waiting_ends_although_input_keeps_coming() {
    let cluster = Cluster::start(1).await;
    let client = cluster.client();
    create(&client, "in", 2).await;
    let ledger = logmill_tests::Ledger::start(&client, "in").await;
    client.jobs().submit("tally", tally()).await.unwrap();
    for _ in 0..3 {
        ledger.wait_for_progress().await;
        let present: i64 =
            client.admin().topic_offsets("in").await.unwrap().iter().map(|offsets| offsets.end).sum();
        assert!(table(&client).await.len() as i64 >= present);
    }
    ledger.finish().await;
}

#[tokio::test]
async fn a_consumed_repartition_topic_is_trimmed() {
    let (_cluster, client) = counting(1).await;
    write(&client, "in", (0..300).map(|key| format!("{key}:v{key}"))).await;
    client.jobs().wait("tally").await.unwrap();
    let repartition = client.jobs().describe("tally").await.unwrap().internal_topics.pop().unwrap().name;
    let offsets = async || client.admin().topic_offsets(&repartition).await.unwrap();
    let is_trimmed =
        async || once(offsets().await, |all| all.iter().all(|one| one.start > 0 && one.end - one.start <= 1));
    eventually("only the last record is left", is_trimmed).await;
}

#[tokio::test]
async fn each_record_can_choose_its_topic() {
    let cluster = Cluster::start(1).await;
    let client = cluster.client();
    create(&client, "in", 1).await;
    write(&client, "in", ["red:1", "green:2", "red:3"]).await;
    client.jobs().submit("route", spec("route", "in", "")).await.unwrap();
    client.jobs().wait("route").await.unwrap();
    assert_eq!(texts(&client, "red").await, ["red:1", "red:3"]);
    assert_eq!(texts(&client, "green").await, ["green:2"]);
}
