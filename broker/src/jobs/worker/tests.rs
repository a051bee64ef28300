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

#[test]
fn a_task_starts_again_when_a_query_has_found_its_store_damaged() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("changelog");
    let log =
        Log::create(Arc::new(OsFs), path, LogConfig::default(), Checkpoint::default(), HardState::default());
    let code = Topology::new(|job| drop(job.table::<String, String>("in", "rows"))).unwrap();
    let plan = Arc::new(code.plan("job", &[("in".to_owned(), 1)].into()).unwrap());
    let topic = |_: &str| {
        Some((TopicId(1), Destination { partitions: 1, max_batch_bytes: 1000, keys_required: false }))
    };
    let mut worker = Worker::new(
        LocalLog::new(log.as_ref().unwrap().reader(), Arc::default()),
        Assignment::new(JobId(1), plan, StageId(0), 0, topic).unwrap(),
        Ok(Arc::new(code)),
        Arc::new(MemoryDisk::default()),
        &Budget::new(1 << 20),
    );
    // A task asks where its inputs end once, when it starts.
    let starts_a_task = |worker: &mut Worker| {
        worker.step(Now { wall: 0, steady: 0 }, &View { term: 1, leading: true, ..View::default() }, &Alone);
        worker.take_requests().iter().any(|request| matches!(request, Request::Ends(..)))
    };
    assert!(starts_a_task(&mut worker));
    assert!(!starts_a_task(&mut worker));
    worker.standby().spoil(&"a query says so");
    assert!(starts_a_task(&mut worker));
}
