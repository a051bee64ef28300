//! One fault each, in an otherwise calm run, for behaviour that random faults would hide.

use crate::{
    controller::Cleanup,
    report::{Invariant, require},
    world::{World, node_id},
};

fn calm_partition(world: &mut World) -> usize {
    world.climate.calm_down();
    (world.climate.loss, world.climate.delay) = (0.0, 0.0);
    let group = world.add_group(Cleanup::Trim);
    world.add_producer(group, 200, |_, _| (None, None));
    world.add_reader(group);
    group
}

/// The node that leads, and its term.
fn leadership(world: &World, group: usize) -> (usize, u64) {
    let views =
        (0..world.nodes.len()).filter_map(|node| Some((node, world.local(node, group)?.replica.view())));
    let leader = views.filter(|(_, view)| view.leading).map(|(node, view)| (node, view.term)).next();
    leader.expect("a calm group has a leader")
}

/// A follower is cut off for several election timeouts, and comes back.
pub fn returning_node(world: &mut World) {
    let group = calm_partition(world);
    world.after(5000, move |world| {
        let before = leadership(world, group);
        let follower = (before.0 + 1) % world.nodes.len();
        world.cut(4000, |from, to| from == follower || to == follower);
        world.after(6500, move |world| {
            let term = world.local(before.0, group).map(|hosted| hosted.replica.view().term);
            require!(
                term == Some(before.1),
                Invariant::Stability,
                "the term went from {} to {term:?}",
                before.1
            );
        });
    });
}

/// The leader's disk answers nothing for 16 seconds, and its clients must not wait that long.
pub fn hung_disk(world: &mut World) {
    let group = calm_partition(world);
    world.after(4000, move |world| {
        let (leader, _) = leadership(world, group);
        world.nodes[leader].hung_disk_until = world.now + 16_000;
        world.after(15_500, |world| {
            let waiting = world.unfinished_clients();
            require!(waiting.is_none(), Invariant::Progress, "while a disk hangs, {waiting:?}");
        });
    });
}

/// A follower of an idle group is unfit when its node goes down. It comes back fit, but its first answers are lost.
pub fn slow_restart(world: &mut World) {
    world.climate.calm_down();
    (world.climate.loss, world.climate.delay) = (0.0, 0.0);
    let group = world.add_group(Cleanup::Trim);
    world.after(5000, move |world| {
        let (leader, _) = leadership(world, group);
        let follower = (leader + 1) % world.nodes.len();
        let [at_leader, at_follower] =
            [leader, follower].map(|node| world.local(node, group).expect("a replica").life.address);
        world.input(at_follower, |replica, _| replica.set_ready(false));
        world.after(1500, move |world| {
            world.cut(800, |from, to| from == follower && to == leader);
            world.input(at_follower, |replica, _| replica.set_ready(true));
            world.input(at_leader, |replica, _| {
                replica.handle_node_down(node_id(follower));
                replica.handle_node_up(node_id(follower));
            });
        });
        world.after(6000, move |world| {
            let claim = world.hosted(at_leader).and_then(|hosted| hosted.claim.as_ref());
            let is_in_sync = claim.is_some_and(|claim| claim.in_sync.contains(&at_follower.id));
            require!(
                is_in_sync,
                Invariant::Progress,
                "a follower that has everything still counts as behind"
            );
        });
    });
}

/// The stores of the leader and of one follower are stale, so the third replica must lead, and go on leading.
pub fn stale_store(world: &mut World) {
    let group = calm_partition(world);
    world.after(5000, move |world| {
        let (leader, _) = leadership(world, group);
        let [first, second, current] = [0, 1, 2].map(|step| {
            world.local((leader + step) % world.nodes.len(), group).expect("a replica").life.address
        });
        let set_ready = move |world: &mut World, ready| {
            [first, second]
                .into_iter()
                .for_each(|stale| world.input(stale, |replica, _| replica.set_ready(ready)))
        };
        set_ready(world, false);
        for delay in [1500, 5000] {
            world.after(delay, move |world| {
                let claim = world.hosted(current).and_then(|hosted| hosted.claim.as_ref());
                // Only a learner that is in sync is promoted.
                let is_alone = claim.is_some_and(|claim| claim.in_sync == [current.id]);
                require!(is_alone, Invariant::Progress, "the one current store has the claim {claim:?}");
            });
        }
        world.after(5001, move |world| set_ready(world, true));
    });
}
