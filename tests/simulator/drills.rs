//! One fault each, in an otherwise calm run, for behaviour that random faults would hide.

use crate::{
    controller::Cleanup,
    report::{Invariant, require},
    world::World,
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
