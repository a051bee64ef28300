//! Jobs, run in the test driver.

mod bounds;
mod clocks;
mod errors;
mod joins;
mod planning;
mod processors;
mod recompute;
mod stock;
mod streams;
mod tables;
mod user_cases;
mod windows;

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use logmill_streams::runtime::JobCode;
use logmill_streams::testing::TestDriver;
use logmill_streams::{JobBuilder, Topology, Value, Windowed};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

fn ms(millis: i64) -> Duration {
    Duration::from_millis(millis as u64)
}

fn code(define: impl FnOnce(&JobBuilder)) -> Arc<dyn JobCode> {
    Arc::new(Topology::new(define).unwrap())
}

/// What is new in the topic `out`, as `key=value`, with `-` for a tombstone.
fn shown<V: Value + ToString>(driver: &TestDriver) -> Outcome<Vec<String>> {
    let records = driver.topic::<Option<String>, Option<V>>("out").read()?.into_iter();
    Ok(records.map(|(key, value)| format!("{}={}", text(key), text(value))).collect())
}

/// What is new in the topic `out`, as `key[start,end]=count`.
fn shown_windows(driver: &TestDriver) -> Outcome<Vec<String>> {
    let records = driver.topic::<Windowed<String>, Option<i64>>("out").read()?.into_iter();
    let show =
        |(Windowed { key, window }, count)| format!("{key}[{},{}]={}", window.start, window.end, text(count));
    Ok(records.map(show).collect())
}

fn text(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

fn pair(left: Option<&String>, right: Option<&String>) -> String {
    format!("({},{})", text(left), text(right))
}

const NOTHING: [&str; 0] = [];
