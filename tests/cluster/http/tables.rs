//! The table routes.

use logmill_tests::{Cluster, eventually, once};
use serde_json::json;

use super::wire::{get, request};
use crate::cli_support::{Run, at};
use crate::jobs_support::{create, spec, write};

#[tokio::test]
async fn any_node_answers_as_the_command_does() {
    let cluster = Cluster::start(3).await;
    let client = cluster.client();
    create(&client, "in", 3).await;
    let largest = format!("big:{}", i64::MAX);
    write(&client, "in", ["apple:1", "apricot:2", "a/b ü\"<i>:3", "apple:4", "cherry:-5", &largest]).await;
    client.jobs().submit("j", spec("sum-by-key", "in", "out")).await.unwrap();
    client.jobs().wait("j").await.unwrap();

    for node in 1..=3 {
        let answer = request(&cluster, "GET /v1/tables/j/sums/apple").at(node).send().await;
        assert_eq!(answer.header("content-type"), Some("application/json"));
        assert_eq!(answer.ok(), "{\"key\":\"apple\",\"value\":5}\n");
    }
    let body = async |target: &str| get(&cluster, &format!("/v1/tables/j/sums{target}")).await.ok();
    assert_eq!(body("/big?allow_stale=true").await, "{\"key\":\"big\",\"value\":9223372036854775807}\n");
    for slash in ["/", "%2F"] {
        let found = body(&format!("/a{slash}b%20%C3%BC%22%3Ci%3E")).await;
        assert_eq!(found, "{\"key\":\"a/b ü\\\"<i>\",\"value\":3}\n");
    }
    for (query, flags, rows) in [
        ("", "", 5),
        ("?prefix=ap", "--prefix ap", 2),
        ("?from_key=apricot&before_key=cherry", "--from-key apricot --before-key cherry", 2),
        ("?limit=3", "--limit 3", 3),
        ("?key=pear", "--key pear", 0),
    ] {
        let scanned = body(query).await;
        assert_eq!(scanned, at(&cluster, &format!("table scan j/sums --json {flags}")).run().ok());
        assert_eq!(scanned.lines().count(), rows, "{query}");
    }

    for (target, status, code, part) in [
        ("j/sums/pear", 404, "unknown_key", "j/sums has no key \"pear\""),
        ("j/totals/apple", 404, "unknown_store", "it has sums"),
        ("k/sums", 404, "unknown_job", "k"),
        ("j", 404, "unknown_route", "JOB/STORE/KEY"),
        ("j/sums/", 404, "unknown_key", "has no key \"\""),
        ("j/sums?key=a&key=b", 400, "invalid_argument", "duplicate"),
        ("j/sums?prefx=a", 400, "invalid_argument", "prefix"),
        ("j/sums?limit=0", 400, "invalid_argument", "limit"),
        ("j/sums?from_time=noon", 400, "invalid_argument", "from_time is not a time"),
        ("j/sums?follow=true&allow_stale=true", 400, "invalid_argument", "allow_stale"),
    ] {
        get(&cluster, &format!("/v1/tables/{target}")).await.fails(status, code, part);
    }
    let put = request(&cluster, "PUT /v1/tables/j/sums/apple").send().await;
    put.fails(405, "invalid_argument", "Not Allowed");
}

#[tokio::test]
async fn a_key_can_be_any_bytes() {
    let cluster = Cluster::start(1).await;
    let client = cluster.client();
    for topic in ["in", "other"] {
        create(&client, topic, 3).await;
    }
    // Each key, as it is written in a path and in a query. Its value is its place here.
    let keys: [(&[u8], &str, &str); 9] = [
        (b"", "", ""),
        (b"/a//", "/a//", "%2Fa//"),
        (b"..", "%2E%2E", ".."),
        (b"a b", "a%20b", "a+b"),
        (b"a+b=", "a+b=", "a%2Bb="),
        (b"%41%", "%2541%", "%2541%25"),
        (b"\xff", "%FF", "%ff"),
        (b"\xfe", "%FE", "%FE"),
        ("\u{fffd}".as_bytes(), "%EF%BF%BD", "%EF%BF%BD"),
    ];
    let lines = keys.iter().zip(b'0'..).flat_map(|((key, ..), value)| [*key, &[b':', value, b'\n']].concat());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, Vec::from_iter(lines)).unwrap();
    at(&cluster, "produce other --key-separator :").arg(file.path()).run().ok();
    // A global table keeps its keys as they came, where a job would have decoded them as text.
    client.jobs().submit("j", spec("enrich", "in", "out").param("global", true)).await.unwrap();
    let answer = async |target: &str| get(&cluster, &format!("/v1/tables/j/names{target}")).await;
    let all =
        async || once(answer("").await, |all| all.status == 200 && all.body.lines().count() == keys.len());
    eventually("the table is whole", all).await;

    let row = async |target: &str| answer(target).await.json();
    for (value, (key, in_path, in_query)) in keys.into_iter().enumerate() {
        let expected = json!({ "key": String::from_utf8_lossy(key), "value": value.to_string() });
        assert_eq!(row(&format!("/{in_path}")).await, expected);
        assert_eq!(row(&format!("?key={in_query}")).await, expected);
    }
    assert_eq!(row("?from_key=%FE&before_key=%FF").await["value"], "7");
    assert_eq!(row("?prefix=%EF").await["value"], "8");
}

#[tokio::test]
async fn windows_are_chosen_by_time() {
    let cluster = Cluster::start(1).await;
    let script = "CREATE STREAM visits (page TEXT, ts TIMESTAMP) WITH (timestamp = 'ts', grace = '1 day');
        CREATE TABLE hourly AS SELECT page, window_start, count(*) AS n
            FROM tumble(visits, INTERVAL '1 hour') GROUP BY page, window_start;
        INSERT INTO visits VALUES ('a', '2024-03-15 09:10'), ('a', '2024-03-15 10:20'), ('a', '2024-03-15 11:30')";
    cluster.client().sql(script).await.unwrap().rows().await.unwrap();
    cluster.client().jobs().wait("hourly").await.unwrap();
    let job = cluster.client().jobs().describe("hourly").await.unwrap().job.unwrap();
    let store = &job.stores.iter().find(|store| store.kind == "window").expect("a windowed store").name;

    let flags = "--from-time 2024-03-15T10:00:00Z --before-time 2024-03-15T11:00:00Z";
    let expected = at(&cluster, &format!("table scan hourly/{store} --json {flags}")).run().ok();
    assert_eq!(expected.lines().count(), 1);
    assert!(expected.contains(r#""window_start":1710496800000,"window_end":1710500400000"#), "{expected}");
    for from in ["1710496800000", "2024-03-15T10:00:00Z", "2024-03-15T11:00:00%2B01:00", "2024-03-15+10:00"] {
        let target = format!("/v1/tables/hourly/{store}?from_time={from}&before_time=2024-03-15T11:00");
        assert_eq!(get(&cluster, &target).await.ok(), expected, "{from}");
    }
}

#[tokio::test]
async fn a_followed_table_gives_each_change_and_never_seems_complete() {
    let mut cluster = Cluster::start(1).await;
    let client = cluster.client();
    create(&client, "in", 1).await;
    write(&client, "in", ["a:1"]).await;
    for job in ["deleted", "kept"] {
        client.jobs().submit(job, spec("sum-by-key", "in", job)).await.unwrap();
    }
    let mut of_deleted = request(&cluster, "GET /v1/tables/deleted/sums?follow=true").open().await;
    let of_kept = request(&cluster, "GET /v1/tables/kept/sums?follow=true").open().await;
    of_deleted.wait_for("{\"key\":\"a\",\"value\":1}\n").await;
    write(&client, "in", ["a:2"]).await;
    of_deleted.wait_for("{\"key\":\"a\",\"value\":3}\n").await;

    client.jobs().delete("deleted").await.unwrap();
    let ended = of_deleted.finish().await;
    assert!(!ended.is_whole && ended.body.lines().last().unwrap().starts_with("{\"error\":"), "{ended:?}");
    cluster.stop(1).await;
    let ended = of_kept.finish().await;
    assert!(ended.status == 200 && !ended.is_whole, "{ended:?}");
}
