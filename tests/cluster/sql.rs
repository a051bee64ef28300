//! SQL against real nodes, through the command and the client.

use std::io::Write;

use logmill_client::{Client, SqlEvent};
use logmill_tests::{Cluster, eventually, once};
use serde_json::json;

use crate::cli_support::{Ended, Run, Running, at};

const COUNTS: &str = "CREATE STREAM words (word TEXT) WITH (partitions = 2);
    CREATE TABLE counts AS SELECT word, count(*) AS n FROM words GROUP BY word;";

fn sql(cluster: &Cluster, script: &str) -> Ended {
    at(cluster, "sql").arg(script).run()
}

async fn rows(client: &Client, script: &str) -> Vec<String> {
    client.sql(script).await.unwrap().rows().await.unwrap().into_iter().map(|row| row.json).collect()
}

#[tokio::test]
async fn a_table_from_creation_to_drop() {
    let cluster = Cluster::start(1).await;
    let ok = |command: &str| at(&cluster, command).run().ok();
    assert_eq!(
        sql(
            &cluster,
            &format!("{COUNTS} INSERT INTO words VALUES ('b'), ('a'), ('b'); SELECT * FROM counts")
        )
        .ok(),
        "Created stream words.\nCreated table counts.\nInserted 3 rows into words.\nword  n\n----  -\na     1\nb     2\n(2 rows)\n"
    );
    assert_eq!(ok("table get counts/counts b"), "{\"word\":\"b\",\"n\":2}\n");

    let before = ok("topic list");
    sql(&cluster, "CREATE TABLE t AS SELECT wrod FROM words GROUP BY 1")
        .fails(1, &["column 26", "did you mean word?"]);
    sql(&cluster, "CREATE STREAM fine (a INT); SELEC 1").fails(1, &["did you mean SELECT?"]);
    assert_eq!(ok("topic list"), before);

    let replace = "CREATE OR REPLACE TABLE counts AS SELECT word, count(*) AS n FROM words WHERE word <> 'a' GROUP BY word;
        INSERT INTO words VALUES ('a'), ('b'); SELECT n FROM counts";
    assert_eq!(at(&cluster, "sql --json").feed(replace).json_lines(), [json!({"n": 1}), json!({"n": 3})]);
    at(&cluster, "job update counts --native copy --param input=words --param output=x")
        .run()
        .fails(1, &["with SQL"]);

    sql(&cluster, "CREATE TABLE total AS SELECT sum(n) AS n FROM counts").ok();
    at(&cluster, "job delete counts").run().fails(1, &["read by the SQL job total"]);
    ok("job delete total");
    sql(&cluster, "DESCRIBE total").fails(1, &["no stream or table"]);
    sql(&cluster, "DROP TABLE counts; DROP STREAM words").ok();
    let topics = ok("topic list");
    assert!(topics.contains("words") && topics.contains("total") && !topics.contains("counts"), "{topics}");
    assert_eq!(at(&cluster, "job list --json").run().json(), json!([]));
}

#[tokio::test]
async fn a_submitted_file_follows_the_error_policy_and_can_be_updated() {
    let cluster = Cluster::start(1).await;
    let with_file = |command: &str, query: &str| {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        write!(file, "CREATE STREAM numbers (n INT) WITH (partitions = 1); {query}").unwrap();
        at(&cluster, command).arg("--sql").arg(file.path()).run()
    };
    with_file("job submit tenths", "SELECT m FROM numbers").fails(1, &["no column \"m\""]);
    sql(&cluster, "DESCRIBE numbers").fails(1, &["no stream or table"]);

    with_file("job submit tenths", "SELECT 10 // n AS n FROM numbers").ok();
    with_file("job submit tenths", "SELECT 10 // n AS n FROM numbers").fails(1, &["exists already"]);
    at(&cluster, "produce numbers").feed("{\"n\":5}\n{\"n\":0}\n{\"n\":1}\n").ok();
    at(&cluster, "job wait tenths").run().fails(1, &["division by zero", "offset 1"]);
    with_file("job update tenths --on-error dead-letter", "SELECT 10 // n AS n FROM numbers").ok();
    at(&cluster, "job wait tenths").run().ok();
    assert_eq!(
        at(&cluster, "consume tenths --from-beginning --to-end").run().ok(),
        "{\"n\":2}\n{\"n\":10}\n"
    );
    assert_eq!(
        at(&cluster, "consume tenths-dead-letters --from-beginning --to-end").run().ok(),
        "{\"n\":0}\n"
    );
}

#[tokio::test]
async fn a_continuing_query_shows_rows_and_then_changes() {
    let cluster = Cluster::start(1).await;
    let setup = "CREATE TABLE homes (who TEXT PRIMARY KEY, city TEXT) WITH (partitions = 2);
        CREATE TABLE cities AS SELECT city, count(*) AS n FROM homes GROUP BY city;
        INSERT INTO homes VALUES ('ann', 'Rome'), ('ann', 'Oslo'); SELECT * FROM cities";
    sql(&cluster, setup).ok();
    let follow = |query: &str| Running::start(at(&cluster, "sql --json").arg(query));
    let (mut homes, mut cities) =
        (follow("SELECT * FROM homes EMIT CHANGES LIMIT 2"), follow("SELECT * FROM cities EMIT CHANGES"));
    assert_eq!(homes.line().trim(), r#"{"who":"ann","city":"Oslo"}"#);
    assert_eq!(cities.line().trim(), r#"{"city":"Oslo","n":1}"#);

    at(&cluster, "produce homes --key-separator : --null-value gone").feed("ann:gone\n").ok();
    assert_eq!(homes.line().trim(), r#"{"who":"ann","city":null,"_deleted":true}"#);
    assert_eq!(cities.line().trim(), r#"{"city":"Oslo","n":null,"_deleted":true}"#);
    assert_eq!(homes.ended().await.code, Some(0));
}

#[tokio::test]
async fn every_node_rebuilds_the_job_from_the_catalog() {
    let mut cluster = Cluster::start(3).await;
    rows(&cluster.client(), &format!("{COUNTS} INSERT INTO words VALUES ('a')")).await;
    let mut following = cluster.client().sql("SELECT * FROM words EMIT CHANGES").await.unwrap();
    assert!(matches!(following.next().await.unwrap(), Some(SqlEvent::Heading(heading)) if heading.continues));
    cluster.kill_all();
    assert!(following.rows().await.is_err(), "a query that was cut short must not look finished");

    cluster.restart(2);
    cluster.restart(3);
    let client = cluster.client();
    rows(&client, "INSERT INTO words VALUES ('a')").await;
    eventually("both rows are counted", async || {
        once(rows(&client, "SELECT n FROM counts WHERE word = 'a'").await, |rows| rows == &[r#"{"n":2}"#])
    })
    .await;
}

#[tokio::test]
async fn word_count_in_sql_is_exact_and_cleans_up() {
    let cluster = Cluster::start(1).await;
    let report = at(&cluster, "bench wordcount --flavour sql --json -")
        .feed(b"The cat, the \xc3\x89T\xc3\x89.\nthen\xffthe end\n")
        .json();
    assert_eq!((&report["words"], &report["distinct_words"]), (&json!(7), &json!(5)));
    assert_eq!(at(&cluster, "sql --json").arg("SHOW ALL").run().ok(), "");
}
