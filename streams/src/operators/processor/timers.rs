//! A processor's timers, which are durable and by key, and its schedules, which are neither.
//!
//! A timer is a row with no value. Its key is a byte for its clock, its time, and the user's key.

use std::time::Duration;

use crate::codec::{self, Reader};
use crate::dsl::millis;
use crate::engine::{Cx, Done};

/// A time at which a [`Processor`](crate::Processor) wants to be called for a key, in milliseconds since the
/// Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Timer {
    /// When event time gets there. It fires before the record that takes it there.
    EventTime(i64),
    /// When the wall clock gets there.
    WallClock(i64),
}

/// How often a schedule comes round. Turns that are missed are skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Every {
    /// As soon as there is an event time, and then each time that it passes a multiple of this.
    EventTime(Duration),
    /// Each time that this much has passed on the wall clock.
    WallClock(Duration),
}

/// Names a schedule of a processor, from [`Context::schedule`](crate::Context::schedule).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Schedule(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Domain {
    Event = 0,
    Wall = 1,
}

impl Domain {
    pub fn timer(self, time: i64) -> Timer {
        match self {
            Self::Event => Timer::EventTime(time),
            Self::Wall => Timer::WallClock(time),
        }
    }
}

const KEY_START: usize = 1 + size_of::<i64>();

struct Round {
    id: Schedule,
    domain: Domain,
    interval: i64,
    due: i64,
}

pub(super) struct Timers {
    store: usize,
    /// For each clock, a key at or before its first timer. `None` if it has no timer.
    from: [Option<Vec<u8>>; 2],
    rounds: Vec<Round>,
    next_id: u64,
}

impl Timers {
    pub fn new(store: usize) -> Self {
        let from = [Domain::Event, Domain::Wall].map(|domain| Some(row_key(domain.timer(i64::MIN), &[])));
        Self { store, from, rounds: Vec::new(), next_id: 0 }
    }

    pub fn set(&mut self, cx: &mut Cx<'_>, timer: Timer, key: &[u8]) -> Done {
        let row = row_key(timer, key);
        cx.host.put(self.store, &row, &[])?;
        if let Timer::EventTime(time) = timer {
            cx.common.alarm = cx.common.alarm.min(time);
        }
        let from = &mut self.from[usize::from(row[0])];
        if from.as_ref().is_none_or(|from| row < *from) {
            *from = Some(row);
        }
        Ok(())
    }

    pub fn cancel(&mut self, cx: &mut Cx<'_>, timer: Timer, key: &[u8]) -> Done {
        Ok(cx.host.delete(self.store, &row_key(timer, key))?)
    }

    /// A time at or before the first timer of a clock.
    pub fn earliest(&self, domain: Domain) -> Option<i64> {
        self.from[domain as usize].as_ref().and_then(|from| Reader(&from[1..]).ordered().ok())
    }

    /// Removes the first timer of a clock if it is due, and gives its time and key.
    pub fn pop(&mut self, cx: &mut Cx<'_>, domain: Domain, now: i64) -> Done<Option<(i64, Vec<u8>)>> {
        let is_due = |timers: &Self| timers.earliest(domain).filter(|&time| time <= now && now != i64::MIN);
        let Some(from) = is_due(self).and(self.from[domain as usize].as_ref()) else { return Ok(None) };
        self.from[domain as usize] = cx.first_key(self.store, from, Some(&[domain as u8 + 1]))?;
        let Some((time, row)) = is_due(self).zip(self.from[domain as usize].as_ref()) else {
            return Ok(None);
        };
        cx.host.delete(self.store, row)?;
        Ok(Some((time, row[KEY_START..].to_vec())))
    }

    pub fn schedule(&mut self, cx: &mut Cx<'_>, every: Every) -> Schedule {
        let (Every::EventTime(interval) | Every::WallClock(interval)) = every;
        let (id, interval) = (Schedule(self.next_id), millis(interval).max(1));
        self.next_id += 1;
        self.rounds.push(match every {
            Every::EventTime(_) => {
                cx.common.alarm = cx.common.alarm.min(0);
                Round { id, domain: Domain::Event, interval, due: 0 }
            }
            Every::WallClock(_) => {
                Round { id, domain: Domain::Wall, interval, due: cx.host.now().saturating_add(interval) }
            }
        });
        id
    }

    pub fn unschedule(&mut self, id: Schedule) {
        self.rounds.retain(|round| round.id != id);
    }

    /// A schedule whose turn it is, which is then moved to its first time after `now`.
    pub fn next_turn(&mut self, domain: Domain, now: i64) -> Option<Schedule> {
        let round = self.rounds.iter_mut().find(|round| round.domain == domain && round.due <= now)?;
        round.due = (now - (now - round.due) % round.interval).saturating_add(round.interval);
        Some(round.id)
    }

    /// A time at or before the next timer or turn of a clock.
    pub fn next_due(&self, domain: Domain) -> Option<i64> {
        let turns = self.rounds.iter().filter(|round| round.domain == domain).map(|round| round.due);
        turns.chain(self.earliest(domain)).min()
    }
}

fn row_key(timer: Timer, key: &[u8]) -> Vec<u8> {
    let (domain, time) = match timer {
        Timer::EventTime(time) => (Domain::Event, time),
        Timer::WallClock(time) => (Domain::Wall, time),
    };
    let mut row = Vec::with_capacity(KEY_START + key.len());
    row.push(domain as u8);
    codec::put_ordered(&mut row, time);
    row.extend_from_slice(key);
    row
}
