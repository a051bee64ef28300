//! Drives one worker on its lane: wakes it when something has happened, and lets others ask it things.

use std::{
    collections::BTreeMap,
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::select_all;
use logmill_proto::v1::Error;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::{
    Tenure,
    crashes::{Crashes, Whereabouts},
    local_log,
    requests::Errands,
    rest,
};
use crate::{
    error::unavailable,
    ids::{PartitionId, TopicId},
    jobs::{
        store::Disk,
        worker::{Answer, Assignment, Code, GlobalTable, LocalLog, Next, Now, Surroundings, Worker},
    },
    node::{NodeState, now_ms},
    partition::Partition,
    replica::View,
};

/// How long a busy worker keeps its lane before the others have a turn.
const TURN: Duration = Duration::from_millis(4);
const QUEUED_QUESTIONS: usize = 256;

/// Tried after each turn, until it says that it is done.
type Question = Box<dyn FnMut(&mut Worker, &View) -> bool + Send>;

/// A running worker, as the rest of the node sees it.
pub(crate) struct WorkerHandle {
    pub changelog: Arc<Partition>,
    pub orders: watch::Sender<(Assignment, Code)>,
    /// As of its last turn, so that they can be had even from a worker that is stuck.
    pub figures: Mutex<Figures>,
    questions: mpsc::Sender<Question>,
    ended: CancellationToken,
}

#[derive(Clone, Default)]
pub(crate) struct Figures {
    pub running: bool,
    pub state_bytes: u64,
    pub undelivered_bytes: u64,
    pub trouble: String,
}

impl WorkerHandle {
    /// Whether the worker is gone, which before the end of its tenure means that it panicked.
    pub fn has_ended(&self) -> bool {
        self.questions.is_closed()
    }

    /// Runs `question` on the worker's lane after each of its turns, until it has an answer.
    pub async fn ask<T: Send + 'static>(
        &self,
        mut question: impl FnMut(&mut Worker, &View) -> Option<Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        let mut reply = Some(reply);
        let question = move |worker: &mut Worker, view: &View| {
            let Some(waiting) = reply.take().filter(|reply| !reply.is_closed()) else { return true };
            match question(worker, view) {
                Some(answer) => drop(waiting.send(answer)),
                None => reply = Some(waiting),
            }
            reply.is_none()
        };
        let moved = || unavailable("the task has moved; retry");
        let asked = async {
            self.questions.send(Box::new(question)).await.map_err(|_| moved())?;
            answer.await.map_err(|_| moved())?
        };
        self.ended.run_until_cancelled(asked).await.ok_or_else(moved)?
    }
}

/// All that a worker needs to be made on its lane.
pub(super) struct Launch {
    handle: Arc<WorkerHandle>,
    orders: watch::Receiver<(Assignment, Code)>,
    questions: mpsc::Receiver<Question>,
    tenure: Tenure,
}

impl Launch {
    pub fn new(
        changelog: Arc<Partition>,
        orders: (Assignment, Code),
        tenure: Tenure,
    ) -> (Arc<WorkerHandle>, Self) {
        let (ask, questions) = mpsc::channel(QUEUED_QUESTIONS);
        let (give, orders) = watch::channel(orders);
        let ended = tenure.ended.clone();
        let handle = Arc::new(WorkerHandle {
            changelog,
            orders: give,
            figures: Mutex::default(),
            questions: ask,
            ended,
        });
        (handle.clone(), Self { handle, orders, questions, tenure })
    }

    /// Runs until the tenure ends.
    pub async fn run(mut self, node: Arc<NodeState>, disk: Arc<dyn Disk>, crashes: Option<Arc<Crashes>>) {
        // One that waited on a stuck lane may have been replaced, and must not undo what its successor has said.
        let Some(starting) = self.tenure.work() else { return };
        let changelog = self.handle.changelog.clone();
        let (assignment, code) = self.orders.borrow_and_update().clone();
        let (answers, mut answered) = mpsc::unbounded_channel();
        let (job, tenure) = (assignment.task.job, self.tenure.clone());
        let mut driver = Driver {
            errands: Errands { node: node.clone(), changelog: changelog.clone(), job, tenure, answers },
            worker: Worker::new(local_log(&changelog), assignment, code, disk, &node.jobs.running.budget),
            local: Local { node: node.clone(), inputs: Vec::new(), globals: BTreeMap::new() },
            crashes,
            started: Instant::now(),
        };
        let (mut views, mut replicas) = (changelog.watch(), node.watch_replicas());
        let mut nudges = node.jobs.running.nudge.subscribe();
        let (mut questions, mut is_current, mut _hold) = (Vec::new(), false, changelog.hold(0));
        // An earlier worker may have left the replica ready, and this one has yet to load its store.
        changelog.set_ready(false);
        drop(starting);
        let (mut look_around, mut has_caught_up) = (true, false);
        let leader_restored_at = &node.jobs.running.leader_restored_at;
        let started = driver.started;
        let can_rest = |view: &View| {
            rest::is_due(view, started.elapsed(), leader_restored_at.lock().map(|at| at.elapsed()))
        };
        while let Some(working) = self.tenure.work() {
            // Questions are taken first, so that each sees the orders that were given before it was asked.
            questions.extend(std::iter::from_fn(|| self.questions.try_recv().ok()));
            if self.orders.has_changed().unwrap_or(false) {
                let (assignment, code) = self.orders.borrow_and_update().clone();
                driver.worker.assign(assignment, code);
                look_around = true;
            }
            if std::mem::take(&mut look_around) || replicas.has_changed().unwrap_or(false) {
                replicas.mark_unchanged();
                driver.local.refresh(driver.worker.assignment());
            }
            let view = *views.borrow_and_update();
            let next = driver.take_turn(&mut answered);
            let worker = &mut driver.worker;
            questions.retain_mut(|question| !question(worker, &view));
            if worker.is_current() != is_current {
                is_current = !is_current;
                changelog.set_ready(is_current);
            }
            _hold = changelog.hold(worker.standby().cursor().index + 1);
            publish(worker, &mut self.handle.figures.lock());
            drop(working);

            has_caught_up |= is_current && next != Next::Now && view.leader.is_some();
            let is_restoring = !has_caught_up && next == Next::Now && !worker.is_running();
            if is_restoring && view.leading {
                *leader_restored_at.lock() = Some(Instant::now());
            }
            let wait = match next {
                Next::Now => {
                    let until = Instant::now() + rest::LONGEST;
                    while is_restoring
                        && can_rest(&views.borrow())
                        && Instant::now() < until
                        && answered.is_empty()
                        && self.questions.is_empty()
                    {
                        tokio::select! {
                            () = self.tenure.ended.cancelled() => break,
                            Ok(()) = views.changed() => {}
                            () = tokio::time::sleep(rest::STEP) => {}
                        }
                    }
                    tokio::task::yield_now().await;
                    continue;
                }
                Next::At(time) => {
                    Duration::from_millis(time.saturating_sub(driver.now().steady).clamp(0, 60_000) as u64)
                }
                Next::Event => Duration::MAX,
            };
            let is_running = driver.worker.is_running();
            tokio::select! {
                () = self.tenure.ended.cancelled() => {}
                Ok(()) = views.changed() => {}
                Some(answer) = answered.recv() => driver.worker.handle(answer, driver.now()),
                Some(question) = self.questions.recv() => questions.push(question),
                Ok(()) = self.orders.changed() => self.orders.mark_changed(),
                Ok(()) = replicas.changed() => look_around = true,
                Ok(()) = nudges.changed() => {}
                stopped = driver.local.input_moved(), if is_running => look_around = stopped,
                () = tokio::time::sleep(wait), if next != Next::Event => {}
            }
        }
    }
}

fn publish(worker: &mut Worker, figures: &mut Figures) {
    figures.running = worker.is_running();
    figures.state_bytes = worker.standby().store().map_or(0, |store| store.bytes());
    figures.undelivered_bytes = worker.undelivered_bytes() as u64;
    worker.trouble().unwrap_or_default().clone_into(&mut figures.trouble);
}

struct Driver {
    worker: Worker,
    errands: Errands,
    local: Local,
    crashes: Option<Arc<Crashes>>,
    started: Instant,
}

impl Driver {
    fn now(&self) -> Now {
        Now { wall: now_ms(), steady: self.started.elapsed().as_millis() as i64 }
    }

    fn take_turn(&mut self, answered: &mut mpsc::UnboundedReceiver<Answer>) -> Next {
        let (began, was_current) = (Instant::now(), self.worker.is_current());
        loop {
            let (now, view) = (self.now(), self.errands.changelog.view());
            while let Ok(answer) = answered.try_recv() {
                self.worker.handle(answer, now);
            }
            self.local.inputs.iter_mut().for_each(|(_, _, views)| views.mark_unchanged());
            let task = &self.worker.assignment().task;
            let (stage, progress) = (task.stage().id.0, self.worker.progress());
            let whereabouts =
                Whereabouts { job: task.job, run: task.run, stage, partition: task.partition, progress };
            let stepping =
                self.crashes.as_ref().filter(|_| view.leading).map(|crashes| crashes.enter(whereabouts));
            let next = self.worker.step(now, &view, &self.local);
            drop(stepping);
            self.worker.take_requests().into_iter().for_each(|request| self.errands.start(request));
            // The replica hears of its readiness between turns, and the next step may hang in the job's code.
            if next != Next::Now || began.elapsed() >= TURN || self.worker.is_current() != was_current {
                return next;
            }
        }
    }
}

/// The inputs and global tables that are on this node.
struct Local {
    node: Arc<NodeState>,
    inputs: Vec<(PartitionId, LocalLog, watch::Receiver<View>)>,
    globals: BTreeMap<TopicId, Arc<GlobalTable>>,
}

impl Local {
    fn refresh(&mut self, assignment: &Assignment) {
        let replicas =
            assignment.task.inputs.iter().filter_map(|(partition, _)| self.node.partition(*partition));
        let live = replicas.filter(|replica| !replica.view().stopped);
        self.inputs = live.map(|replica| (replica.id, local_log(&replica), replica.watch())).collect();
        let tables = self.node.jobs.running.globals.read();
        let used = assignment
            .task
            .globals
            .iter()
            .filter_map(|(_, topic, _)| Some((*topic, tables.get(topic)?.clone())));
        self.globals = used.collect();
    }

    /// Waits for a change in any input, and says whether its replica has stopped.
    async fn input_moved(&mut self) -> bool {
        if self.inputs.is_empty() {
            return pending().await;
        }
        let changes = self.inputs.iter_mut().map(|(_, _, views)| {
            Box::pin(async { views.changed().await.is_err() || views.borrow().stopped })
        });
        select_all(changes).await.0
    }
}

impl Surroundings for Local {
    fn log(&self, partition: PartitionId) -> Option<&LocalLog> {
        let (_, log, views) = self.inputs.iter().find(|(id, ..)| *id == partition)?;
        let view = *views.borrow();
        // One that is still empty, or has lost touch with its group, would keep the task waiting.
        (view.applied_index > 0 && view.leader.is_some() && !view.stopped).then_some(log)
    }

    fn global(&self, topic: TopicId) -> Option<&Arc<GlobalTable>> {
        self.globals.get(&topic)
    }

    fn is_deleted(&self, topic: TopicId) -> bool {
        let metadata = self.node.metadata();
        topic.0 <= metadata.cluster.last_id && metadata.topic_by_id(topic).is_none()
    }
}
