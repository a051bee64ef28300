//! Each stateful operator against a plain recomputation, over several partitions, with input out of order,
//! random scheduling and crashes. A failure names its seed.

mod aggregates;
mod joins;
mod order;
mod time;
mod windows;

use std::collections::BTreeMap;

use fastrand::Rng;
use logmill_record::partition_for_key;
use logmill_streams::testing::TestDriver;
use logmill_streams::{JobBuilder, Key, Record, Stream, Value};

use crate::Outcome;

const SEEDS: u64 = 25;
/// The records that take every clock far past the input have keys below this. The jobs leave them out.
const FIRST_KEY: i64 = 0;

#[derive(Clone, Copy, Debug)]
struct Event {
    key: i64,
    /// Unique in a trial.
    value: i64,
    time: i64,
    /// The largest timestamp of its partition so far.
    stamp: i64,
}

struct Trial {
    rng: Rng,
    driver: TestDriver,
    partitions: BTreeMap<&'static str, u32>,
    next_value: i64,
}

/// Runs `check` for each seed. It must say how many results it compared, and all together must be plenty.
fn trials(check: impl Fn(&mut Trial) -> Outcome<usize>) {
    let mut compared = 0;
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let partitions = BTreeMap::from(["left", "right"].map(|topic| (topic, rng.u32(1..=4))));
        let builder = TestDriver::builder().partitions(2).chaos(seed);
        let driver =
            partitions.iter().fold(builder, |builder, (&topic, &count)| builder.topic(topic, count)).build();
        compared += check(&mut Trial { rng, driver, partitions, next_value: 0 }).unwrap();
    }
    assert!(compared > SEEDS as usize * 3, "only {compared} results");
}

fn events(job: &JobBuilder, topic: &str) -> Stream<i64, i64> {
    job.stream(topic).filter(|&key, _| key >= FIRST_KEY)
}

impl Trial {
    fn start(&self, define: impl FnOnce(&JobBuilder)) -> Outcome {
        Ok(self.driver.submit("job", crate::code(define))?)
    }

    /// Writes events that are up to 25 ms out of order, running the job now and then.
    fn feed(&mut self, topic: &str) -> Outcome<Vec<Event>> {
        self.feed_at(topic, |time| time)
    }

    /// The same, with those milliseconds stretched to other times.
    fn feed_at(&mut self, topic: &str, stretch: impl Fn(i64) -> i64) -> Outcome<Vec<Event>> {
        let (mut clocks, mut events, mut now) = (BTreeMap::new(), Vec::new(), 0);
        for _ in 0..60 {
            now += self.rng.i64(0..6);
            let behind = if self.rng.u8(0..3) == 0 { self.rng.i64(0..25) } else { 0 };
            let (key, value, time) =
                (self.rng.i64(FIRST_KEY..6), self.next_value, stretch((now - behind).max(0)));
            self.next_value += 1;
            let clock =
                clocks.entry(partition_for_key(&key.to_be_bytes(), self.partitions[topic])).or_insert(time);
            *clock = time.max(*clock);
            events.push(Event { key, value, time, stamp: *clock });
            self.driver.topic(topic).append([Record::new(key, value, time)])?;
            self.maybe_run()?;
        }
        Ok(events)
    }

    /// Sets and deletes rows of the tables `left` and `right`, and gives what they then hold.
    fn change_tables(&mut self) -> Outcome<[BTreeMap<i64, i64>; 2]> {
        let mut tables = [BTreeMap::new(), BTreeMap::new()];
        for _ in 0..120 {
            let (side, key) = (self.rng.usize(0..2), self.rng.i64(0..10));
            let value = (self.rng.u8(0..4) > 0).then(|| self.rng.i64(0..12));
            match value {
                Some(value) => tables[side].insert(key, value),
                None => tables[side].remove(&key),
            };
            self.driver.topic(["left", "right"][side]).append([Record::new(
                key,
                value,
                self.rng.i64(0..100),
            )])?;
            self.maybe_run()?;
        }
        self.driver.run()?;
        Ok(tables)
    }

    fn maybe_run(&mut self) -> Outcome {
        if self.rng.u8(0..10) == 0 {
            self.driver.run()?;
        }
        Ok(())
    }

    /// Closes every window.
    fn finish(&self) -> Outcome {
        for (&topic, &count) in &self.partitions {
            let number = |partition| {
                (1..).map(|n: i64| -n).find(|key| partition_for_key(&key.to_be_bytes(), count) == partition)
            };
            for key in (0..count).filter_map(number) {
                self.driver.topic(topic).append([Record::new(key, 0_i64, 1_000_000)])?;
            }
        }
        Ok(self.driver.run()?)
    }

    /// The table that the changes in a topic add up to.
    fn replayed<K: Key + Ord, V: Value>(&self, topic: &str) -> Outcome<BTreeMap<K, V>> {
        let changes = self.driver.topic::<K, Option<V>>(topic).all()?.into_iter();
        let changes = BTreeMap::from_iter(changes.map(|record| (record.key, record.value)));
        Ok(changes.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
    }

    /// Checks that the operators have let go of everything. Each agenda keeps one row in each task.
    fn assert_no_state_is_left(&self) -> Outcome {
        let plan = self.driver.plan("job")?;
        let agendas: u32 = plan.stores().map(|(stage, _)| stage.partitions).sum();
        let rows = self.driver.figures("job")?.stored_rows;
        assert!(rows <= agendas as usize, "{rows} rows are left");
        Ok(())
    }
}
