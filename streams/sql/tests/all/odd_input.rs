//! Nothing that a user writes makes a panic, and every refusal has a place.

use std::panic::{AssertUnwindSafe, catch_unwind};

use logmill_sql::{Action, Catalog, SqlError, parse};
use logmill_streams::testing::TestDriver;

use crate::harness::{Database, Dice};

/// Prepares each statement, runs those that read nothing, and says whether all were accepted.
fn survives(script: &str, catalog: &Catalog) -> bool {
    let attempt = || -> Result<(), SqlError> {
        for statement in parse(script)? {
            if let Action::Query(mut query) = statement.prepare(catalog)? {
                drop(query.end_source(&mut Vec::new()));
            }
        }
        Ok(())
    };
    let outcome = catch_unwind(AssertUnwindSafe(attempt)).unwrap_or_else(|_| panic!("a panic in {script}"));
    assert!(outcome.as_ref().err().is_none_or(|error| error.position().is_some()), "{script}: {outcome:?}");
    outcome.is_ok()
}

fn extremes(kind: &str) -> Vec<&'static str> {
    let values = match kind {
        "bigint" => "0; -1; 3; 9223372036854775807; -9223372036854775808",
        "decimal" => {
            "0.0; -0.5; 9999999999999999999999999999; -.9999999999999999999999999999; .0000000000000000000000000001"
        }
        "double" => "0e0; -1.5e0; 1.7e308; -1.7e308; 5e-324",
        "timestamp" => {
            "TIMESTAMP '0001-01-01'; TIMESTAMP '9999-12-31 23:59:59.999'; TIMESTAMP '1969-12-31 23:59:59.5'"
        }
        "date" => "DATE '0001-01-01'; DATE '9999-12-31'",
        "interval" => {
            "INTERVAL '-2147483648 months'; INTERVAL '-9223372036854775808 ms'; INTERVAL '9223372036854775807 ms'"
        }
        "text" | "regex" => {
            r"''; 'é😀'; 'week'; 'year'; 'Pacific/Apia'; '%255Y%'; '%s'; '(a)|\b'; '$[-1].é['; '1e-9223372036854775808'; '1e4294967296'; '\9\'"
        }
        "json" => r#"'[]'::JSON; '"\ud800"'::JSON; '{"é": [1e999]}'::JSON"#,
        "bytes" => "X''; X'ff'",
        "array" => "[]; [NULL]; [[1], NULL]",
        _ => {
            return [
                "bigint",
                "decimal",
                "double",
                "timestamp",
                "date",
                "interval",
                "text",
                "json",
                "bytes",
                "array",
            ]
            .into_iter()
            .flat_map(extremes)
            .collect();
        }
    };
    values.split("; ").collect()
}

#[test]
fn extreme_values_give_a_result_or_an_error() {
    let signatures = Database::new(TestDriver::builder().build()).execute("SHOW FUNCTIONS").unwrap().lines();
    let (catalog, mut dice, mut accepted) = (Catalog::default(), Dice(1), 0);
    let mut check = |expr: String| accepted += usize::from(survives(&format!("SELECT {expr}"), &catalog));
    for signature in &signatures {
        let (name, list) = signature.split(')').next().unwrap().split_once('(').unwrap();
        for _ in 0..100 {
            let kinds = list.split(", ").filter(|kind| !kind.is_empty());
            let args = kinds.map(|kind| dice.pick(&extremes(kind.trim_end_matches(['?', '.']))));
            check(format!("{name}({})", Vec::from_iter(args).join(", ")));
        }
    }
    let types =
        "INT BIGINT DOUBLE DECIMAL(28,0) DECIMAL(28,28) TEXT BYTES TIMESTAMP DATE INTERVAL JSON INT[]";
    for value in extremes("any") {
        types.split(' ').for_each(|ty| check(format!("CAST({value} AS {ty})")));
        check(format!("-({value})"));
    }
    for kinds in
        [["bigint", "decimal", "double"], ["timestamp", "date", "interval"], ["bigint", "date", "interval"]]
    {
        let values = Vec::from_iter(kinds.into_iter().flat_map(extremes));
        for (a, b) in values.iter().flat_map(|a| values.iter().map(move |b| (a, b))) {
            ["+", "-", "*", "/", "//", "%", "<"].iter().for_each(|op| check(format!("{a} {op} {b}")));
        }
    }
    assert!(accepted > 2000, "only {accepted} expressions were run");
}

#[test]
fn garbled_statements_are_accepted_or_refused_at_a_place() {
    let scripts = [
        include_str!("../scripts/aggregates.slt"),
        include_str!("../scripts/table_joins.slt"),
        include_str!("../scripts/stream_joins.slt"),
        include_str!("../scripts/windows.slt"),
        include_str!("../scripts/queries.slt"),
        include_str!("../scripts/errors.slt"),
    ];
    let (mut dice, mut accepted) = (Dice(2), 0);
    for script in scripts {
        let mut database = Database::new(TestDriver::builder().build());
        let mut statements = Vec::new();
        for block in script.split("\n\n") {
            if let Some((_, sql)) = block.split_once("statement ok\n") {
                let (derived, others): (Vec<_>, _) = sql.split(';').partition(|sql| sql.contains("SELECT"));
                statements.extend(derived);
                others.iter().for_each(|sql| drop(database.execute(sql)));
            } else if let Some((_, sql)) = block.split_once("query\n") {
                statements.extend(sql.split("\n----").next());
            } else if let Some((_, lines)) = block.split_once("errors\n") {
                statements.extend(lines.lines().filter_map(|line| line.split(" => ").next()));
            }
        }
        let pieces = |sql: &'static str| Vec::from_iter(sql.split_inclusive([' ', '(', ')', ',']));
        let (catalog, all) =
            (database.catalog(), Vec::from_iter(statements.iter().flat_map(|sql| pieces(sql))));
        for _ in 0..1000 {
            let mut sql = pieces(dice.pick(&statements));
            let (at, other) = (dice.below(sql.len()), dice.pick(&all));
            match dice.below(4) {
                0 => drop(sql.remove(at)),
                1 => sql.insert(at, other),
                2 => sql[at] = other,
                _ => {
                    let tail = pieces(dice.pick(&statements));
                    sql.splice(at.., tail[dice.below(tail.len())..].iter().copied());
                }
            }
            accepted += usize::from(survives(&sql.concat(), &catalog));
        }
    }
    assert!(accepted > 100, "only {accepted} statements were accepted");
}
