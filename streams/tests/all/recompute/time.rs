use std::collections::BTreeMap;

use logmill_streams::{
    BoxError, CalendarUnit, Context, KeyValueStore, Processor, Record, Stored, Timer, Window, Windowed,
    Windows,
};

use super::{events, trials};
use crate::ms;

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;

#[test]
fn calendar_hours_in_a_zone_that_is_half_an_hour_off() {
    trials(|trial| {
        let grace = trial.rng.i64(0..15) * 10 * MINUTE;
        trial.start(|job| {
            let hours = Windows::calendar(CalendarUnit::Hour, "Asia/Kolkata");
            let windowed = events(job, "left").group_by(|key, _| key % 2).windowed_by(hours, ms(grace));
            windowed.sum("sums", |&value| value).to_stream().to("out");
        })?;
        let input = trial.feed_at("left", |step| 24 * HOUR + step * 10 * MINUTE)?;
        trial.driver.run()?;

        let mut expected = BTreeMap::<_, i64>::new();
        for event in input {
            let start = (event.time + 30 * MINUTE) / HOUR * HOUR - 30 * MINUTE;
            if event.stamp < start + HOUR + grace {
                let window = Window { start, end: start + HOUR };
                *expected.entry(Windowed { key: event.key % 2, window }).or_default() += event.value;
            }
        }
        assert_eq!(trial.replayed("out")?, expected);
        Ok(expected.len())
    });
}

#[test]
fn rows_expire_a_ttl_after_their_last_write() {
    const TTL: i64 = 100;
    trials(|trial| {
        trial.start(|job| {
            job.table::<i64, i64>("left", Stored::named("rows").ttl(ms(TTL))).to_stream().to("out")
        })?;
        let (mut rows, mut compared) = (BTreeMap::new(), 0);
        for value in 0..40 {
            let (key, value) = (trial.rng.i64(0..6), (trial.rng.u8(0..4) > 0).then_some(value));
            trial.driver.topic("left").append([Record::new(key, value, 0)])?;
            trial.driver.run()?;
            rows.insert(key, (value, trial.driver.now()));
            trial.driver.advance(ms(trial.rng.i64(0..40)))?;

            let now = trial.driver.now();
            let alive = rows.iter().filter(|(_, (_, written))| now < written + TTL);
            let expected: BTreeMap<i64, i64> =
                alive.filter_map(|(key, (value, _))| Some((*key, (*value)?))).collect();
            assert_eq!(BTreeMap::from_iter(trial.driver.table::<i64, i64>("rows").rows()?), expected);
            assert_eq!(trial.replayed("out")?, expected);
            compared += expected.len();
        }
        Ok(compared)
    });
}

/// Sums each key's values by tens of milliseconds, and reports each sum from a timer that lies past all input.
struct Tens(KeyValueStore<i64, i64>);

const REPORT_FROM: i64 = 500_000;

impl Processor for Tens {
    type Key = i64;
    type Value = i64;
    type OutKey = i64;
    type OutValue = i64;

    fn process(&mut self, cx: &mut Context<'_, Self>, record: Record<i64, i64>) -> Result<(), BoxError> {
        let ten = record.timestamp / 10;
        let row = record.key * 1000 + ten;
        let sum = self.0.get(cx, &row)?.unwrap_or(0) + record.value;
        self.0.put(cx, &row, &sum)?;
        cx.set_timer(&record.key, Timer::EventTime(REPORT_FROM + ten))
    }

    fn on_timer(&mut self, cx: &mut Context<'_, Self>, key: i64, timer: Timer) -> Result<(), BoxError> {
        let Timer::EventTime(time) = timer else { return Err("no such timer was set".into()) };
        let row = key * 1000 + time - REPORT_FROM;
        let sum = self.0.get(cx, &row)?.ok_or("the timer fired twice")?;
        self.0.delete(cx, &row)?;
        cx.send(row, sum)
    }
}

#[test]
fn a_processors_store_and_timers() {
    trials(|trial| {
        trial.start(|job| {
            events(job, "left").process("tens", |stores| Tens(stores.key_value("sums"))).to("out")
        })?;
        let mut expected = BTreeMap::<_, i64>::new();
        for event in trial.feed("left")? {
            *expected.entry(event.key * 1000 + event.time / 10).or_default() += event.value;
        }
        trial.finish()?;
        let mut reported = trial.driver.topic::<i64, i64>("out").read()?;
        reported.sort_unstable();
        assert_eq!(reported, Vec::from_iter(expected));
        trial.assert_no_state_is_left()?;
        Ok(reported.len())
    });
}
