//! What needs a worker and no cluster. The simulator and the cluster tests cover the rest.

use std::sync::Arc;

use logmill_storage::{Checkpoint, HardState, Log, LogConfig, OsFs};
use logmill_streams::{
    Topology,
    runtime::{Destination, JobCode, StageId},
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
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("changelog");
    let log =
        Log::create(Arc::new(OsFs), path, LogConfig::default(), Checkpoint::default(), HardState::default());
    let code = Topology::new(|job| drop(job.table::<String, String>("in", "rows"))).unwrap();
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
