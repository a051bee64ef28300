//! The edges of each kind of window.

use logmill_streams::testing::TestDriver;
use logmill_streams::{Grouped, Sessions, Stored, Windowed, Windowing, Windows};

use crate::{NOTHING, Outcome, ms, shown_windows};

fn counting<W: Windowing<Key<String> = Windowed<String>>>(
    window: impl FnOnce(Grouped<String, i64>) -> Grouped<String, i64, W>,
) -> Outcome<TestDriver> {
    Ok(TestDriver::start(|job| {
        window(job.stream("in").group_by_key())
            .count(Stored::named("n").every_update())
            .to_stream()
            .to("out");
    })?)
}

fn send(driver: &TestDriver, key: &str, time: i64) -> Outcome<Vec<String>> {
    driver.topic::<String, i64>("in").send_at(key, 0, time)?;
    shown_windows(driver)
}

#[test]
fn hopping_windows_start_at_the_epoch_and_are_judged_one_by_one() -> Outcome {
    let driver = counting(|grouped| grouped.windowed_by(Windows::hopping(ms(10), ms(5)), ms(0)))?;
    assert_eq!(send(&driver, "a", 3)?, ["a[0,10]=1"]);
    assert_eq!(send(&driver, "a", 10)?, ["a[5,15]=1", "a[10,20]=1"]);
    assert_eq!(send(&driver, "a", 9)?, ["a[5,15]=2"]);
    assert_eq!(driver.figures("test")?.late, 1);
    Ok(())
}

#[test]
fn a_window_takes_records_until_its_end_plus_the_grace() -> Outcome {
    let driver = counting(|grouped| grouped.windowed_by(Windows::tumbling(ms(10)), ms(5)).final_results())?;
    for (key, time) in [("b", 14), ("a", 9)] {
        assert_eq!(send(&driver, key, time)?, NOTHING);
    }
    assert_eq!(send(&driver, "b", 15)?, ["a[0,10]=1"]);
    assert_eq!(send(&driver, "a", 9)?, NOTHING);
    assert_eq!(driver.topic::<(), i64>("out").all()?[0].timestamp, 9);
    Ok(())
}

#[test]
fn closed_windows_are_kept_as_long_as_asked() -> Outcome {
    let driver = counting(|grouped| grouped.windowed_by(Windows::tumbling(ms(10)), ms(0)).keep_for(ms(20)))?;
    let starts = || -> Outcome<Vec<_>> {
        Ok(driver.table::<String, i64>("n").windows()?.iter().map(|(key, _)| key.window.start).collect())
    };
    send(&driver, "a", 0)?;
    send(&driver, "a", 29)?;
    assert_eq!(starts()?, [0, 20]);
    assert_eq!(send(&driver, "a", 30)?, ["a[30,40]=1"]);
    assert_eq!(starts()?, [20, 30]);
    Ok(())
}

#[test]
fn sliding_windows_follow_the_records() -> Outcome {
    let driver = counting(|grouped| grouped.windowed_by(Windows::sliding(ms(10)), ms(0)))?;
    assert_eq!(send(&driver, "early", 4)?, ["early[0,10]=1"]);
    assert_eq!(send(&driver, "a", 100)?, ["a[90,100]=1"]);
    assert_eq!(send(&driver, "a", 105)?, ["a[101,111]=1", "a[95,105]=2"]);
    Ok(())
}

#[test]
fn sessions_merge_at_exactly_the_gap() -> Outcome {
    let driver = counting(|grouped| grouped.windowed_by(Sessions::with_gap(ms(10)), ms(100)))?;
    assert_eq!(send(&driver, "a", 0)?, ["a[0,0]=1"]);
    assert_eq!(send(&driver, "a", 20)?, ["a[20,20]=1"]);
    assert_eq!(send(&driver, "a", 10)?, ["a[0,0]=-", "a[20,20]=-", "a[0,20]=3"]);
    assert_eq!(send(&driver, "a", 5)?, ["a[0,20]=4"]);
    assert_eq!(send(&driver, "a", 31)?, ["a[31,31]=1"]);
    Ok(())
}

#[test]
fn a_final_session_is_sent_once_the_gap_and_grace_have_passed() -> Outcome {
    let driver = counting(|grouped| grouped.windowed_by(Sessions::with_gap(ms(10)), ms(2)).final_results())?;
    for (key, time) in [("a", 0), ("a", 5), ("b", 17)] {
        assert_eq!(send(&driver, key, time)?, NOTHING);
    }
    assert_eq!(send(&driver, "b", 18)?, ["a[0,5]=2"]);
    Ok(())
}
