//! Steps nested in seeded ways, over tables that change. A job, which takes old rows out, must agree with the
//! same text as a query, which starts afresh.

use logmill_streams::testing::TestDriver;

use crate::harness::{Database, Dice};

const SOURCES: &str = "CREATE TABLE a (k INT PRIMARY KEY, g INT, v INT);
    CREATE TABLE b (k BIGINT PRIMARY KEY, g INT, v INT); CREATE STREAM s (k INT KEY, g INT, v INT);";

/// A query with the columns `k`, `g` and `v`. With `keyed`, its key is `k`.
fn table(dice: &mut Dice, depth: usize, keyed: bool) -> String {
    if depth == 0 {
        return dice.pick(&["a", "b"]).to_owned();
    }
    let below = |dice: &mut Dice, keyed| {
        let less = 1 + dice.below(depth.min(2));
        table(dice, depth - less, keyed)
    };
    let rows = |dice: &mut Dice| if dice.below(4) == 0 { "s".to_owned() } else { below(dice, false) };
    let select = match dice.below(if keyed { 6 } else { 11 }) {
        0 => format!("SELECT k, v % 3 AS g, g + v AS v FROM {} WHERE v <> 1", below(dice, keyed)),
        1 | 2 => format!(
            "SELECT g AS k, count(*) % 4 AS g, {} AS v FROM {} GROUP BY 1 {}",
            dice.pick(&["sum(v)", "min(v)", "max(k)", "count(DISTINCT v)", "arg_max(k, v)"]),
            rows(dice),
            dice.pick(&["", "HAVING count(v) % 2 = 1"])
        ),
        3 | 4 => format!(
            "SELECT l.k, r.g, l.v + coalesce(r.v, 7) AS v FROM {} l {} JOIN {} r ON l.{} = r.k {}",
            below(dice, keyed),
            dice.pick(&["", "LEFT"]),
            below(dice, true),
            dice.pick(&["k", "g"]),
            dice.pick(&["", "AND l.v <= r.v"])
        ),
        5 => format!(
            "SELECT k, l.g, r.v FROM (SELECT * FROM {} WHERE k IS NOT NULL) l FULL JOIN {} r USING (k)",
            below(dice, true),
            below(dice, true)
        ),
        6 => format!("SELECT DISTINCT k % 2 AS k, g, v FROM {}", rows(dice)),
        7 => format!("SELECT * FROM {} UNION ALL SELECT * FROM {}", below(dice, false), below(dice, false)),
        8 => format!("SELECT k, x AS g, v FROM {}, UNNEST([g, v]) x WHERE x <> 2", below(dice, false)),
        9 => format!(
            "SELECT * FROM {} QUALIFY row_number() OVER (PARTITION BY g ORDER BY v DESC, k) <= {}",
            rows(dice),
            1 + dice.below(3)
        ),
        _ => format!("SELECT * FROM {} ORDER BY v NULLS FIRST, k, g LIMIT 4 OFFSET 1", rows(dice)),
    };
    format!("({select})")
}

fn change(database: &Database, dice: &mut Dice) {
    for topic in ["a", "b", "s"].repeat(12) {
        let key = dice.below(8).to_string();
        let [g, v] = [(); 2].map(|()| dice.pick(&["null", "0", "1", "2", "3", "4"]));
        let value = (dice.below(4) > 0).then(|| format!(r#"{{"g": {g}, "v": {v}}}"#).into_bytes());
        database.produce(topic, Some(key.into_bytes()), value, None).unwrap();
    }
}

#[test]
fn a_rank_is_one_more_than_the_rows_that_are_ahead() {
    for seed in 0..12 {
        let (mut dice, source, last) =
            (Dice(seed), ["a", "s"][seed as usize % 2], [1, 2, 5][seed as usize % 3]);
        let mut database = Database::new(TestDriver::builder().partitions(2).chaos(seed).build());
        let ranks = format!(
            "SELECT * FROM (SELECT k, v, rank() OVER (ORDER BY v) AS place FROM {source}) WHERE place <= {last}"
        );
        let counted = format!(
            "SELECT k, v, place FROM {source} JOIN (
               SELECT w, count(o.k) + 1 AS place FROM (SELECT DISTINCT coalesce(v, 9) AS w FROM {source}) d
               LEFT JOIN {source} o ON o.v < w GROUP BY w
             ) p ON w = coalesce(v, 9) WHERE place <= {last}"
        );
        database.execute(&format!("{SOURCES} CREATE TABLE result AS {ranks}")).unwrap();
        for round in 0..4 {
            change(&database, &mut dice);
            database.driver.run().unwrap();
            let [kept, fresh, wanted] = ["SELECT * FROM result", &ranks, &counted].map(|sql| {
                let mut lines = database.execute(sql).unwrap().lines();
                lines.sort();
                lines
            });
            assert!(!wanted.is_empty());
            assert_eq!([kept, fresh], [wanted.clone(), wanted], "seed {seed}, round {round}");
        }
    }
}

#[test]
fn jobs_agree_with_queries() {
    let mut compared = 0;
    // In 309 a join looks at a group that is gone again by the commit.
    for seed in (0..60).chain([309]) {
        let mut dice = Dice(seed);
        let mut database = Database::new(TestDriver::builder().partitions(2).chaos(seed).build());
        let query = format!("SELECT * FROM {}", table(&mut dice, 3, false));
        let script = format!("{SOURCES} CREATE TABLE result AS {query}");
        database.execute(&script).unwrap_or_else(|error| panic!("seed {seed}: {query}\n{error}"));
        for round in 0..3 {
            change(&database, &mut dice);
            database.driver.run().unwrap_or_else(|error| panic!("seed {seed}: {query}\n{error}"));
            let [kept, fresh] = ["SELECT * FROM result", &query].map(|sql| {
                let mut lines = database.execute(sql).unwrap().lines();
                lines.sort();
                lines
            });
            assert_eq!(kept, fresh, "seed {seed}, round {round}: {query}");
            compared += kept.len();
        }
    }
    assert!(compared > 200, "only {compared} rows were compared");
}
