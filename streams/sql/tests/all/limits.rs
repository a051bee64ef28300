//! Statements that are too large or too deep get an error, on a thread with an ordinary stack.

use logmill_streams::testing::TestDriver;

use crate::harness::Database;

fn database() -> Database {
    let mut database = Database::new(TestDriver::builder().build());
    database
        .execute("CREATE STREAM s (n BIGINT, b BOOLEAN, t TEXT); INSERT INTO s VALUES (1, true, 'a')")
        .unwrap();
    database
}

fn nested(before: &str, middle: &str, after: &str, times: usize) -> String {
    format!("{}{middle}{}", before.repeat(times), after.repeat(times))
}

#[test]
fn too_much_is_refused() {
    let doubling =
        (1..30).map(|n| format!(", q{n} AS (SELECT * FROM q{0} UNION ALL SELECT * FROM q{0})", n - 1));
    let chain = |first: &str, next: &str, count| {
        let rest = (1..=count).map(|n| format!(", q{n} AS (SELECT {next} AS r FROM q{})", n - 1));
        format!("WITH q0 AS (SELECT {first} AS r FROM s){} SELECT r FROM q{count}", rest.collect::<String>())
    };
    let (big, many) = ("repeat(t, 8000000)", "(SELECT x FROM s, UNNEST(split(repeat(t, 4000), '')) x)");
    let large = nested("(", "b", " BETWEEN b AND b)", 10);
    let fields = Vec::from_iter((0..900).map(|n| format!("f{n} INT"))).join(", ");
    let cases = [
        (format!("SELECT 1{} FROM s", format!(", {big}").repeat(900)), "over 32 MiB"),
        (format!("SELECT least(t{}) FROM s", format!(", {big}").repeat(900)), "over 32 MiB"),
        (format!("SELECT length(split({big}, '')) FROM s"), "over 32 MiB"),
        (chain("t", &format!("[r{}]", ", r".repeat(99)), 20), "over 32 MiB"),
        (
            format!("SELECT CAST('[{{}}' || repeat(',{{}}', 9999) || ']' AS ARRAY<STRUCT<{fields}>>)"),
            "over 32 MiB",
        ),
        (chain("t", "[[[[r]]]]", 10), "nested more than 24 deep"),
        (
            format!("SELECT r, x FROM (SELECT {big} AS r FROM s) a, UNNEST(split(left(r, 99), '')) x"),
            "UNNEST makes",
        ),
        (
            format!(
                "SELECT n FROM (SELECT * FROM s, UNNEST([1, 2, 3, 4, 5, 6, 7, 8, 9]) x)
                 QUALIFY row_number() OVER (PARTITION BY {big} || x ORDER BY n) = 1"
            ),
            "the query needs more than 64 MiB",
        ),
        (
            format!(
                "SELECT length(max(if(y = 1, t, {big}))) FROM s, UNNEST([1, 2, 3, 4, 5, 6, 7, 8, 9]) x,
                 UNNEST([1, 2]) y GROUP BY x"
            ),
            "the query needs more than 64 MiB",
        ),
        (format!("SELECT count(*) FROM {many} a, {many} b"), "more than 10000000 pairs"),
        (format!("SELECT CASE {large}{} END FROM s", " WHEN b THEN 1".repeat(2000)), "repeat more than"),
        (format!("SELECT {large} AS a FROM s QUALIFY a{}", " OR a".repeat(4000)), "repeat more than"),
        (format!("SELECT 1 AS {}", "a".repeat(256)), "over 255 bytes"),
        (format!("SELECT {{'{}': 1}}", "a".repeat(256)), "over 255 bytes"),
        (" ".repeat(1 << 20) + "SELECT 1", "over 1 MiB"),
        (format!("SELECT 1{}", ",1".repeat(6000)), "more than 10000 tokens"),
        (format!("SELECT 1{}", ",1".repeat(1000)), "more than 1000 columns"),
        (format!("SELECT {}", nested("(", "1", ")", 25)), "nested more than 24 deep"),
        (format!("SELECT n{} FROM s", " + n".repeat(4900)), "nested more than 64 deep"),
        (format!("SELECT b{} FROM s", " IS NULL".repeat(4900)), "nested more than 64 deep"),
        (format!("SELECT n{} FROM s", "::INT".repeat(4900)), "nested more than 64 deep"),
        (format!("SELECT {} 1", "- ".repeat(9000)), "nested more than 64 deep"),
        (format!("SELECT {} true", "NOT ".repeat(9000)), "nested more than 64 deep"),
        (format!("SELECT {}", nested("CASE WHEN true THEN ", "1", " END", 1500)), "nested more than 64 deep"),
        (format!("SELECT 1{}", " UNION ALL SELECT 1".repeat(2400)), "nested more than 64 deep"),
        (format!("CREATE STREAM deep (a INT{})", "[]".repeat(4900)), "nested more than"),
        (format!("CREATE STREAM deep (a {})", nested("ARRAY<", "INT", " >", 3000)), "nested more than"),
        (format!("SELECT {} FROM s", nested("(", "b", " BETWEEN b AND b)", 20)), "more than 20000 parts"),
        (
            format!("WITH q0 AS (SELECT n FROM s){} SELECT * FROM q29", doubling.collect::<String>()),
            "more than 100 steps",
        ),
        (format!("SELECT {}", nested("CAST(", "1 1", " AS INT)", 24)), "expected"),
        (format!("SELECT * FROM {}", nested("(", "s s s", ")", 24)), "expected"),
        ("SELECT regexp_matches(t, '(a{1000}){1000}') FROM s".to_owned(), "bad pattern"),
        ("SELECT repeat(t, 9000000) FROM s".to_owned(), "over 8 MiB"),
        (
            "SELECT 1 FROM s, UNNEST(split(repeat(t, 2000), '')) x, UNNEST(split(repeat(t, 2000), '')) y"
                .to_owned(),
            "more than 1000000 rows",
        ),
        (
            "SELECT repeat(t, 1000000) AS r FROM s, UNNEST(split(repeat(t, 100), '')) x ORDER BY r"
                .to_owned(),
            "more than 64 MiB",
        ),
    ];
    let mut database = database();
    let outcome = |(script, part): &(String, &str)| match database.execute(script) {
        Err(error) if error.to_string().contains(part) => None,
        other => Some(format!("{script:.60}: {:.200}", format!("{:?}", other.map(drop)))),
    };
    assert_eq!(cases.iter().filter_map(outcome).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn what_is_just_within_the_limits_runs() {
    let mut database = database();
    let cases = [
        (format!("SELECT n{} FROM s", " + n".repeat(63)), "64"),
        (format!("SELECT n FROM s WHERE n = 0{} OR n = 1", " OR n = 2".repeat(2000)), "1"),
        (format!("SELECT {} FROM s", nested("CASE WHEN b THEN ", "n", " END", 55)), "1"),
        (format!("SELECT * FROM {}", nested("(SELECT n FROM ", "s", ")", 24)), "1"),
        (format!("INSERT INTO s (n) VALUES (2){}; SELECT count(*) FROM s", ", (2)".repeat(3000)), "3002"),
    ];
    for (script, expected) in cases {
        assert_eq!(database.execute(&script).unwrap().lines(), [expected]);
    }
}

#[test]
fn the_top_of_a_large_table_follows_its_changes() {
    let mut database = database();
    let table = "CREATE TABLE t (k INT PRIMARY KEY, n INT);
        CREATE TABLE top AS SELECT n FROM t ORDER BY n DESC LIMIT 300;
        CREATE TABLE ever AS SELECT n FROM changes(t) ORDER BY n DESC LIMIT 300";
    database.execute(table).unwrap();
    let mut ever = Vec::new();
    for (factor, modulus) in [(7919, 1009), (31, 97), (613, 2003)] {
        let mut now = Vec::from_iter((0..900).map(|key| key * factor % modulus));
        let rows = Vec::from_iter(now.iter().enumerate().map(|(key, n)| format!("({key}, {n})")));
        database.execute(&format!("INSERT INTO t VALUES {}", rows.join(", "))).unwrap();
        database.driver.restart();
        ever.extend_from_slice(&now);
        for (name, all) in [("top", &mut now), ("ever", &mut ever)] {
            all.sort_by(|a, b| b.cmp(a));
            let found = database.execute(&format!("SELECT n FROM {name} ORDER BY n DESC")).unwrap().lines();
            assert_eq!(found, Vec::from_iter(all[..300].iter().map(i32::to_string)), "{name}");
        }
    }
}
