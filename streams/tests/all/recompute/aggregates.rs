use std::collections::BTreeMap;

use logmill_streams::{Aggregator, Json, Stored};

use super::{events, trials};

fn groups(pairs: impl IntoIterator<Item = (i64, i64)>) -> BTreeMap<i64, Vec<i64>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    pairs.into_iter().for_each(|(key, value)| groups.entry(key).or_default().push(value));
    groups
}

fn each<T>(groups: &BTreeMap<i64, Vec<i64>>, fold: impl Fn(&[i64]) -> T) -> BTreeMap<i64, T> {
    groups.iter().map(|(&key, values)| (key, fold(values))).collect()
}

#[test]
fn stream_aggregates() {
    trials(|trial| {
        let modulus = [1, 4, 100][trial.rng.usize(0..3)];
        trial.start(|job| {
            let input = events(job, "left");
            let grouped = if modulus == 100 {
                input.group_by_key()
            } else {
                input.group_by(move |key, _| key % modulus)
            };
            grouped.count("count").to_stream().to("count");
            grouped.sum("sum", |&value| value).to_stream().to("sum");
            grouped.min("min", |value| value % 7).to_stream().to("min");
            grouped.max("max", |value| value % 7).to_stream().to("max");
            grouped.reduce("xor", |a, b| a ^ b).to_stream().to("xor");
            grouped.avg("avg", |&value| value as f64).to_stream().to("avg");
            input
                .group_by_key()
                .aggregate("list", || Json(vec![]), |list, _, &value| list.push(value))
                .to_stream()
                .to("list");
        })?;
        let input = trial.feed("left")?;
        trial.finish()?;

        let grouped = groups(input.iter().map(|event| (event.key % modulus, event.value)));
        assert_eq!(trial.replayed("count")?, each(&grouped, |values| values.len() as i64));
        assert_eq!(trial.replayed("sum")?, each(&grouped, |values| values.iter().sum::<i64>()));
        assert_eq!(
            trial.replayed("min")?,
            each(&grouped, |values| values.iter().map(|value| value % 7).min().unwrap())
        );
        assert_eq!(
            trial.replayed("max")?,
            each(&grouped, |values| values.iter().map(|value| value % 7).max().unwrap())
        );
        assert_eq!(trial.replayed("xor")?, each(&grouped, |values| values.iter().fold(0, |a, b| a ^ b)));
        let means = each(&grouped, |values| values.iter().sum::<i64>() as f64 / values.len() as f64);
        assert_eq!(trial.replayed("avg")?, means);
        assert_eq!(BTreeMap::from_iter(trial.driver.table::<i64, f64>("avg").rows()?), means);
        let lists = groups(input.iter().map(|event| (event.key, event.value)));
        assert_eq!(trial.replayed("list")?, each(&lists, |values| Json(values.to_vec())));
        Ok(grouped.len() + lists.len())
    });
}

#[test]
fn an_aggregate_of_the_updates_of_another() {
    trials(|trial| {
        trial.start(|job| {
            let counts = events(job, "left").group_by(|key, _| key % 3).count("counts");
            counts.updates().group_by(|_, &count| count).count("reached").to_stream().to("out");
        })?;
        let input = trial.feed("left")?;
        trial.finish()?;
        let counts =
            each(&groups(input.iter().map(|event| (event.key % 3, 0))), |values| values.len() as i64);
        let expected =
            each(&groups(counts.values().flat_map(|&count| (1..=count).map(|n| (n, 0)))), |keys| {
                keys.len() as i64
            });
        assert_eq!(trial.replayed("out")?, expected);
        Ok(expected.len())
    });
}

#[test]
fn cogroup() {
    trials(|trial| {
        trial.start(|job| {
            let cogroup = events(job, "left").group_by_key().cogroup(|sum: &mut i64, _, value| *sum += value);
            let cogroup = cogroup
                .and(&events(job, "right").map_values(|value| value as f64), |sum, _, &value| {
                    *sum -= value as i64
                });
            cogroup.aggregate("difference", || 0).to_stream().to("out");
        })?;
        let (left, right) = (trial.feed("left")?, trial.feed("right")?);
        trial.finish()?;
        let signed = left
            .iter()
            .map(|event| (event.key, event.value))
            .chain(right.iter().map(|event| (event.key, -event.value)));
        let expected = each(&groups(signed), |values| values.iter().sum::<i64>());
        assert_eq!(trial.replayed("out")?, expected);
        Ok(expected.len())
    });
}

#[test]
fn table_aggregates() {
    trials(|trial| {
        let every_update = trial.rng.bool();
        trial.start(|job| {
            let table = job
                .table::<i64, i64>("left", "rows")
                .filter(|_, &value| value != 5)
                .map_values(|value| value + 1);
            let grouped = table.group_by(|_, &value| (value % 4, value));
            let sums = grouped.sum(
                if every_update { Stored::named("sum").every_update() } else { "sum".into() },
                |&value| value,
            );
            sums.filter(|_, &sum| sum > 0).to_stream().to("sum");
            sums.group_by(|_, &sum| (0_i64, sum)).sum("total", |&sum| sum).to_stream().to("total");
            let count =
                Aggregator::new(|| 0_i64, |count, _, _| *count += 1).subtract(|count, _, _| *count -= 1);
            grouped.aggregate_with("count", count.delete_if(|&count| count == 0)).to_stream().to("count");
        })?;
        let [rows, _] = trial.change_tables()?;
        let grouped =
            groups(rows.values().filter(|&&value| value != 5).map(|value| ((value + 1) % 4, value + 1)));
        assert_eq!(trial.replayed("sum")?, each(&grouped, |values| values.iter().sum::<i64>()));
        assert_eq!(trial.replayed("count")?, each(&grouped, |values| values.len() as i64));
        assert_eq!(trial.replayed::<i64, i64>("total")?[&0], grouped.values().flatten().sum::<i64>());
        Ok(grouped.len() + 1)
    });
}

#[test]
fn a_suppressed_table_ends_as_its_source_and_feeds_an_aggregate_the_right_old_values() {
    trials(|trial| {
        let wait = crate::ms(trial.rng.i64(0..40));
        trial.start(|job| {
            let calm = events(job, "left").select_key(|key, _| key + 1).latest("rows").suppress("calm", wait);
            calm.to_stream().to("out");
            calm.group_by(|_, &value| (0_i64, value)).sum("total", |&value| value).to_stream().to("total");
        })?;
        let rows = BTreeMap::from_iter(trial.feed("left")?.iter().map(|event| (event.key + 1, event.value)));
        trial.finish()?;
        assert_eq!(trial.replayed("out")?, rows);
        assert_eq!(trial.replayed::<i64, i64>("total")?[&0], rows.values().sum::<i64>());
        Ok(rows.len())
    });
}
