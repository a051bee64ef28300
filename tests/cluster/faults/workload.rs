//! What all clients of a run share: the history, the pace, and how they show that they get on.
//!
//! They are futures on one thread. They idle along, and rush when a fault is about to strike.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    time::Duration,
};

use fastrand::Rng;
use logmill_client::{Client, ClientBuilder};
use logmill_tests::{eventually, once};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use super::history::{History, KEYS, Outcome, Record};

/// The topic that all writers share, and that is kept whole.
pub const TOPIC: &str = "log";
/// Shorter than many faults, so that calls do fail.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(3);
pub const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(8);
pub const RETRY_PAUSE: Duration = Duration::from_millis(150);
const IDLE_PAUSE_MS: std::ops::Range<u64> = 600..2400;
const RUSH: Duration = Duration::from_millis(150);

pub struct Workload {
    pub history: RefCell<History>,
    pub kafka_addresses: Vec<String>,
    bootstrap: String,
    rng: RefCell<Rng>,
    rush_until: Cell<Instant>,
    rush: Notify,
    stopping: Cell<bool>,
    /// How many of its calls have succeeded, for each client.
    successes: RefCell<BTreeMap<&'static str, u64>>,
}

impl Workload {
    pub fn new(bootstrap: String, kafka_addresses: Vec<String>, rng: Rng) -> Self {
        Self {
            history: RefCell::default(),
            kafka_addresses,
            bootstrap,
            rng: RefCell::new(rng),
            rush_until: Cell::new(Instant::now()),
            rush: Notify::new(),
            stopping: Cell::new(false),
            successes: RefCell::default(),
        }
    }

    pub fn client_builder(&self) -> ClientBuilder {
        Client::builder(&self.bootstrap).timeout(CALL_TIMEOUT)
    }

    pub fn client(&self) -> Client {
        self.client_builder().build().unwrap()
    }

    pub fn below(&self, limit: u32) -> u32 {
        self.rng.borrow_mut().u32(..limit)
    }

    pub fn any_key(&self) -> u32 {
        self.below(KEYS)
    }

    /// Waits until a client's next turn. False once the run is over.
    pub async fn next_turn(&self) -> bool {
        if Instant::now() < self.rush_until.get() {
            sleep(Duration::from_millis(10)).await;
        } else if self.is_running() {
            let pause = Duration::from_millis(self.rng.borrow_mut().u64(IDLE_PAUSE_MS));
            let _ = timeout(pause, self.rush.notified()).await;
        }
        self.is_running()
    }

    /// Returns while calls are in flight.
    pub async fn rush(&self) {
        self.rush_until.set(Instant::now() + RUSH);
        self.rush.notify_waiters();
        sleep(RUSH.mul_f64(f64::from(self.below(100)) / 100.0)).await;
    }

    pub fn is_running(&self) -> bool {
        !self.stopping.get()
    }

    pub fn stop(&self) {
        self.stopping.set(true);
        self.rush.notify_waiters();
    }

    /// Makes a client one of those whose progress is awaited.
    pub fn enlist(&self, client: &'static str) {
        self.successes.borrow_mut().entry(client).or_default();
    }

    pub fn succeeded(&self, client: &'static str) {
        *self.successes.borrow_mut().get_mut(client).expect("the client is enlisted") += 1;
    }

    /// Waits until every client has succeeded once more, and names the last.
    pub async fn wait_for_progress(&self) -> &'static str {
        let (before, mut last) = (self.successes.borrow().clone(), "");
        eventually("no client is stuck", async || {
            let now = self.successes.borrow();
            let stuck: Vec<_> =
                before.keys().copied().filter(|client| now[client] == before[client]).collect();
            last = stuck.first().copied().unwrap_or(last);
            once(stuck, Vec::is_empty)
        })
        .await;
        last
    }

    pub fn begin_write(&self, writer: &'static str, key: u32, transaction: Option<usize>) -> Record {
        self.history.borrow_mut().begin_write(writer, key, transaction)
    }

    pub fn end_write(&self, record: &Record, outcome: Outcome) {
        self.history.borrow_mut().writes[record.id].outcome = outcome;
    }

    pub fn complain(&self, complaint: String) {
        super::note(&complaint);
        self.history.borrow_mut().complaints.push(complaint);
    }
}
