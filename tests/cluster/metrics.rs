//! What nodes tell monitoring: the figures, the probes and the log. Prometheus itself is in the interop suite.

mod pages;
mod scrape;

use logmill_client::{Client, ErrorPolicy, NewTopic, Offsets, TopicPartition};
use logmill_tests::{Cluster, eventually, once};
use serde_json::Value;

use self::scrape::{Scrape, await_sums, get};
use crate::{jobs_support::*, kafka_client as kafka};

async fn commit(client: &Client, group: &str, topic: &str, offsets: &[i64]) {
    let places = (0..).map(|partition| TopicPartition::new(topic, partition));
    let offsets: Offsets = places.zip(offsets.iter().copied()).collect();
    client.admin().set_group_offsets(group, &offsets).await.unwrap();
}

fn keyed(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|number| format!("key{number}:1"))
}

#[tokio::test]
async fn traffic_is_counted_by_topic_without_repeats_and_refusals_by_cause() {
    let cluster = Cluster::start(1).await;
    let client = cluster.client();
    let topic = NewTopic::new("t").partitions(1).config("max.message.bytes", 200);
    client.admin().create_topic(topic).await.unwrap();
    create(&client, "idle", 2).await;
    let mut node = kafka::Connection::open(&cluster.kafka_address(1).to_string()).await.unwrap();
    let first = kafka::stamped(7, 0, 0, false, &["k:a", "k:b", "k:c"]);
    let second = kafka::stamped(7, 0, 3, false, &["k:d", "k:e"]);
    cluster.leader_of("t", 0).await;
    for (batch, offset) in [(&first, 0), (&first, 0), (&second, 3), (&first, 0)] {
        assert_eq!(node.produce("t", batch).await, Ok(offset));
    }
    node.produce("t", &kafka::batch(&[&format!("k:{}", "x".repeat(300))])).await.unwrap_err();
    node.produce("t", &kafka::stamped(7, 0, 9, false, &["k:gap"])).await.unwrap_err();
    assert_eq!(kafka::visible(&node.fetch("t", 0, 0).await).len(), 5);
    assert_eq!(kafka::visible(&node.fetch("t", 3, 0).await).len(), 2);

    let seen = Scrape::of(&cluster, &[1]);
    let (first, second) = (first.bytes().len() as f64, second.bytes().len() as f64);
    for (series, expected) in [
        ("logmill_topic_written_records_total topic=t kind=user", 5.0),
        ("logmill_topic_written_bytes_total topic=t", first + second),
        ("logmill_topic_fetched_records_total topic=t", 7.0),
        ("logmill_topic_fetched_bytes_total topic=t", first + 2.0 * second),
        ("logmill_topic_written_records_total topic=idle", 0.0),
        ("logmill_produce_errors_total code=record_too_large", 1.0),
        ("logmill_produce_errors_total code=out_of_order_sequence", 1.0),
        ("logmill_write_duration_seconds_count kind=produce", 4.0),
        ("logmill_write_duration_seconds_bucket kind=produce le=+Inf", 4.0),
        ("logmill_write_duration_seconds_count kind=commit", 0.0),
        ("logmill_read_duration_seconds_count", 2.0),
        ("logmill_unacknowledged_bytes", 0.0),
        ("logmill_disk_full", 0.0),
    ] {
        assert_eq!(seen.sum(series), Some(expected), "{series}");
    }
    for (series, least) in [
        ("logmill_topic_log_bytes topic=t", first + second),
        ("logmill_sync_duration_seconds_count", 2.0),
        ("logmill_sync_duration_seconds_sum", f64::MIN_POSITIVE),
        ("logmill_write_duration_seconds_sum kind=produce", f64::MIN_POSITIVE),
        ("logmill_disk_available_bytes", 1e6),
    ] {
        assert!(seen.sum(series) >= Some(least), "{series} is {:?}", seen.sum(series));
    }
    if cfg!(target_os = "linux") {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        let age = now - seen.sum("process_start_time_seconds").unwrap();
        assert!((-2.0..3600.0).contains(&age), "it started {age} s ago");
        assert!(seen.sum("process_resident_memory_bytes") > seen.sum("logmill_anonymous_memory_bytes"));
    }

    client.admin().delete_topic("t").await.unwrap();
    await_sums(&cluster, &[1], &[("logmill_topic_log_bytes topic=t", None), ("logmill_replicas", Some(2.0))])
        .await;
    create(&client, "t", 1).await;
    await_sums(&cluster, &[1], &[("logmill_topic_written_records_total topic=t", Some(0.0))]).await;
}

#[tokio::test]
async fn each_figure_of_the_cluster_is_counted_once_also_with_a_node_gone() {
    let mut cluster = Cluster::start(3).await;
    let client = cluster.client();
    create(&client, "in", 6).await;
    client.jobs().submit("sums", spec("sum-by-key", "in", "out")).await.unwrap();
    write(&client, "in", keyed(100)).await;
    client.jobs().wait("sums").await.unwrap();
    client.jobs().pause("sums").await.unwrap();
    write(&client, "in", keyed(50)).await;
    commit(&client, "readers", "in", &[1, 2, 3, 0, 0, 0]).await;
    let partitions = f64::from(cluster.wait_healthy().await.partitions);

    let steady = [
        ("logmill_controller_leader", Some(1.0)),
        ("logmill_cluster_nodes", Some(3.0)),
        ("logmill_cluster_partitions", Some(partitions)),
        ("logmill_cluster_leaderless_partitions", Some(0.0)),
        ("logmill_leaders", Some(partitions)),
        ("logmill_job_state job_name=sums", Some(1.0)),
        ("logmill_job_state job_name=sums state=paused", Some(1.0)),
        ("logmill_task_running job_name=sums", Some(0.0)),
        ("logmill_task_processed_records_total job_name=sums stage=0", Some(100.0)),
        ("logmill_task_lag_records job_name=sums", Some(50.0)),
        ("logmill_group_lag_records group=readers topic=in", Some(144.0)),
        ("logmill_scrape_unanswered_partitions", Some(0.0)),
    ];
    let whole = [
        ("logmill_node_ready", Some(3.0)),
        ("logmill_peer_up", Some(6.0)),
        ("logmill_cluster_nodes_down", Some(0.0)),
        ("logmill_replicas", Some(3.0 * partitions)),
        ("logmill_offline_replicas", Some(0.0)),
        ("logmill_topic_under_replicated_partitions", Some(0.0)),
    ];
    let before = await_sums(&cluster, &[1, 2, 3], &[&steady[..], &whole].concat()).await;
    // A leader that is deposed in mid-write cannot know whether to count it.
    let written = before.sum("logmill_topic_written_records_total topic=in").unwrap();
    let in_doubt = before.sum("logmill_produce_errors_total code=outcome_unknown").is_some();
    assert!(written == 150.0 || in_doubt && written < 150.0, "{written}");

    let controller = eventually("the controller has a leader", async || {
        client.admin().cluster_status().await.unwrap().controller.ok_or("it has none")
    })
    .await;
    let others: Vec<_> = (1..=3).filter(|id| *id != controller).collect();
    let won_before = Scrape::of(&cluster, &others).sum("logmill_elections_won_total").unwrap();
    cluster.kill(controller);
    let degraded = [
        ("logmill_peer_up", Some(2.0)),
        ("logmill_cluster_nodes_down", Some(1.0)),
        ("logmill_topic_under_replicated_partitions topic=in", Some(6.0)),
        ("logmill_topic_under_replicated_partitions", Some(partitions)),
    ];
    let after = await_sums(&cluster, &others, &[&steady[..], &degraded].concat()).await;
    assert!(after.sum("logmill_elections_won_total").unwrap() > won_before);

    cluster.restart(controller);
    client.jobs().resume("sums").await.unwrap();
    let caught_up = [
        ("logmill_task_lag_records job_name=sums", Some(0.0)),
        ("logmill_task_processed_records_total job_name=sums stage=0", Some(150.0)),
        ("logmill_task_running job_name=sums stage=0", Some(6.0)),
        ("logmill_task_outbox_bytes job_name=sums", Some(0.0)),
    ];
    cluster.wait_healthy().await;
    await_sums(&cluster, &[1, 2, 3], &[&caught_up[..], &whole].concat()).await;
}

#[tokio::test]
async fn a_hung_node_costs_a_scrape_only_the_lags_that_need_it() {
    let cluster = Cluster::start(3).await;
    let client = cluster.client();
    client.admin().create_topic(NewTopic::new("lone").partitions(1).replicas(1)).await.unwrap();
    create(&client, "safe", 1).await;
    for topic in ["lone", "safe"] {
        write(&client, topic, keyed(10)).await;
        for group in 0..8 {
            commit(&client, &format!("g{group}"), topic, &[3]).await;
        }
    }
    let lag = |topic| format!("logmill_group_lag_records topic={topic}");
    let (lone, safe) = (lag("lone"), lag("safe"));
    await_sums(&cluster, &[1, 2, 3], &[(&lone, Some(56.0)), (&safe, Some(56.0))]).await;

    let holder = cluster.leader_of("lone", 0).await;
    let others: Vec<_> = (1..=3).filter(|id| *id != holder).collect();
    cluster.pause(holder);
    // The others still take it for alive, and ask it.
    assert_eq!(Scrape::of(&cluster, &others).sum(&lone), None);
    let expected =
        [(&*lone, None), (&safe, Some(56.0)), ("logmill_cluster_leaderless_partitions", Some(1.0))];
    let seen = await_sums(&cluster, &others, &expected).await;
    assert!(seen.sum("logmill_scrape_unanswered_partitions") >= Some(1.0));
    cluster.resume(holder);
    await_sums(&cluster, &[1, 2, 3], &[(&lone, Some(56.0))]).await;
}

#[tokio::test]
async fn a_job_reports_its_clock_state_and_rejects_until_it_is_deleted() {
    let cluster = Cluster::start(1).await;
    let client = cluster.client();
    create(&client, "in", 1).await;
    write(&client, "in", ["k:b@5000", "k:a@5", "k:z@9000000000000", "k:b@5500", "k:c@6250"]).await;
    let windows = spec("windows", "in", "out").on_error(ErrorPolicy::Skip);
    client.jobs().submit("windows", windows).await.unwrap();
    client.jobs().submit("strict", spec("sum-by-key", "in", "sums")).await.unwrap();
    let expected = [
        ("logmill_task_late_records_total job_name=windows", Some(1.0)),
        ("logmill_task_bad_records_total job_name=windows", Some(1.0)),
        ("logmill_task_clock_timestamp_seconds job_name=windows stage=0", Some(6.25)),
        ("logmill_task_lag_records job_name=windows", Some(0.0)),
        ("logmill_topic_written_records_total topic=out", Some(1.0)),
        ("logmill_job_state job_name=windows state=running", Some(1.0)),
        ("logmill_job_state job_name=strict state=failed", Some(1.0)),
        ("logmill_task_lag_records job_name=strict", Some(5.0)),
    ];
    await_sums(&cluster, &[1], &expected).await;
    eventually("the windows' state is reported", async || {
        let seen = Scrape::of(&cluster, &[1]);
        let sizes = (seen.sum("logmill_task_state_bytes job_name=windows"), seen.sum("logmill_state_bytes"));
        once(sizes, |(job, node)| *job > Some(0.0) && node >= job)
    })
    .await;
    let seen = Scrape::of(&cluster, &[1]);
    for kind in ["commit", "delivery"] {
        assert!(seen.sum(&format!("logmill_write_duration_seconds_count kind={kind}")) > Some(0.0), "{kind}");
    }

    client.jobs().delete("windows").await.unwrap();
    eventually("the job's series are gone", async || {
        once(get(&cluster, 1, "/metrics").1, |text| !text.contains("windows") && text.contains("strict"))
    })
    .await;
}

#[tokio::test]
async fn a_group_may_have_any_name_and_offset_and_the_series_stay_bounded() {
    let cluster = Cluster::start(1).await;
    let client = cluster.client();
    create(&client, "t", 1).await;
    write(&client, "t", keyed(10)).await;
    let odd = [("a\"} 1\nforged{x=\"\\", 1), ("a\0", 2), ("a\u{fffd}00", 3), ("ahead", i64::MAX)];
    for (group, offset) in odd {
        commit(&client, group, "t", &[offset]).await;
    }
    let mut member = client.consumer().group("z-live").build_raw();
    member.subscribe(["t"]).await.unwrap();
    member.next_batch().await.unwrap();
    let seen = await_sums(&cluster, &[1], &[("logmill_group_members group=z-live", Some(1.0))]).await;
    let lags = seen.by_label("logmill_group_lag_records", "group");
    let shown = ["a\"} 1\nforged{x=\"\\", "a\u{fffd}00", "a\u{fffd}\u{fffd}00", "ahead"];
    assert_eq!(shown.map(|name| lags.get(name).copied()), [9.0, 8.0, 7.0, 0.0].map(Some));

    for hundred in 0..10 {
        let names: Vec<_> = (0..100).map(|number| format!("g{hundred}-{number}")).collect();
        futures_util::future::join_all(names.iter().map(|name| commit(&client, name, "t", &[0]))).await;
    }
    let bounded = [("logmill_scrape_omitted_groups", Some(5.0)), ("logmill_group_members", Some(1.0))];
    let seen = await_sums(&cluster, &[1], &bounded).await;
    assert_eq!(seen.by_label("logmill_group_members", "group").len(), 1000);

    client.admin().delete_topic("t").await.unwrap();
    await_sums(&cluster, &[1], &[("logmill_group_lag_records", None)]).await;
}

#[tokio::test]
async fn a_full_disk_shows_with_the_writes_that_it_refused() {
    let cluster = Cluster::start_with(1, &["--max-log-bytes", "20KB"]).await;
    let client = cluster.client();
    create(&client, "t", 1).await;
    write(&client, "t", [format!("k:{}", "x".repeat(30_000))]).await;
    await_sums(&cluster, &[1], &[("logmill_disk_full", Some(1.0))]).await;
    let mut node = kafka::Connection::open(&cluster.kafka_address(1).to_string()).await.unwrap();
    node.produce("t", &kafka::batch(&["k:more"])).await.unwrap_err();
    assert_eq!(Scrape::of(&cluster, &[1]).sum("logmill_produce_errors_total code=disk_full"), Some(1.0));
}

#[tokio::test]
async fn a_node_without_a_majority_is_alive_and_not_ready() {
    let mut cluster = Cluster::start(3).await;
    let await_probe = async |cluster: &Cluster, status, text| {
        eventually(text, async || {
            once(get(cluster, 1, "/readyz"), |it| it.0 == status && it.1.contains(text))
        })
        .await;
    };
    await_probe(&cluster, 200, "ok").await;
    cluster.kill(2);
    cluster.kill(3);
    await_probe(&cluster, 503, "start a majority").await;
    assert_eq!(get(&cluster, 1, "/healthz").0, 200);
    let alone = [
        ("logmill_node_ready", Some(0.0)),
        ("logmill_controller_leader", Some(0.0)),
        ("logmill_cluster_nodes", None),
    ];
    await_sums(&cluster, &[1], &alone).await;
    cluster.restart(2);
    await_probe(&cluster, 200, "ok").await;
}

#[tokio::test]
async fn a_json_log_has_an_object_on_every_line_even_for_a_panic() {
    let mut cluster = Cluster::start_with(1, &["--log-format", "json"]).await;
    let client = cluster.client();
    create(&client, "in", 1).await;
    write(&client, "in", ["k:panic"]).await;
    client.jobs().submit("job", spec("misbehave", "in", "out")).await.unwrap();
    client.jobs().wait("job").await.unwrap_err();
    cluster.stop(1).await;

    // The harness joins stdout, with its one line, to stderr.
    let log = cluster.log(1);
    let lines = log.lines().filter(|line| !line.starts_with("node 1 listening"));
    let events: Vec<Value> = lines.map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(events.iter().all(|event| event["timestamp"].is_string() && event["target"].is_string()));
    let has = |level, text| {
        events
            .iter()
            .any(|event| event["level"] == level && event["message"].as_str().unwrap().contains(text))
    };
    assert!(has("ERROR", "told to") && has("INFO", "stopping"), "{log}");
}
