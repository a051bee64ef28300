//! Jobs with windows, joins and timers, and what their outputs must be. Records come out of order.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use logmill_record::Record;
use logmill_streams::{
    BoxError, Context, Grace, JobBuilder, JoinWindow, Processor, Timer, Windowed, Windows,
};

use crate::{
    controller::Cleanup,
    history::{Table, fold},
    jobs::{INPUT, OUTPUT, PARTITIONS, RIGHT, Reference},
    scenarios::{decode, key_in, topology},
    world::{EPOCH_MS, World},
};

/// How far a record's timestamp may be behind those before it.
const DISORDER: i64 = 900;
const WINDOW: i64 = 1000;
const WINDOW_ADVANCE: i64 = 500;
const WINDOW_GRACE: i64 = 200;
const JOIN_DISTANCE: i64 = 150;
const TIMER_DELAY: i64 = 400;

fn millis(time: i64) -> Duration {
    Duration::from_millis(time as u64)
}

/// Idle partitions would make results depend on the schedule.
fn never_idle(job: &JobBuilder) {
    job.idle_timeout(Duration::from_secs(86_400));
}

/// The largest timestamp in each input partition.
#[derive(Default)]
struct Clocks([i64; 2 * PARTITIONS as usize]);

impl Clocks {
    fn advance(&mut self, group: usize, record: &Record) -> i64 {
        self.0[group] = self.0[group].max(record.timestamp);
        self.0[group]
    }
}

/// Final counts in hopping windows, behind a combiner and a repartition.
pub fn windows(world: &mut World) {
    world.clients.disorder = DISORDER;
    let code = topology(|job| {
        never_idle(job);
        job.stream::<(), String>(INPUT)
            .group_by(|_, word| word.clone())
            .windowed_by(
                Windows::hopping(millis(WINDOW), millis(WINDOW_ADVANCE)),
                Grace::of(millis(WINDOW_GRACE)),
            )
            .final_results()
            .count("counts")
            .to_stream()
            .to(OUTPUT);
    });
    let word = |rng: &mut fastrand::Rng, _| (None, Some(rng.char('a'..='d').to_string()));
    world.add_job(code, &[(INPUT, Cleanup::Trim, word)], Box::<FinalCounts>::default());
}

/// Each window comes out once, when every partition has passed it, with the records that were not late.
#[derive(Default)]
struct FinalCounts {
    clocks: Clocks,
    /// By the window's end and the word.
    unpublished: BTreeMap<(i64, String), i64>,
}

impl FinalCounts {
    fn is_closed(&self, end: i64) -> bool {
        self.clocks.0[..PARTITIONS as usize].iter().all(|clock| *clock >= end + WINDOW_GRACE)
    }
}

impl Reference for FinalCounts {
    fn input(&mut self, group: usize, record: &Record) {
        let stamp = self.clocks.advance(group, record);
        let last_start = record.timestamp - record.timestamp % WINDOW_ADVANCE;
        for end in (0..WINDOW / WINDOW_ADVANCE).map(|back| last_start - back * WINDOW_ADVANCE + WINDOW) {
            if stamp < end + WINDOW_GRACE {
                *self.unpublished.entry((end, decode(&record.value))).or_default() += 1;
            }
        }
    }

    fn output(&mut self, record: &Record) -> Result<(), String> {
        let (Windowed { key, window }, count) = (decode(&record.key), decode::<i64>(&record.value));
        match self.unpublished.remove(&(window.end, key)) {
            _ if !self.is_closed(window.end) => Err(format!("{window:?} came out while it was open")),
            Some(truth) if truth == count => Ok(()),
            truth => Err(format!("{window:?} came out as {count}, and {truth:?} was due")),
        }
    }

    fn missing(&self) -> Option<String> {
        let (first, _) = self.unpublished.first_key_value().filter(|((end, _), _)| self.is_closed(*end))?;
        Some(format!("the window {first:?} never came out"))
    }
}

/// A left join of two streams, with a grace that lets no record be late.
pub fn stream_join(world: &mut World) {
    world.clients.disorder = DISORDER;
    let code = topology(|job| {
        never_idle(job);
        let window = JoinWindow::within(millis(JOIN_DISTANCE)).grace(Grace::of(millis(DISORDER + 1)));
        let pair = |left: &String, right: Option<&String>| format!("{left} {}", right.map_or("", |id| id));
        job.stream::<String, String>(INPUT).left_join("pairs", &job.stream(RIGHT), window, pair).to(OUTPUT);
    });
    let event =
        |rng: &mut fastrand::Rng, group| (Some(key_in(rng, group, 12)), Some(rng.u64(..).to_string()));
    world.add_job(
        code,
        &[(INPUT, Cleanup::Trim, event), (RIGHT, Cleanup::Trim, event)],
        Box::<Pairs>::default(),
    );
}

/// Each pair comes out once. So does each left record that has none, when its window has closed.
#[derive(Default)]
struct Pairs {
    clocks: Clocks,
    /// By key, the left records and the right ones: each one's timestamp and id.
    sides: BTreeMap<String, [Vec<(i64, String)>; 2]>,
    unpublished: BTreeSet<String>,
    /// Left records that have no pair so far, and have not come out: each one's partition and timestamp.
    lonely: BTreeMap<String, (usize, i64)>,
    published_alone: BTreeSet<String>,
    contradiction: Option<String>,
}

impl Reference for Pairs {
    fn input(&mut self, group: usize, record: &Record) {
        self.clocks.advance(group, record);
        let (side, id) = (group / PARTITIONS as usize, decode::<String>(&record.value));
        let sides = self.sides.entry(decode(&record.key)).or_default();
        sides[side].push((record.timestamp, id.clone()));
        if side == 0 {
            self.lonely.insert(id.clone(), (group, record.timestamp));
        }
        for (_, other) in
            sides[1 - side].iter().filter(|(time, _)| (time - record.timestamp).abs() <= JOIN_DISTANCE)
        {
            let (left, right) = if side == 0 { (&id, other) } else { (other, &id) };
            self.lonely.remove(left);
            self.unpublished.insert(format!("{left} {right}"));
            if self.published_alone.contains(left) {
                self.contradiction = Some(format!("{left} came out alone, and then {right} matched it"));
            }
        }
    }

    fn output(&mut self, record: &Record) -> Result<(), String> {
        let pair = decode::<String>(&record.value);
        let is_due = match pair.strip_suffix(' ') {
            Some(left) => self.lonely.remove(left).is_some() && self.published_alone.insert(left.to_owned()),
            None => self.unpublished.remove(&pair),
        };
        is_due.then_some(()).ok_or_else(|| format!("{pair:?} came out twice, or is no pair"))
    }

    fn missing(&self) -> Option<String> {
        let clock =
            |partition: usize| self.clocks.0[partition].min(self.clocks.0[partition + PARTITIONS as usize]);
        let closed = self
            .lonely
            .iter()
            .find(|(_, (partition, time))| clock(*partition) > time + JOIN_DISTANCE + DISORDER + 1);
        let absent = self.unpublished.first().or(closed.map(|(left, _)| left));
        self.contradiction.clone().or(absent.map(|pair| format!("{pair:?} never came out")))
    }
}

/// A join of two compacted tables by foreign key, whose replies go round between the stages.
pub fn foreign_key_join(world: &mut World) {
    let code = topology(|job| {
        let regions = job.table::<String, String>(RIGHT, "regions");
        let join = |customer: &String, region: &String| format!("{customer} {region}");
        job.table::<String, String>(INPUT, "orders")
            .join_foreign("placed", &regions, |_, customer| Some(customer.clone()), join)
            .to_stream()
            .to(OUTPUT);
    });
    let order = |rng: &mut fastrand::Rng, group| {
        (Some(key_in(rng, group, 20)), (rng.u8(..5) > 0).then(|| format!("key{}", rng.u8(..8))))
    };
    let region = |rng: &mut fastrand::Rng, group| {
        (Some(key_in(rng, group, 8)), (rng.u8(..5) > 0).then(|| rng.u32(..).to_string()))
    };
    world.clients.job_period = Some(300);
    let inputs = [(INPUT, Cleanup::Compact, order as _), (RIGHT, Cleanup::Compact, region as _)];
    world.add_job(code, &inputs, Box::<Joined>::default());
}

/// The output ends as the join of the two tables.
#[derive(Default)]
struct Joined {
    sides: [Table; 2],
    published: Table,
}

impl Reference for Joined {
    fn input(&mut self, group: usize, record: &Record) {
        fold(&mut self.sides[group / PARTITIONS as usize], std::slice::from_ref(record));
    }

    fn output(&mut self, record: &Record) -> Result<(), String> {
        fold(&mut self.published, std::slice::from_ref(record));
        Ok(())
    }

    fn missing(&self) -> Option<String> {
        let [orders, regions] = &self.sides;
        let rows = orders.iter().filter_map(|(order, customer)| {
            Some((order.clone(), [&customer[..], b" ", &regions.get(customer)?[..]].concat().into()))
        });
        let truth: Table = rows.collect();
        (self.published != truth).then(|| format!("the join is {:?}, not {truth:?}", self.published))
    }
}

/// Sets a timer on each clock for each record.
struct Reminders;

impl Processor for Reminders {
    type Key = String;
    type Value = ();
    type OutKey = String;
    type OutValue = bool;

    fn process(
        &mut self,
        cx: &mut Context<'_, Self>,
        record: logmill_streams::Record<String, ()>,
    ) -> Result<(), BoxError> {
        cx.set_timer(&record.key, Timer::EventTime(record.timestamp + TIMER_DELAY))?;
        cx.set_timer(&record.key, Timer::WallClock(EPOCH_MS + record.timestamp))
    }

    fn on_timer(&mut self, cx: &mut Context<'_, Self>, key: String, timer: Timer) -> Result<(), BoxError> {
        cx.send(key, matches!(timer, Timer::EventTime(_)))
    }
}

pub fn timers(world: &mut World) {
    world.clients.disorder = DISORDER;
    let code = topology(|job| {
        never_idle(job);
        job.stream::<String, ()>(INPUT).process("reminders", |_| Reminders).to(OUTPUT);
    });
    let unique = |rng: &mut fastrand::Rng, group| (Some(key_in(rng, group, u64::MAX)), None);
    world.add_job(code, &[(INPUT, Cleanup::Trim, unique)], Box::<Firings>::default());
}

/// Each timer fires once, and one on event time only when its partition has got there.
#[derive(Default)]
struct Firings {
    clocks: Clocks,
    /// By key and whether it is on event time: the partition, and the event time that it waits for.
    pending: BTreeMap<(String, bool), (usize, i64)>,
}

impl Reference for Firings {
    fn input(&mut self, group: usize, record: &Record) {
        self.clocks.advance(group, record);
        self.pending.insert((decode(&record.key), true), (group, record.timestamp + TIMER_DELAY));
        self.pending.insert((decode(&record.key), false), (group, 0));
    }

    fn output(&mut self, record: &Record) -> Result<(), String> {
        let timer = (decode(&record.key), decode(&record.value));
        match self.pending.remove(&timer) {
            Some((partition, due)) if due <= self.clocks.0[partition] => Ok(()),
            Some(_) => Err(format!("the timer {timer:?} fired early")),
            None => Err(format!("the timer {timer:?} fired twice")),
        }
    }

    fn missing(&self) -> Option<String> {
        let (timer, _) =
            self.pending.iter().find(|(_, (partition, due))| *due <= self.clocks.0[*partition])?;
        Some(format!("the timer {timer:?} never fired"))
    }
}
