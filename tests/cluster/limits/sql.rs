//! SQL that would take gigabytes, or too many scripts. `logmill-sql` tests the rest of its limits without a node.

use futures_util::stream;
use logmill_client::Client;
use logmill_proto::v1::{Error, ErrorCode, ExecuteSqlRequest, ExecuteSqlResponse};
use logmill_tests::{Cluster, eventually};

use crate::access::support::Wire;

async fn run(client: &Client, script: &str) -> logmill_client::Result<usize> {
    Ok(client.sql(script).await?.rows().await?.len())
}

/// Statements over the one row of `s`, each with a part of its error.
fn memory_bombs() -> Vec<(String, &'static str)> {
    let (big, nine) = ("repeat(t, 8000000)", "UNNEST([1, 2, 3, 4, 5, 6, 7, 8, 9]) x");
    let characters = |count: u32| format!("UNNEST(split(repeat(t, {count}), ''))");
    let hundredfold = |n: u32| format!(", q{n} AS (SELECT [r{}] AS r FROM q{})", ", r".repeat(99), n - 1);
    let growing = String::from_iter((1..=20).map(hundredfold));
    let fields = Vec::from_iter((0..900).map(|n| format!("f{n} INT"))).join(", ");
    let query_memory = "more than 64 MiB";
    vec![
        ("SELECT repeat(t, 2000000000) FROM s".to_owned(), "over 8 MiB"),
        (format!("SELECT 1{} FROM s", format!(", {big}").repeat(900)), "over 32 MiB"),
        (format!("SELECT least(t{}) FROM s", format!(", {big}").repeat(900)), "over 32 MiB"),
        (format!("SELECT length(split({big}, '')) FROM s"), "over 32 MiB"),
        (format!("WITH q0 AS (SELECT t AS r FROM s){growing} SELECT r FROM q20"), "over 32 MiB"),
        (
            format!("SELECT CAST('[{{}}' || repeat(',{{}}', 9999) || ']' AS ARRAY<STRUCT<{fields}>>)"),
            "over 32 MiB",
        ),
        (
            format!("SELECT r, x FROM (SELECT {big} AS r FROM s) a, UNNEST(split(left(r, 99), '')) x"),
            "UNNEST makes",
        ),
        (format!("SELECT 1 FROM s, {0} x, {0} y", characters(2000)), "more than 1000000 rows"),
        (format!("SELECT repeat(t, 1000000) AS r FROM s, {} x ORDER BY r", characters(1000)), query_memory),
        (
            format!(
                "SELECT n FROM (SELECT * FROM s, {nine})
                 QUALIFY row_number() OVER (PARTITION BY {big} || x ORDER BY n) = 1"
            ),
            query_memory,
        ),
        (
            format!("SELECT length(max(if(y = 1, t, {big}))) FROM s, {nine}, UNNEST([1, 2]) y GROUP BY x"),
            query_memory,
        ),
    ]
}

#[tokio::test]
async fn statements_over_a_limit_are_refused_within_a_memory_cap() {
    let mut cluster = Cluster::start(1).await;
    let client = cluster.client();
    let setup = "CREATE STREAM s (n BIGINT, t TEXT) WITH (partitions = 1); INSERT INTO s VALUES (1, 'a')";
    run(&client, setup).await.unwrap();
    cluster.cap_memory(1, 384);
    let just_over = [
        (" ".repeat(1 << 20) + "SELECT 1", "over 1 MiB"),
        (format!("CREATE STREAM {} (n INT)", "a".repeat(65)), "1 to 64"),
        ("CREATE TABLE top AS SELECT n FROM s ORDER BY n LIMIT 1001".to_owned(), "from 1 to 1000"),
        ("SELECT count(*) FROM hop(s, '1001s', '1s') GROUP BY window_start".to_owned(), "1 to 1000 times"),
    ];
    for (script, limit) in memory_bombs().into_iter().chain(just_over) {
        let error = run(&client, &script).await.expect_err(limit).to_string();
        assert!(error.contains(limit), "{script:.60}: {error:.300}");
    }
    assert_eq!(run(&client, "SELECT * FROM s").await.unwrap(), 1);
}

#[tokio::test]
async fn a_node_runs_64_scripts_and_one_that_is_dropped_frees_its_place() {
    let mut cluster = Cluster::start(1).await;
    run(&cluster.client(), "CREATE STREAM s (n INT) WITH (partitions = 1)").await.unwrap();
    cluster.cap_memory(1, 256);
    let wire = Wire::to(&cluster, 1);
    let follow = async || {
        let request = ExecuteSqlRequest { script: "SELECT * FROM s EMIT CHANGES".into() };
        let mut events =
            wire.open::<_, ExecuteSqlResponse>("Sql/ExecuteSql", stream::iter([request])).await?;
        events.message().await?;
        Ok::<_, Error>(events)
    };
    let mut running = Vec::new();
    for _ in 0..64 {
        // The script that made the stream may take a moment to give up its place.
        running.push(eventually("a script has a place", &follow).await);
    }
    let error = follow().await.unwrap_err();
    assert!(error.code() == ErrorCode::Overloaded && error.message.contains("64 SQL scripts"), "{error}");
    running.pop();
    eventually("a script has a place again", &follow).await;
}
