//! Leaders decide what has expired with the node's own code, and each decision is judged by the history.

use logmill_broker::sim::{Proposal, retained_from};
use logmill_storage::EntryHeader;

use crate::{
    controller::Cleanup,
    report::{Invariant, Path, require},
    world::World,
};

#[derive(Clone, Copy, Debug)]
enum Limit {
    AgeMs(i64),
    Bytes(u64),
}

impl World {
    pub fn add_retention(&mut self) {
        for limit in [Limit::AgeMs(self.rng.i64(500..4000)), Limit::Bytes(self.rng.u64(1000..8000))] {
            let group = self.add_group(Cleanup::Trim);
            self.add_producer(group, 80, |rng, _| (None, Some(rng.u32(..).to_string())));
            self.add_reader(group);
            self.every(300, move |world| {
                if world.is_stormy() {
                    (0..world.nodes.len()).for_each(|node| world.retain(node, group, limit));
                }
            });
        }
    }

    fn retain(&mut self, node: usize, group: usize, limit: Limit) {
        let leads = self.local(node, group).filter(|hosted| hosted.view.leading && self.is_running(node));
        let Some(hosted) = leads else { return };
        let (address, view, segments) =
            (hosted.life.address, hosted.view, hosted.replica.reader().segments());
        let live = (0..self.nodes.len()).filter(|other| self.is_running(*other));
        let now = live.map(|other| self.wall_clock(other)).min().expect("the leader is running");
        let (name, value, path) = match limit {
            Limit::AgeMs(most) => ("retention.ms", most.to_string(), Path::ExpiredByAge),
            Limit::Bytes(most) => ("retention.bytes", most.to_string(), Path::ExpiredBySize),
        };
        let before_offset = retained_from(&[(name, &value)], &segments, now).min(view.stable_offset);
        if before_offset <= view.start_offset {
            return;
        }

        let is_due = match limit {
            Limit::AgeMs(most) => {
                let headers = self.groups[group].history.entries.values().map(|(entry, _)| &entry.header);
                let doomed = view.start_offset..before_offset;
                let (gone, later): (Vec<&EntryHeader>, Vec<&EntryHeader>) = headers
                    .filter(|header| header.base_offset >= doomed.start)
                    .partition(|header| header.base_offset < doomed.end);
                let is_old = |time: i64| now - time > most;
                // After a time that is yet to come, a later entry's age will do.
                let is_vouched_for = gone
                    .iter()
                    .chain(&later)
                    .skip_while(|header| header.append_time <= now)
                    .any(|header| is_old(header.append_time));
                is_vouched_for || gone.iter().all(|header| !header.has_batch() || is_old(header.append_time))
            }
            Limit::Bytes(most) => {
                let kept = segments.iter().filter(|segment| segment.next_offset >= before_offset);
                let kept = kept.skip_while(|first| {
                    first.next_offset == before_offset && first.base_offset < before_offset
                });
                kept.map(|segment| segment.bytes).sum::<u64>() >= most
            }
        };
        require!(is_due, Invariant::Durability, "{address} trims before {before_offset}, against {limit:?}");
        self.coverage.reach(path);
        let proposal = Proposal::Trim { before_offset };
        self.input(address, |replica, now| replica.propose(now, proposal, Box::new(|_, _| {})));
    }
}
