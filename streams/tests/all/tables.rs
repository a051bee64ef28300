//! Tables: their changes, TTL, suppression, and queries on them.

use logmill_streams::runtime::{ErrorPolicy, Query};
use logmill_streams::testing::TestDriver;
use logmill_streams::{Aggregator, Stored, Windows};

use crate::{NOTHING, Outcome, ms, pair, shown, text};

#[test]
fn a_table_follows_offsets_and_ignores_null_keys() -> Outcome {
    let driver = TestDriver::start(|job| {
        let changes = job.table::<String, i64>("in", "t").map_values(|value| value * 10).changes();
        changes.map_values(|change| format!("{}>{}", text(change.old), text(change.new))).to("out");
    })?;
    let input = driver.topic::<String, i64>("in");
    input.send_at("a", 1, 100)?;
    input.send_at("a", 2, 50)?;
    driver.topic::<(), String>("in").send((), "not even a number")?;
    input.delete_at("a", 0)?;
    input.delete_at("b", 0)?;
    assert_eq!(shown::<String>(&driver)?, ["a=->10", "a=10>20", "a=20>-", "b=->-"]);
    assert_eq!(driver.figures("test")?.stored_rows, 0);
    Ok(())
}

#[test]
fn a_row_that_cannot_be_mapped_is_deleted() -> Outcome {
    let driver = TestDriver::builder().on_error(ErrorPolicy::Skip).start(|job| {
        let shares = job.table::<String, i64>("in", "t").try_map(|_, &n| 10_i64.checked_div(n).ok_or("zero"));
        shares.to_stream().to("out");
    })?;
    [5, 0, 2].into_iter().try_for_each(|value| driver.topic::<String, i64>("in").send("k", value))?;
    assert_eq!(shown::<i64>(&driver)?, ["k=2", "k=-", "k=5"]);
    assert_eq!(driver.figures("test")?.bad, 1);
    Ok(())
}

#[test]
fn a_filter_deletes_a_row_once() -> Outcome {
    let driver = TestDriver::start(|job| {
        job.table::<String, i64>("in", "t")
            .filter(|_, &value| value > 0)
            .store("positive")
            .to_stream()
            .to("out");
    })?;
    [-5, 1, -1, -2].into_iter().try_for_each(|value| driver.topic::<String, i64>("in").send("k", value))?;
    assert_eq!(shown::<i64>(&driver)?, ["k=1", "k=-"]);
    Ok(())
}

#[test]
fn an_emptied_group_stays_unless_its_aggregator_deletes_it() -> Outcome {
    for (deletes, last) in [(false, "x=0"), (true, "x=-")] {
        let driver = TestDriver::start(|job| {
            let select = |_: &String, row: &String| (row[..1].to_string(), row[1..].parse::<i64>().unwrap());
            let sum =
                Aggregator::new(|| 0, |sum, _, value| *sum += value).subtract(|sum, _, value| *sum -= value);
            let sum = sum.delete_if(move |&sum: &i64| deletes && sum == 0);
            job.table("in", "rows").group_by(select).aggregate_with("sums", sum).to_stream().to("out");
        })?;
        let input = driver.topic::<String, String>("in");
        [("a", "x1"), ("b", "x2"), ("a", "x8"), ("a", "y8")]
            .into_iter()
            .try_for_each(|(key, row)| input.send(key, row))?;
        input.delete_at("b", 0)?;
        assert_eq!(shown::<i64>(&driver)?, ["x=1", "x=3", "x=10", "x=2", "y=8", last]);
    }
    Ok(())
}

#[test]
fn a_write_renews_a_ttl_and_an_expiry_reaches_what_follows() -> Outcome {
    let driver = TestDriver::start(|job| {
        let counts =
            job.stream::<String, i64>("in").group_by_key().count(Stored::named("counts").ttl(ms(100)));
        counts.group_by(|_, &count| ("all".to_string(), count)).sum("total", |&count| count);
    })?;
    let (input, total) = (driver.topic::<String, i64>("in"), driver.table::<String, i64>("total"));
    ["a", "b"].into_iter().try_for_each(|key| input.send(key, 0))?;
    driver.advance(ms(60))?;
    input.send("a", 0)?;
    driver.crash();
    driver.advance(ms(40))?;
    assert_eq!(driver.table::<String, i64>("counts").rows()?, [("a".into(), 2)]);
    assert_eq!(total.get("all")?, Some(2));
    driver.advance(ms(60))?;
    assert_eq!(total.get("all")?, Some(0));
    input.send("a", 0)?;
    assert_eq!(total.get("all")?, Some(1));
    Ok(())
}

#[test]
fn a_row_that_comes_and_goes_leaves_no_pile_of_expiry_times() -> Outcome {
    let driver = TestDriver::start(|job| {
        job.table::<String, i64>("in", Stored::named("rows").ttl(ms(100)));
    })?;
    let input = driver.topic::<String, i64>("in");
    for round in 0..300 {
        input.delete_at("a", 0)?;
        input.send("a", round)?;
        driver.advance(ms(7))?;
    }
    let stored = driver.figures("test")?.stored_rows;
    assert!(stored < 40, "{stored} rows for one key");
    driver.advance(ms(100))?;
    assert_eq!(driver.table::<String, i64>("rows").rows()?, []);
    Ok(())
}

#[test]
fn suppress_sends_the_latest_value_a_fixed_time_after_the_first() -> Outcome {
    let driver = TestDriver::start(|job| {
        let calm = job.table::<String, String>("in", "t").suppress("calm", ms(10));
        calm.to_stream().to("out");
        job.stream("probe").left_join_table(&calm, |probe, row| pair(Some(&probe), row)).to("out");
    })?;
    let (input, probe) = (driver.topic::<String, String>("in"), driver.topic::<String, String>("probe"));
    input.send_at("a", "1", 0)?;
    input.send_at("a", "2", 9)?;
    assert_eq!(shown::<String>(&driver)?, NOTHING);
    driver.crash();
    input.send_at("b", "1", 10)?;
    input.delete_at("a", 11)?;
    ["a", "b"].into_iter().try_for_each(|key| probe.send_at(key, "p", 12))?;
    assert_eq!(shown::<String>(&driver)?, ["a=2", "a=(p,2)", "b=(p,-)"]);
    input.send_at("c", "1", 21)?;
    assert_eq!(shown::<String>(&driver)?, ["b=1", "a=-"]);
    Ok(())
}

#[test]
fn queries_by_key_range_prefix_and_time_match_a_plain_filter() -> Outcome {
    let driver = TestDriver::builder().partitions(3).start(|job| {
        let grouped = job.stream::<Vec<u8>, i64>("in").group_by_key();
        grouped.max("plain", |&time| time);
        grouped.windowed_by(Windows::tumbling(ms(10)), ms(100)).max("windowed", |&time| time);
    })?;
    let mut rng = fastrand::Rng::with_seed(3);
    let key = |rng: &mut fastrand::Rng| {
        (0..rng.usize(0..3)).map(|_| [0, 1, 0xff][rng.usize(0..3)]).collect::<Vec<u8>>()
    };
    for time in (0..100).map(|n| n % 4 * 10) {
        driver.topic::<Vec<u8>, i64>("in").send_at(key(&mut rng), time, time)?;
    }
    for (store, windowed) in [("plain", false), ("windowed", true)] {
        let table = driver.table::<Vec<u8>, i64>(store);
        let all = table.rows()?;
        assert!(all.len() > 10 && all.is_sorted());
        for _ in 0..300 {
            let mut query = Query::default();
            [query.key, query.prefix, query.from_key, query.before_key] =
                [(); 4].map(|()| (rng.u8(0..3) == 0).then(|| key(&mut rng)));
            [query.from_time, query.before_time] =
                [(); 2].map(|()| (windowed && rng.bool()).then(|| rng.i64(0..40)));
            let wanted = |(key, start): &&(Vec<u8>, i64)| {
                query.key.iter().all(|only| key == only)
                    && query.prefix.iter().all(|prefix| key.starts_with(prefix))
                    && query.from_key.iter().all(|from| key >= from)
                    && query.before_key.iter().all(|before| key < before)
                    && (query.from_time.unwrap_or(0)..query.before_time.unwrap_or(99)).contains(start)
            };
            assert_eq!(
                table.rows_where(&query)?,
                all.iter().filter(wanted).cloned().collect::<Vec<_>>(),
                "{query:?}"
            );
        }
    }
    let mut timed = Query::default();
    timed.from_time = Some(0);
    assert!(
        driver
            .table::<Vec<u8>, i64>("plain")
            .rows_where(&timed)
            .unwrap_err()
            .to_string()
            .contains("no windows")
    );
    Ok(())
}
