//! The processor API and patterns.

use std::sync::{Arc, Mutex};

use logmill_streams::testing::TestDriver;
use logmill_streams::{
    BoxError, Context, Every, KeyValueStore, Pattern, Processor, Record, Schedule, Stored, Timer, Window,
    WindowStore,
};

use crate::{NOTHING, Outcome, ms};

/// Does what each record's value says, and sends on what happens.
struct Puppet {
    rows: KeyValueStore<String, i64>,
    windows: WindowStore<String, i64>,
    every: Option<Every>,
    closed: Arc<Mutex<u32>>,
}

impl Processor for Puppet {
    type Key = String;
    type Value = String;
    type OutKey = ();
    type OutValue = String;

    fn init(&mut self, cx: &mut Context<'_, Self>) -> Result<(), BoxError> {
        self.every.map(|every| cx.schedule(every));
        Ok(())
    }

    fn process(
        &mut self,
        cx: &mut Context<'_, Self>,
        record: Record<String, String>,
    ) -> Result<(), BoxError> {
        let (key, (command, argument)) =
            (&record.key, record.value.split_once(' ').unwrap_or((&record.value, "0")));
        let number: i64 = argument.parse()?;
        let window = Window { start: number, end: number + 10 };
        let answer = match command {
            "put" => return self.rows.put(cx, key, &number),
            "delete" => return self.rows.delete(cx, key),
            "put-window" => return self.windows.put(cx, key, window, &number),
            "delete-window" => return self.windows.delete(cx, key, window),
            "at" => return cx.set_timer(key, Timer::EventTime(number)),
            "cancel" => return cx.cancel_timer(key, Timer::EventTime(number)),
            "after" => return cx.set_timer(key, Timer::WallClock(cx.wall_clock() + number)),
            "get" => format!("{:?}", self.rows.get(cx, key)?),
            "from" => format!("{:?}", self.rows.range(cx, key.clone().., number as usize)?),
            "through" => format!("{:?}", self.rows.range(cx, ..=key.clone(), 9)?),
            "prefix" => format!("{:?}", self.rows.prefix(cx, key, 9)?),
            "get-window" => format!("{:?}", self.windows.get(cx, key, window)?),
            "near" => values(self.windows.overlapping(cx, key, number, number + 1)?),
            "windows-from" => values(self.windows.range(cx, key.clone().., 9)?),
            "windows-prefix" => values(self.windows.prefix(cx, key, 9)?),
            _ => format!("record {}", record.timestamp),
        };
        cx.forward(Record::new((), answer, record.timestamp))
    }

    fn on_timer(&mut self, cx: &mut Context<'_, Self>, key: String, timer: Timer) -> Result<(), BoxError> {
        cx.send(
            (),
            if let Timer::EventTime(time) = timer {
                format!("timer {key} {time}")
            } else {
                format!("alarm {key}")
            },
        )
    }

    fn punctuate(
        &mut self,
        cx: &mut Context<'_, Self>,
        schedule: Schedule,
        now: i64,
    ) -> Result<(), BoxError> {
        if now >= 50 {
            cx.cancel_schedule(schedule);
        }
        cx.send((), format!("turn {now}"))
    }

    fn close(&mut self) {
        *self.closed.lock().unwrap() += 1;
    }
}

fn values<K>(rows: Vec<(K, i64)>) -> String {
    format!("{:?}", rows.into_iter().map(|(_, value)| value).collect::<Vec<_>>())
}

fn puppet(every: Option<Every>, sorted: bool) -> Outcome<(TestDriver, Arc<Mutex<u32>>)> {
    let closed = Arc::new(Mutex::new(0));
    let counter = closed.clone();
    let driver = TestDriver::builder().wall_clock(0).start(|job| {
        let input = job.stream::<String, String>("in");
        let input = if sorted { input.sort_by_time("sort", ms(100)) } else { input };
        let puppet = input.process("puppet", move |stores| Puppet {
            rows: stores.key_value(Stored::named("rows").in_memory()),
            windows: stores.windows("windows", ms(100)),
            every,
            closed: counter.clone(),
        });
        puppet.to("out");
    })?;
    Ok((driver, closed))
}

/// Sends commands in one batch, and gives the answers.
fn tell(driver: &TestDriver, commands: &[(&str, &str, i64)]) -> Outcome<Vec<String>> {
    let records =
        commands.iter().map(|&(key, command, time)| Record::new(key.to_string(), command.to_string(), time));
    driver.topic("in").append(records)?;
    driver.run()?;
    Ok(driver.topic::<(), String>("out").read()?.into_iter().map(|((), answer)| answer).collect())
}

#[test]
fn a_key_value_store_survives_a_crash_and_can_be_scanned_and_queried() -> Outcome {
    let (driver, _) = puppet(None, false)?;
    tell(
        &driver,
        &[("a", "put 1", 0), ("ab", "put 2", 0), ("b", "put 3", 0), ("c", "put 4", 0), ("b", "delete", 0)],
    )?;
    driver.crash();
    let answers =
        tell(&driver, &[("b", "get", 0), ("aa", "from 1", 0), ("ab", "through", 0), ("a", "prefix", 0)])?;
    let both = r#"[("a", 1), ("ab", 2)]"#;
    assert_eq!(answers, ["None", r#"[("ab", 2)]"#, both, both]);
    assert_eq!(driver.table::<String, i64>("rows").get("c")?, Some(4));
    assert!(driver.plan("test")?.store("rows").unwrap().1.in_memory);
    Ok(())
}

#[test]
fn a_window_store_finds_overlaps_and_expires() -> Outcome {
    let (driver, _) = puppet(None, false)?;
    tell(
        &driver,
        &[
            ("a", "put-window 0", 0),
            ("a", "put-window 11", 0),
            ("a", "put-window 30", 0),
            ("b", "put-window 5", 0),
        ],
    )?;
    let asks = [
        ("a", "near 10", 0),
        ("a", "get-window 30", 0),
        ("aa", "windows-from", 0),
        ("a", "windows-prefix", 0),
    ];
    assert_eq!(tell(&driver, &asks)?, ["[0, 11]", "Some(30)", "[5]", "[0, 11, 30]"]);
    tell(&driver, &[("a", "delete-window 30", 115)])?;
    assert_eq!(driver.table::<String, i64>("windows").rows()?, [("a".into(), 11), ("b".into(), 5)]);
    Ok(())
}

#[test]
fn timers_are_durable_and_fire_once_in_their_place_among_the_records() -> Outcome {
    let (driver, _) = puppet(None, false)?;
    tell(
        &driver,
        &[("a", "at 20", 0), ("a", "at 20", 0), ("b", "at 10", 0), ("c", "at 5", 0), ("c", "cancel 5", 0)],
    )?;
    driver.crash();
    let answers = tell(&driver, &[("k", "", 9), ("k", "", 10), ("d", "at 12", 11), ("k", "", 30)])?;
    assert_eq!(answers, ["record 9", "timer b 10", "record 10", "timer d 12", "timer a 20", "record 30"]);
    driver.crash();
    assert_eq!(tell(&driver, &[])?, NOTHING);
    Ok(())
}

#[test]
fn timers_fire_in_their_place_among_sorted_records_too() -> Outcome {
    let (driver, _) = puppet(None, true)?;
    let answers = tell(
        &driver,
        &[("k", "", 30), ("k", "", 10), ("a", "at 20", 5), ("b", "at 40", 31), ("k", "", 500)],
    )?;
    assert_eq!(answers, ["record 10", "timer a 20", "record 30", "timer b 40"]);
    Ok(())
}

#[test]
fn a_wall_clock_timer_fires_without_input_after_a_crash() -> Outcome {
    let (driver, _) = puppet(None, false)?;
    tell(&driver, &[("a", "after 100", 0)])?;
    driver.crash();
    driver.advance(ms(99))?;
    assert_eq!(tell(&driver, &[])?, NOTHING);
    driver.advance(ms(1))?;
    assert_eq!(tell(&driver, &[])?, ["alarm a"]);
    Ok(())
}

#[test]
fn a_schedule_skips_missed_turns_and_can_end_itself() -> Outcome {
    let (driver, _) = puppet(Some(Every::EventTime(ms(10))), false)?;
    let commands = [3, 9, 10, 47, 50, 70].map(|time| ("k", "put", time));
    assert_eq!(tell(&driver, &commands)?, ["turn 3", "turn 10", "turn 47", "turn 50"]);

    let (driver, _) = puppet(Some(Every::WallClock(ms(10))), false)?;
    [9, 1, 25, 5].into_iter().try_for_each(|step| driver.advance(ms(step)))?;
    assert_eq!(tell(&driver, &[])?, ["turn 10", "turn 35", "turn 40"]);
    Ok(())
}

#[test]
fn a_processor_closes_on_a_stop_and_not_on_a_crash_and_its_errors_name_the_record() -> Outcome {
    let (driver, closed) = puppet(None, false)?;
    driver.run()?;
    driver.crash();
    driver.run()?;
    driver.restart();
    assert_eq!(*closed.lock().unwrap(), 1);
    let error = tell(&driver, &[("k", "put x", 0)]).unwrap_err().to_string();
    assert!(error.contains("offset 0: invalid digit"), "{error}");
    Ok(())
}

/// The matches among letters sent one millisecond apart, each as the times of its records.
fn matches(pattern: Pattern<String>, letters: &str) -> Outcome<Vec<String>> {
    let driver = TestDriver::start(|job| {
        job.stream::<String, String>("in")
            .find_pattern("p", pattern, ms(0))
            .map_values(|found| found.concat())
            .to("out");
    })?;
    let texts: Vec<_> = letters.chars().enumerate().map(|(time, letter)| format!("{letter}{time}")).collect();
    let commands: Vec<_> = texts.iter().zip(0..).map(|(text, time)| ("k", text.as_str(), time)).collect();
    let found = tell(&driver, &[&commands[..], &[("other", "", 1000)]].concat())?;
    assert_eq!(driver.table::<String, Vec<u8>>("p.partial").rows()?, []);
    Ok(found)
}

#[test]
fn patterns_keep_to_their_limit_and_their_options() -> Outcome {
    let is = |letter| move |value: &String| value.starts_with(letter);
    let pattern = || Pattern::within(ms(4)).times(2, is('d')).then(is('a'));
    assert_eq!(matches(pattern(), "dd.daad")?, ["d1d3a4"]);
    assert_eq!(matches(pattern(), "d.d.a")?, ["d0d2a4"]);
    assert_eq!(matches(pattern(), "d.d..a")?, NOTHING);
    assert_eq!(matches(pattern().unless(is('x')), "dxdada")?, ["d2d4a5"]);
    assert_eq!(matches(pattern().consecutive(), "dd.addda")?, ["d5d6a7"]);
    Ok(())
}
