//! Fault runs: real node processes under faults, seen only through their ports. `docs/fault-runs.md` has the
//! method, and the variables that choose a long run.
//!
//! A seed fixes the faults and their victims. It does not fix timing, so a failure may need several tries.

mod checker;
mod checker_tests;
pub mod disks;
mod ending;
mod history;
mod jobs;
mod kafka;
mod native;
mod nemesis;
mod network;
mod nodes;
pub mod usage;
mod workload;

use std::{
    cell::{Cell, RefCell},
    fmt::Display,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use fastrand::Rng;
use logmill_client::Client;
use logmill_tests::PATIENCE;
use tokio::time::{Instant, sleep, timeout};

use self::{
    history::{Fate, History, Outcome, Rows},
    nemesis::{Fault, Nemesis},
    nodes::Nodes,
    workload::Workload,
};

/// The node that a soak never restarts, and measures.
const SPARED: u32 = 1;

struct Settings {
    seed: u64,
    nodes: u32,
    /// Without it the run ends when the deck has been dealt once.
    length: Option<Duration>,
    deck: &'static [Fault],
    longest_fault: Duration,
    soak: bool,
    /// Where the disks and logs are, and stay.
    dir: Option<PathBuf>,
}

impl Settings {
    fn from_environment() -> Self {
        let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
        let length = number("FAULTS_SECONDS").map(Duration::from_secs);
        let quick =
            &[Fault::Kill, Fault::Pause, Fault::Split, Fault::ClientCut, Fault::FullDisk, Fault::Damage];
        Self {
            seed: number("FAULTS_SEED").unwrap_or(0),
            nodes: number("FAULTS_NODES").unwrap_or(3).clamp(3, 9) as u32,
            length,
            deck: if length.is_some() { Fault::ALL } else { quick },
            longest_fault: Duration::from_secs(if length.is_some() { 16 } else { 4 }),
            soak: number("FAULTS_SOAK") == Some(1),
            dir: std::env::var_os("FAULTS_DIR").map(PathBuf::from),
        }
    }
}

/// Prints with the time of day in UTC, as the nodes' logs have it.
fn note(event: impl Display) {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap();
    let (seconds, millis) = (now.as_secs(), now.subsec_millis());
    println!("{:02}:{:02}:{:02}.{millis:03} {event}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
}

#[tokio::test]
async fn a_run_under_faults_keeps_every_promise() {
    let (settings, scratch) = (Settings::from_environment(), tempfile::tempdir().unwrap());
    let mut rng = Rng::with_seed(settings.seed);
    // Half of the seeds move replicas off a node that is away, and half keep jobs' state on disk.
    let flags = format!(
        "--clean-interval 1s --rebuild-after {} --state-budget-bytes {}",
        if rng.bool() { "3s" } else { "10m" },
        if rng.bool() { "1KiB" } else { "256MiB" }
    );
    note(format_args!("seed {}, {} nodes with {flags}", settings.seed, settings.nodes));
    let mut nodes =
        Nodes::found(settings.nodes, settings.dir.as_deref().unwrap_or(scratch.path()), &flags).await;
    nodes.wait_healthy().await;
    let load = Workload::new(nodes.bootstrap(), nodes.kafka_addresses(), rng.fork());
    let client = load.client_builder().timeout(PATIENCE).build().unwrap();
    jobs::create(&client).await;

    let (rows, copied, stopped) = (RefCell::default(), Cell::new(false), tokio::sync::Notify::new());
    let clients = async {
        run_clients(&load, &rows).await;
        stopped.notify_one();
    };
    let director = async {
        let usage = inflict_faults(&settings, rng, &mut nodes, &load, &client).await;
        load.stop();
        timeout(PATIENCE, stopped.notified()).await.expect("a client's last call never ended");
        ending::wait_for_copiers(&client).await;
        copied.set(true);
        usage
    };
    let copiers = ["copier 1", "copier 2"].map(|name| native::copier(&load, name, &copied));
    let ((), _, usage) =
        tokio::join!(Box::pin(clients), futures_util::future::join_all(copiers), Box::pin(director));

    let rereads = if settings.length.is_some() { nodes.ids() } else { Vec::new() };
    Box::pin(judge(load.history.take(), &rows.take(), &mut nodes, &client, &rereads)).await;
    // After the history, which matters more.
    if settings.soak {
        let change = usage::compare(&usage).expect("a resource keeps growing");
        note(format_args!("node {SPARED} went from {change}"));
    }
}

async fn run_clients(load: &Workload, rows: &RefCell<Rows>) {
    let clients: [futures_util::future::LocalBoxFuture<'_, ()>; _] = [
        Box::pin(native::writer(load)),
        Box::pin(native::transactional_writer(load)),
        Box::pin(native::tail(load)),
        Box::pin(native::visitor(load)),
        Box::pin(native::offset_watcher(load)),
        Box::pin(kafka::writer(load, true)),
        Box::pin(kafka::writer(load, false)),
        Box::pin(kafka::transactional_writer(load)),
        Box::pin(kafka::reader(load)),
        Box::pin(jobs::table_writer(load, rows)),
        Box::pin(jobs::ring_writer(load)),
        Box::pin(jobs::operator(load)),
    ];
    futures_util::future::join_all(clients).await;
}

/// Gives what the node [`SPARED`] used after each recovery.
async fn inflict_faults(
    settings: &Settings,
    mut rng: Rng,
    nodes: &mut Nodes,
    load: &Workload,
    client: &Client,
) -> Vec<usage::Usage> {
    load.wait_for_progress().await;
    let topics = client.admin().list_topics().await.unwrap().into_iter().filter_map(|topic| topic.metadata);
    let cleaned = [jobs::TABLE, jobs::RING];
    let growing: Vec<_> =
        topics.filter(|topic| !cleaned.contains(&&*topic.name)).map(|topic| topic.id).collect();

    let mut nemesis = Nemesis::new(rng.fork(), settings.deck, settings.soak.then_some(SPARED));
    let (began, mut faults, mut recoveries, mut samples) = (Instant::now(), 0, Vec::new(), Vec::new());
    let mut round = nemesis.deal();
    loop {
        for fault in &round {
            load.rush().await;
            nemesis.inflict(*fault, nodes).await;
            sleep(nemesis.pause(settings.longest_fault)).await;
            faults += 1;
        }
        nemesis.heal(nodes).await;
        let is_last = settings.length.map_or(nemesis.has_dealt_all(), |length| began.elapsed() > length);
        round = nemesis.deal();
        // Otherwise the next faults strike during the recovery.
        if rng.u8(..3) == 0 || is_last || round[0].destroys() {
            let healed = Instant::now();
            let last = load.wait_for_progress().await;
            let served = healed.elapsed();
            nodes.wait_healthy().await;
            note(format_args!(
                "the last client ({last}) was served after {served:.1?}; healthy after {:.1?}",
                healed.elapsed()
            ));
            recoveries.push(healed.elapsed());
            samples.push(usage::measure(nodes.pid(SPARED), &nodes.data_dir(SPARED), &growing));
        } else {
            sleep(nemesis.pause(settings.longest_fault / 4)).await;
        }
        if is_last {
            break;
        }
    }
    recoveries.sort();
    let (seconds, median, longest) =
        (began.elapsed().as_secs(), recoveries[recoveries.len() / 2], recoveries.last());
    note(format_args!(
        "{faults} faults in {seconds} s; recovery took {median:.1?}, and at most {:.1?}",
        longest.unwrap()
    ));
    samples
}

/// Checks the history, and again with each of `rereads` down, so that other replicas answer.
async fn judge(mut history: History, rows: &Rows, nodes: &mut Nodes, client: &Client, rereads: &[u32]) {
    ending::finish_work(client).await;
    for down in [None].into_iter().chain(rereads.iter().map(Some)) {
        if let Some(down) = down {
            nodes.wait_healthy().await;
            nodes.kill(&[*down]);
        }
        let read = async { (ending::read_tables(client, rows).await, ending::read_ending(client).await) };
        let (tables, ending) = timeout(PATIENCE, read).await.expect("the last read never ended");
        history.tables.extend(tables);
        let findings = checker::check(&history, &ending);
        let first = &findings[..findings.len().min(20)];
        assert!(findings.is_empty(), "{} anomalies with {down:?} down: {first:#?}", findings.len());
        nodes.start_stopped();
    }
    nodes.assert_alive();
    nodes.assert_no_panics();
    let writes = |outcome| history.writes.iter().filter(|write| write.outcome == outcome).count();
    let transactions = |fate| history.transactions.iter().filter(|found| **found == fate).count();
    note(format_args!(
        "clean: {} writes ({} failed, {} unknown), {} transactions ({} aborted, {} unknown), {} polls, {} scans",
        history.writes.len(),
        writes(Outcome::Failed),
        writes(Outcome::Unknown),
        history.transactions.len(),
        transactions(Fate::Aborted),
        transactions(Fate::Unknown),
        history.polls.len(),
        history.tables.len(),
    ));
}
