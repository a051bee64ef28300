//! The edges of each kind of join.

use logmill_streams::testing::TestDriver;
use logmill_streams::{JobBuilder, Record, Source, Stream, Windows};

use crate::{NOTHING, Outcome, ms, pair, shown, shown_windows};

type Nullable = Option<String>;

#[test]
fn an_unmatched_record_waits_until_its_window_has_closed_on_both_sides() -> Outcome {
    let driver = TestDriver::start(|job| {
        job.stream::<String, String>("left").outer_join("j", &job.stream("right"), ms(10), pair).to("out");
    })?;
    let (left, right) = (driver.topic::<String, String>("left"), driver.topic::<String, String>("right"));
    left.send_at("a", "l", 0)?;
    left.send_at("b", "l", 50)?;
    right.send_at("c", "r", 10)?;
    assert_eq!(shown::<String>(&driver)?, NOTHING);
    right.send_at("b", "r", 40)?;
    let records = driver.topic::<String, String>("out").read_records()?;
    let record = |key: &str, value: &str, time| Record::new(key.to_string(), value.to_string(), time);
    assert_eq!(records, [record("b", "(l,r)", 50), record("a", "(l,-)", 0), record("c", "(-,r)", 10)]);
    Ok(())
}

#[test]
fn a_join_of_tables_keeps_nothing_of_a_row_that_came_and_went_within_a_commit() -> Outcome {
    let driver = TestDriver::start(|job| {
        let counts = job.stream::<String, String>("right").group_by_key().count("counts");
        let odd = counts.filter(|_, count| count % 2 == 1);
        job.table::<String, String>("left", "names")
            .left_join("j", &odd, |name, count| format!("({name},{})", crate::text(count)));
    })?;
    let record = |value: &str, time| Record::new("k".to_string(), value.to_string(), time);
    driver.topic::<String, String>("right").append([record("r", 1), record("r", 3)])?;
    driver.topic::<String, String>("left").append([record("l", 2)])?;
    driver.run()?;
    assert_eq!(driver.table::<String, String>("j").get("k")?.as_deref(), Some("(l,-)"));
    driver.topic::<String, String>("right").send_at("k", "r", 4)?;
    assert_eq!(driver.table::<String, String>("j").get("k")?.as_deref(), Some("(l,3)"));
    Ok(())
}

#[test]
fn null_keys_match_nothing_and_null_values_are_left_out() -> Outcome {
    type Input = Stream<Nullable, Nullable>;
    let outputs = |join: fn(&JobBuilder, Input) -> Stream<Nullable, String>| -> Outcome<_> {
        let driver = TestDriver::start(|job| join(job, job.stream("left")).to("out"))?;
        driver.topic::<String, String>("right").send_at("k", "r", 0)?;
        driver.topic::<(), String>("left").send_at((), "l", 0)?;
        driver.topic::<String, ()>("left").send_at("k", (), 0)?;
        shown::<String>(&driver)
    };
    fn both(left: &Nullable, right: Option<&String>) -> String {
        pair(left.as_ref(), right)
    }
    assert_eq!(
        outputs(|job, left| left.join("j", &job.stream("right"), ms(9), |l, r| both(l, Some(r))))?,
        NOTHING
    );
    assert_eq!(outputs(|job, left| left.left_join("j", &job.stream("right"), ms(9), both))?, ["-=(l,-)"]);
    assert_eq!(
        outputs(|job, left| left.join_table(&job.table("right", "t"), |l, r| both(&l, Some(r))))?,
        NOTHING
    );
    assert_eq!(
        outputs(|job, left| left.left_join_table(&job.table("right", "t"), |l, r| both(&l, r)))?,
        ["-=(l,-)"]
    );
    let global = outputs(|job, left| {
        left.join_global(&job.global_table("right", "g"), |_, _| "k".to_string(), |l, r| both(&l, Some(r)))
    });
    assert_eq!(global?, ["-=(l,r)"]);
    Ok(())
}

#[test]
fn once_loaded_a_table_and_a_stream_go_in_timestamp_order_with_the_table_first() -> Outcome {
    let driver = TestDriver::start(|job| {
        let clicks = job.stream::<String, String>("clicks");
        clicks.left_join_table(&job.table("users", "t"), |click, name| pair(Some(&click), name)).to("out");
    })?;
    driver.run()?;
    let records = |times: [i64; 3]| times.map(|time| Record::new("k".to_string(), time.to_string(), time));
    driver.topic("clicks").append(records([5, 20, 25]))?;
    driver.topic("users").append(records([10, 20, 30]))?;
    driver.run()?;
    assert_eq!(shown::<String>(&driver)?, ["k=(5,-)", "k=(20,20)", "k=(25,20)"]);
    Ok(())
}

#[test]
fn a_table_that_is_itself_a_join_and_an_aggregate_loads_first_too() -> Outcome {
    for seed in 0..20 {
        let driver = TestDriver::builder().partitions(2).topic("cities", 3).chaos(seed).start(|job| {
            let (people, cities) =
                (job.table::<i64, String>("people", "p"), job.table::<String, String>("cities", "c"));
            let countries = people.join_foreign(
                "pc",
                &cities,
                |_, city| Some(city.clone()),
                |_, country| country.clone(),
            );
            let sizes = countries.group_by(|_, country| (country.clone(), ())).count("sizes");
            job.stream::<String, i64>("asks").join_table(&sizes, |_, &size| size).to("out");
        })?;
        for person in 0..10 {
            driver.topic::<i64, String>("people").append([Record::new(
                person,
                format!("c{}", person % 3),
                9,
            )])?;
        }
        driver
            .topic::<String, String>("cities")
            .append((0..3).map(|n| Record::new(format!("c{n}"), "no".into(), 9)))?;
        driver.topic::<String, i64>("asks").send_at("no", 0, 0)?;
        assert_eq!(shown::<i64>(&driver)?, ["no=10"], "seed {seed}");
    }
    Ok(())
}

#[test]
fn a_global_table_is_joined_by_any_key_without_a_shuffle() -> Outcome {
    let driver = TestDriver::builder().topic("in", 3).topic("names", 2).start(|job| {
        let names = job.global_table::<i64, String>("names", "names");
        job.stream::<String, i64>("in")
            .left_join_global(&names, |_, &id| id, |_, name| pair(None, name))
            .to("out");
    })?;
    driver.topic::<i64, String>("names").send(1, "Ann")?;
    driver.topic::<String, i64>("in").send("x", 1)?;
    driver.topic::<i64, String>("names").delete_at(1, 0)?;
    driver.topic::<String, i64>("in").send("y", 1)?;
    assert_eq!(shown::<String>(&driver)?, ["x=(-,Ann)", "y=(-,-)"]);
    assert_eq!(driver.plan("test")?.stages.len(), 1);
    Ok(())
}

#[test]
fn holding_a_stream_back_lets_a_versioned_table_catch_up() -> Outcome {
    let driver = TestDriver::start(|job| {
        let rates = job.versioned_table::<String, String>("rates", "rates", ms(100));
        job.stream("in")
            .hold_back("wait", ms(10))
            .left_join_as_of(&rates, |l, r| pair(Some(&l), r))
            .to("out");
    })?;
    let (input, rates) = (driver.topic::<String, String>("in"), driver.topic::<String, String>("rates"));
    input.send_at("k", "205", 205)?;
    rates.send_at("k", "new", 210)?;
    rates.send_at("k", "old", 200)?;
    rates.send_at("k", "too old", 109)?;
    assert_eq!(shown::<String>(&driver)?, NOTHING);
    input.send_at("k", "215", 215)?;
    input.send_at("k", "150", 150)?;
    assert_eq!(shown::<String>(&driver)?, ["k=(205,old)", "k=(150,-)"]);
    assert_eq!(driver.table::<String, String>("rates").get("k")?.unwrap(), "new");
    assert_eq!(driver.figures("test")?.late, 1);
    Ok(())
}

#[test]
fn versions_out_of_reach_are_removed() -> Outcome {
    let driver = TestDriver::start(|job| drop(job.versioned_table::<String, i64>("in", "t", ms(10))))?;
    let rows_after = |times: std::ops::Range<i64>| -> Outcome<_> {
        for time in times {
            driver.topic::<String, i64>("in").send_at("kept", time, time)?;
            driver.topic::<String, i64>("in").delete_at(format!("deleted {time}"), time)?;
        }
        Ok(driver.figures("test")?.stored_rows)
    };
    assert_eq!(rows_after(0..20)?, rows_after(20..100)?);
    Ok(())
}

#[test]
fn a_table_join_deletes_only_results_that_exist() -> Outcome {
    let driver = TestDriver::start(|job| {
        let (left, right) = (job.table::<String, String>("left", "l"), job.table("right", "r"));
        left.join("j", &right, |left, right| pair(Some(left), Some(right))).to_stream().to("out");
    })?;
    let (left, right) = (driver.topic::<String, String>("left"), driver.topic::<String, String>("right"));
    right.send_at("k", "r", 9)?;
    left.delete_at("k", 1)?;
    left.send_at("k", "l", 2)?;
    right.delete_at("k", 3)?;
    let expected = [Record::new((), Some("(l,r)".to_string()), 9), Record::new((), None, 3)];
    assert_eq!(driver.topic::<(), Nullable>("out").read_records()?, expected);
    Ok(())
}

#[test]
fn final_results_are_joined_once_they_are_stored() -> Outcome {
    let start = |stored| {
        TestDriver::start(|job| {
            let windowed =
                job.stream::<String, i64>("in").group_by_key().windowed_by(Windows::tumbling(ms(10)), ms(0));
            let windowed = windowed.final_results();
            let (mut sums, mut counts) = (windowed.sum("sums", |&value| value), windowed.count("counts"));
            if stored {
                (sums, counts) = (sums.store("final-sums"), counts.store("final-counts"));
            }
            sums.join("means", &counts, |sum, count| sum / count).to_stream().to("out");
        })
    };
    assert!(start(false).unwrap_err().to_string().contains("call store()"));
    let driver = start(true)?;
    [(2, 0), (4, 1), (0, 10)]
        .into_iter()
        .try_for_each(|(value, time)| driver.topic::<String, i64>("in").send_at("k", value, time))?;
    assert_eq!(shown_windows(&driver)?, ["k[0,10]=3"]);
    Ok(())
}

#[test]
fn a_stray_key_fails_a_join_and_names_the_cure() -> Outcome {
    let run = |source: Source<String, i64>| -> Outcome<_> {
        let driver = TestDriver::builder().partitions(2).start(|job| {
            job.stream::<String, i64>("in")
                .join_table(&job.table(source, "t"), |left, right| left + right)
                .to("out");
        })?;
        // By murmur2, "a" is in partition 0.
        driver.topic::<String, i64>("table").partition(1).send("a", 1)?;
        driver.topic::<String, i64>("in").send("a", 2)?;
        shown::<i64>(&driver)
    };
    let error = run(Source::topic("table")).unwrap_err().to_string();
    assert!(
        error.contains("topic table, partition 1, offset 0") && error.contains("repartition()"),
        "{error}"
    );
    assert_eq!(run(Source::topic("table").repartition())?, ["a=3"]);
    Ok(())
}

#[test]
fn a_stray_key_only_warns_an_aggregate_and_is_still_found() -> Outcome {
    let driver = TestDriver::builder().partitions(2).start(|job| {
        job.stream::<String, i64>("in").group_by_key().count("counts");
    })?;
    (0..2).try_for_each(|_| driver.topic::<String, i64>("in").partition(1).send("a", 0))?;
    assert_eq!(driver.table::<String, i64>("counts").get("a")?, Some(2));
    let figures = driver.figures("test")?;
    assert_eq!(figures.stray_keys, 2);
    assert!(figures.last_error.unwrap().contains("repartition()"));
    Ok(())
}
