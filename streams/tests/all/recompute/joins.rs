use std::collections::BTreeMap;

use logmill_streams::{JoinWindow, Json, Record};

use super::{Event, events, trials};
use crate::ms;

type Pair = Json<(Option<i64>, Option<i64>)>;

fn pair(left: Option<&i64>, right: Option<&i64>) -> Pair {
    Json((left.copied(), right.copied()))
}

#[test]
fn streams() {
    for outer in [[false, false], [true, false], [true, true]] {
        trials(|trial| {
            let (from, grace, modulus) =
                (trial.rng.i64(-12..4), trial.rng.i64(0..15), [3, 100][trial.rng.usize(0..2)]);
            let to = from + trial.rng.i64(0..20);
            trial.start(|job| {
                let rekey = |topic| match modulus {
                    100 => events(job, topic),
                    _ => events(job, topic).select_key(move |key, _| key % modulus),
                };
                let (left, right, window) =
                    (rekey("left"), rekey("right"), JoinWindow::offsets(from..=to).grace(ms(grace)));
                let joined = match outer {
                    [false, _] => left.join("j", &right, window, |left, right| pair(Some(left), Some(right))),
                    [true, false] => {
                        left.left_join("j", &right, window, |left, right| pair(Some(left), right))
                    }
                    [true, true] => left.outer_join("j", &right, window, pair),
                };
                joined.to("out");
            })?;
            let (mut lefts, mut rights) = (trial.feed("left")?, trial.feed("right")?);
            trial.finish()?;

            let left_closes = |left: &Event| left.time + to.max(0) + grace;
            let right_closes = |right: &Event| right.time + (-from).max(0) + grace;
            lefts.retain(|left| left.stamp <= left_closes(left));
            rights.retain(|right| right.stamp <= right_closes(right));
            let matches = |left: &Event, right: &Event| {
                left.key % modulus == right.key % modulus
                    && (from..=to).contains(&(right.time - left.time))
                    && (!outer[0] || right.stamp <= left_closes(left))
                    && (!outer[1] || left.stamp <= right_closes(right))
            };
            let mut expected = Vec::new();
            for left in &lefts {
                let partners = rights.iter().filter(|right| matches(left, right));
                expected.extend(
                    partners.clone().map(|right| {
                        (pair(Some(&left.value), Some(&right.value)), left.time.max(right.time))
                    }),
                );
                expected.extend(
                    (outer[0] && partners.count() == 0).then(|| (pair(Some(&left.value), None), left.time)),
                );
            }
            let alone =
                rights.iter().filter(|right| outer[1] && !lefts.iter().any(|left| matches(left, right)));
            expected.extend(alone.map(|right| (pair(None, Some(&right.value)), right.time)));
            expected.sort();

            let results = trial.driver.topic::<(), Pair>("out").read_records()?;
            let mut results: Vec<_> =
                results.into_iter().map(|record| (record.value, record.timestamp)).collect();
            results.sort();
            assert_eq!(results, expected);
            trial.assert_no_state_is_left()?;
            Ok(expected.len())
        });
    }
}

#[test]
fn tables_by_key_and_by_foreign_key() {
    trials(|trial| {
        let foreign_key = |_: &i64, &value: &i64| (value != 11).then_some(value);
        trial.start(|job| {
            let (left, right) = (job.table::<i64, i64>("left", "l"), job.table::<i64, i64>("right", "r"));
            left.join("inner", &right, |left, right| pair(Some(left), Some(right))).to_stream().to("inner");
            left.left_join("left", &right, |left, right| pair(Some(left), right)).to_stream().to("by-left");
            left.outer_join("outer", &right, pair).to_stream().to("outer");
            let inner = left
                .join_foreign("fk-inner", &right, foreign_key, |left, right| pair(Some(left), Some(right)));
            inner.to_stream().to("fk-inner");
            left.left_join_foreign("fk-left", &right, foreign_key, |left, right| pair(Some(left), right))
                .to_stream()
                .to("fk-left");
            left.left_join_foreign("fk-self", &left, foreign_key, |left, right| pair(Some(left), right))
                .to_stream()
                .to("fk-self");
            // Both sides change at once, and what follows must still get each old value exactly once.
            let squares = left.map_values(|value| value + 1).join("squares", &left, |a, b| a * b);
            squares
                .group_by(|_, &square| (0_i64, square))
                .sum("total", |&square| square)
                .to_stream()
                .to("total");
        })?;
        let [left, right] = trial.change_tables()?;

        let joined = |other: &dyn Fn(i64) -> Option<i64>, keep: fn(&Pair) -> bool| -> BTreeMap<i64, Pair> {
            (0..10)
                .map(|key| (key, pair(left.get(&key), other(key).as_ref())))
                .filter(|(_, pair)| keep(pair))
                .collect()
        };
        let both = |pair: &Pair| pair.0.0.and(pair.0.1).is_some();
        let has_left = |pair: &Pair| pair.0.0.is_some();
        let same_key = |key| right.get(&key).copied();
        let referred =
            |table: &BTreeMap<i64, i64>, key| table.get(&foreign_key(&key, left.get(&key)?)?).copied();
        assert_eq!(trial.replayed("inner")?, joined(&same_key, both));
        assert_eq!(trial.replayed("by-left")?, joined(&same_key, has_left));
        assert_eq!(trial.replayed("outer")?, joined(&same_key, |pair| pair.0.0.or(pair.0.1).is_some()));
        assert_eq!(trial.replayed("fk-inner")?, joined(&|key| referred(&right, key), both));
        assert_eq!(trial.replayed("fk-left")?, joined(&|key| referred(&right, key), has_left));
        assert_eq!(trial.replayed("fk-self")?, joined(&|key| referred(&left, key), has_left));
        assert_eq!(
            trial.replayed::<i64, i64>("total")?[&0],
            left.values().map(|value| value * (value + 1)).sum::<i64>()
        );
        Ok(left.len())
    });
}

#[test]
fn a_stream_with_a_plain_a_versioned_and_a_global_table() {
    trials(|trial| {
        let mut versions = Vec::new();
        for time in 0..60 {
            let (key, time) = (trial.rng.i64(0..6), (time * 3 - trial.rng.i64(0..20)).max(0));
            versions.push(Record::new(key, (trial.rng.u8(0..4) > 0).then(|| trial.rng.i64(0..100)), time));
            trial.driver.topic("right").append(versions.last().cloned())?;
        }
        trial.start(|job| {
            let (input, join) = (events(job, "left"), |left, right: Option<&i64>| pair(Some(&left), right));
            input.left_join_table(&job.table("right", "plain"), join).to("plain");
            input.left_join_global(&job.global_table("right", "global"), |&key, _| key, join).to("global");
            input.left_join_as_of(&job.versioned_table("right", "versioned", ms(30)), join).to("as-of");
        })?;
        let input = trial.feed("left")?;
        trial.driver.run()?;

        for topic in ["plain", "global", "as-of"] {
            let row = |event: &Event| {
                let mut own = versions.iter().filter(|version| version.key == event.key);
                let version = match topic {
                    "as-of" => own
                        .filter(|version| version.timestamp <= event.time)
                        .max_by_key(|version| version.timestamp),
                    _ => own.next_back(),
                };
                version.and_then(|version| version.value)
            };
            let mut results: Vec<_> =
                trial.driver.topic::<(), Pair>(topic).read()?.into_iter().map(|((), pair)| pair).collect();
            results.sort();
            assert_eq!(
                results,
                input.iter().map(|event| Json((Some(event.value), row(event)))).collect::<Vec<_>>(),
                "{topic}"
            );
        }
        Ok(input.len())
    });
}
