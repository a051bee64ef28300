use std::collections::BTreeMap;

use logmill_streams::{Grace, Grouped, Sessions, Window, Windowed, Windowing, Windows};

use super::{Event, Trial, events, trials};
use crate::{Outcome, ms};

/// Options that must not change the results.
#[derive(Clone, Copy)]
struct Case {
    grace: i64,
    is_final: bool,
    /// Keys are taken modulo this, through a repartition, unless it is 100.
    modulus: i64,
    late_topic: bool,
}

impl Case {
    fn new(trial: &mut Trial) -> Self {
        let rng = &mut trial.rng;
        Self {
            grace: rng.i64(0..15),
            is_final: rng.bool(),
            modulus: [2, 100][rng.usize(0..2)],
            late_topic: rng.bool(),
        }
    }

    fn grace(self) -> Grace {
        if self.late_topic { Grace::of(ms(self.grace)).late_to("late") } else { ms(self.grace).into() }
    }

    /// Sums the values in the windows, and compares them with those that `recompute` gives for each key's events.
    /// `misses` says for how many windows an event is late.
    fn check<W: Windowing<Key<i64> = Windowed<i64>>>(
        self,
        trial: &mut Trial,
        window: impl FnOnce(Grouped<i64, i64>) -> Grouped<i64, i64, W>,
        recompute: impl Fn(&[Event]) -> BTreeMap<Window, i64>,
        misses: impl Fn(&Event) -> usize,
    ) -> Outcome<usize> {
        trial.start(|job| {
            let (input, modulus) = (events(job, "left"), self.modulus);
            let grouped = if modulus == 100 {
                input.group_by_key()
            } else {
                input.group_by(move |key, _| key % modulus)
            };
            window(grouped).sum("sums", |&value| value).to_stream().to("out");
        })?;
        let input = trial.feed("left")?;
        trial.finish()?;

        let mut expected = BTreeMap::new();
        for key in 0..6 {
            let own: Vec<_> = input.iter().filter(|event| event.key % self.modulus == key).copied().collect();
            expected.extend(recompute(&own).into_iter().map(|(window, sum)| (Windowed { key, window }, sum)));
        }
        if self.is_final {
            assert_eq!(trial.driver.topic::<(), ()>("out").all()?.len(), expected.len());
        }
        assert_eq!(trial.replayed("out")?, expected);
        assert_eq!(trial.driver.figures("job")?.late as usize, input.iter().map(&misses).sum::<usize>());
        let mut late: Vec<_> =
            trial.driver.topic::<(), i64>("late").read()?.into_iter().map(|((), value)| value).collect();
        late.sort_unstable();
        let missed = input.iter().filter(|event| self.late_topic && misses(event) > 0);
        assert_eq!(late, missed.map(|event| event.value).collect::<Vec<_>>());
        trial.assert_no_state_is_left()?;
        Ok(expected.len())
    }
}

fn sums(members: impl Iterator<Item = (Window, i64)>) -> BTreeMap<Window, i64> {
    let mut sums = BTreeMap::new();
    members.for_each(|(window, value)| *sums.entry(window).or_default() += value);
    sums
}

macro_rules! windowed {
    ($case:expr, $windows:expr) => {
        |grouped| {
            let windowed = grouped.windowed_by($windows, $case.grace()).keep_for(ms($case.grace % 2 * 30));
            if $case.is_final { windowed.final_results() } else { windowed }
        }
    };
}

#[test]
fn tumbling_and_hopping() {
    trials(|trial| {
        let (case, size) = (Case::new(trial), trial.rng.i64(1..20));
        let advance = if trial.rng.bool() { size } else { trial.rng.i64(1..=size) };
        let windows_of = |event: Event, late| {
            let all = (0..=event.time).filter(move |start| start % advance == 0 && event.time < start + size);
            let all = all.map(move |start| Window { start, end: start + size });
            all.filter(move |window| (event.stamp >= window.end + case.grace) == late)
        };
        case.check(
            trial,
            windowed!(case, Windows::hopping(ms(size), ms(advance))),
            |events| {
                sums(
                    events
                        .iter()
                        .flat_map(|&event| windows_of(event, false).map(move |window| (window, event.value))),
                )
            },
            |&event| windows_of(event, true).count(),
        )
    });
}

#[test]
fn sliding() {
    trials(|trial| {
        let (case, span) = (Case::new(trial), trial.rng.i64(0..20));
        let counts = |event: &Event, window: Window| {
            (window.start..=window.end).contains(&event.time) && event.stamp <= window.end + case.grace
        };
        let ending_at =
            |event: &Event| Window { start: (event.time - span).max(0), end: event.time.max(span) };
        let recompute = |events: &[Event]| {
            let kept = || events.iter().filter(|event| event.stamp <= event.time + span + case.grace);
            let ending = kept().filter(|event| counts(event, ending_at(event))).map(ending_at);
            let starting = kept().map(|event| Window { start: event.time + 1, end: event.time + 1 + span });
            let windows: std::collections::BTreeSet<_> = ending.chain(starting).collect();
            let members = |window| {
                kept().filter(move |event| counts(event, window)).map(move |event| (window, event.value))
            };
            sums(windows.into_iter().flat_map(members))
        };
        let misses = |event: &Event| usize::from(!counts(event, ending_at(event)));
        case.check(trial, windowed!(case, Windows::sliding(ms(span))), recompute, misses)
    });
}

#[test]
fn sessions() {
    trials(|trial| {
        let (case, gap) = (Case::new(trial), trial.rng.i64(1..15));
        let is_late =
            |event: &Event| event.stamp > event.time + case.grace + if case.is_final { 0 } else { gap };
        let recompute = |events: &[Event]| {
            let mut events: Vec<_> = events.iter().filter(|event| !is_late(event)).collect();
            events.sort_by_key(|event| event.time);
            let sessions = events.chunk_by(|earlier, later| later.time - earlier.time <= gap);
            let bounds =
                |session: &[&Event]| Window { start: session[0].time, end: session[session.len() - 1].time };
            sessions.map(|session| (bounds(session), session.iter().map(|event| event.value).sum())).collect()
        };
        case.check(trial, windowed!(case, Sessions::with_gap(ms(gap))), recompute, |event| {
            is_late(event).into()
        })
    });
}

#[test]
fn windows_over_the_final_results_of_windows() {
    trials(|trial| {
        let (grace, gap) = (trial.rng.i64(0..15), trial.rng.i64(1..10));
        trial.start(|job| {
            let grouped = events(job, "left").group_by(|key, _| key % 3);
            let tumbling = grouped
                .windowed_by(Windows::tumbling(ms(10)), ms(grace))
                .final_results()
                .sum("t", |&value| value);
            let sessions = grouped
                .windowed_by(Sessions::with_gap(ms(gap)), ms(grace))
                .final_results()
                .sum("s", |&value| value);
            let both = tumbling.updates().merge(&sessions.updates());
            both.map_values_with(|_, sum, info| format!("{} {sum}", info.timestamp)).to("first");
            let second = both.group_by(|_, _| 0_i64).windowed_by(Windows::tumbling(ms(7)), ms(0));
            second.final_results().sum("second", |&sum| sum).to_stream().to("out");
        })?;
        trial.feed("left")?;
        trial.finish()?;
        let first = trial.driver.topic::<(), String>("first").read()?;
        let first = first
            .iter()
            .map(|((), text)| text.split(' ').map(|part| part.parse().unwrap()).collect::<Vec<i64>>());
        let expected = sums(
            first.map(|parts| (Window { start: parts[0] / 7 * 7, end: parts[0] / 7 * 7 + 7 }, parts[1])),
        );
        let second = trial.replayed::<Windowed<i64>, i64>("out")?;
        assert_eq!(
            second.into_iter().map(|(key, sum)| (key.window, sum)).collect::<BTreeMap<_, _>>(),
            expected
        );
        Ok(expected.len())
    });
}
