use std::collections::BTreeMap;

use logmill_streams::{Json, Pattern};

use super::{Event, events, trials};
use crate::ms;

#[test]
fn sort() {
    trials(|trial| {
        let grace = trial.rng.i64(0..20);
        trial.start(|job| {
            events(job, "left").select_key(|_, _| 0_i64).sort_by_time("sort", ms(grace)).to("out")
        })?;
        let input = trial.feed("left")?;
        trial.finish()?;
        let output = trial.driver.topic::<(), i64>("out").read_records()?;
        assert!(output.is_sorted_by_key(|record| record.timestamp));
        let mut values: Vec<_> = output.iter().map(|record| record.value).collect();
        values.sort_unstable();
        let on_time = input.iter().filter(|event| event.stamp <= event.time + grace);
        assert_eq!(values, on_time.map(|event| event.value).collect::<Vec<_>>());
        assert_eq!(trial.driver.figures("job")?.late as usize, input.len() - values.len());
        trial.assert_no_state_is_left()?;
        Ok(values.len())
    });
}

#[test]
fn dedupe() {
    trials(|trial| {
        let within = trial.rng.i64(0..60);
        trial.start(|job| events(job, "left").dedupe("seen", ms(within), |_, value| value % 2).to("out"))?;
        let mut input = trial.feed("left")?;
        trial.finish()?;
        let mut seen = BTreeMap::new();
        input.retain(|event| {
            let is_new =
                seen.get(&(event.key, event.value % 2)).is_none_or(|first| event.stamp > first + within);
            seen.extend(is_new.then_some(((event.key, event.value % 2), event.stamp)));
            is_new
        });
        let mut values: Vec<_> =
            trial.driver.topic::<(), i64>("out").read()?.into_iter().map(|((), value)| value).collect();
        values.sort_unstable();
        assert_eq!(values, input.iter().map(|event| event.value).collect::<Vec<_>>());
        trial.assert_no_state_is_left()?;
        Ok(values.len())
    });
}

#[test]
fn patterns() {
    trials(|trial| {
        let (within, grace) = (trial.rng.i64(10..80), trial.rng.i64(0..20));
        trial.start(|job| {
            let pattern = Pattern::within(ms(within))
                .times(2, |value: &i64| value % 3 > 0)
                .then(|value| value % 3 == 0);
            events(job, "left").find_pattern("p", pattern, ms(grace)).map_values(Json).to("out");
        })?;
        let mut input = trial.feed("left")?;
        trial.finish()?;
        input.retain(|event| event.stamp <= event.time + grace);
        input.sort_by_key(|event| (event.key, event.time));

        let mut expected = Vec::new();
        for own in input.chunk_by(|a, b| a.key == b.key) {
            let mut unused: Vec<&Event> = Vec::new();
            for event in own {
                if event.value % 3 > 0 {
                    unused.push(event);
                } else if unused.iter().filter(|earlier| event.time - earlier.time <= within).count() >= 2 {
                    expected.push(event.value);
                    unused.clear();
                }
            }
        }
        let found = trial.driver.topic::<(), Json<Vec<i64>>>("out").read()?;
        let mut ends: Vec<_> = found.iter().map(|((), values)| values[2]).collect();
        ends.sort_unstable();
        expected.sort_unstable();
        assert_eq!(ends, expected);
        trial.assert_no_state_is_left()?;
        Ok(ends.len())
    });
}
