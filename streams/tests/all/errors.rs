//! What each error policy does with each kind of failure.

use logmill_streams::runtime::ErrorPolicy;
use logmill_streams::testing::TestDriver;
use logmill_streams::{JobBuilder, Record, Source, Windows};

use crate::{Outcome, code, ms, shown};

/// Sends 1, 13 and 2 under the keys a, b and c, where 13 fails for `reason`. `good` is the output of the rest.
fn check(reason: &str, good: &[&str], define: impl Fn(&JobBuilder)) -> Outcome {
    for policy in [ErrorPolicy::Fail, ErrorPolicy::Skip, ErrorPolicy::DeadLetter] {
        let driver = TestDriver::builder().on_error(policy).max_batch_bytes(1000).start(&define)?;
        let records =
            [("a", 1), ("b", 13), ("c", 2)].map(|(key, value)| Record::new(key.to_string(), value, 0));
        driver.topic::<String, i64>("in").append(records)?;
        if policy == ErrorPolicy::Fail {
            let error = driver.run().unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
            assert_eq!(driver.run().unwrap_err().to_string(), error);
            driver.skip()?;
        }
        driver.run()?;
        assert_eq!(shown::<i64>(&driver)?, good, "{reason}, {policy:?}");
        assert_eq!(driver.figures("test")?.bad, 1, "{reason}, {policy:?}");
        let letters = driver.topic::<String, i64>("test-dead-letters").read()?;
        assert_eq!(letters, Vec::from_iter((policy == ErrorPolicy::DeadLetter).then(|| ("b".into(), 13))));
    }
    Ok(())
}

fn lucky(value: i64) -> i64 {
    assert!(value != 13, "unlucky");
    value
}

const GOOD: &[&str] = &["a=1", "c=2"];

#[test]
fn an_error_in_user_code() -> Outcome {
    check("offset 1: no thirteen", GOOD, |job| {
        job.stream::<String, i64>("in")
            .try_map_values(|v| if v == 13 { Err("no thirteen") } else { Ok(v) })
            .to("out");
    })
}

#[test]
fn a_panic_in_user_code() -> Outcome {
    let reason = "offset 1: the job's code panicked: unlucky";
    check(reason, GOOD, |job| job.stream::<String, i64>("in").map_values(lucky).to("out"))?;
    check(reason, GOOD, |job| {
        job.stream::<String, i64>(Source::topic("in").timestamp(|_, &v| lucky(v))).to("out")
    })?;
    check(reason, GOOD, |job| {
        job.stream::<String, i64>("in")
            .group_by_key()
            .aggregate("s", || 0, |s, _, &v| *s += lucky(v))
            .to_stream()
            .to("out");
    })?;
    check(reason, GOOD, |job| {
        job.stream::<String, i64>("in")
            .group_by(|key, _| key.clone())
            .sum("s", |&v| lucky(v))
            .to_stream()
            .to("out");
    })
}

#[test]
fn a_failure_after_an_aggregate_names_its_row() -> Outcome {
    check("the result of sums for key \"b\"", GOOD, |job| {
        job.stream::<String, i64>("in")
            .group_by_key()
            .sum("sums", |&v| v)
            .updates()
            .map_values(lucky)
            .to("out");
    })
}

#[test]
fn a_timestamp_before_1970() -> Outcome {
    check("before 1970", GOOD, |job| {
        let input = job.stream::<String, i64>(Source::topic("in").timestamp(|_, &value| 10 - value));
        input.group_by_key().windowed_by(Windows::tumbling(ms(10)), ms(0)).count("n");
        input.to("out");
    })
}

#[test]
fn an_output_that_is_too_large() -> Outcome {
    check("over the limit of 1000 for topic big", &["a=1", "b=13", "c=2"], |job| {
        let input = job.stream::<String, i64>("in");
        input.map_values(|value| vec![0; value as usize * 400]).to("big");
        input.to("out");
    })
}

#[test]
fn a_key_that_is_too_large_for_a_store() -> Outcome {
    let driver = TestDriver::start(|job| drop(job.stream::<String, i64>("in").group_by_key().count("n")))?;
    let error = driver.topic::<String, i64>("in").send("k".repeat(20_000), 0).unwrap_err().to_string();
    assert!(error.contains("offset 0: a key of 20000 bytes"), "{error}");
    Ok(())
}

#[test]
fn a_topic_that_was_not_declared() -> Outcome {
    check("\"elsewhere\" is not in the list", GOOD, |job| {
        job.stream::<String, i64>("in")
            .to_one_of(["out"], |_, &value| if value == 13 { "elsewhere" } else { "out" });
    })
}

#[test]
fn a_dead_letter_that_is_too_large_keeps_its_place() -> Outcome {
    let builder = TestDriver::builder().on_error(ErrorPolicy::DeadLetter).max_batch_bytes(1000);
    let driver = builder.start(|job| job.stream::<String, String>("in").to("out"))?;
    driver.topic::<String, String>("in").send("k", "v".repeat(2000))?;
    let letters = driver.topic::<String, String>("test-dead-letters").read_records()?;
    let names: Vec<_> =
        letters[0].headers.iter().map(|header| header.key.trim_start_matches("logmill.")).collect();
    assert_eq!(names, ["reason", "topic", "partition", "offset", "omitted"]);
    Ok(())
}

#[test]
fn a_row_whose_mapping_fails_is_absent_until_its_next_value() -> Outcome {
    let driver = TestDriver::builder().on_error(ErrorPolicy::Skip).start(|job| {
        let rows = job.table::<String, i64>("in", "rows").map_values(|&value| lucky(value));
        rows.group_by(|_, &value| ("all".to_string(), value))
            .sum("sum", |&value| value)
            .to_stream()
            .to("out");
    })?;
    [1, 13, 2].into_iter().try_for_each(|value| driver.topic::<String, i64>("in").send("k", value))?;
    assert_eq!(shown::<i64>(&driver)?, ["all=1", "all=0", "all=2"]);
    assert_eq!(driver.figures("test")?.bad, 1);
    Ok(())
}

#[test]
fn state_of_another_type_fails_the_job_whatever_the_policy() -> Outcome {
    use logmill_streams::Json;
    let driver = TestDriver::builder().on_error(ErrorPolicy::Skip).start(|job| {
        job.stream::<String, i64>("in").group_by_key().aggregate("s", || Json(0), |_, _, _| ());
    })?;
    driver.topic::<String, i64>("in").send("k", 0)?;
    let lists = code(|job| {
        drop(job.stream::<String, i64>("in").group_by_key().aggregate("s", || Json(vec![0]), |_, _, _| ()))
    });
    driver.update("test", lists)?;
    let error = driver.topic::<String, i64>("in").send("k", 0).unwrap_err().to_string();
    assert!(error.contains("rename the store"), "{error}");
    Ok(())
}
