//! The simulated world: a clock, a queue of events, and everything they act on.
//!
//! All chance comes from one seeded generator and all order from the queue, so a seed is a whole run.

use std::collections::BTreeMap;

use fastrand::Rng;
use logmill_broker::sim::NodeId;

use crate::{
    clients::Clients,
    cluster::Cluster,
    controller::Group,
    faults::Climate,
    jobs::Job,
    ledger::Ledger,
    network::Network,
    node::Node,
    report::{Coverage, Invariant, require},
};

pub const MAX_NODES: usize = 5;
/// Faults and new writes stop here. All times are simulated milliseconds.
pub const STORM_ENDS: u64 = 12_000;
/// After the storm, everything must have finished and converged within this time.
const SETTLE_WITHIN: u64 = 30_000;
pub const EPOCH_MS: i64 = 1_800_000_000_000;

/// Prints a line if `SIM_TRACE` is set.
macro_rules! trace {
    ($world:expr, $($text:tt)*) => {
        if $world.tracing {
            println!("{:>6} {}", $world.now, format_args!($($text)*));
        }
    };
}
pub(crate) use trace;

type Event = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub rng: Rng,
    pub now: u64,
    pub tracing: bool,
    pub climate: Climate,
    pub network: Network,
    pub nodes: Vec<Node>,
    pub groups: Vec<Group>,
    pub clients: Clients,
    pub job: Option<Job>,
    /// The real controller, in place of the stand-in.
    pub cluster: Option<Cluster>,
    pub ledger: Option<Ledger>,
    pub coverage: Coverage,
    events: BTreeMap<(u64, u64), Event>,
    scheduled: u64,
}

pub fn node_id(node: usize) -> NodeId {
    NodeId(node as u32 + 1)
}

pub fn node_number(id: NodeId) -> usize {
    id.0 as usize - 1
}

impl World {
    pub fn new(seed: u64, nodes: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            now: 0,
            tracing: std::env::var_os("SIM_TRACE").is_some(),
            climate: Climate::draw(&mut rng),
            network: Network::default(),
            nodes: (0..nodes).map(|_| Node::new(rng.u64(..))).collect(),
            groups: Vec::new(),
            clients: Clients::default(),
            job: None,
            cluster: None,
            ledger: None,
            coverage: Coverage::default(),
            events: BTreeMap::new(),
            scheduled: 0,
            rng,
        }
    }

    pub fn after(&mut self, delay: u64, event: impl FnOnce(&mut Self) + 'static) {
        self.events.insert((self.now + delay, self.scheduled), Box::new(event));
        self.scheduled += 1;
    }

    /// Runs `event` at random intervals of about `period`, until the run ends.
    pub fn every(&mut self, period: u64, event: impl Fn(&mut Self) + 'static) {
        let delay = self.rng.u64(period / 2..=period * 3 / 2);
        self.after(delay, move |world| {
            event(world);
            world.every(period, event);
        });
    }

    pub fn is_stormy(&self) -> bool {
        self.now < STORM_ENDS
    }

    /// True with this probability, and never once the storm is over.
    pub fn misfortune(&mut self, probability: f32) -> bool {
        self.is_stormy() && self.rng.f32() < probability
    }

    pub fn wall_clock(&self, node: usize) -> i64 {
        EPOCH_MS + self.now as i64 + self.nodes[node].clock_error
    }

    /// Runs the storm, then calm until all is settled, then the final checks. Gives the number of events.
    pub fn run(&mut self) -> u64 {
        trace!(self, "{:?}", self.climate);
        (0..self.nodes.len()).for_each(|node| self.start_node(node));
        self.start_controller();
        self.start_faults();
        self.run_until(STORM_ENDS + 1);
        self.settle();
        self.audit_everything();

        // Whatever was acknowledged must also outlast a power loss everywhere.
        (0..self.nodes.len()).for_each(|node| self.crash(node, true));
        self.ask_every_group_again();
        self.ledger.iter_mut().for_each(|ledger| ledger.is_confirmed = false);
        self.settle();
        self.audit_everything();
        self.check_all_commits_were_fenced();
        self.scheduled
    }

    fn settle(&mut self) {
        let deadline = self.now + SETTLE_WITHIN;
        while let Some(reason) = self.unsettled() {
            require!(
                self.now < deadline,
                Invariant::Progress,
                "{SETTLE_WITHIN} ms after the last fault, {reason}"
            );
            self.run_until(self.now + 100);
        }
    }

    fn unsettled(&self) -> Option<String> {
        self.unfinished_clients()
            .or_else(|| (0..self.groups.len()).find_map(|group| self.unconverged(group)))
            .or_else(|| self.unfinished_job())
            .or_else(|| self.unfinished_transactions())
            .or_else(|| self.unfinished_cluster())
    }

    fn run_until(&mut self, time: u64) {
        while let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= time) {
            self.now = next.key().0;
            next.remove()(self);
        }
        self.now = time;
    }
}
