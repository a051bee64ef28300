//! The Nexmark queries. Their SQL is in `sql/`, and `kafka/src/Nexmark.java` has them in Kafka Streams.

use std::collections::{HashMap, HashSet};

use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::{Auction, Bid, Event, Person};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Expected, Input, Shape, Workload};
use crate::Result;

/// With fewer, some query has no result.
const FEWEST_EVENTS: u64 = 5050;
const USUAL_RATE: u64 = 10_000;
/// Fewer events come more slowly, so that ten windows close at any scale.
const SHORTEST_SPAN_SECONDS: u64 = 101;
const WINDOW_MS: u64 = 10_000;
const HOP_MS: u64 = 2000;

#[derive(Default)]
struct Events {
    people: Vec<Person>,
    auctions: Vec<Auction>,
    bids: Vec<Bid>,
}

pub fn workload(query: u8, shape: &Shape) -> Result<Workload> {
    let amount = shape.scaled(USUAL_RATE * SHORTEST_SPAN_SECONDS).max(FEWEST_EVENTS);
    let events = Events::generate(amount, shape);
    let (topology, sql, expected) = match query {
        0 => ("q0", include_str!("../../sql/q0.sql"), events.pass_through()),
        1 => ("q1", include_str!("../../sql/q1.sql"), events.in_euros()),
        2 => ("q2", include_str!("../../sql/q2.sql"), events.selection()),
        3 => ("q3", include_str!("../../sql/q3.sql"), events.local_items()),
        4 => ("q4", include_str!("../../sql/q4.sql"), events.average_closing_prices()),
        5 => ("q5", include_str!("../../sql/q5.sql"), events.hot_items()),
        7 => ("q7", include_str!("../../sql/q7.sql"), events.highest_bids()),
        8 => ("q8", include_str!("../../sql/q8.sql"), events.new_sellers()),
        _ => return Err(format!("Nexmark's q{query} is not written").into()),
    };
    let inputs = [
        input("person", sql, shape, &events.people, |person| (person.date_time, Some(person.id)))?,
        input("auction", sql, shape, &events.auctions, |auction| (auction.date_time, Some(auction.id)))?,
        input("bid", sql, shape, &events.bids, |bid| (bid.date_time, None))?,
    ];
    Ok(Workload {
        topology,
        sql: Some(sql),
        inputs: inputs.into_iter().flatten().collect(),
        amount,
        expected,
    })
}

/// The events as JSON, keyed by their ids as text, if the query reads them.
fn input<T: Serialize>(
    role: &'static str,
    sql: &str,
    shape: &Shape,
    events: &[T],
    time_and_id: fn(&T) -> (u64, Option<usize>),
) -> Result<Option<Input>> {
    if !sql.contains(&format!("{{{role}}}")) {
        return Ok(None);
    }
    let mut input = Input::new(role, shape);
    for event in events {
        let (time, id) = time_and_id(event);
        let key = id.map(|id| id.to_string().into_bytes());
        input.push(time as i64 - shape.epoch, key.as_deref(), serde_json::to_vec(event)?);
    }
    Ok(Some(input))
}

fn bid_row(bid: &Bid, price: impl Serialize) -> Value {
    let Bid { auction, bidder, date_time, extra, .. } = bid;
    json!({ "auction": auction, "bidder": bidder, "price": price, "date_time": date_time, "extra": extra })
}

fn window_start(time: u64) -> u64 {
    time - time % WINDOW_MS
}

/// The greatest value of each key.
fn maxima<K: Eq + std::hash::Hash>(values: impl Iterator<Item = (K, usize)>) -> HashMap<K, usize> {
    let mut maxima = HashMap::new();
    for (key, value) in values {
        maxima.entry(key).and_modify(|most| *most = value.max(*most)).or_insert(value);
    }
    maxima
}

impl Events {
    fn generate(count: u64, shape: &Shape) -> Self {
        let (rate, base_time) = (USUAL_RATE.min(count / SHORTEST_SPAN_SECONDS) as usize, shape.epoch as u64);
        let config =
            NexmarkConfig { base_time, first_rate: rate, next_rate: rate, ..NexmarkConfig::default() };
        let mut events = Self::default();
        for event in EventGenerator::new(config).take(count as usize) {
            match event {
                Event::Person(person) => events.people.push(person),
                Event::Auction(auction) => events.auctions.push(auction),
                Event::Bid(bid) => events.bids.push(bid),
            }
        }
        events
    }

    fn pass_through(&self) -> Expected {
        Expected::json_stream(self.bids.iter().map(|bid| bid_row(bid, bid.price)))
    }

    fn in_euros(&self) -> Expected {
        Expected::json_stream(self.bids.iter().map(|bid| bid_row(bid, (bid.price * 908) as f64 / 1000.0)))
    }

    fn selection(&self) -> Expected {
        let chosen = self.bids.iter().filter(|bid| bid.auction.is_multiple_of(123));
        Expected::json_stream(chosen.map(|bid| json!({ "auction": bid.auction, "price": bid.price })))
    }

    fn local_items(&self) -> Expected {
        let locals = self.people.iter().filter(|person| ["or", "id", "ca"].contains(&person.state.as_str()));
        let locals: HashMap<_, _> = locals.map(|person| (person.id, person)).collect();
        Expected::json_table(self.auctions.iter().filter(|auction| auction.category == 10).filter_map(
            |auction| {
                let Person { name, city, state, .. } = locals.get(&auction.seller)?;
                Some(json!({ "name": name, "city": city, "state": state, "id": auction.id }))
            },
        ))
    }

    fn average_closing_prices(&self) -> Expected {
        let auctions: HashMap<_, _> = self.auctions.iter().map(|auction| (auction.id, auction)).collect();
        let in_time = self.bids.iter().filter_map(|bid| {
            let Auction { id, category, date_time, expires, .. } = auctions.get(&bid.auction)?;
            (date_time..=expires).contains(&&bid.date_time).then_some(((id, category), bid.price))
        });
        let mut prices = HashMap::<_, Vec<_>>::new();
        maxima(in_time)
            .into_iter()
            .for_each(|((_, category), price)| prices.entry(category).or_default().push(price));
        Expected::json_table(prices.iter().map(|(category, prices)| {
            json!({ "category": category, "average": prices.iter().sum::<usize>() as f64 / prices.len() as f64 })
        }))
    }

    fn hot_items(&self) -> Expected {
        let mut counts = HashMap::new();
        for bid in &self.bids {
            for hops in 0..WINDOW_MS / HOP_MS {
                *counts.entry(((bid.date_time / HOP_MS - hops) * HOP_MS, bid.auction)).or_insert(0) += 1;
            }
        }
        let most = maxima(counts.iter().map(|(&(start, _), &count)| (start, count)));
        let hottest = counts.iter().filter(|((start, _), count)| **count == most[start]);
        Expected::json_table(hottest.map(
            |((start, auction), count)| json!({ "auction": auction, "num": count, "window_start": start }),
        ))
    }

    fn highest_bids(&self) -> Expected {
        let highest = maxima(self.bids.iter().map(|bid| (window_start(bid.date_time), bid.price)));
        let winners = self.bids.iter().filter(|bid| bid.price == highest[&window_start(bid.date_time)]);
        Expected::json_table(winners.map(|bid| bid_row(bid, bid.price)))
    }

    fn new_sellers(&self) -> Expected {
        let sellers = self.auctions.iter().map(|auction| (auction.seller, window_start(auction.date_time)));
        let sellers: HashSet<_> = sellers.collect();
        Expected::json_table(self.people.iter().filter_map(|Person { id, name, date_time, .. }| {
            let start = window_start(*date_time);
            sellers.contains(&(*id, start)).then(|| json!({ "id": id, "name": name, "window_start": start }))
        }))
    }
}
