//! Runs `tests/scripts/*.slt`. A script is blocks with blank lines between them, each starting with what it is:
//!
//! | First line            | Then                                                                       |
//! |-----------------------|----------------------------------------------------------------------------|
//! | `statement ok`        | SQL                                                                        |
//! | `statement error`     | SQL, `----`, and a part of the error                                       |
//! | `query`               | SQL, `----`, and the rows. `query rowsort` sorts them first                |
//! | `values`              | `expression => value` or `expression => error: part`, on each line         |
//! | `errors`              | `statement => part of the error`, on each line                             |
//! | `produce TOPIC`       | `key => value` on each line, where `NULL` is null                          |
//! | `consume TOPIC`       | The same, sorted, for the records since the last `consume`                 |
//! | `fails`               | A part of the error with which a job fails on what was produced            |
//! | `advance SECONDS`     | Nothing. It moves the wall clock                                           |

use std::path::Path;
use std::time::Duration;

use logmill_streams::runtime::ErrorPolicy;
use logmill_streams::testing::{TestDriver, TestDriverBuilder};

use crate::harness::{Answer, Database, Outcome, Raw};

fn read(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(name)).unwrap()
}

fn shown(outcome: Outcome<Answer>) -> String {
    outcome.map_or_else(|error| format!("error: {error}"), |answer| answer.lines().join("\n"))
}

fn check(sql: &str, found: &str, expected: &str) -> Vec<String> {
    let fits = match expected.strip_prefix("error: ") {
        Some(part) => found.starts_with("error: ") && found.contains(part),
        None => found == expected,
    };
    if fits { Vec::new() } else { vec![format!("{sql}\n-- expected:\n{expected}\n-- found:\n{found}")] }
}

fn run_block(database: &mut Database, head: &str, body: &str) -> Vec<String> {
    let (sql, expected) = body.split_once("\n----").map_or((body, ""), |(sql, rest)| (sql, rest.trim()));
    let pairs =
        || body.lines().map(|line| line.split_once(" => ").unwrap_or_else(|| panic!("no => in {line:?}")));
    match head.split_once(' ').unwrap_or((head, "")) {
        ("statement", "ok") => check(sql, &shown(database.execute(sql)), ""),
        ("statement", "error") => check(sql, &shown(database.execute(sql)), &format!("error: {expected}")),
        ("query", order) => {
            let mut lines: Vec<_> = shown(database.execute(sql)).lines().map(str::to_owned).collect();
            if order == "rowsort" {
                lines.sort();
            }
            check(sql, &lines.join("\n"), expected)
        }
        ("values", "") => pairs()
            .flat_map(|(expr, value)| check(expr, &shown(database.execute(&format!("SELECT {expr}"))), value))
            .collect(),
        ("errors", "") => pairs()
            .flat_map(|(sql, part)| check(sql, &shown(database.execute(sql)), &format!("error: {part}")))
            .collect(),
        ("produce", topic) => {
            let raw = |text: &str| (text != "NULL").then(|| text.as_bytes().to_vec());
            pairs().for_each(|(key, value)| database.produce(topic, raw(key), raw(value), None).unwrap());
            Vec::new()
        }
        ("consume", topic) => {
            database.driver.run().unwrap();
            let text =
                |raw: Raw| raw.map_or("NULL".into(), |bytes| String::from_utf8_lossy(&bytes).into_owned());
            let records = database.driver.topic::<Raw, Raw>(topic).read().unwrap();
            let mut lines: Vec<_> =
                records.into_iter().map(|(key, value)| format!("{} => {}", text(key), text(value))).collect();
            lines.sort();
            check(head, &lines.join("\n"), body)
        }
        ("fails", "") => {
            let found = database
                .driver
                .run()
                .map_or_else(|error| format!("error: {error}"), |()| "no failure".into());
            database.driver.skip().unwrap();
            check(head, &found, &format!("error: {body}"))
        }
        ("advance", seconds) => {
            database.driver.advance(Duration::from_secs(seconds.parse().unwrap())).unwrap();
            Vec::new()
        }
        _ => panic!("unknown block {head:?}"),
    }
}

fn run(name: &str, driver: TestDriverBuilder) {
    let (mut database, mut mistakes) = (Database::new(driver.build()), Vec::new());
    for block in read(&format!("tests/scripts/{name}.slt")).split("\n\n") {
        let mut lines = block.lines().filter(|line| !line.starts_with('#'));
        let Some(head) = lines.next() else { continue };
        let body = lines.collect::<Vec<_>>().join("\n");
        if !head.starts_with("produce") && head != "fails" {
            database.driver.run().unwrap_or_else(|error| mistakes.push(format!("before {body}: {error}")));
        }
        mistakes.extend(run_block(&mut database, head, &body));
    }
    assert!(mistakes.is_empty(), "{name}.slt:\n\n{}", mistakes.join("\n\n"));
}

macro_rules! scripts {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            run(stringify!($name), TestDriver::builder());
        }
    )*};
}

scripts!(expressions functions errors formats queries aggregates table_joins stream_joins windows replacing);

#[test]
fn bad_rows_become_dead_letters() {
    run("dead_letters", TestDriver::builder().on_error(ErrorPolicy::DeadLetter));
}

#[test]
fn tables_come_out_the_same_over_partitions_and_crashes() {
    for seed in 0..3 {
        run("aggregates", TestDriver::builder().partitions(3).chaos(seed));
        run("table_joins", TestDriver::builder().partitions(3).chaos(seed));
    }
}

#[test]
fn every_function_is_tested_and_documented() {
    let (script, reference) = (read("tests/scripts/functions.slt"), read("../../docs/sql.md"));
    let signatures = Database::new(TestDriver::builder().build()).execute("SHOW FUNCTIONS").unwrap().lines();
    assert!(signatures.len() > 80);
    for name in signatures.iter().map(|signature| signature.split('(').next().unwrap()) {
        assert!(script.contains(&format!("\n{name}(")), "{name} has no line in functions.slt");
        assert!(
            reference.contains(&format!("`{name}(")) || reference.contains(&format!("`{name}`")),
            "{name} is not in docs/sql.md"
        );
    }
}

/// Each `sql` block runs, and a `json` block after it holds the rows of its last statement.
#[test]
fn the_examples_of_the_reference_run() {
    let (mut database, mut answer, mut checked) =
        (Database::new(TestDriver::builder().build()), Answer::default(), 0);
    for block in read("../../docs/sql.md").split("```").skip(1).step_by(2) {
        if let Some(sql) = block.strip_prefix("sql\n") {
            answer = database.execute(sql).unwrap_or_else(|error| panic!("{sql}\n{error}"));
        } else if let Some(rows) = block.strip_prefix("json\n") {
            assert_eq!(
                Vec::from_iter(answer.rows.iter().map(|row| row.json.as_str())),
                Vec::from_iter(rows.lines())
            );
            checked += 1;
        }
    }
    assert!(checked >= 5);
}
