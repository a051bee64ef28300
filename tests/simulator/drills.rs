//! One fault each, in an otherwise calm run, for behaviour that random faults would hide.

use crate::{
    cluster::{CONTROLLER, update},
    controller::Cleanup,
    report::{Invariant, require},
    scripts::{sleep, world},
    world::World,
};

fn calm_down(world: &mut World) {
    world.climate.calm_down();
    (world.climate.loss, world.climate.delay) = (0.0, 0.0);
}

fn calm_partition(world: &mut World) -> usize {
    calm_down(world);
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

/// A topic's replica count goes up and at once down again. A leader hears only of the first change, and the
/// balancer still has its claim from before that.
pub fn change_of_mind(start: &mut World) {
    calm_down(start);
    start.climate.go_easy();
    start.climate.silence_limit = 1200;
    start.add_cluster();
    start.spawn(None, async {
        sleep(8000).await;
        let (balancer, _) = world(|world| leadership(world, CONTROLLER));
        while update(balancer, |_, edit| edit.create_topic("a", 3, 1, "")).await.is_none() {}
        sleep(1500).await;
        while update(balancer, |_, edit| edit.set_replicas("a", 2)).await.is_none() {}
        let (leader, _) = world(|world| leadership(world, 2));
        while world(|world| {
            world
                .placed_by_metadata(leader)
                .wanted
                .iter()
                .all(|(address, target)| address.group != 2 || target.epoch == 0)
        }) {
            sleep(2).await;
        }
        world(|world| {
            world.cut(2000, |from, to| [from, to] == [leader, balancer] || [to, from] == [leader, balancer])
        });
        while update(balancer, |_, edit| edit.set_replicas("a", 1)).await.is_none() {}
    });
}
