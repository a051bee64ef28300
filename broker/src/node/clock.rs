//! The wall clock, guarded against jumps.
//!
//! Append times and expiry go by it, so one wrong clock could delete data. The system's clock is used as long as
//! it is near the time that most nodes last agreed on, counted on by the steady clock. If that time itself
//! jumps ahead, as on a node alone, deleting goes by the time before the jump for another day.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::{Instant, SystemTime, UNIX_EPOCH},
};

use parking_lot::Mutex;

use crate::planted;

/// Clocks this close agree.
const TOLERANCE_MS: u64 = 60_000;

/// How long people have to correct a clock that all nodes believe.
const DOUBT_MS: i64 = 24 * 3600 * 1000;
const MOST_DOUBTS: usize = 16;

/// Stands for a time that no majority has agreed on yet.
const UNKNOWN: i64 = i64::MIN;

/// One for the process, like the clock that it guards.
static AGREED: Agreed = Agreed::new();

struct Agreed {
    /// The agreed time less the steady clock's.
    offset: AtomicI64,
    /// 1 if the system's clock was last found ahead, -1 if behind, and 0 if it agreed.
    direction: AtomicI64,
    doubts: Mutex<Vec<Doubt>>,
}

/// A jump ahead of the agreed time.
struct Doubt {
    offset_before: i64,
    /// By the steady clock.
    until: i64,
}

impl Agreed {
    const fn new() -> Self {
        Self { offset: AtomicI64::new(UNKNOWN), direction: AtomicI64::new(0), doubts: Mutex::new(Vec::new()) }
    }

    fn time(&self, own: i64, steady: i64) -> i64 {
        match self.offset.load(Relaxed) {
            UNKNOWN => own,
            offset => {
                let agreed = offset.saturating_add(steady);
                if disagreement_ms(own, agreed) == 0 { own } else { agreed }
            }
        }
    }

    fn undoubted_time(&self, own: i64, steady: i64) -> i64 {
        // In this order, since a jump is doubted before it is followed.
        let time = self.time(own, steady);
        let doubts = self.doubts.lock();
        let in_force = doubts.iter().filter(|doubt| steady < doubt.until);
        in_force.map(|doubt| doubt.offset_before.saturating_add(steady)).fold(time, i64::min)
    }

    fn follow(&self, agreed: i64, steady: i64) {
        let (mut offset_before, offset) = (self.offset.load(Relaxed), agreed.saturating_sub(steady));
        let jump = disagreement_ms(offset, offset_before);
        let mut doubts = self.doubts.lock();
        if offset_before == UNKNOWN {
            tracing::info!("most nodes agree on the time, so jumps of the clock are noticed from here on");
        } else if jump > 0 {
            tracing::warn!(
                "the time has jumped {} s ahead, so for a day retention goes by the time before the jump; \
                 correct the clock, or restart every node if it is right",
                jump / 1000
            );
            doubts.retain(|doubt| steady < doubt.until);
            // Only the newest is prolonged, so that the others still end however often the time jumps.
            if doubts.len() == MOST_DOUBTS
                && let Some(newest) = doubts.pop()
            {
                offset_before = offset_before.min(newest.offset_before);
            }
            doubts.push(Doubt { offset_before, until: steady.saturating_add(DOUBT_MS) });
        }
        self.offset.store(offset, Relaxed);
    }

    /// Gives how far the system's clock is ahead, if it has begun or ceased to disagree.
    fn compare(&self, own: i64, steady: i64, mut clocks: Vec<i64>, nodes: usize) -> Option<i64> {
        clocks.push(own);
        // A node without metadata does not know what a majority is.
        if let Some(agreed) = agreed_time(clocks, nodes).filter(|_| nodes > 0) {
            self.follow(agreed, steady);
        }
        let ahead = own.saturating_sub(self.time(own, steady));
        (self.direction.swap(ahead.signum(), Relaxed) != ahead.signum()).then_some(ahead)
    }
}

/// The time in milliseconds since the Unix epoch.
pub(crate) fn now_ms() -> i64 {
    AGREED.time(system_ms(), steady_ms())
}

/// The same, without the jumps ahead of the last day.
pub(super) fn undoubted_ms() -> i64 {
    AGREED.undoubted_time(system_ms(), steady_ms())
}

/// What this machine's clock says, right or wrong.
pub(crate) fn system_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as i64)
        + planted::clock_error_ms()
}

fn steady_ms() -> i64 {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    ORIGIN.elapsed().as_millis() as i64
}

/// Takes the clocks of the other nodes that are up, in a cluster of so many nodes.
pub(crate) fn compare_clocks(clocks: Vec<i64>, nodes: usize) {
    match AGREED.compare(system_ms(), steady_ms(), clocks, nodes) {
        None => {}
        Some(0) => tracing::info!("this machine's clock agrees with most nodes' again"),
        Some(ahead) => tracing::warn!(
            "this machine's clock is {} s {} most nodes', so the node goes by theirs; correct it",
            ahead.unsigned_abs() / 1000,
            if ahead > 0 { "ahead of" } else { "behind" }
        ),
    }
}

/// How far one clock is ahead of another, or 0 if they agree.
pub(super) fn disagreement_ms(one: i64, other: i64) -> i64 {
    if one.abs_diff(other) > TOLERANCE_MS { one.saturating_sub(other) } else { 0 }
}

/// The median, if the clocks of a majority of all nodes are near it.
fn agreed_time(mut clocks: Vec<i64>, nodes: usize) -> Option<i64> {
    clocks.sort_unstable();
    let median = *clocks.get(clocks.len() / 2)?;
    let near = clocks.iter().filter(|clock| clock.abs_diff(median) <= TOLERANCE_MS).count();
    (near > nodes / 2).then_some(median)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 24 * 3600 * 1000;

    #[test]
    fn a_clock_that_is_corrected_before_any_majority_is_followed() {
        let agreed = Agreed::new();
        assert_eq!(agreed.compare(DAY, 0, vec![], 0), None);
        assert_eq!(agreed.compare(DAY + 200, 200, vec![], 3), None);
        assert_eq!(agreed.time(9 * DAY, 400), 9 * DAY);
    }

    #[test]
    fn a_jump_is_overruled_and_reported_once_though_no_majority_is_left() {
        let agreed = Agreed::new();
        assert_eq!(agreed.compare(DAY, 0, vec![DAY], 2), None);
        assert_eq!(agreed.compare(9 * DAY + 200, 200, vec![DAY + 200], 2), Some(8 * DAY));
        assert_eq!(agreed.compare(9 * DAY + 400, 400, vec![DAY + 400], 2), None);
        assert_eq!(agreed.time(9 * DAY + 500, 500), DAY + 500);
        assert_eq!(agreed.compare(DAY + 600, 600, vec![], 2), Some(0));
    }

    #[test]
    fn a_jump_that_all_believe_is_doubted_for_a_day() {
        let agreed = Agreed::new();
        agreed.compare(DAY, 0, vec![], 1);
        assert_eq!(agreed.undoubted_time(9 * DAY + 100, 100), DAY + 100);
        agreed.compare(9 * DAY + 200, 200, vec![], 1);
        assert_eq!(agreed.time(9 * DAY + 300, 300), 9 * DAY + 300);
        assert_eq!(agreed.undoubted_time(9 * DAY + 300, 300), DAY + 300);

        // A later jump has a day of its own.
        agreed.compare(21 * DAY, DAY, vec![], 1);
        assert_eq!(agreed.undoubted_time(21 * DAY, DAY), 2 * DAY);
        assert_eq!(agreed.undoubted_time(21 * DAY + 200, DAY + 200), 10 * DAY + 200);
        assert_eq!(agreed.undoubted_time(22 * DAY, 2 * DAY), 22 * DAY);
    }

    #[test]
    fn many_jumps_take_little_memory_and_stay_doubted() {
        let agreed = Agreed::new();
        (0..1000).for_each(|step| _ = agreed.compare(step * DAY + step, step, vec![], 1));
        assert!(agreed.doubts.lock().len() <= MOST_DOUBTS);
        assert_eq!(agreed.undoubted_time(999 * DAY + 1000, 1000), 1000);
    }

    #[test]
    fn doubts_end_though_the_time_jumps_every_hour() {
        let (agreed, hour) = (Agreed::new(), DAY / 24);
        for steady in (0..1000).map(|step| step * hour) {
            agreed.compare(2 * steady, steady, vec![], 1);
            assert!(2 * steady - agreed.undoubted_time(2 * steady, steady) <= 2 * DAY);
        }
    }

    #[test]
    fn only_a_majority_sets_the_time() {
        let (right, late, early) = (1_000_000, i64::MAX, i64::MIN);
        assert_eq!(agreed_time(vec![late], 1), Some(late));
        assert_eq!(agreed_time(vec![late, right, right], 3), Some(right));
        assert_eq!(agreed_time(vec![right, right + 5, early], 3), Some(right));
        assert_eq!(agreed_time(vec![right, right], 3), Some(right));
        assert_eq!(agreed_time(vec![late], 3), None);
        assert_eq!(agreed_time(vec![right, late], 3), None);
        assert_eq!(agreed_time(vec![right, late, late], 5), None);
    }
}
