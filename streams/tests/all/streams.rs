//! Stream operators that keep no state, and the nulls of those that do.

use std::sync::{Arc, Mutex};

use logmill_streams::testing::TestDriver;
use logmill_streams::{Aggregator, Header, Record, Source, Stored};

use crate::{NOTHING, Outcome, ms, shown};

#[test]
fn stateless_operators_keep_timestamps_and_headers_across_a_repartition() -> Outcome {
    let driver = TestDriver::builder().partitions(2).start(|job| {
        job.stream::<String, i64>("in")
            .filter(|_, &value| value > 0)
            .flat_map(|key, value| [(key.clone(), value), (key, value + 1)])
            .map(|key, value| (key.to_uppercase(), value * 10))
            .select_key(|key, _| format!("{key}!"))
            .repartition()
            .map_values(|value| value + 1)
            .to("out");
    })?;
    let record =
        |key: &str, value| Record::new(key.to_string(), value, 77).with_header(Header::new("h", "x"));
    driver.topic::<String, i64>("in").append([record("a", 0), record("a", 1)])?;
    driver.run()?;
    assert_eq!(driver.topic::<String, i64>("out").read_records()?, [record("A!", 11), record("A!", 21)]);
    Ok(())
}

#[test]
fn user_code_can_read_and_change_what_comes_with_a_record() -> Outcome {
    let driver = TestDriver::start(|job| {
        job.stream::<String, i64>(Source::topics(["x", "y"]).timestamp(|_, &time| time))
            .map_values_with(|key, _, info| {
                let place = info.place.unwrap();
                format!("{key} {}/{}/{} at {}", place.topic, place.partition, place.offset, info.timestamp)
            })
            .map_record(|record| {
                Record { timestamp: record.timestamp + 1, ..record }.with_header(Header::new("h", "1"))
            })
            .to("out");
    })?;
    driver.topic::<String, i64>("x").append([10, 30].map(|time| Record::new("k".into(), time, 0)))?;
    driver.topic::<String, i64>("y").send("k", 20)?;
    let expected = [("k x/0/0 at 10", 11), ("k y/0/0 at 20", 21), ("k x/0/1 at 30", 31)];
    let expected = expected
        .map(|(text, time)| Record::new((), text.to_string(), time).with_header(Header::new("h", "1")));
    assert_eq!(driver.topic::<(), String>("out").read_records()?, expected);
    Ok(())
}

#[test]
fn a_record_takes_one_branch_and_every_fork() -> Outcome {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let (inspected, consumed) = (seen.clone(), seen.clone());
    let driver = TestDriver::start(|job| {
        let numbers =
            job.stream::<String, i64>("in").inspect(move |_, &value| inspected.lock().unwrap().push(value));
        let [zero, one] = numbers.branch(|_, &value| value as usize);
        zero.map_values(|_| 100).merge(&one).to("out");
        numbers.for_each(move |_, value| consumed.lock().unwrap().push(value + 10));
        numbers.to_one_of(["odd", "even"], |_, value| if value % 2 == 0 { "even" } else { "odd" });
    })?;
    (0..3).try_for_each(|value| driver.topic::<String, i64>("in").send("k", value))?;
    assert_eq!(shown::<i64>(&driver)?, ["k=100", "k=1"]);
    assert_eq!(*seen.lock().unwrap(), [0, 10, 1, 11, 2, 12]);
    assert_eq!(driver.topic::<(), i64>("even").read()?, [((), 0), ((), 2)]);
    assert_eq!(driver.topic::<(), i64>("odd").read()?, [((), 1)]);
    Ok(())
}

#[test]
fn aggregates_leave_out_null_keys_and_values() -> Outcome {
    let driver = TestDriver::builder().partitions(2).start(|job| {
        let input = job.stream::<Option<String>, Option<i64>>("in");
        input.group_by_key().count("here");
        input.group_by(|key, _| key.clone()).count("there");
        input.group_all().count("all");
    })?;
    let key = || Some("a".to_string());
    for (key, value) in [(key(), Some(1)), (key(), None), (None, Some(1))] {
        driver.topic::<Option<String>, Option<i64>>("in").send(key, value)?;
    }
    for store in ["here", "there"] {
        assert_eq!(driver.table::<String, i64>(store).rows()?, [("a".into(), 1)]);
    }
    assert_eq!(driver.table::<(), i64>("all").get(())?, Some(2));
    Ok(())
}

#[test]
fn an_aggregate_sends_the_latest_value_for_each_commit_unless_every_update_is_needed() -> Outcome {
    let outputs = |store: Stored, feeds_aggregate| -> Outcome<_> {
        let driver = TestDriver::start(|job| {
            let counts = job.stream::<String, i64>("in").group_by(|key, _| key.clone()).count(store);
            counts.to_stream().to("out");
            if feeds_aggregate {
                counts.updates().group_all().count("updates");
            }
        })?;
        driver.topic::<String, i64>("in").append([5, 9, 7].map(|time| Record::new("a".into(), 0, time)))?;
        driver.run()?;
        let records = driver.topic::<String, i64>("out").read_records()?;
        Ok(records.iter().map(|record| (record.value, record.timestamp)).collect::<Vec<_>>())
    };
    assert_eq!(outputs("n".into(), false)?, [(3, 9)]);
    assert_eq!(outputs(Stored::named("n").every_update(), false)?, [(1, 5), (2, 9), (3, 9)]);
    assert_eq!(outputs("n".into(), true)?, [(1, 5), (2, 9), (3, 9)]);
    Ok(())
}

#[test]
fn a_deleted_aggregate_starts_afresh_and_one_that_was_never_sent_is_not_deleted() -> Outcome {
    let driver = TestDriver::start(|job| {
        let sum = Aggregator::new(|| 0, |sum, _, value| *sum += value).delete_if(|&sum: &i64| sum <= 0);
        job.stream::<String, i64>("in").group_by_key().aggregate_with("sums", sum).to_stream().to("out");
    })?;
    let input = driver.topic::<String, i64>("in");
    [2, -5, 1].into_iter().try_for_each(|value| input.send("a", value))?;
    assert_eq!(shown::<i64>(&driver)?, ["a=2", "a=-", "a=1"]);
    input.append([1, -1].map(|value| Record::new("b".into(), value, 0)))?;
    driver.run()?;
    assert_eq!(shown::<i64>(&driver)?, NOTHING);
    Ok(())
}

#[test]
fn min_and_max_pass_over_nan() -> Outcome {
    let driver = TestDriver::start(|job| {
        let grouped = job.stream::<String, f64>("in").group_by_key();
        grouped.min("min", |&value| value);
        grouped.max("max", |&value| value);
    })?;
    [f64::NAN, 2.0, f64::NAN, 1.0]
        .into_iter()
        .try_for_each(|value| driver.topic::<String, f64>("in").send("a", value))?;
    assert_eq!(driver.table::<String, f64>("min").get("a")?, Some(1.0));
    assert_eq!(driver.table::<String, f64>("max").get("a")?, Some(2.0));
    Ok(())
}

#[test]
fn work_that_was_not_committed_is_lost_and_done_again() -> Outcome {
    let calls = Arc::new(Mutex::new(0));
    let counted = calls.clone();
    let driver = TestDriver::start(|job| {
        let input = job.stream::<String, i64>("in").inspect(move |_, _| *counted.lock().unwrap() += 1);
        input.latest("latest");
        input.group_by_key().count("counts").to_stream().to("out");
    })?;
    driver.topic::<String, i64>("in").append([Record::new("a".into(), 1, 0)])?;
    driver.run_uncommitted()?;
    assert_eq!(driver.table::<String, i64>("latest").get("a")?, None);
    driver.crash();
    driver.advance(ms(1))?;
    assert_eq!((*calls.lock().unwrap(), shown::<i64>(&driver)?), (2, vec!["a=1".to_string()]));
    Ok(())
}
