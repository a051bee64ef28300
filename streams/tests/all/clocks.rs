//! How clocks cross repartitions and jobs, and what idle senders do to them.

use logmill_streams::testing::TestDriver;
use logmill_streams::{JobBuilder, Source, Stream, Windowed, Windows};

use crate::{NOTHING, Outcome, code, ms, shown_windows};

const IDLE: i64 = 10_000;

/// Final counts of all records, under the key `k`, after a repartition.
fn count_all(stream: &Stream<String, i64>, size: i64) -> Stream<Windowed<String>, i64> {
    let windowed = stream.group_by(|_, _| "k".to_string()).windowed_by(Windows::tumbling(ms(size)), ms(0));
    windowed.final_results().sum(format!("sum-{size}"), |&value| value).updates()
}

fn counting(job: &JobBuilder) {
    count_all(&job.stream("in"), 10).to("out");
}

fn send(driver: &TestDriver, partition: u32, time: i64) -> Outcome<Vec<String>> {
    driver.topic::<String, i64>("in").partition(partition).send_at("any", 1, time)?;
    shown_windows(driver)
}

#[test]
fn windows_close_by_the_slowest_sender() -> Outcome {
    let driver = TestDriver::builder().partitions(2).start(counting)?;
    for (partition, time) in [(0, 1), (0, 500), (1, 2), (1, 9)] {
        assert_eq!(send(&driver, partition, time)?, NOTHING);
    }
    assert_eq!(send(&driver, 1, 10)?, ["k[0,10]=3"]);
    Ok(())
}

#[test]
fn a_record_is_late_by_its_own_partition_even_while_the_window_is_open() -> Outcome {
    let driver = TestDriver::builder().partitions(2).start(counting)?;
    for (partition, time) in [(0, 500), (0, 1), (1, 2)] {
        send(&driver, partition, time)?;
    }
    assert_eq!(send(&driver, 1, 10)?, ["k[0,10]=1"]);
    assert_eq!(driver.figures("test")?.late, 1);
    Ok(())
}

#[test]
fn an_idle_sender_stops_holding_back_and_its_old_records_are_then_late() -> Outcome {
    let driver = TestDriver::builder().partitions(2).start(counting)?;
    send(&driver, 0, 1)?;
    driver.advance(ms(IDLE - 1))?;
    assert_eq!(send(&driver, 0, 10)?, NOTHING);
    driver.advance(ms(1))?;
    assert_eq!(shown_windows(&driver)?, ["k[0,10]=1"]);
    driver.crash();
    assert_eq!(send(&driver, 1, 2)?, NOTHING);
    assert_eq!(driver.figures("test")?.late, 1);
    Ok(())
}

#[test]
fn with_all_senders_idle_the_fastest_counts() -> Outcome {
    let driver = TestDriver::builder().partitions(2).start(counting)?;
    send(&driver, 0, 1)?;
    send(&driver, 1, 25)?;
    driver.advance(ms(IDLE))?;
    assert_eq!(shown_windows(&driver)?, ["k[0,10]=1"]);
    Ok(())
}

#[test]
fn the_first_partition_to_wake_does_not_make_the_others_late() -> Outcome {
    let driver = TestDriver::builder().partitions(3).start(counting)?;
    driver.advance(ms(IDLE))?;
    for (partition, time) in [(0, 1), (0, 500), (1, 2), (1, 500)] {
        assert_eq!(send(&driver, partition, time)?, NOTHING);
    }
    driver.advance(ms(IDLE - 1))?;
    send(&driver, 0, 501)?;
    driver.advance(ms(1))?;
    assert_eq!(shown_windows(&driver)?, ["k[0,10]=2"]);
    assert_eq!(driver.figures("test")?.late, 0);
    Ok(())
}

#[test]
fn final_results_are_never_late_for_a_second_window_even_as_the_clock_runs_on() -> Outcome {
    for seed in 0..20 {
        let driver = TestDriver::builder().partitions(3).chaos(seed).start(|job| {
            job.close_when_quiet();
            let by_key = job.stream::<String, i64>("in").group_by(|key, _| key.clone());
            let small = by_key.windowed_by(Windows::tumbling(ms(10)), ms(0)).final_results().count("small");
            count_all(&small.updates().select_key(|_, _| String::new()), 100).to("out");
        })?;
        for time in 0..30 {
            driver.topic::<String, i64>("in").send_at(format!("k{}", time % 7), 0, time * 3)?;
        }
        // A task that crashes starts its idle timeout again.
        (0..10).try_for_each(|_| driver.advance(ms(IDLE)))?;
        assert_eq!(shown_windows(&driver)?, ["k[0,100]=30"], "seed {seed}");
    }
    Ok(())
}

#[test]
fn a_job_follows_the_clocks_of_the_jobs_that_it_reads() -> Outcome {
    for (seed, extracts) in (0..20).map(|seed| (seed, seed % 2 == 0)) {
        let driver = TestDriver::builder().topic("in", 2).chaos(seed).build();
        let with_time = |job: &JobBuilder| {
            job.stream::<String, i64>("in").map_values_with(|_, _, info| info.timestamp).to("a")
        };
        driver.submit("first", code(with_time))?;
        // The job in between has no windows of its own, and must still pass clocks on.
        driver.submit("second", code(|job| job.stream::<String, i64>("a").to("b")))?;
        let topic = if extracts { Source::topic("a").timestamp(|_, &time| time) } else { Source::topic("b") };
        driver.submit("third", code(|job| count_all(&job.stream(topic).map_values(|_| 1), 10).to("out")))?;

        for (partition, time) in [(0, 1), (0, 500), (1, 2), (0, 3)] {
            assert_eq!(send(&driver, partition, time)?, NOTHING, "seed {seed}");
        }
        assert_eq!(send(&driver, 1, 10)?, ["k[0,10]=2"], "seed {seed}");
        assert_eq!(driver.figures("third")?.late, 1, "seed {seed}");
    }
    Ok(())
}

#[test]
fn a_stage_that_feeds_itself_still_closes_windows() -> Outcome {
    let driver = TestDriver::builder().partitions(2).start(|job| {
        let input = job.stream::<String, i64>("in");
        let echo = input.select_key(|key, _| key.clone()).repartition();
        count_all(&input.merge(&echo), 10).to("out");
    })?;
    assert_eq!(driver.plan("test")?.stages.len(), 2);
    send(&driver, 0, 1)?;
    send(&driver, 0, 10)?;
    assert_eq!(send(&driver, 1, 10)?, ["k[0,10]=2"]);
    Ok(())
}
