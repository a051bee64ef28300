//! One task, driven by hand: its steps and commits stay small, and what it cannot read it refuses.

use std::sync::Arc;

use bytes::Bytes;
use logmill_record::{BatchBuilder, Headers};
use logmill_streams::runtime::{
    Chunk, Destination, Fetched, JobCode, MemoryStore, PartitionCounts, Run, Task, TaskError, TaskSetup,
};
use logmill_streams::testing::TestDriver;
use logmill_streams::{JobBuilder, Record, Windows};

use crate::{Outcome, code, ms, shown};

const NOW: i64 = 1_000_000;
const KEYS: i64 = 20_000;

struct Host {
    code: Arc<dyn JobCode>,
    setup: TaskSetup,
    store: MemoryStore,
    /// How many records each commit has written.
    commits: Vec<u32>,
}

impl Host {
    fn new(define: impl FnOnce(&JobBuilder)) -> Outcome<Self> {
        let code = code(define);
        let plan = Arc::new(code.plan("job", &PartitionCounts::from([("in".into(), 1)]))?);
        let mut setup = TaskSetup::new(plan.clone(), plan.stages[0].id, 0);
        setup
            .destinations
            .insert("out".into(), Destination { partitions: 1, max_batch_bytes: 4096, keys_required: true });
        Ok(Self { code, setup, store: MemoryStore::default(), commits: Vec::new() })
    }

    /// A new task, fed the whole of a partition that holds these keys and timestamps.
    fn start(&self, records: &[(i64, i64)]) -> Result<Task, TaskError> {
        let code = self.code.stage(&self.setup.plan, self.setup.stage)?;
        let (mut task, mut batch) = (Task::new(self.setup.clone(), code, NOW)?, BatchBuilder::new());
        for (key, time) in records {
            batch.push(*time, Some(&key.to_be_bytes()), Some(&key.to_be_bytes()), Headers::NONE);
        }
        let (chunk, end) =
            (Chunk { sender: None, note: Bytes::new(), batch: Some(batch.finish()) }, records.len() as i64);
        task.feed(0, Fetched { chunks: vec![chunk], next_offset: end, end_offset: end });
        Ok(task)
    }

    fn commit(&mut self, task: &mut Task) -> Outcome {
        let commit = task.commit(NOW, &mut self.store)?;
        let batches = commit.outputs.iter().filter_map(|output| output.batch.as_ref());
        assert!(batches.clone().all(|batch| batch.bytes().len() <= 4096));
        self.commits.push(batches.map(|batch| batch.record_count()).sum());
        self.setup.progress = Some(commit.progress);
        Ok(())
    }
}

#[test]
fn many_windows_close_in_small_steps_that_a_new_task_takes_up() -> Outcome {
    let mut host = Host::new(|job| {
        let windowed =
            job.stream::<i64, i64>("in").group_by_key().windowed_by(Windows::tumbling(ms(10)), ms(0));
        windowed.final_results().count("n").to_stream().to("out");
    })?;
    let records: Vec<_> = (0..KEYS).map(|key| (key, 0)).chain([(0, 10)]).collect();
    loop {
        let mut task = host.start(&records)?;
        let run = task.run(NOW, &mut host.store)?;
        host.commit(&mut task)?;
        if run == Run::Waiting && task.is_settled() {
            break;
        }
    }
    assert_eq!(i64::from(host.commits.iter().sum::<u32>()), KEYS);
    assert!(host.commits.iter().all(|&records| i64::from(records) < KEYS * 3 / 4), "{:?}", host.commits);
    assert_eq!(host.store.rows(host.setup.plan.store("n").unwrap().1.id), 1);
    Ok(())
}

#[test]
fn records_that_each_touch_many_windows_end_a_step_early() -> Outcome {
    let mut host = Host::new(|job| {
        let grouped = job.stream::<i64, i64>("in").group_by_key();
        grouped.windowed_by(Windows::hopping(ms(1000), ms(1)), ms(0)).count("n");
    })?;
    let mut task = host.start(&(0..100).map(|key| (key, 5000)).collect::<Vec<_>>())?;
    assert_ne!(task.run(NOW, &mut host.store)?, Run::Waiting);
    assert!((1..10).contains(&task.status().processed));
    Ok(())
}

#[test]
fn a_cache_over_its_limit_brings_on_a_commit() -> Outcome {
    let commits = |cache_bytes| -> Outcome<_> {
        let mut host =
            Host::new(|job| job.stream::<i64, i64>("in").group_by_key().count("n").to_stream().to("out"))?;
        host.setup.cache_bytes = cache_bytes;
        let mut task = host.start(&(0..KEYS).map(|key| (key, 0)).collect::<Vec<_>>())?;
        while !task.is_settled() {
            if task.run(NOW, &mut host.store)? != Run::Busy {
                host.commit(&mut task)?;
            }
        }
        assert_eq!(i64::from(host.commits.iter().sum::<u32>()), KEYS);
        Ok(host.commits.len())
    };
    assert_eq!(commits(16 << 20)?, 1);
    assert!(commits(100_000)? >= 5);
    Ok(())
}

#[test]
fn a_row_with_many_subscribers_reaches_them_all_through_crashes() -> Outcome {
    let driver = TestDriver::builder().chaos(5).start(|job| {
        let (left, right) = (job.table::<String, i64>("left", "l"), job.table::<i64, i64>("right", "r"));
        left.join_foreign("j", &right, |_, &key| Some(key), |_, &right| right).to_stream().to("out");
    })?;
    driver.topic::<String, i64>("left").append((0..7000).map(|key| Record::new(key.to_string(), 1, 0)))?;
    driver.run()?;
    driver.topic::<i64, i64>("right").append([Record::new(1, 42, 0)])?;
    driver.run_uncommitted()?;
    driver.crash();
    driver.run()?;
    let mut results = shown::<i64>(&driver)?;
    results.sort();
    let mut expected: Vec<_> = (0..7000).map(|key| format!("{key}=42")).collect();
    expected.sort();
    assert_eq!(results, expected);
    Ok(())
}

#[test]
fn a_task_that_commits_with_records_left_is_due_at_once() -> Outcome {
    let mut host = Host::new(|job| job.stream::<i64, i64>("in").to("out"))?;
    let mut task = host.start(&(0..KEYS).map(|key| (key, 0)).collect::<Vec<_>>())?;
    assert_eq!(task.run(NOW, &mut host.store)?, Run::Busy);
    host.commit(&mut task)?;
    assert_eq!(task.deadline(), Some(NOW));
    Ok(())
}

#[test]
fn a_task_can_be_moved_past_a_gap() -> Outcome {
    let mut host = Host::new(|job| job.stream::<i64, i64>("in").to("out"))?;
    let mut task = host.start(&[(1, 0)])?;
    task.skip_to(0, 50);
    task.run(NOW, &mut host.store)?;
    host.commit(&mut task)?;
    assert_eq!((host.commits[0], host.start(&[(1, 0)])?.wants(0)), (1, Some(50)));
    Ok(())
}

#[test]
fn a_null_key_for_a_compacted_topic_is_a_bad_record() -> Outcome {
    let mut host = Host::new(|job| job.stream::<(), i64>("in").to("out"))?;
    let error = host.start(&[(1, 0)])?.run(NOW, &mut host.store).unwrap_err().to_string();
    assert!(error.contains("offset 0: topic out is compacted"), "{error}");
    Ok(())
}

#[test]
fn progress_that_is_damaged_or_newer_is_refused() -> Outcome {
    let mut host = Host::new(|job| job.stream::<i64, i64>("in").to("out"))?;
    let mut task = host.start(&[(1, 0)])?;
    host.commit(&mut task)?;
    let good = host.setup.progress.clone().unwrap();
    for bad in [good.slice(..good.len() - 1), [&[2], &good[1..]].concat().into()] {
        host.setup.progress = Some(bad);
        assert!(matches!(host.start(&[(1, 0)]), Err(TaskError::Unreadable(_))));
    }
    Ok(())
}
