//! Updates a running job again and again, by the steps that a node takes: drain, stop, and go on with new code.
//! Each node hears of each step in its own time, and one may hear nothing for seconds.

use std::sync::Arc;

use logmill_broker::sim::jobs::{Assignment, Barrier, Code, Cursor, Mode};
use logmill_streams::runtime::JobCode;

use crate::{
    node::Address,
    report::Path,
    scripts::{Caller, sleep, wait, world},
    world::{World, trace},
};

/// What the controller has said of a job.
#[derive(Clone)]
pub struct Orders {
    pub run: u64,
    pub mode: Mode,
    pub code: Arc<dyn JobCode>,
}

impl World {
    /// `build` gives each version of the code. All have the same plan.
    pub fn add_updates(&mut self, build: fn(u64) -> Arc<dyn JobCode>) {
        // With all tasks on one node, an update does not wait for the others to hear of it.
        if self.rng.bool() {
            self.groups.iter_mut().for_each(|group| group.target.voters.sort());
        }
        self.spawn(None, update_repeatedly(build));
        for node in 0..self.nodes.len() {
            self.every(100, move |world| world.hear_orders(node));
        }
        self.every(1500, |world| {
            let (node, duration) = (world.rng.usize(..world.nodes.len()), world.rng.u64(..6000));
            if world.misfortune(0.7) && world.nodes.iter().all(|node| node.deaf_until <= world.now) {
                world.nodes[node].deaf_until = world.now + duration;
            }
        });
    }

    /// What a task is to run, as far as its node has heard.
    pub fn orders_for(&self, address: Address) -> Option<(Assignment, Code)> {
        let job = self.job.as_ref()?;
        let mut assignment = job.tasks.get(&address.group)?.clone();
        let orders = &job.orders[self.nodes[address.node()].heard_orders];
        (assignment.task.run, assignment.mode) = (orders.run, orders.mode);
        Some((assignment, Ok(orders.code.clone())))
    }

    fn hear_orders(&mut self, node: usize) {
        let latest = self.job().orders.len() - 1;
        let state = &self.nodes[node];
        if !self.is_running(node) || state.deaf_until > self.now || state.heard_orders == latest {
            return;
        }
        self.nodes[node].heard_orders = latest;
        for address in self.nodes[node].addresses() {
            if let Some((assignment, code)) = self.orders_for(address) {
                self.lane(address).expect("a changelog has a worker").worker.assign(assignment, code);
                self.wake_workers(address);
            }
        }
    }

    fn give_orders(&mut self, change: impl FnOnce(&mut Orders)) {
        let all = &mut self.job.as_mut().expect("only jobs get orders").orders;
        let mut orders = all[all.len() - 1].clone();
        change(&mut orders);
        let (run, mode) = (orders.run, orders.mode);
        all.push(orders);
        trace!(self, "the job is told to {mode:?} in run {run}");
    }
}

async fn update_repeatedly(build: fn(u64) -> Arc<dyn JobCode>) {
    for version in 1.. {
        sleep(world(|world| world.rng.u64(300..2000))).await;
        if !world(|world| world.is_stormy()) {
            return;
        }
        world(|world| world.give_orders(|orders| (orders.run, orders.mode) = (orders.run + 1, Mode::Drain)));
        let mut previous = Vec::new();
        while std::mem::replace(&mut previous, pass_every_task().await) != previous {}
        let is_abandoned = world(|world| world.misfortune(0.1));
        if !is_abandoned {
            world(|world| world.give_orders(|orders| orders.mode = Mode::Stop));
            pass_every_task().await;
        }
        world(|world| {
            world.give_orders(|orders| {
                (orders.run, orders.mode) = (orders.run + 1, Mode::Run);
                orders.code = if is_abandoned { orders.code.clone() } else { build(version) };
            });
            world.coverage.reach_if(!is_abandoned, Path::JobUpdated);
            if world.misfortune(0.5) {
                let first_task = *world.job().tasks.keys().next().expect("a job has tasks");
                let leader = world.likely_leader(first_task);
                world.unseat(leader);
            }
        });
    }
}

/// Waits for each task in the order of the stages, and gives the index of its last output.
async fn pass_every_task() -> Vec<u64> {
    let mut outputs = Vec::new();
    for group in world(|world| world.job().tasks.keys().copied().collect::<Vec<_>>()) {
        let output = loop {
            match pass(group).await {
                Some(output) => break output,
                None => sleep(20).await,
            }
        };
        outputs.push(output);
    }
    outputs
}

async fn pass(group: usize) -> Option<u64> {
    let (life, inputs) = world(|world| {
        let node = world.likely_leader(group);
        let hosted = world.local(node, group).filter(|hosted| hosted.replica.view().leading)?;
        let orders = &world.job().orders;
        let inputs = world.job().inputs_of(group).filter(|_| orders[orders.len() - 1].mode != Mode::Stop);
        (world.nodes[node].heard_orders == orders.len() - 1)
            .then(|| (hosted.life, inputs.collect::<Vec<_>>()))
    })?;
    let (address, mut ends) = (life.address, Vec::new());
    for (_, input) in inputs {
        let end = Caller::on(address.node()).confirm(input).await.ok()?;
        ends.push(Cursor { offset: end.base_offset, index: end.index });
    }
    let mut barrier = Barrier::new(ends);
    let mut has_passed = |world: &mut World| {
        world.hosted(address).filter(|hosted| hosted.life == life && hosted.replica.view().leading)?;
        Some(world.is_running(address.node()) && world.lane(address)?.worker.has_passed(&mut barrier))
    };
    while !world(&mut has_passed)? {
        sleep(20).await;
    }
    let confirmed = wait(700, |world, finish| {
        world.input(address, |replica, _| {
            replica.confirm(Box::new(move |world, answer| finish(world, answer)))
        });
    });
    confirmed.await?.ok()?;
    world(|world| {
        let state = world.hosted(address)?.replica.state().read();
        Some(state.last_commit.as_ref().map_or(0, |last| last.last_outbox_index))
    })
}
