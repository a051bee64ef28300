//! Going on after a majority is lost.

use std::fs;

use logmill_client::{Client, ErrorCode, JobStart, NewTopic, NewUser, RawRecord, ResetState};
use logmill_tests::{Cluster, Ledger, assert_same, eventually, once, read_topic};
use serde_json::{Value, json};

use crate::{
    cli_support::{Ended, Run, at},
    jobs_support::*,
};

fn recover(cluster: &Cluster, flags: &str) -> Ended {
    at(cluster, &format!("cluster recover {flags}")).run()
}

/// Confirms plans until none is left, and gives them.
fn recover_fully(cluster: &Cluster, flags: &str) -> Vec<Value> {
    let printed = |flags: &str| {
        let ended = recover(cluster, &format!("--json {flags}"));
        serde_json::from_slice::<Value>(&ended.stdout).unwrap_or_else(|_| panic!("{}", ended.stderr))
    };
    let step = || {
        let done = printed(&format!("{flags} --confirm {}", printed(flags)["confirmation"].as_str()?));
        assert_eq!(done["done"], true);
        Some(done)
    };
    let plans: Vec<_> = std::iter::from_fn(step).take(3).collect();
    assert!((1..=2).contains(&plans.len()), "{plans:?}");
    plans
}

fn named<'a>(plans: &'a [Value], list: &'a str) -> impl Iterator<Item = &'a Value> {
    plans.iter().flat_map(move |plan| plan[list].as_array().unwrap())
}

async fn assert_copied(client: &Client) {
    client.jobs().wait("copy").await.unwrap();
    assert_same(&read_topic(client, "out").await, &read_topic(client, "in").await);
}

#[tokio::test]
async fn one_node_of_three_goes_on_and_the_lost_ones_cannot_come_back() {
    let mut cluster = Cluster::start(3).await;
    let client = cluster.client();
    create(&client, "lines", 2).await;
    client.jobs().submit("words", spec("wordcount", "lines", "word-counts")).await.unwrap();
    recover(&cluster, "--lost 2").fails(1, &["node 2 is running"]);
    assert_says(&recover(&cluster, "").ok(), "Nothing has lost its majority");

    // From here on node 1 has all that is acknowledged.
    cluster.stop(2).await;
    write(&client, "lines", ["1:a b", "2:b c", "3:c c"]).await;
    client.jobs().wait("words").await.unwrap();
    let producer =
        client.producer().transactional_id("open").transaction_timeout(std::time::Duration::from_secs(900));
    let producer = producer.build().await.unwrap();
    let mut consumer = client.consumer().group("readers").manual_commits().build_raw();
    consumer.assign_topic("lines").await.unwrap();
    consumer.next_batch().await.unwrap();
    producer.begin().unwrap();
    let lines = producer.raw_topic("lines").await.unwrap();
    lines.send_raw(RawRecord::new(Some(b"1"), Some(b"never"))).await.unwrap().await.unwrap();
    producer.send_offsets(&consumer.checkpoint().unwrap()).await.unwrap();
    cluster.kill_all();
    cluster.restart(1);

    recover(&cluster, "--lost 2").fails(1, &["node 3 is down", "--lost"]);
    recover(&cluster, "--lost 2,3,9").fails(1, &["no node 9"]);
    let plan = recover(&cluster, "--lost 2,3");
    assert_says(&String::from_utf8_lossy(&plan.stdout), "may be lost");
    plan.fails(1, &["nothing was changed", "--lost 2,3 --confirm "]);
    recover(&cluster, "--lost 2,3 --confirm 00000000").fails(1, &["not for the present plan"]);
    let plans = recover_fully(&cluster, "--lost 2,3");
    assert_eq!([&plans[0]["controller"], &plans.last().unwrap()["forgets_transactions"]], [true, true]);
    assert_eq!(named(&plans, "broken_jobs").count(), 0);
    assert!(named(&plans, "partitions").all(|partition| partition["source_node"] == 1));

    let client = cluster.client_at(1);
    write(&client, "lines", ["1:a d"]).await;
    let expected = counts([("a", 2), ("b", 2), ("c", 3), ("d", 1)]);
    assert_eq!(settled::<i64>(&client, "words", "counts").await, expected);
    // The transaction's offsets are dropped too, or this member would wait for them.
    let read = at(&cluster, "consume lines --group readers --to-end").run().ok();
    assert_eq!(read.lines().count(), 4);

    // Together they are a majority of the old cluster. The second time there is nobody to tell them.
    for survivor_runs in [true, false] {
        if !survivor_runs {
            cluster.stop(1).await;
        }
        [2, 3].into_iter().for_each(|node| cluster.restart(node));
        for node in [2, 3] {
            assert!(!cluster.wait_for_exit(node).await.success());
            assert_says(cluster.log(node).lines().last().unwrap(), "was removed from the cluster");
        }
    }
    [2, 3].into_iter().for_each(|node| fs::remove_dir_all(cluster.data_dir(node)).unwrap());
    (1..=3).for_each(|node| cluster.restart(node));
    eventually("every partition has three replicas again", async || {
        once(cluster.wait_healthy().await, |status| {
            status.nodes.iter().all(|node| node.replicas == status.partitions)
        })
    })
    .await;
    cluster.kill(1);
    assert_eq!(settled::<i64>(&cluster.client(), "words", "counts").await, expected);
    assert_rises_to(&cluster.client(), "word-counts", &expected).await;
}

#[tokio::test]
async fn a_job_whose_output_is_lost_fails_until_it_is_reset() {
    let mut cluster = Cluster::start(3).await;
    let client = cluster.client();
    create(&client, "in", 1).await;
    client.admin().create_topic(NewTopic::new("out").partitions(1).replicas(1)).await.unwrap();
    client.jobs().submit("copy", spec("copy", "in", "out")).await.unwrap();
    client.jobs().submit("bystander", spec("copy", "in", "other")).await.unwrap();
    // The second commit says that the first one's output is delivered.
    for record in ["a:1", "b:2"] {
        write(&client, "in", [record]).await;
        assert_copied(&client).await;
    }
    cluster.wait_healthy().await;
    let lost = cluster.leader_of("out", 0).await;
    cluster.kill(lost);
    // This one's output can never be delivered, since those before it will be missing.
    write(&client, "in", ["c:3"]).await;
    let read = async || {
        tasks(&client.jobs().describe("copy").await.ok()?).next()?.inputs.first().map(|input| input.offset)
    };
    eventually("it is committed", async || once(read().await, |offset| *offset == Some(3))).await;

    let plans = recover_fully(&cluster, &format!("--lost {lost}"));
    assert_eq!(plans[0]["controller"], false);
    assert_eq!(
        plans[0]["partitions"],
        json!([{ "topic": "out", "partition": 0, "source_node": null, "end_offset": 0 }])
    );
    assert_eq!(named(&plans, "broken_jobs").map(|job| &job["name"]).collect::<Vec<_>>(), ["copy"]);
    let jobs = client.jobs();
    assert_says(&jobs.wait("copy").await.unwrap_err().to_string(), "topic out has lost outputs");
    assert_says(&refusal(jobs.resume("copy").await, ErrorCode::Refused), "--clear-state");
    refusal(jobs.reset("copy", JobStart::Beginning, ResetState::Keep).await, ErrorCode::Refused);

    jobs.reset("copy", JobStart::Beginning, ResetState::Clear).await.unwrap();
    write(&client, "in", ["d:4"]).await;
    assert_copied(&client).await;
    jobs.wait("bystander").await.unwrap();
    assert_eq!(texts(&client, "other").await, ["a:1", "b:2", "c:3", "d:4"]);
    assert_eq!(cluster.wait_healthy().await.nodes.len(), 2);
}

#[tokio::test]
async fn damaged_copies_are_given_up_without_losing_a_node_and_their_files_are_kept() {
    let mut cluster = Cluster::start(3).await;
    let client = cluster.client();
    create(&client, "in", 1).await;
    client.jobs().submit("copy", spec("copy", "in", "out")).await.unwrap();
    cluster.stop(3).await;
    write(&client, "in", ["a:1", "b:2"]).await;
    assert_copied(&client).await;
    let topic = client.admin().describe_topic("in").await.unwrap().metadata.unwrap().id;
    cluster.kill_all();
    // Node 3 lacks the records that the job has read.
    for node in [1, 2] {
        let dirs = fs::read_dir(cluster.data_dir(node).join("partitions")).unwrap().flatten();
        for dir in dirs.filter(|dir| dir.file_name().to_string_lossy().starts_with(&format!("{topic}-0-"))) {
            fs::write(dir.path().join("manifest"), "noise").unwrap();
        }
    }
    (1..=3).for_each(|node| cluster.restart(node));
    for node in [1, 2] {
        cluster.wait_for_log(node, "partition 0 of topic in stopped").await;
    }

    let plans = recover_fully(&cluster, "");
    assert_eq!(
        plans[0]["partitions"],
        json!([{ "topic": "in", "partition": 0, "source_node": 3, "end_offset": 0 }])
    );
    assert_says(
        &client.jobs().wait("copy").await.unwrap_err().to_string(),
        "up to offset 2, and that now ends at 0",
    );
    write(&client, "in", ["c:3"]).await;
    assert_eq!(texts(&client, "in").await, ["c:3"]);
    cluster.wait_healthy().await;
    let mut kept = fs::read_dir(cluster.data_dir(1)).unwrap().flatten().map(|entry| entry.path());
    let aside = kept.find(|path| path.to_string_lossy().contains("set-aside-")).unwrap();
    let log = fs::read_dir(aside).unwrap().next().unwrap().unwrap().path();
    let dumped = crate::cli_support::logmill("log dump").arg(log).run();
    assert_says(&String::from_utf8_lossy(&dumped.stdout), r#""key":"b","value":"2""#);
}

#[tokio::test]
async fn a_node_that_missed_the_first_user_lets_nobody_recover_without_a_login() {
    let mut cluster = Cluster::start(4).await;
    cluster.stop(1).await;
    cluster.admin().create_user(NewUser::new("root", "a long password").admin()).await.unwrap();
    [3, 4].into_iter().for_each(|node| cluster.kill(node));
    // Or as the leader it might yet pass the user on.
    cluster.stop(2).await;
    [1, 2].into_iter().for_each(|node| cluster.restart(node));
    let stale = cluster.client_at(1).admin();
    let answer = async || {
        once(stale.plan_recovery(&[3, 4]).await, |answer| {
            !answer.as_ref().is_err_and(|error| error.to_string().contains("is down"))
        })
    };
    let answer = eventually("the two have met", answer).await;
    assert_says(&refusal(answer, ErrorCode::Unauthenticated), "ask node 2, and log in");
}

#[tokio::test(flavor = "multi_thread")]
async fn two_nodes_of_five_go_on_after_a_loss_under_load_and_the_job_is_exact_or_failed() {
    let mut cluster = Cluster::start(5).await;
    let client = cluster.client();
    client.admin().create_topic(NewTopic::new("in").partitions(3).replicas(5)).await.unwrap();
    client.jobs().submit("copy", spec("copy", "in", "out")).await.unwrap();
    let ledger = Ledger::start(&client, "in").await;
    ledger.wait_for_progress().await;
    // Node 4 falls behind, in the controller too, and is the one that is asked.
    cluster.kill(4);
    create(&client, "late", 1).await;
    ledger.wait_for_progress().await;
    let written = ledger.finish().await;
    [1, 2, 3].into_iter().for_each(|node| cluster.kill(node));
    cluster.restart(4);
    let admin = cluster.client_at(4).admin();
    let plan = eventually("the two have met", async || admin.plan_recovery(&[1, 2, 3]).await).await;
    assert!(admin.recover(&[1, 2, 3], &plan.confirmation).await.unwrap().done);
    let mut broken = !plan.broken_jobs.is_empty();
    if !admin.plan_recovery(&[1, 2, 3]).await.unwrap().confirmation.is_empty() {
        broken |= named(&recover_fully(&cluster, "--lost 1,2,3"), "broken_jobs").count() > 0;
    }

    let client = cluster.client_at(5);
    assert_eq!(cluster.wait_healthy().await.nodes.len(), 2);
    let kept = read_topic(&client, "in").await;
    assert!(!kept.is_empty() && kept.iter().all(|record| written.binary_search(record).is_ok()));
    write(&client, "in", (0..50).map(|key| format!("k{key}:0"))).await;
    match broken {
        true => {
            assert_says(&client.jobs().wait("copy").await.unwrap_err().to_string(), "cannot go on exactly")
        }
        false => assert_copied(&client).await,
    }
}
