//! What needs a worker and no cluster. The simulator and the cluster tests cover the rest.

use std::sync::Arc;

use logmill_record::{BatchBuilder, Headers};
use logmill_storage::{Checkpoint, HardState, Log, LogConfig, OsFs};
use logmill_streams::{
    Topology,
    runtime::{Chunk, Destination, JobCode, StageId},
};

use super::*;
use crate::{
    ids::{JobId, PartitionId, TopicId},
    jobs::store::MemoryDisk,
    replica::Appended,
};

struct Alone;

impl Surroundings for Alone {
    fn log(&self, _: PartitionId) -> Option<&LocalLog> {
        None
    }

    fn global(&self, _: TopicId) -> Option<&Arc<GlobalTable>> {
        None
    }

    fn is_deleted(&self, _: TopicId) -> bool {
        false
    }
}

const NOW: Now = Now { wall: 0, steady: 0 };

/// A worker for a table, and what keeps its changelog.
fn worker() -> (Worker, impl Sized) {
    worker_of(Topology::new(|job| drop(job.table::<String, String>("in", "rows"))).unwrap())
}

fn worker_of(code: Topology) -> (Worker, impl Sized) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("changelog");
    let log =
        Log::create(Arc::new(OsFs), path, LogConfig::default(), Checkpoint::default(), HardState::default());
    let plan = Arc::new(code.plan("job", &[("in".to_owned(), 1)].into()).unwrap());
    let topic = |_: &str| {
        Some((TopicId(1), Destination { partitions: 1, max_batch_bytes: 1000, keys_required: false }))
    };
    let worker = Worker::new(
        LocalLog::new(log.as_ref().unwrap().reader(), Arc::default()),
        Assignment::new(JobId(1), plan, StageId(0), 0, topic).unwrap(),
        Ok(Arc::new(code)),
        Arc::new(MemoryDisk::default()),
        &Budget::new(1 << 20),
    );
    (worker, (log, directory))
}

fn lead(worker: &mut Worker, term: u64) -> Vec<Request> {
    worker.step(NOW, &View { term, leading: true, ..View::default() }, &Alone);
    worker.take_requests()
}

/// Leads a task whose input is trimmed ahead of it, up to the first commit after it has seen that.
fn find_a_gap(worker: &mut Worker) -> Ticket {
    let end = Cursor { offset: 20, index: 20 };
    let mut start_offset = 0;
    for _ in 0..20 {
        for request in lead(worker, 1) {
            match request {
                Request::Ends(ticket, _) => worker.handle(Answer::Ends(ticket, Ok(vec![end])), NOW),
                Request::Read(ticket, _, next) => {
                    let read = Read { start_offset, next, end, ..Read::default() };
                    worker.handle(Answer::Read(ticket, Ok(read)), NOW);
                    start_offset = 10;
                }
                Request::Commit(ticket, _) if !worker.is_running() => return ticket,
                Request::Commit(ticket, _) => commit(worker, ticket),
                Request::Fail(..) => panic!("the job failed on the word of a leader that may be deposed"),
                _ => {}
            }
        }
    }
    panic!("the task never met the gap");
}

fn commit(worker: &mut Worker, ticket: Ticket) {
    worker.handle(Answer::Proposed(ticket, Ok(Appended::default())), NOW);
}

#[test]
fn a_deposed_leader_that_finds_its_input_trimmed_fails_no_job() {
    let (mut worker, _changelog) = worker();
    let ticket = find_a_gap(&mut worker);
    let deposed = Error::new(ErrorCode::OutcomeUnknown, "another replica leads");
    worker.handle(Answer::Proposed(ticket, Err(deposed)), Now { wall: 0, steady: -io::RETRY_AFTER });
    assert!(!lead(&mut worker, 3).iter().any(|request| matches!(request, Request::Fail(..))));
    assert!(worker.is_running());
    assert_eq!(worker.trouble(), None);
}

#[test]
fn a_leader_that_still_commits_fails_its_job_for_a_gap() {
    let (mut worker, _changelog) = worker();
    let ticket = find_a_gap(&mut worker);
    commit(&mut worker, ticket);
    let requests = lead(&mut worker, 1);
    assert!(matches!(&requests[..], [Request::Fail(_, why)] if why.message.starts_with("offsets 0 to 9")));
    assert!(!worker.is_running());
}

#[test]
fn a_task_starts_again_when_a_query_has_found_its_store_damaged() {
    let (mut worker, _changelog) = worker();
    // A task asks where its inputs end once, when it starts.
    let starts_a_task =
        |worker: &mut Worker| lead(worker, 1).iter().any(|request| matches!(request, Request::Ends(..)));
    assert!(starts_a_task(&mut worker));
    assert!(!starts_a_task(&mut worker));
    worker.standby().spoil(&"a query says so");
    assert!(starts_a_task(&mut worker));
}

/// The leader of a job that copies its input. Its commits succeed at once, and its deliveries when the test says so.
struct Copier {
    worker: Worker,
    end: Cursor,
    read: Option<Ticket>,
    deliveries: Vec<Ticket>,
    next: Next,
}

impl Copier {
    /// With the output of one record on its way, since time 0.
    fn delivering() -> (Self, impl Sized) {
        let copy = Topology::new(|job| job.stream::<(), String>("in").to("out")).unwrap();
        let (worker, changelog) = worker_of(copy);
        let mut copier =
            Self { worker, end: Cursor::default(), read: None, deliveries: Vec::new(), next: Next::Now };
        copier.run_at(0);
        copier.receive(1);
        assert_eq!(copier.run_at(0), [1], "a task with nothing undelivered commits at once");
        (copier, changelog)
    }

    fn receive(&mut self, records: i64) {
        let mut builder = BatchBuilder::new();
        (0..records).for_each(|_| builder.push(0, None, Some(&[b'x'; 200]), Headers::NONE));
        let batch = Some(builder.finish().with_base_offset(self.end.offset, 0));
        self.end = Cursor { offset: self.end.offset + records, index: self.end.index + 1 };
        let chunks = vec![Chunk { sender: None, note: Default::default(), batch }];
        let read = Read { chunks, next: self.end, end: self.end, ..Read::default() };
        self.worker.handle(Answer::Read(self.read.take().unwrap(), Ok(read)), NOW);
    }

    /// Steps until the worker rests, and gives the number of records in each commit that has any.
    fn run_at(&mut self, steady: i64) -> Vec<u32> {
        let (now, view) = (Now { wall: 0, steady }, View { term: 1, leading: true, ..View::default() });
        let mut commits = Vec::new();
        loop {
            self.next = self.worker.step(now, &view, &Alone);
            let requests = self.worker.take_requests();
            if requests.is_empty() && self.next != Next::Now {
                return commits;
            }
            for request in requests {
                match request {
                    Request::Ends(ticket, _) => {
                        self.worker.handle(Answer::Ends(ticket, Ok(vec![self.end])), now);
                    }
                    Request::Read(ticket, ..) => self.read = Some(ticket),
                    Request::Propose(ticket, ..) => self.deliveries.push(ticket),
                    Request::Commit(ticket, proposed) => {
                        let outputs = proposed.outbox.into_iter().flat_map(|part| read_outbox(part).unwrap());
                        let batches = outputs.filter_map(|(_, delivery)| delivery.batch);
                        commits
                            .extend(batches.map(|batch| batch.record_count()).reduce(|sum, more| sum + more));
                        commit(&mut self.worker, ticket);
                    }
                    Request::Checkpoint(_) | Request::Fail(..) => {
                        panic!("the job has no state, and no fault")
                    }
                }
            }
        }
    }
}

#[test]
fn a_task_gathers_input_until_its_last_outputs_are_delivered() {
    let (mut copier, _changelog) = Copier::delivering();
    for time in 1..=3 {
        copier.receive(1);
        assert_eq!(copier.run_at(time), [0; 0]);
    }
    for ticket in std::mem::take(&mut copier.deliveries) {
        copier.worker.handle(Answer::Proposed(ticket, Ok(Appended::default())), NOW);
    }
    assert_eq!(copier.run_at(4), [3]);
}

#[test]
fn a_destination_that_never_answers_delays_a_commit_only_so_long() {
    let (mut copier, _changelog) = Copier::delivering();
    copier.receive(1);
    assert_eq!(copier.run_at(lead::LONGEST_GATHERING - 1), [0; 0]);
    assert_eq!(copier.next, Next::At(lead::LONGEST_GATHERING));
    assert_eq!(copier.run_at(lead::LONGEST_GATHERING), [1]);
}

#[test]
fn a_task_with_a_full_commit_waits_for_no_delivery() {
    let (mut copier, _changelog) = Copier::delivering();
    // A little over the 4 MiB that fill a commit.
    copier.receive(22_000);
    assert_eq!(copier.run_at(1).len(), 1);
}
