//! The native jobs, beside the stock word count. `kafka/src/Topologies.java` has the same in Kafka Streams.

use std::time::Duration;

use logmill::streams::{BoxError, JobBuilder, JoinWindow, Params, Windows};

use crate::system::request::number_in;
use crate::workloads::operators::{COUNT_WINDOW_MS, JOIN_WINDOW_MS};

type Defined = Result<(), BoxError>;
type Define = fn(&JobBuilder, &Params) -> Defined;

pub const ALL: [(&str, Define); 7] = [
    ("hot-key", hot_key),
    ("windowed-count", windowed_count),
    ("stream-table", stream_table),
    ("stream-stream", stream_stream),
    ("foreign-key", foreign_key),
    ("filter-map", filter_map),
    ("relay", relay),
];

const RELAY_KEYS: i64 = 1000;

fn joined(left: &[u8], right: &[u8]) -> Vec<u8> {
    [left, right].concat()
}

fn hot_key(job: &JobBuilder, params: &Params) -> Defined {
    job.stream::<(), Vec<u8>>(params.require("input")?)
        .map(|(), payment| (number_in(&payment), number_in(&payment[8..])))
        .group_by_key()
        .sum("sums", |&amount| amount)
        .to_stream()
        .to(params.require("output")?);
    Ok(())
}

fn windowed_count(job: &JobBuilder, params: &Params) -> Defined {
    job.stream::<i64, i64>(params.require("input")?)
        .group_by_key()
        .windowed_by(Windows::tumbling(Duration::from_millis(COUNT_WINDOW_MS as u64)), Duration::ZERO)
        .count("counts")
        .updates()
        .to(params.require("output")?);
    Ok(())
}

fn stream_table(job: &JobBuilder, params: &Params) -> Defined {
    let rows = job.table::<i64, Vec<u8>>(params.require("table")?, "rows");
    job.stream::<i64, Vec<u8>>(params.require("stream")?)
        .join_table(&rows, |event, row| joined(&event, row))
        .to(params.require("output")?);
    Ok(())
}

fn stream_stream(job: &JobBuilder, params: &Params) -> Defined {
    let distance = Duration::from_millis(JOIN_WINDOW_MS as u64);
    let right = job.stream::<i64, Vec<u8>>(params.require("right")?);
    job.stream::<i64, Vec<u8>>(params.require("left")?)
        .join("pairs", &right, JoinWindow::within(distance).grace(distance), |left, right| {
            joined(left, right)
        })
        .to(params.require("output")?);
    Ok(())
}

fn foreign_key(job: &JobBuilder, params: &Params) -> Defined {
    let customers = job.table::<i64, Vec<u8>>(params.require("customers")?, "customers");
    job.table::<i64, Vec<u8>>(params.require("orders")?, "orders")
        .join_foreign(
            "placed",
            &customers,
            |_, order| Some(number_in(order)),
            |order, customer| joined(order, customer),
        )
        .to_stream()
        .to(params.require("output")?);
    Ok(())
}

fn filter_map(job: &JobBuilder, params: &Params) -> Defined {
    job.stream::<i64, Vec<u8>>(params.require("input")?)
        .filter(|_, text| text[0] < b'n')
        .map_values(|mut text| {
            text.make_ascii_uppercase();
            text
        })
        .to(params.require("output")?);
    Ok(())
}

fn relay(job: &JobBuilder, params: &Params) -> Defined {
    job.stream::<(), Vec<u8>>(params.require("input")?)
        .select_key(|(), value| number_in(value) % RELAY_KEYS)
        .repartition()
        .to(params.require("output")?);
    Ok(())
}
