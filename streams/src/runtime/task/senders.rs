//! The clock of one input, which follows the slowest of those who write it.
//!
//! A task that the plan or the host has named reports its own clock in notes. For anyone else (producers,
//! who count as one sender, and the tasks of jobs that are gone) the clock is kept here: the largest
//! timestamp read from them. So is everyone's where the job extracts timestamps of its own.

use super::Sender;
use super::note::{Activity, Report};
use crate::runtime::{Clock, TimeRules};

/// How often a clock that runs on is moved, in milliseconds.
const RUN_ON_STEP: i64 = 500;

/// Keeps idle senders in the count for a while after all were idle and one woke. When a load starts after
/// a pause, the first partition to get records would otherwise make those of the rest late.
#[derive(Clone, Copy, Debug)]
pub(super) struct Waking {
    all_idle: bool,
    until: Option<i64>,
}

impl Waking {
    pub fn new(all_idle: bool) -> Self {
        Self { all_idle, until: None }
    }

    /// Whether idle senders still count.
    pub fn update(&mut self, all_idle: bool, now: i64, rules: &TimeRules) -> bool {
        if self.all_idle && !all_idle {
            self.until = Some(now.saturating_add(rules.idle_timeout));
        }
        self.all_idle = all_idle;
        self.until = self.until.filter(|&until| !all_idle && now < until);
        self.until.is_some()
    }

    pub fn deadline(&self) -> Option<i64> {
        self.until
    }
}

#[derive(Clone, Debug)]
struct Peer {
    id: Option<Sender>,
    planned: bool,
    report: Report,
    heard_at: i64,
}

/// What a commit keeps of [`Senders`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct SavedSenders {
    pub time: i64,
    pub quiet_since: i64,
    pub reports: Vec<(Option<Sender>, Report)>,
}

#[derive(Debug)]
pub(super) struct Senders {
    /// Sorted by id.
    peers: Vec<Peer>,
    rules: TimeRules,
    trusts_notes: bool,
    clock: Clock,
    /// The wall-clock time at which a record last came or a sender's clock moved.
    quiet_since: i64,
    waking: Waking,
}

impl Senders {
    pub fn new(rules: TimeRules, trusts_notes: bool, saved: Option<SavedSenders>, now: i64) -> Self {
        let saved = saved.unwrap_or(SavedSenders { time: i64::MIN, quiet_since: now, reports: Vec::new() });
        let restore = |&(id, report)| Peer { id, planned: false, report, heard_at: now };
        let peers: Vec<_> = saved.reports.iter().map(restore).collect();
        let waking = Waking::new(!peers.is_empty() && peers.iter().all(|peer| !peer.is_active()));
        let clock = Clock { time: saved.time, idle: false };
        Self { peers, rules, trusts_notes, clock, quiet_since: saved.quiet_since, waking }
    }

    pub fn save(&self) -> SavedSenders {
        let reports = self.peers.iter().map(|peer| (peer.id, peer.report)).collect();
        SavedSenders { time: self.clock.time, quiet_since: self.quiet_since, reports }
    }

    /// Names the tasks that write the input. With none, producers do.
    pub fn set_planned(&mut self, senders: &[Sender], now: i64) {
        self.peers.iter_mut().for_each(|peer| peer.planned = false);
        for &sender in senders {
            let index = self.index_of(Some(sender), now);
            self.peers[index].planned = true;
        }
        self.peers.retain(|peer| peer.planned || peer.report.time != i64::MIN || senders.is_empty());
        if senders.is_empty() {
            self.index_of(None, now);
        }
    }

    /// Forgets the senders that are not planned, for a topic that no one else can write.
    pub fn keep_only_planned(&mut self) {
        self.peers.retain(|peer| peer.planned);
    }

    pub fn all_idle(&self) -> bool {
        self.peers.iter().all(|peer| !peer.is_active())
    }

    pub fn all_loaded(&self) -> bool {
        self.peers.iter().all(|peer| peer.report.loaded)
    }

    /// Whether a sender's stamps and clock are taken from its notes.
    pub fn follows_notes(&self, id: Option<Sender>) -> bool {
        self.trusts_notes && self.find(id).is_ok_and(|index| self.peers[index].planned)
    }

    pub fn report(&mut self, id: Option<Sender>, report: Report, now: i64) {
        let index = self.index_of(id, now);
        if report.time > self.peers[index].report.time {
            self.quiet_since = now;
        }
        let peer = &mut self.peers[index];
        peer.report = Report { loaded: report.loaded || peer.report.loaded, ..report };
    }

    /// For a sender whose clock is kept here and whose records come next: its largest timestamp, and how far
    /// the others let the input's clock go.
    pub fn begin_records(&mut self, id: Option<Sender>, now: i64) -> (i64, i64) {
        let index = self.index_of(id, now);
        self.waking.update(self.all_idle(), now, &self.rules);
        self.peers[index].report.activity = Activity::Active;
        self.peers[index].heard_at = now;
        let waking = self.waking.update(false, now, &self.rules);
        let others = self.holding(waking).filter(|peer| peer.id != id).map(|peer| peer.report.time).min();
        (self.peers[index].report.time, others.unwrap_or(i64::MAX))
    }

    /// Takes the largest timestamp of a sender whose clock is kept here.
    pub fn end_records(&mut self, id: Option<Sender>, largest: i64, now: i64) {
        let index = self.index_of(id, now);
        self.peers[index].report.time = largest;
        self.quiet_since = now;
    }

    /// Works out the clock. No sender goes idle, and no clock runs on, unless the input is `at_end`.
    pub fn update(&mut self, now: i64, at_end: bool, runs_on: bool) -> Clock {
        if at_end {
            let (trusts_notes, timeout) = (self.trusts_notes, self.rules.idle_timeout);
            for peer in self.peers.iter_mut().filter(|peer| !(trusts_notes && peer.planned)) {
                if now.saturating_sub(peer.heard_at) >= timeout {
                    peer.report.activity = Activity::Idle;
                }
            }
        }
        let all_idle = self.all_idle();
        let waking = self.waking.update(all_idle, now, &self.rules);
        let time = if !all_idle {
            self.holding(waking).map(|peer| peer.report.time).min()
        } else if at_end {
            let times = |activity| {
                self.peers
                    .iter()
                    .filter(move |peer| peer.report.activity == activity)
                    .map(|peer| peer.report.time)
            };
            let reached = times(Activity::Idle).max().max(times(Activity::Resting).min());
            let quiet = if runs_on { self.quiet_steps(now) * RUN_ON_STEP } else { 0 };
            reached.filter(|&time| time != i64::MIN).map(|time| time.saturating_add(quiet))
        } else {
            None
        };
        self.clock = Clock { time: self.clock.time.max(time.unwrap_or(i64::MIN)), idle: all_idle && at_end };
        self.clock
    }

    /// When [`update`](Self::update) would next give another clock, without any input.
    pub fn deadline(&self, now: i64, at_end: bool, runs_on: bool) -> Option<i64> {
        let kept_here = self.peers.iter().filter(|peer| !(self.trusts_notes && peer.planned));
        let heard = kept_here.filter(|peer| at_end && peer.is_active()).map(|peer| peer.heard_at).min();
        let idle = heard.map(|heard| heard.saturating_add(self.rules.idle_timeout));
        let running = runs_on && self.clock.idle && self.clock.time != i64::MIN;
        let step = running.then(|| self.quiet_since + (self.quiet_steps(now) + 1) * RUN_ON_STEP);
        [idle, step, self.waking.deadline()].into_iter().flatten().min()
    }

    fn quiet_steps(&self, now: i64) -> i64 {
        now.saturating_sub(self.quiet_since).max(0) / RUN_ON_STEP
    }

    /// The senders that hold the clock back while some are active.
    fn holding(&self, waking: bool) -> impl Iterator<Item = &Peer> {
        let stages = self.peers.chunk_by(|a, b| a.stage() == b.stage());
        let active = stages.filter(move |stage| waking || stage.iter().any(Peer::is_active));
        active.flatten().filter(move |peer| waking || peer.report.activity != Activity::Idle)
    }

    fn find(&self, id: Option<Sender>) -> Result<usize, usize> {
        self.peers.binary_search_by_key(&id, |peer| peer.id)
    }

    fn index_of(&mut self, id: Option<Sender>, now: i64) -> usize {
        self.find(id).unwrap_or_else(|index| {
            self.peers.insert(index, Peer { id, planned: false, report: Report::START, heard_at: now });
            index
        })
    }
}

impl Peer {
    fn is_active(&self) -> bool {
        self.report.activity == Activity::Active
    }

    fn stage(&self) -> Option<(u64, u32)> {
        self.id.map(|id| (id.job, id.stage.0))
    }
}
