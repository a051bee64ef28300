//! One workload for each kind of operator. Keys and numbers are big-endian `i64`s.

use std::collections::HashMap;

use fastrand::Rng;

use super::{Expected, Input, Shape, Workload};

pub const COUNT_WINDOW_MS: i64 = 60_000;
pub const JOIN_WINDOW_MS: i64 = 1000;
/// The size of a value on either side of a join.
const SIDE_BYTES: usize = 50;
/// A prime, by which counting up visits every key once, out of order.
const SCATTER: u64 = 2_147_483_647;

/// Letters that depend only on the seed.
fn text(seed: u64, size: usize) -> Vec<u8> {
    let (mut random, mut text) = (Rng::with_seed(seed), vec![0; size]);
    random.fill(&mut text);
    text.iter_mut().for_each(|byte| *byte = b'a' + *byte % 26);
    text
}

/// Payments without keys, each an account and an amount. One account has 90% of them.
pub fn hot_key(shape: &Shape) -> Workload {
    let (mut input, mut sums, mut random) = (Input::new("input", shape), HashMap::new(), Rng::with_seed(1));
    let cold_accounts = shape.scaled(100_000);
    for _ in 0..shape.scaled(4_000_000) {
        let account = if random.u8(..10) == 0 { random.u64(1..=cold_accounts) } else { 0 };
        let amount = random.u64(1..1000);
        input.push(0, None, [account, amount].map(u64::to_be_bytes).concat());
        *sums.entry(account.to_be_bytes()).or_insert(0) += amount;
    }
    let expected = Expected::table(sums.iter().map(|(account, sum)| (account, sum.to_be_bytes())));
    Workload::native("hot-key", vec![input], expected)
}

/// Each key comes twice, over a window and a half. A result's key ends in its window's end and start.
pub fn windowed_count(shape: &Shape) -> Workload {
    let (mut input, mut counts) = (Input::new("input", shape), HashMap::new());
    let keys = shape.scaled(1_000_000);
    for index in 0..2 * keys {
        let key = (index * SCATTER % keys) as i64;
        let millis = index as i64 * (COUNT_WINDOW_MS * 3 / 2) / (2 * keys) as i64;
        input.push(millis, Some(&key.to_be_bytes()), index.to_be_bytes().into());
        let start = shape.epoch + millis - millis % COUNT_WINDOW_MS;
        *counts.entry([key, start + COUNT_WINDOW_MS, start]).or_insert(0_i64) += 1;
    }
    let rows = counts.iter().map(|(key, count)| (key.map(i64::to_be_bytes).concat(), count.to_be_bytes()));
    Workload::native("windowed-count", vec![input], Expected::table(rows))
}

/// The table of the `stream-table` job, with the keys from 0.
#[derive(Clone, Copy)]
pub struct Table {
    pub rows: u64,
    pub row_bytes: usize,
}

impl Table {
    pub fn input(self, shape: &Shape) -> Input {
        let mut input = Input::new("table", shape);
        for key in (0..self.rows).map(|index| index * SCATTER % self.rows) {
            input.push(0, Some(&key.to_be_bytes()), text(key, self.row_bytes));
        }
        input
    }

    /// A stream of these keys and values that is later than the table, and the result of joining it.
    pub fn look_up(self, shape: &Shape, events: impl Iterator<Item = (u64, Vec<u8>)>) -> (Input, Expected) {
        let mut stream = Input::new("stream", shape);
        let joined = events.filter_map(|(key, value)| {
            let joined = (key < self.rows).then(|| [&value[..], &text(key, self.row_bytes)].concat());
            stream.push(1, Some(&key.to_be_bytes()), value);
            Some((key.to_be_bytes(), joined?))
        });
        let expected = Expected::stream(joined);
        (stream, expected)
    }
}

/// One event in eleven has no row.
pub fn stream_table(shape: &Shape) -> Workload {
    let (table, mut random) =
        (Table { rows: shape.scaled(200_000), row_bytes: SIDE_BYTES }, Rng::with_seed(2));
    let event = |index: u64| (random.u64(..=table.rows * 11 / 10), text(!index, SIDE_BYTES));
    let (stream, expected) = table.look_up(shape, (0..shape.scaled(2_000_000)).map(event));
    Workload::native("stream-table", vec![table.input(shape), stream], expected)
}

/// Each right record has the key of one earlier left record. For a third, that is outside the window.
pub fn stream_stream(shape: &Shape) -> Workload {
    const SPAN_MS: u64 = 50_000;
    let (mut left, mut right) = (Input::new("left", shape), Input::new("right", shape));
    let (records, mut pairs, mut random) = (shape.scaled(500_000), Vec::new(), Rng::with_seed(3));
    let millis = |index: u64| (index * SPAN_MS / records) as i64;
    for index in 0..records {
        let partner =
            index.saturating_sub(random.u64(..=records * (JOIN_WINDOW_MS as u64 * 3 / 2) / SPAN_MS));
        left.push(millis(index), Some(&index.to_be_bytes()), text(index, SIDE_BYTES));
        right.push(millis(index), Some(&partner.to_be_bytes()), text(!index, SIDE_BYTES));
        if millis(index) - millis(partner) <= JOIN_WINDOW_MS {
            pairs.push((
                partner.to_be_bytes(),
                [text(partner, SIDE_BYTES), text(!index, SIDE_BYTES)].concat(),
            ));
        }
    }
    Workload::native("stream-stream", vec![left, right], Expected::stream(pairs))
}

/// Each order starts with its customer. One in eleven names a customer that does not exist.
pub fn foreign_key(shape: &Shape) -> Workload {
    let customers = Table { rows: shape.scaled(50_000), row_bytes: SIDE_BYTES };
    let (mut orders, mut placed, mut random) = (Input::new("orders", shape), Vec::new(), Rng::with_seed(4));
    for id in 0..shape.scaled(400_000) {
        let customer = random.u64(..=customers.rows * 11 / 10);
        let order = [&customer.to_be_bytes()[..], &text(!id, SIDE_BYTES - 8)].concat();
        if customer < customers.rows {
            placed.push((id.to_be_bytes(), [&order[..], &text(customer, SIDE_BYTES)].concat()));
        }
        orders.push(1, Some(&id.to_be_bytes()), order);
    }
    let customers = Input { role: "customers", ..customers.input(shape) };
    Workload::native("foreign-key", vec![customers, orders], Expected::table(placed))
}

/// Keeps the half of the texts that start with a to m, in capitals.
pub fn filter_map(shape: &Shape) -> Workload {
    let (mut input, mut kept) = (Input::new("input", shape), Vec::new());
    for index in 0..shape.scaled(4_000_000) {
        let text = text(index, 100);
        if text[0] <= b'm' {
            kept.push((index.to_be_bytes(), text.to_ascii_uppercase()));
        }
        input.push(0, Some(&index.to_be_bytes()), text);
    }
    Workload::native("filter-map", vec![input], Expected::stream(kept))
}
