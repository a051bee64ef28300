//! Lookups, scans and subscriptions.

use std::collections::BTreeMap;

use logmill_client::{Client, ErrorCode, JobStart, Key, Query, RawRecord, ResetState, partition_for_key};
use logmill_tests::{Cluster, eventually, once};

use crate::jobs_support::*;

/// A cluster on which the job `mirror` has these records as its table `rows`.
async fn mirroring(
    nodes: u32,
    flags: &[&str],
    records: impl IntoIterator<Item: AsRef<str>>,
) -> (Cluster, Client) {
    let cluster = Cluster::start_with(nodes, flags).await;
    let client = cluster.client();
    create(&client, "in", 4).await;
    write(&client, "in", records).await;
    client.jobs().submit("mirror", spec("mirror", "in", "")).await.unwrap();
    client.jobs().wait("mirror").await.unwrap();
    (cluster, client)
}

fn client_of(cluster: &Cluster, node: u32) -> Client {
    Client::builder(cluster.client_address(node).to_string())
        .timeout(logmill_tests::PATIENCE)
        .build()
        .unwrap()
}

#[tokio::test]
async fn keys_ranges_and_prefixes_are_answered_by_any_node() {
    let records = ["b:1", "ab:2", "a:3", "abc:4", "c:5", ":6", "gone:7", "gone"];
    let (cluster, _) = mirroring(3, &[], records).await;
    for node in 1..=3 {
        let table = client_of(&cluster, node).table("mirror", "rows");
        let keys = async |query| {
            scan::<String>(&table, query).await.into_iter().map(|(key, _)| key).collect::<Vec<_>>()
        };
        assert_eq!(keys(Query::all()).await, ["", "a", "ab", "abc", "b", "c"]);
        assert_eq!(keys(Query::all().prefix("ab")).await, ["ab", "abc"]);
        assert_eq!(keys(Query::all().from_key("ab").before_key("c")).await, ["ab", "abc", "b"]);
        assert_eq!(keys(Query::all().key("ab")).await, ["ab"]);
        assert_eq!(keys(Query::all().key("ab").before_key("ab")).await, [""; 0]);
        assert_eq!(keys(Query::all().from_key("c").before_key("a")).await, [""; 0]);
        assert_eq!(table.scan_at_most(Query::all(), 2).await.unwrap().snapshot().await.unwrap().len(), 2);
        for (key, value) in [("abc", Some("4")), ("", Some("6")), ("gone", None), ("never", None)] {
            assert_eq!(table.get::<_, String>(&key.to_owned()).await.unwrap().as_deref(), value);
        }
    }
}

#[tokio::test]
async fn a_wrong_query_says_what_is_there() {
    let (_cluster, client) = mirroring(1, &[], ["a:1"]).await;
    refusal(client.table("nope", "rows").lookup("a").await, ErrorCode::UnknownJob);
    assert_says(
        &refusal(client.table("mirror", "nope").scan(Query::all()).await, ErrorCode::UnknownStore),
        "it has rows",
    );
    let table = client.table("mirror", "rows");
    assert_says(
        &refusal(table.scan(Query::all().from_time(0)).await, ErrorCode::InvalidArgument),
        "no windows",
    );
    assert_eq!(table.lookup(Key::encoded(vec![0xff; 100_000])).await.unwrap().row, None);
}

#[tokio::test]
async fn a_large_table_on_disk_is_scanned_in_order_through_a_failover() {
    let row = |key: u32| (format!("k{key:05}"), format!("{key:0>1000}"));
    let records = (0..20_000).map(row).map(|(key, value)| format!("{key}:{value}"));
    let (mut cluster, client) = mirroring(3, &["--state-budget-bytes", "4000000"], records).await;
    let leader = tasks(&client.jobs().describe("mirror").await.unwrap()).next().unwrap().node.unwrap();
    let table = client_of(&cluster, leader % 3 + 1).table("mirror", "rows");
    let mut rows = table.scan(Query::all()).await.unwrap();
    cluster.kill(leader);
    for key in 0..20_000 {
        assert_eq!(decode::<String>(&rows.next().await.unwrap().unwrap()), row(key));
    }
    assert_eq!(rows.next().await.unwrap(), None);
}

#[tokio::test]
async fn a_stale_read_works_without_a_majority() {
    let (mut cluster, _) = mirroring(3, &[], ["a:1", "b:2", "c:3"]).await;
    let table = client_of(&cluster, 3).table("mirror", "rows").allow_stale();
    let rows = async || scan::<String>(&table, Query::all()).await;
    eventually("the standbys have the rows", async || once(rows().await, |rows| rows.len() == 3)).await;
    cluster.kill(1);
    cluster.kill(2);
    assert_eq!(rows().await.len(), 3);
    assert_eq!(table.get::<_, String>(&"b".to_owned()).await.unwrap().as_deref(), Some("2"));

    let impatient =
        Client::builder(cluster.client_address(3).to_string()).timeout(std::time::Duration::from_secs(1));
    let confirmed = impatient.build().unwrap().table("mirror", "rows").lookup("b").await;
    assert_eq!(confirmed.unwrap_err().kind(), logmill_client::ErrorKind::TimedOut);
}

#[tokio::test]
async fn a_key_in_the_wrong_partition_is_still_found() {
    let cluster = Cluster::start(1).await;
    let client = cluster.client();
    create(&client, "in", 3).await;
    let stray = RawRecord::new(Some(b"a"), Some(b"5")).partition((partition_for_key(b"a", 3) + 1) % 3);
    client
        .producer()
        .build()
        .await
        .unwrap()
        .raw_topic("in")
        .await
        .unwrap()
        .send_raw(stray)
        .await
        .unwrap()
        .await
        .unwrap();
    client.jobs().submit("sums", spec("sum-by-key", "in", "out")).await.unwrap();
    client.jobs().wait("sums").await.unwrap();
    assert_eq!(client.table("sums", "sums").get(&"a".to_owned()).await.unwrap(), Some(5i64));
    assert!(
        tasks(&client.jobs().describe("sums").await.unwrap())
            .any(|task| task.last_error.contains("repartition()"))
    );
}

#[tokio::test]
async fn a_subscription_gives_a_snapshot_and_then_each_change() {
    let (mut cluster, client) = mirroring(3, &[], ["a1:1", "a2:2", "b:3"]).await;
    let mut rows =
        client_of(&cluster, 1).table("mirror", "rows").subscribe(Query::all().prefix("a")).await.unwrap();
    let snapshot: Vec<_> = rows.snapshot().await.unwrap().iter().map(decode::<String>).collect();
    assert_eq!(snapshot, [("a1".into(), "1".into()), ("a2".into(), "2".into())]);
    for (step, (record, key, value)) in
        [("a1:4", "a1", Some("4")), ("a2", "a2", None), ("a3:5", "a3", Some("5"))].into_iter().enumerate()
    {
        write(&client, "in", [&format!("b:{step}"), record]).await;
        let (changed, to) = decode::<Option<String>>(&rows.next().await.unwrap().unwrap());
        assert_eq!((changed.as_str(), to.as_deref(), rows.is_past_snapshot()), (key, value, true));
        if step == 0 {
            cluster.kill(2);
        }
    }
    cluster.restart(2);
    client.jobs().reset("mirror", JobStart::Beginning, ResetState::Clear).await.unwrap();
    assert_says(&refusal(rows.next().await, ErrorCode::Refused), "emptied");
}

#[tokio::test]
async fn a_subscription_that_starts_amid_changes_neither_repeats_nor_misses_one() {
    let (keys, padding) = (4000, "x".repeat(1000));
    let round = |round: u32| (0..keys).map(|key| format!("k{key}:{round}{padding}")).collect::<Vec<_>>();
    let (_cluster, client) = mirroring(1, &[], round(0)).await;
    let writer = async {
        for number in 1..=4 {
            write(&client, "in", round(number)).await;
            client.jobs().wait("mirror").await.unwrap();
        }
    };
    let reader = async {
        let mut rows = client.table("mirror", "rows").subscribe(Query::all()).await.unwrap();
        let (mut seen, mut finished) = (BTreeMap::new(), 0);
        while finished < keys {
            let row = rows.next().await.unwrap().unwrap();
            let round = row.value.unwrap()[0] - b'0';
            assert_eq!(seen.insert(row.key, round), rows.is_past_snapshot().then(|| round - 1));
            finished += u32::from(round == 4);
        }
    };
    tokio::join!(writer, reader);
}
