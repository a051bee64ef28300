//! The `cooperative-sticky` assignor, which the group's leader runs.
//!
//! Members keep what they own as far as balance allows. A partition that has to move is given to
//! nobody in this round: its owner hands it back and joins again, and the next round places it. So
//! no partition ever has two readers, and those that stay are read without a pause.

use std::collections::BTreeMap;

use super::{Partitions, wire::Subscription};
use crate::TopicPartition;

/// The share of each member, in the members' order. `topics` gives the partition counts.
pub(crate) fn assign(members: &[Subscription], topics: &BTreeMap<String, u32>) -> Vec<Partitions> {
    let owners = owners(members);
    let mut shares = vec![Partitions::new(); members.len()];
    let subscribers = |topic: &str| -> Vec<usize> {
        (0..members.len()).filter(|&member| members[member].topics.contains(topic)).collect()
    };
    let mut topics: Vec<_> =
        topics.iter().map(|(topic, &count)| (topic, count, subscribers(topic))).collect();
    // Topics with few takers go first, so that the others can even out around them.
    topics.sort_by_key(|(_, _, takers)| takers.len());

    let mut free = Vec::new();
    for (topic, count, takers) in &topics {
        for name in (0..*count).map(|partition| TopicPartition::new(*topic, partition)) {
            match owners.get(&name) {
                Some(&Some(owner)) if takers.contains(&owner) => drop(shares[owner].insert(name)),
                _ => free.push((name, takers)),
            }
        }
    }
    for (name, takers) in free {
        if let Some(&taker) = takers.iter().min_by_key(|&&taker| shares[taker].len()) {
            shares[taker].insert(name);
        }
    }
    while let Some((name, from, to)) = next_move(members, &shares) {
        shares[from].remove(&name);
        shares[to].insert(name);
    }

    for (member, share) in shares.iter_mut().enumerate() {
        share.retain(|name| owners.get(name).is_none_or(|&owner| owner == Some(member)));
    }
    shares
}

/// Who owns each claimed partition. The newest claim wins, and a tie leaves no owner.
fn owners(members: &[Subscription]) -> BTreeMap<&TopicPartition, Option<usize>> {
    let mut claims = BTreeMap::<_, (i32, Option<usize>)>::new();
    for (member, subscription) in members.iter().enumerate() {
        let generation = subscription.generation;
        for name in &subscription.owned {
            match claims.get(name) {
                Some(&(newest, _)) if newest > generation => None,
                Some(&(newest, _)) if newest == generation => claims.insert(name, (generation, None)),
                _ => claims.insert(name, (generation, Some(member))),
            };
        }
    }
    claims.into_iter().map(|(name, (_, owner))| (name, owner)).collect()
}

/// A move that narrows a gap of two or more. Each lowers the sum of squared sizes, so they end.
fn next_move(members: &[Subscription], shares: &[Partitions]) -> Option<(TopicPartition, usize, usize)> {
    let mut by_size: Vec<usize> = (0..shares.len()).collect();
    by_size.sort_by_key(|&member| shares[member].len());
    by_size.iter().rev().find_map(|&from| {
        let mut smaller = by_size.iter().take_while(|&&to| shares[to].len() + 1 < shares[from].len());
        smaller.find_map(|&to| {
            let mut movable =
                shares[from].iter().rev().filter(|name| members[to].topics.contains(&name.topic));
            let not_yet_read = movable.clone().find(|name| !members[from].owned.contains(name));
            Some((not_yet_read.or_else(|| movable.next())?.clone(), from, to))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(topics: &[&str], owned: impl IntoIterator<Item = u32>, generation: i32) -> Subscription {
        Subscription {
            topics: topics.iter().map(|&topic| topic.into()).collect(),
            owned: owned.into_iter().map(|partition| TopicPartition::new("a", partition)).collect(),
            generation,
        }
    }

    /// Runs one round, checking that nobody gets what another member still reads.
    fn round(members: &mut [Subscription], topics: &BTreeMap<String, u32>) {
        let shares = assign(members, topics);
        for (index, share) in shares.iter().enumerate() {
            for other in (0..members.len()).filter(|&other| other != index) {
                assert!(share.is_disjoint(&members[other].owned) && share.is_disjoint(&shares[other]));
            }
            assert!(share.iter().all(|name| members[index].topics.contains(&name.topic)));
        }
        for (member, share) in members.iter_mut().zip(shares) {
            member.owned = share;
        }
    }

    fn sizes(members: &[Subscription]) -> Vec<usize> {
        members.iter().map(|member| member.owned.len()).collect()
    }

    #[test]
    fn a_newcomer_gets_its_share_in_the_second_round_and_nothing_else_moves() {
        let topics = [("a".into(), 6)].into();
        let mut members = [member(&["a"], 0..3, 1), member(&["a"], 3..6, 1), member(&["a"], [], -1)];
        let before = members.clone();
        round(&mut members, &topics);
        assert_eq!(sizes(&members), [2, 2, 0]);
        round(&mut members, &topics);
        assert_eq!(sizes(&members), [2, 2, 2]);
        assert!(members[0].owned.is_subset(&before[0].owned) && members[1].owned.is_subset(&before[1].owned));
    }

    #[test]
    fn the_newer_claim_wins_and_a_tie_makes_both_let_go() {
        let topics = [("a".into(), 2)].into();
        let stale = assign(&[member(&["a"], [0], 1), member(&["a"], [0], 2)], &topics);
        assert_eq!(stale, [member(&[], [1], 0).owned, member(&[], [0], 0).owned]);
        let tied = assign(&[member(&["a"], [0], 2), member(&["a"], [0], 2)], &topics);
        assert!(tied.iter().all(|share| !share.contains(&TopicPartition::new("a", 0))));
    }

    #[test]
    fn random_groups_settle_complete_and_balanced() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let same_topics = seed % 2 == 0;
            let topics: BTreeMap<_, _> =
                ["a", "b", "c"].map(|name| (name.to_owned(), random.u32(1..12))).into();
            let mut members = vec![member(&["a", "b", "c"], [], 0)];
            for _ in 0..12 {
                if members.len() > 1 && random.u8(..3) == 0 {
                    members.remove(random.usize(1..members.len()));
                } else {
                    let wanted = ["a", "b", "c"].into_iter().filter(|_| same_topics || random.bool());
                    members.push(member(&Vec::from_iter(wanted), [], 0));
                }
                for _ in 0..if same_topics { 2 } else { 5 } {
                    round(&mut members, &topics);
                }
                let sizes = sizes(&members);
                assert_eq!(sizes.iter().sum::<usize>(), topics.values().sum::<u32>() as usize, "seed {seed}");
                let spread = sizes.iter().max().unwrap() - sizes.iter().min().unwrap();
                assert!(!same_topics || spread <= 1, "seed {seed}: {sizes:?}");
            }
        }
    }
}
