//! Gives each sensor's hourly minimum, maximum and average, and an alert when one falls silent.

use std::time::Duration;

use logmill_streams::{
    Aggregator, BoxError, Context, JobBuilder, Json, KeyValueStore, Params, Processor, Record, Source, Timer,
    Windows, testing::TestDriver,
};
use serde::{Deserialize, Serialize};

use crate::topic;

const MINUTE: i64 = 60_000;
const SILENCE: i64 = 45 * MINUTE;

/// A record of the topic `readings`, whose key is the sensor.
#[derive(Clone, Serialize, Deserialize)]
struct Reading {
    celsius: f64,
    at: i64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Tally {
    min: Option<f64>,
    max: Option<f64>,
    sum: f64,
    count: u32,
}

/// A record of the topic `hourly`.
#[derive(Clone, Serialize, Deserialize)]
struct Hour {
    start: i64,
    min: Option<f64>,
    max: Option<f64>,
    avg: f64,
}

/// Keeps one timer for each sensor, and pushes it back with every reading.
struct Watchdog {
    deadlines: KeyValueStore<String, i64>,
}

impl Processor for Watchdog {
    type Key = String;
    type Value = Json<Reading>;
    type OutKey = String;
    type OutValue = String;

    fn process(
        &mut self,
        cx: &mut Context<'_, Self>,
        record: Record<String, Json<Reading>>,
    ) -> Result<(), BoxError> {
        let deadline = record.timestamp + SILENCE;
        match self.deadlines.get(cx, &record.key)? {
            Some(later) if later >= deadline => return Ok(()),
            Some(earlier) => cx.cancel_timer(&record.key, Timer::EventTime(earlier))?,
            None => {}
        }
        self.deadlines.put(cx, &record.key, &deadline)?;
        cx.set_timer(&record.key, Timer::EventTime(deadline))
    }

    fn on_timer(&mut self, cx: &mut Context<'_, Self>, sensor: String, _: Timer) -> Result<(), BoxError> {
        self.deadlines.delete(cx, &sensor)?;
        cx.send(sensor, format!("silent for {} minutes", SILENCE / MINUTE))
    }
}

/// Writes each hour to `hourly` once it is over, and alerts to `sensor-alerts`.
pub fn define(job: &JobBuilder, params: &Params) -> Result<(), BoxError> {
    // Otherwise time would stand still just when every sensor is silent.
    job.close_when_quiet();
    let source = Source::topic(topic(params, "readings")).timestamp(|_, reading: &Json<Reading>| reading.at);
    let readings = job.stream::<String, _>(source);

    let tally = Aggregator::new(
        || Json(Tally::default()),
        |tally, _sensor: &String, reading: &Json<Reading>| {
            tally.min = Some(tally.min.map_or(reading.celsius, |min| min.min(reading.celsius)));
            tally.max = Some(tally.max.map_or(reading.celsius, |max| max.max(reading.celsius)));
            tally.sum += reading.celsius;
            tally.count += 1;
        },
    );
    readings
        .group_by_key()
        .windowed_by(Windows::tumbling(Duration::from_secs(3600)), Duration::from_secs(60))
        .final_results()
        .aggregate_with("hours", tally)
        .updates()
        .map(|hour, Json(Tally { min, max, sum, count })| {
            (hour.key, Json(Hour { start: hour.window.start, min, max, avg: sum / f64::from(count) }))
        })
        .to(topic(params, "hourly"));

    readings
        .process("watchdog", |stores| Watchdog { deadlines: stores.key_value("deadlines") })
        .to(topic(params, "sensor-alerts"));
    Ok(())
}

/// The attic reports for over an hour, and the cellar only once.
pub fn story() -> Result<Vec<String>, BoxError> {
    let job = JobBuilder::new();
    define(&job, &Params::default())?;
    let driver = TestDriver::builder().partitions(1).build();
    driver.submit("sensors", std::sync::Arc::new(job.build()?))?;
    let readings = driver.topic::<String, Json<Reading>>("readings");
    for (sensor, minute, celsius) in [
        ("cellar", 0, 9.0),
        ("attic", 5, 18.0),
        ("attic", 30, 24.0),
        ("attic", 55, 21.0),
        ("attic", 70, 20.0),
    ] {
        readings.send(sensor, Json(Reading { celsius, at: minute * MINUTE }))?;
    }
    let mut lines = Vec::new();
    for (sensor, Json(Hour { start, min, max, avg })) in
        driver.topic::<String, Json<Hour>>("hourly").read()?
    {
        lines.push(format!(
            "{sensor}, hour {}: {} to {}, on average {avg}",
            start / (60 * MINUTE),
            min.unwrap_or(avg),
            max.unwrap_or(avg)
        ));
    }
    lines.sort();
    lines.extend(
        driver
            .topic::<String, String>("sensor-alerts")
            .read()?
            .iter()
            .map(|(sensor, alert)| format!("{sensor}: {alert}")),
    );
    Ok(lines)
}

#[test]
fn closed_hours_and_silence_are_reported() {
    let expected = [
        "attic, hour 0: 18 to 24, on average 21",
        "cellar, hour 0: 9 to 9, on average 9",
        "cellar: silent for 45 minutes",
    ];
    assert_eq!(story().unwrap(), expected);
}
