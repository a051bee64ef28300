//! Small inputs that went wrong for users of other stream processors.

use std::time::Duration;

use logmill_streams::runtime::ErrorPolicy;
use logmill_streams::testing::TestDriver;
use logmill_streams::{CalendarUnit, Grace, JobBuilder, Json, Record, Source, Stored, Windows};

use crate::{NOTHING, Outcome, code, ms, pair, shown, shown_windows};

const HOUR: i64 = 3_600_000;

fn final_counts(job: &JobBuilder) {
    let windowed =
        job.stream::<String, i64>("in").group_by_key().windowed_by(Windows::tumbling(ms(10_000)), ms(0));
    windowed.final_results().count("counts").to_stream().to("out");
}

#[test]
fn the_last_window_closes_when_the_input_is_quiet() -> Outcome {
    let driver = TestDriver::builder().partitions(2).start(|job| {
        job.close_when_quiet().idle_timeout(ms(1000));
        final_counts(job);
    })?;
    driver.topic::<String, i64>("in").send_at("a", 0, 1000)?;
    driver.topic::<String, i64>("in").send_at("a", 0, 2000)?;
    driver.advance(ms(7900))?;
    assert_eq!(shown_windows(&driver)?, NOTHING);
    driver.advance(ms(100))?;
    assert_eq!(shown_windows(&driver)?, ["a[0,10000]=2"]);
    assert_eq!(driver.plan("test")?.notes(), NOTHING);
    Ok(())
}

#[test]
fn without_that_option_the_plan_says_that_windows_wait() -> Outcome {
    let driver = TestDriver::start(final_counts)?;
    driver.topic::<String, i64>("in").send_at("a", 0, 1000)?;
    driver.advance(ms(HOUR))?;
    assert_eq!(shown_windows(&driver)?, NOTHING);
    assert!(driver.plan("test")?.notes()[0].contains("wait for event time"));
    Ok(())
}

#[test]
fn a_left_join_gives_its_unmatched_record_in_silence_and_never_a_match_as_well() -> Outcome {
    let driver = TestDriver::start(|job| {
        job.close_when_quiet();
        let (left, right) = (job.stream::<String, String>("left"), job.stream("right"));
        left.left_join("join", &right, ms(10_000), |left, right| pair(Some(left), right)).to("out");
    })?;
    driver.topic::<String, String>("left").send_at("k", "l", 1000)?;
    driver.advance(ms(11_000))?;
    assert_eq!(shown::<String>(&driver)?, ["k=(l,-)"]);
    driver.crash();
    driver.topic::<String, String>("right").send_at("k", "r", 5000)?;
    driver.advance(ms(60_000))?;
    assert_eq!(shown::<String>(&driver)?, NOTHING);
    assert_eq!(driver.figures("test")?.late, 1);
    Ok(())
}

#[test]
fn a_table_loads_before_an_older_stream_record_is_joined() -> Outcome {
    // With unequal counts, either the table or the stream crosses a repartition.
    for (seed, (users, clicks)) in (0..30).zip([(1, 1), (2, 3), (3, 2)].into_iter().cycle()) {
        let driver =
            TestDriver::builder().topic("users", users).topic("clicks", clicks).chaos(seed).start(|job| {
                let names = job.table::<String, String>("users", "names");
                job.stream("clicks")
                    .left_join_table(&names, |click, name| pair(Some(&click), name))
                    .to("out");
            })?;
        for name in ["A", "An", "Ann"] {
            driver.topic::<String, String>("users").append([Record::new("u1".into(), name.into(), 200)])?;
        }
        driver.topic::<String, String>("clicks").send_at("u1", "click", 100)?;
        assert_eq!(shown::<String>(&driver)?, ["u1=(click,Ann)"], "seed {seed}");
    }
    Ok(())
}

#[test]
fn a_late_record_is_counted_and_goes_to_the_late_topic() -> Outcome {
    let driver = TestDriver::start(|job| {
        let grouped = job.stream::<String, i64>("in").group_by_key();
        grouped
            .windowed_by(Windows::tumbling(ms(10)), Grace::of(ms(0)).late_to("late"))
            .count("n")
            .to_stream()
            .to("out");
    })?;
    driver.topic::<String, i64>("in").send_at("b", 1, 1000)?;
    driver.crash();
    driver.topic::<String, i64>("in").send_at("a", 2, 5)?;
    assert_eq!(shown_windows(&driver)?, ["b[1000,1010]=1"]);
    assert_eq!(driver.figures("test")?.late, 1);
    assert_eq!(driver.topic::<String, i64>("late").read_records()?, [Record::new("a".into(), 2, 5)]);
    Ok(())
}

#[test]
fn a_date_ten_years_ahead_is_a_bad_record_and_closes_nothing() -> Outcome {
    let driver = TestDriver::builder().on_error(ErrorPolicy::Skip).start(|job| {
        let readings = job.stream::<String, i64>(Source::topic("in").timestamp(|_, &time| time));
        readings.group_by_key().windowed_by(Windows::tumbling(ms(HOUR)), ms(0)).count("counts");
    })?;
    let (input, now) = (driver.topic::<String, i64>("in"), driver.now());
    input.send("good", now)?;
    input.send("broken", now + 10 * 365 * 24 * HOUR)?;
    input.send("good", now + 1)?;
    assert_eq!(driver.table::<String, i64>("counts").rows()?, [("good".into(), 2)]);
    let figures = driver.figures("test")?;
    assert_eq!((figures.bad, figures.late), (1, 0));
    assert!(figures.last_error.unwrap().contains("ahead of the wall clock"));
    Ok(())
}

#[test]
fn a_blank_json_record_fails_the_job_or_becomes_a_dead_letter() -> Outcome {
    let start = |policy| -> Outcome<_> {
        let driver = TestDriver::builder()
            .on_error(policy)
            .start(|job| job.stream::<String, Json<i64>>("in").to("out"))?;
        driver
            .topic::<String, String>("in")
            .append(["1", "", "2"].map(|text| Record::new("k".into(), text.into(), 0)))?;
        Ok(driver)
    };
    let error = start(ErrorPolicy::Fail)?.run().unwrap_err().to_string();
    assert!(error.contains("topic in, partition 0, offset 1") && error.contains("JSON"), "{error}");

    let driver = start(ErrorPolicy::DeadLetter)?;
    driver.run()?;
    assert_eq!(shown::<String>(&driver)?, ["k=1", "k=2"]);
    let [letter] = &driver.topic::<String, String>("test-dead-letters").read_records()?[..] else {
        panic!("one letter")
    };
    assert_eq!((&*letter.key, &*letter.value), ("k", ""));
    let headers = letter
        .headers
        .iter()
        .map(|header| (&*header.key, str::from_utf8(header.value.as_ref().unwrap()).unwrap()));
    let headers: Vec<_> = headers.collect();
    assert!(headers[0].0 == "logmill.reason" && headers[0].1.contains("JSON"), "{headers:?}");
    assert_eq!(headers[1..], [("logmill.topic", "in"), ("logmill.partition", "0"), ("logmill.offset", "1")]);
    Ok(())
}

#[test]
fn adding_a_filter_keeps_the_count() -> Outcome {
    let driver = TestDriver::builder().partitions(2).start(|job| {
        job.stream::<(), String>("in").group_by(|_, word| word.clone()).count("counts");
    })?;
    (0..3).try_for_each(|_| driver.topic::<(), String>("in").send((), "a"))?;
    let filtered = code(|job| {
        job.stream::<(), String>("in")
            .filter(|_, word| word != "b")
            .group_by(|_, word| word.clone())
            .count("counts");
    });
    assert_eq!(driver.update("test", filtered)?.kept, ["counts"]);
    ["a", "b"].into_iter().try_for_each(|word| driver.topic::<(), String>("in").send((), word))?;
    assert_eq!(driver.table::<String, i64>("counts").rows()?, [("a".into(), 4)]);
    Ok(())
}

#[test]
fn a_change_within_a_group_never_shows_the_subtracted_sum() -> Outcome {
    for combined in [true, false] {
        let driver = TestDriver::start(|job| {
            let groups =
                job.table::<String, i64>("in", "rows").group_by(|_, &value| ("g".to_string(), value));
            let store = Stored::named("sums").every_update();
            let sums = if combined {
                groups.sum(store, |&v| v)
            } else {
                groups.reduce(store, |a, b| a + b, |a, b| a - b)
            };
            sums.to_stream().to("out");
        })?;
        for (key, value) in [("j", 2), ("k", 1), ("k", 8)] {
            driver.topic::<String, i64>("in").send(key, value)?;
        }
        assert_eq!(shown::<i64>(&driver)?, ["g=2", "g=3", "g=10"]);
    }
    Ok(())
}

#[test]
fn a_row_is_gone_after_its_ttl_before_and_after_a_restart() -> Outcome {
    let day = Duration::from_secs(86_400);
    let driver = TestDriver::start(|job| {
        job.table::<String, i64>("in", Stored::named("t").ttl(day)).to_stream().to("out")
    })?;
    driver.topic::<String, i64>("in").send("a", 1)?;
    driver.advance(day * 2)?;
    assert_eq!(driver.table::<String, i64>("t").get("a")?, None);
    driver.crash();
    driver.run()?;
    assert_eq!(driver.table::<String, i64>("t").get("a")?, None);
    assert_eq!(shown::<i64>(&driver)?, ["a=1", "a=-"]);
    Ok(())
}

#[test]
fn equal_records_that_wait_in_a_join_all_survive_crashes() -> Outcome {
    let driver = TestDriver::start(|job| {
        job.stream::<String, i64>("left")
            .join("join", &job.stream::<String, i64>("right"), ms(10), |l, r| l + r)
            .to("out");
    })?;
    for _ in 0..5 {
        driver.topic::<String, i64>("left").send_at("k", 1, 100)?;
        driver.crash();
    }
    driver.topic::<String, i64>("right").send_at("k", 2, 100)?;
    assert_eq!(shown::<i64>(&driver)?, ["k=3"; 5]);
    Ok(())
}

#[test]
fn a_foreign_key_that_changes_gives_exactly_one_result_each_time() -> Outcome {
    for (inner, third) in [(false, "l=(l,-)"), (true, "l=-")] {
        let driver = TestDriver::builder().partitions(3).start(|job| {
            let (left, right) =
                (job.table::<String, String>("left", "l"), job.table::<String, String>("right", "r"));
            let foreign_key = |_: &String, key: &String| Some(key.clone()).filter(|key| key != "null");
            let join = |right: Option<&String>| pair(Some(&"l".into()), right);
            let joined = match inner {
                true => left.join_foreign("j", &right, foreign_key, move |_, right| join(Some(right))),
                false => left.left_join_foreign("j", &right, foreign_key, move |_, right| join(right)),
            };
            joined.to_stream().to("out");
        })?;
        driver.topic::<String, String>("right").send("f1", "r1")?;
        driver.topic::<String, String>("right").send("f2", "r2")?;
        for key in ["f1", "f2", "null", "f1"] {
            driver.topic::<String, String>("left").send("l", key)?;
        }
        assert_eq!(shown::<String>(&driver)?, ["l=(l,r1)", "l=(l,r2)", third, "l=(l,r1)"]);
    }
    Ok(())
}

#[test]
fn a_filter_sends_no_tombstone_for_a_row_that_never_passed() -> Outcome {
    let driver = TestDriver::start(|job| {
        job.stream::<String, i64>("in")
            .group_by_key()
            .sum("sums", |&v| v)
            .filter(|_, &sum| sum > 1)
            .to_stream()
            .to("out");
    })?;
    (0..2).try_for_each(|_| driver.topic::<String, i64>("in").send("a", 1))?;
    assert_eq!(shown::<i64>(&driver)?, ["a=2"]);
    Ok(())
}

/// The start, length in hours and count of each calendar window of these times.
fn calendar(unit: CalendarUnit, zone: &str, times: &[&str]) -> Outcome<Vec<(String, i64, i64)>> {
    let driver = TestDriver::start(|job| {
        let windowed =
            job.stream::<String, i64>("in").group_by_key().windowed_by(Windows::calendar(unit, zone), ms(0));
        windowed.keep_for(Duration::MAX).count("days");
    })?;
    for time in times {
        driver.topic::<String, i64>("in").send_at(
            "k",
            0,
            time.parse::<jiff::Timestamp>()?.as_millisecond(),
        )?;
    }
    let windows =
        driver.table::<String, i64>("days").windows()?.into_iter().map(|(key, count)| (key.window, count));
    let start = |time| jiff::Timestamp::from_millisecond(time).unwrap().to_string();
    Ok(windows
        .map(|(window, count)| (start(window.start), (window.end - window.start) / HOUR, count))
        .collect())
}

#[test]
fn days_follow_the_time_zone_and_its_clock_changes() -> Outcome {
    for zone in ["+08:00", "Asia/Shanghai"] {
        let days = calendar(CalendarUnit::Day, zone, &["2024-05-02T07:00+08:00", "2024-05-02T09:00+08:00"])?;
        assert_eq!(days, [("2024-05-01T16:00:00Z".into(), 24, 2)]);
    }
    let days = calendar(CalendarUnit::Day, "Europe/Berlin", &["2024-03-31T12:00Z", "2024-10-27T12:00Z"])?;
    assert_eq!(days, [("2024-03-30T23:00:00Z".into(), 23, 1), ("2024-10-26T22:00:00Z".into(), 25, 1)]);
    Ok(())
}

#[test]
fn the_other_calendar_units_start_where_people_expect() -> Outcome {
    for (unit, start, hours) in [
        (CalendarUnit::Hour, "2024-02-15T11:30:00Z", 1),
        (CalendarUnit::Week, "2024-02-11T18:30:00Z", 7 * 24),
        (CalendarUnit::Month, "2024-01-31T18:30:00Z", 29 * 24),
        (CalendarUnit::Quarter, "2023-12-31T18:30:00Z", 91 * 24),
        (CalendarUnit::Year, "2023-12-31T18:30:00Z", 366 * 24),
    ] {
        assert_eq!(calendar(unit, "Asia/Kolkata", &["2024-02-15T12:00Z"])?, [(start.into(), hours, 1)]);
    }
    Ok(())
}
