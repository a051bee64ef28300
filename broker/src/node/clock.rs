//! The wall clock, guarded against jumps.
//!
//! Append times and expiry go by it, so one wrong clock could delete data. The system's clock is used as long as
//! it is near the time that most nodes last agreed on, counted on by the steady clock.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::{Instant, SystemTime, UNIX_EPOCH},
};

use crate::planted;

/// Clocks this close agree.
const TOLERANCE_MS: u64 = 60_000;

/// One for the process, like the clock that it guards.
static AGREED: LazyLock<Agreed> = LazyLock::new(|| Agreed {
    origin: Instant::now(),
    time_at_origin: system_ms().into(),
    direction: 0.into(),
});

struct Agreed {
    origin: Instant,
    time_at_origin: AtomicI64,
    /// 1 if the system's clock was last found ahead, -1 if behind, and 0 if it agreed.
    direction: AtomicI64,
}

impl Agreed {
    fn elapsed_ms(&self) -> i64 {
        self.origin.elapsed().as_millis() as i64
    }
}

/// The time in milliseconds since the Unix epoch.
pub(crate) fn now_ms() -> i64 {
    let agreed = AGREED.time_at_origin.load(Relaxed).saturating_add(AGREED.elapsed_ms());
    Some(system_ms()).filter(|own| own.abs_diff(agreed) <= TOLERANCE_MS).unwrap_or(agreed)
}

/// What this machine's clock says, right or wrong.
pub(crate) fn system_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as i64)
        + planted::clock_error_ms()
}

/// Takes the clocks of the other nodes that are up, in a cluster of so many nodes.
pub(crate) fn compare_clocks(mut clocks: Vec<i64>, nodes: usize) {
    let own = system_ms();
    clocks.push(own);
    let Some(agreed) = agreed_time(clocks, nodes) else { return };
    AGREED.time_at_origin.store(agreed.saturating_sub(AGREED.elapsed_ms()), Relaxed);
    let direction = disagreement_ms(own, agreed).signum();
    match (AGREED.direction.swap(direction, Relaxed) != direction, direction) {
        (false, _) => {}
        (true, 0) => tracing::info!("this machine's clock agrees with most nodes' again"),
        (true, _) => tracing::warn!(
            "this machine's clock is {} s {} most nodes', so the node goes by theirs; correct it",
            own.abs_diff(agreed) / 1000,
            if own > agreed { "ahead of" } else { "behind" }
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
