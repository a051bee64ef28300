//! When a standby that has yet to catch up leaves the cores to the stores that tasks are waiting for.

use std::time::Duration;

use crate::replica::View;

/// The longest rest between two turns. A standby is only slowed, because a task may need it to free memory.
pub(super) const LONGEST: Duration = Duration::from_millis(400);
/// How often a resting standby looks whether it can go on.
pub(super) const STEP: Duration = Duration::from_millis(50);
/// How long a new worker waits to learn whether it leads. With no majority it never does, and stale queries
/// need its store.
const ELECTION: Duration = Duration::from_secs(1);

/// `age` is the worker's, and `since_leader_restored` the time since a leader on this node last restored.
pub(super) fn is_due(view: &View, age: Duration, since_leader_restored: Option<Duration>) -> bool {
    let awaits_election = view.leader.is_none() && age < ELECTION;
    !view.leading && (awaits_election || since_leader_restored.is_some_and(|since| since < 2 * STEP))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_standby_rests_for_a_restoring_leader_or_an_election_and_not_for_want_of_a_majority() {
        let (leaderless, now) = (View::default(), Duration::ZERO);
        assert!(is_due(&leaderless, now, None));
        assert!(!is_due(&leaderless, ELECTION, None));
        assert!(is_due(&leaderless, ELECTION, Some(now)));
        assert!(!is_due(&leaderless, ELECTION, Some(LONGEST)));
        assert!(!is_due(&View { leading: true, ..leaderless }, now, Some(now)));
    }
}
