//! Drives the job runtime's workers, one on each replica of a changelog, as the real node's lanes do.

use std::{cell::Cell, collections::BTreeMap, rc::Rc, sync::Arc};

use logmill_broker::sim::{
    PartitionId, Proposal, TaskCommit, TopicId,
    jobs::{
        Answer, Budget, Cursor, GlobalTable, LocalLog, MemoryDisk, Next, Now, Request, Surroundings, Ticket,
        Worker,
    },
};
use logmill_proto::v1::{Error, ErrorCode};

use crate::{
    jobs::Job,
    node::{Address, Hosted, Life},
    report::{Invariant, Path, violate},
    world::{World, trace},
};

const REQUEST_TIMEOUT: u64 = 400;

pub struct Lane {
    pub worker: Worker,
    /// When its next step is planned.
    step_at: Option<u64>,
    /// Its thread gets no time, while the replica under it goes on.
    is_stalled: bool,
    is_ready: bool,
}

/// The inputs that a worker can read on its own node.
struct LocalInputs(BTreeMap<PartitionId, LocalLog>);

impl Surroundings for LocalInputs {
    fn log(&self, partition: PartitionId) -> Option<&LocalLog> {
        self.0.get(&partition)
    }

    fn global(&self, _: TopicId) -> Option<&Arc<GlobalTable>> {
        None
    }

    fn is_deleted(&self, _: TopicId) -> bool {
        false
    }
}

fn local_log(hosted: &Hosted) -> LocalLog {
    LocalLog::new(hosted.replica.reader(), hosted.replica.state().clone())
}

fn unavailable() -> Error {
    Error::new(ErrorCode::Unavailable, "no leader answered")
}

impl World {
    /// Starts the worker of a replica that has just opened, if it is a changelog's.
    pub fn start_worker(&mut self, address: Address) {
        let Some((assignment, code)) = self.orders_for(address) else { return };
        let budget = Budget::new(self.job().store_memory);
        let is_lost = self.misfortune(0.2);
        let node = &mut self.nodes[address.node()];
        if is_lost {
            self.coverage.reach_if(node.stores.remove(&address).is_some(), Path::StoreDeleted);
        }
        let disk: Arc<MemoryDisk> = node.stores.entry(address).or_default().clone();
        let hosted = node.replicas.get_mut(&address).expect("it has just opened");
        let worker = Worker::new(local_log(hosted), assignment, code, disk, &budget);
        hosted.replica.set_ready(false);
        hosted.lane = Some(Lane { worker, step_at: None, is_stalled: false, is_ready: false });
        self.plan_step(address, 0);
    }

    pub fn job(&self) -> &Job {
        self.job.as_ref().expect("only jobs have workers")
    }

    pub fn lane(&mut self, address: Address) -> Option<&mut Lane> {
        self.nodes[address.node()].replicas.get_mut(&address)?.lane.as_mut()
    }

    /// Wakes the workers that read a replica whose view has changed.
    pub fn wake_workers(&mut self, changed: Address) {
        let Some(job) = &self.job else { return };
        let mut readers = self.nodes[changed.node()].addresses();
        readers.retain(|reader| {
            *reader == changed || job.inputs_of(reader.group).any(|(_, group)| group == changed.group)
        });
        readers.into_iter().for_each(|reader| self.plan_step(reader, 0));
    }

    fn plan_step(&mut self, address: Address, delay: u64) {
        let longest = self.job().lane_latency;
        let (now, jitter) = (self.now, self.rng.u64(1..=longest));
        let Some(life) = self.hosted(address).map(|hosted| hosted.life) else { return };
        let Some(lane) = self.lane(address) else { return };
        let time = now + delay + jitter;
        if lane.step_at.is_none_or(|planned| planned > time + jitter) {
            lane.step_at = Some(time);
            self.later(life, time - now, move |world| {
                if world.lane(address).is_some_and(|lane| {
                    lane.step_at.take_if(|planned| *planned == time).is_some() && !lane.is_stalled
                }) {
                    world.step_worker(life);
                }
            });
        }
    }

    fn worker_clock(&self, node: usize) -> Now {
        Now { wall: self.wall_clock(node), steady: self.now as i64 }
    }

    fn step_worker(&mut self, life: Life) {
        let (address, node) = (life.address, life.address.node());
        let inputs = self.job().inputs_of(address.group).filter_map(|(partition, group)| {
            let hosted = self.local(node, group)?;
            let view = hosted.replica.view();
            (view.applied_index > 0 && view.leader.is_some()).then(|| (partition, local_log(hosted)))
        });
        let (inputs, now) = (LocalInputs(inputs.collect()), self.worker_clock(node));
        let view = self.nodes[node].replicas[&address].replica.view();
        let lane = self.lane(address).expect("only lanes are stepped");
        let (was_running, before) = (lane.worker.is_running(), lane.worker.standby().cursor());
        let next = lane.worker.step(now, &view, &inputs);
        let (requests, is_ready) = (lane.worker.take_requests(), lane.worker.is_current());
        let (started, after) = (!was_running && lane.worker.is_running(), lane.worker.standby().cursor());
        let inherited = started && lane.worker.undelivered_bytes() > 0;
        if std::mem::replace(&mut lane.is_ready, is_ready) != is_ready {
            self.input(address, |replica, _| replica.set_ready(is_ready));
        }

        self.coverage.reach_if(started && after.offset > 0, Path::TaskResumed);
        let (orders, heard) = (&self.job().orders, self.nodes[node].heard_orders);
        let is_behind = view.leading && orders[heard].run + 1 < orders[orders.len() - 1].run;
        self.coverage.reach_if(is_behind, Path::LeaderHadOldOrders);
        self.coverage.reach_if(inherited, Path::OutboxInherited);
        self.coverage.reach_if(after.offset < before.offset, Path::StoreBehindTombstone);
        // A jump is where a store can miss something.
        if after.index > before.index + 10 || (after != before && self.rng.u8(..20) == 0) {
            self.audit_store(address);
        }
        requests.into_iter().for_each(|request| self.start_request(life, request));
        match next {
            Next::Now => self.plan_step(address, 0),
            Next::At(time) => self.plan_step(address, (time - now.steady).clamp(0, 60_000) as u64),
            Next::Event => {}
        }
    }

    fn answer_worker(&mut self, life: Life, delay: u64, answer: Answer) {
        self.later(life, delay, move |world| {
            let now = world.worker_clock(life.address.node());
            world.lane(life.address).expect("only lanes ask").worker.handle(answer, now);
            world.plan_step(life.address, 0);
        });
    }

    fn start_request(&mut self, life: Life, request: Request) {
        let (address, latency) = (life.address, 2 * self.latency());
        match request {
            Request::Commit(ticket, commit) => {
                trace!(self, "{address} commits for its task of term {}", commit.term);
                // The thread may lose the processor between looking at its term and proposing.
                if self.misfortune(self.job().commit_stall) {
                    self.lane(address).expect("only lanes ask").is_stalled = true;
                    if self.rng.bool() {
                        self.unseat(address.node());
                    }
                    let until = self.now + self.rng.u64(2000..9000);
                    self.stall_commit(life, ticket, commit, until);
                } else {
                    self.propose_commit(life, ticket, commit);
                }
            }
            Request::Propose(ticket, to, proposal) => self.propose_for_worker(life, ticket, to, proposal),
            Request::Read(ticket, partition, from) => {
                let read = self.leaders_log(address.node(), partition).and_then(|log| log.read(from));
                let has_news = read.as_ref().is_ok_and(|read| read.next != from);
                self.coverage.reach_if(has_news, Path::InputReadRemotely);
                self.answer_worker(life, if has_news { latency } else { 100 }, Answer::Read(ticket, read));
            }
            Request::Ends(ticket, partitions) => {
                let ends = partitions
                    .into_iter()
                    .map(|partition| Ok(self.leaders_log(address.node(), partition)?.end()));
                let ends: Result<Vec<Cursor>, Error> = ends.collect();
                self.answer_worker(
                    life,
                    if ends.is_ok() { latency } else { 100 },
                    Answer::Ends(ticket, ends),
                );
            }
            Request::Checkpoint(checkpoint) => self.disk_job(
                life,
                5,
                move || checkpoint.run(),
                move |world, outcome| {
                    world.coverage.reach(Path::StoreCheckpointed);
                    world.answer_worker(life, 0, Answer::Checkpointed(outcome));
                },
            ),
            Request::Fail(_, failure) => {
                violate(Invariant::NeedlessStop, format!("the task on {address} failed: {failure:?}"))
            }
        }
    }

    /// Holds a commit back, if it can until the worst moment: when its replica leads again in a later term.
    fn stall_commit(&mut self, life: Life, ticket: Ticket, commit: TaskCommit, until: u64) {
        self.later(life, 100, move |world| {
            let view = world.nodes[life.address.node()].replicas[&life.address].view;
            if world.now < until && !(view.leading && view.term > commit.term) {
                return world.stall_commit(life, ticket, commit, until);
            }
            world.lane(life.address).expect("only lanes ask").is_stalled = false;
            world.propose_commit(life, ticket, commit);
            world.plan_step(life.address, 0);
        });
    }

    fn propose_commit(&mut self, life: Life, ticket: Ticket, commit: TaskCommit) {
        let term = commit.term;
        let reply = move |world: &mut Self, outcome| {
            world.check_fencing(life.address, term, &outcome);
            world.answer_worker(life, 0, Answer::Proposed(ticket, outcome));
        };
        self.input(life.address, |replica, now| {
            replica.propose(now, Proposal::Commit(commit), Box::new(reply))
        });
    }

    /// The worker gets exactly one answer: the first to arrive, or a timeout.
    fn propose_for_worker(&mut self, life: Life, ticket: Ticket, to: PartitionId, proposal: Proposal) {
        let answered = Rc::new(Cell::new(false));
        let answer = move |world: &mut Self, outcome: Result<_, Error>| {
            if !answered.replace(true) {
                let pause = if outcome.is_ok() { 0 } else { 50 };
                world.answer_worker(life, pause, Answer::Proposed(ticket, outcome));
            }
        };
        let give_up = answer.clone();
        self.after(REQUEST_TIMEOUT, move |world| {
            give_up(world, Err(Error::new(ErrorCode::OutcomeUnknown, "no answer")))
        });
        let group = self.job().group_of(to);
        self.request(Some(life.address.node()), group, proposal, answer);
    }

    fn leaders_log(&mut self, from: usize, partition: PartitionId) -> Result<LocalLog, Error> {
        let group = self.job().group_of(partition);
        let node = self.likely_leader(group);
        let answers = self.is_running(node) && self.is_linked(from, node) && self.is_linked(node, from);
        self.local(node, group)
            .filter(|hosted| answers && hosted.replica.view().leading)
            .map(local_log)
            .ok_or_else(unavailable)
    }
}
