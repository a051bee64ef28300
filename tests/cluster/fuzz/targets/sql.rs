//! A statement, through the parser, the binder and the planner, and then run on a few rows. A further row
//! may follow it after a line `--`, and that row's key after another.

use std::{
    error::Error,
    sync::{Arc, LazyLock},
};

use logmill_record::{Headers, RecordRef};
use logmill_sql::{Action, Catalog, compile, parse};
use logmill_streams::{Record, testing::TestDriver};

const SOURCES: &str =
    "CREATE STREAM s (k TEXT, n BIGINT, x DOUBLE, b BOOLEAN, ts TIMESTAMP) WITH (timestamp = 'ts');
    CREATE TABLE t (k TEXT PRIMARY KEY, n INT, name TEXT);
    CREATE STREAM c (id BIGINT KEY, k TEXT, x DOUBLE, ts TIMESTAMP) WITH (format = 'csv');
    CREATE STREAM r (a TEXT KEY, b INT KEY, line TEXT) WITH (format = 'raw')";
const ROWS: [&[u8]; 3] = [
    br#"{"k":"a","n":3,"x":1.5,"b":true,"ts":1000,"name":"Ann"}"#,
    br#"{"k":"","n":-2147483648,"x":-1e300,"ts":"1970-01-01T00:00:30Z","name":"\u00e9t\u00e9"}"#,
    br#"{"ts":70000}"#,
];

static DEFINITIONS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let define = |statement: logmill_sql::Statement| match statement.prepare(&Catalog::read([]).unwrap()) {
        Ok(Action::Create(create)) => create.definition,
        _ => unreachable!("the sources are valid"),
    };
    parse(SOURCES).unwrap().into_iter().map(define).collect()
});

pub fn run(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let (script, row) = text.split_once("\n--\n").map_or((&*text, None), |(script, row)| (script, Some(row)));
    logmill_sql::is_complete(script);
    let row = row.map(|row| row.split_once("\n--\n").unwrap_or((row, "a")));
    let row = row.map(|(value, key)| (key.as_bytes(), value.as_bytes()));
    let rows: Vec<_> = row.into_iter().chain(ROWS.map(|value| (&b"a"[..], value))).collect();
    // The usual rows are JSON, which these sources would refuse.
    let rows = &rows[..if script.contains("FROM c") || script.contains("FROM r") { 1 } else { rows.len() }];
    // Errors are shown, since they quote the statement by position.
    execute(script, rows).map_err(|error| error.to_string()).is_ok()
}

fn execute(script: &str, rows: &[(&[u8], &[u8])]) -> Result<(), Box<dyn Error>> {
    let catalog = Catalog::read(DEFINITIONS.iter().map(String::as_str))?;
    for statement in parse(script)? {
        match statement.prepare(&catalog)? {
            Action::Create(create) if create.relation.is_derived() => {
                let topology = compile(&create.definition).expect("what was accepted compiles on every node");
                let driver = TestDriver::builder().partitions(1).build();
                driver.submit(create.relation.name(), Arc::new(topology))?;
                for ((key, value), topic) in rows.iter().flat_map(|row| [(row, "t"), (row, "s")]) {
                    let record = Record::new(key.to_vec(), value.to_vec(), 1000);
                    driver.topic::<Vec<u8>, Vec<u8>>(topic).append([record])?;
                }
                driver.run()?;
            }
            Action::Query(mut query) => loop {
                let out = &mut Vec::new();
                for (offset, row) in (0..).zip(rows).filter(|_| query.source().is_some()).collect::<Vec<_>>()
                {
                    let (key, value) = (Some(row.0), Some(row.1));
                    query.push(
                        &RecordRef { offset, timestamp: 1000, key, value, headers: Headers::NONE },
                        0,
                        out,
                    )?;
                }
                let more = query.end_source(out)?;
                for row in out {
                    serde_json::from_str::<&serde_json::value::RawValue>(&row.json).expect("a row is JSON");
                }
                if !more {
                    break;
                }
            },
            _ => {}
        }
    }
    Ok(())
}

pub fn samples() -> Vec<Vec<u8>> {
    [
        "SELECT k, n + 1 AS m, x * 2 / 3, n % 7, - n, NOT b FROM s WHERE n BETWEEN 1 AND 5 OR k IS NULL",
        "SELECT upper(k) || 'x', substr(k, 1, 2), length(k), replace(k, 'a', 'b'), trim(k) FROM s WHERE k LIKE 'a%'",
        "SELECT CAST(n AS TEXT), TRY_CAST(k AS INT), round(x, 1), abs(n), coalesce(n, 0), n // 2 FROM s",
        "SELECT CASE WHEN n IN (1, 3) THEN 'one' ELSE k END AS c, ts + INTERVAL '1 hour' AS later FROM s",
        "SELECT date_trunc('day', ts), epoch_ms(ts), extract(year FROM ts), strftime(ts, '%Y-%m') FROM s",
        "SELECT k, count(*) AS c, sum(n), avg(x), min(ts) FROM s GROUP BY 1 HAVING c > 0 ORDER BY 2 DESC LIMIT 3",
        "SELECT DISTINCT name FROM t WHERE k = 'a'",
        "SELECT * FROM s\n--\n{\"k\":\"\\ud83d\\ude00\",\"n\":12,\"x\":2.5e3,\"b\":false,\"ts\":\"2024-02-29 12:00:00.5\"}",
        "SELECT * FROM c\n--\n\"a, \"\"b\"\"\",1.5,2024-02-29\n--\n12",
        "SELECT *, _key, _headers FROM r\n--\na line\n--\n[\"a\",1]",
        "CREATE STREAM o AS SELECT s.k, t.name FROM s LEFT JOIN t ON s.k = t.k WHERE s.n > 0",
        "CREATE TABLE o AS SELECT k, count(DISTINCT n) AS c, max(x) FILTER (WHERE b) AS m FROM s GROUP BY k",
        "CREATE TABLE o AS SELECT k, window_start, sum(n) AS n FROM tumble(s, INTERVAL '10 seconds') GROUP BY k, window_start",
        "CREATE STREAM o AS SELECT window_end, count(*) AS n FROM hop(s, '20s', '10s') GROUP BY window_end EMIT FINAL",
        "CREATE TABLE o AS SELECT k, count(*) AS n FROM session(s, '5s') GROUP BY k, window_start, window_end",
        "CREATE TABLE o AS SELECT a.k, b.name FROM t a JOIN t b ON a.name = b.k",
        "CREATE TABLE o AS SELECT max(c) AS c FROM (SELECT name, count(*) AS c FROM t GROUP BY name)",
        "CREATE STREAM u (a INT, ts TIMESTAMP) WITH (topic = 'u', format = 'json', timestamp = 'ts', grace = '1 hour')",
        "INSERT INTO t (k, n, name) VALUES ('a', 1, NULL), ('b', 2, 'x')",
        "EXPLAIN SELECT k, count(*) FROM s GROUP BY k; DESCRIBE s; SHOW ALL; DROP TABLE IF EXISTS t",
    ]
    .map(Vec::from)
    .into()
}
