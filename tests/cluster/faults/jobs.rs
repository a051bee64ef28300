//! The run's topics and jobs, and the clients that keep compaction, retention and the controller busy.

use std::{cell::RefCell, time::Duration};

use logmill_client::{Client, JobSpec, JobState, NewTopic, Query, RawRecord, Result, TopicChanges};
use tokio::time::{sleep, timeout};

use super::{
    history::{PARTITIONS, Rows, TableRead},
    native::COPIED,
    workload::{CALL_TIMEOUT, TOPIC, Workload},
};
use crate::jobs_support::{decode, spec};

/// A compacted topic, which the job of the same name keeps as the table `rows`.
pub const TABLE: &str = "table";
/// A topic that retention keeps short, so that a follower that was away needs a snapshot.
pub const RING: &str = "ring";
pub const JOBS: [&str; 4] = ["copy", "sums", "counts", TABLE];

/// Each but the table's writes the topic of its own name.
fn job(name: &str) -> JobSpec {
    match name {
        "copy" => spec("copy", TOPIC, name),
        "sums" => spec("sum-by-key", TOPIC, name),
        "counts" => spec("tally", TOPIC, name),
        _ => JobSpec::native("mirror").param("input", TABLE),
    }
}

pub async fn create(client: &Client) {
    let topic = |name: &str, partitions| NewTopic::new(name).partitions(partitions);
    let compacted = topic(TABLE, 1).config("cleanup.policy", "compact").config("delete.retention.ms", 500);
    for topic in [
        topic(TOPIC, PARTITIONS).config("segment.bytes", 32 << 10),
        topic(COPIED, PARTITIONS),
        topic("copy", PARTITIONS),
        topic("sums", 1),
        topic("counts", 1),
        compacted.config("segment.bytes", 1024).config("min.cleanable.dirty.ratio", 0.1),
        topic(RING, 1).config("segment.bytes", 32 << 10).config("retention.bytes", 64 << 10),
    ] {
        client.admin().create_topic(topic).await.unwrap();
    }
    for name in JOBS {
        client.jobs().submit(name, job(name)).await.unwrap();
    }
}

pub async fn scan_table(client: &Client) -> Result<Rows> {
    client.jobs().wait(TABLE).await?;
    Ok(client.table(TABLE, "rows").scan(Query::all()).await?.snapshot().await?.iter().map(decode).collect())
}

/// The table's only writer. It repeats each update or delete until that is acknowledged, so it knows the rows.
pub async fn table_writer(load: &Workload, rows: &RefCell<Rows>) {
    const NAME: &str = "table writer";
    let (client, mut version) = (load.client(), 0);
    let write = async || {
        let topic = client.producer().build().await?.topic::<String, Option<String>>(TABLE).await?;
        while load.next_turn().await {
            version += 1;
            let (key, value) =
                (load.any_key().to_string(), (load.below(3) > 0).then(|| format!("{version:0100}")));
            while let Err(error) = async { topic.send(&key, &value).await?.await }.await {
                load.judge(NAME, &error);
                sleep(super::workload::RETRY_PAUSE).await;
            }
            match value {
                Some(value) => rows.borrow_mut().insert(key, value),
                None => rows.borrow_mut().remove(&key),
            };
            if version % 2 == 0 {
                continue;
            }
            match timeout(CALL_TIMEOUT, scan_table(&client)).await {
                Ok(Ok(found)) => {
                    let read = TableRead { what: "a scan", written: rows.borrow().clone(), found };
                    load.history.borrow_mut().tables.push(read);
                    load.succeeded(NAME);
                }
                Ok(Err(error)) => load.judge(NAME, &error),
                Err(_) => {}
            }
        }
        Ok(())
    };
    load.keep_running(NAME, write).await
}

pub async fn ring_writer(load: &Workload) {
    const NAME: &str = "ring writer";
    let (client, value) = (load.client(), vec![b'x'; 16 << 10]);
    let write = async || {
        let topic = client.producer().build().await?.raw_topic(RING).await?;
        while load.next_turn().await {
            topic.send_raw(RawRecord::new(None, Some(&value[..]))).await?.await?;
            load.succeeded(NAME);
        }
        Ok(())
    };
    load.keep_running(NAME, write).await
}

/// Changes jobs and topics in ways that must not change any result. A change may fail, or take effect late.
pub async fn operator(load: &Workload) {
    let client = load.client();
    let (admin, jobs, nodes) = (client.admin(), client.jobs(), load.kafka_addresses.len() as u32);
    while load.next_turn().await {
        for job in jobs.list().await.unwrap_or_default() {
            match job.state() {
                JobState::Failed => load.complain(format!("job {} failed: {}", job.name, job.error)),
                JobState::Running => continue,
                _ => {}
            }
            let _ = jobs.resume(&job.name).await;
        }
        let name = JOBS[load.below(JOBS.len() as u32) as usize];
        let change = async {
            match load.below(20) {
                0 => jobs.pause(name).await.map(drop),
                1 => jobs.update(name, job(name)).await.map(drop),
                2 => admin.compact_topic(TABLE).await,
                3 => admin.create_topic(NewTopic::new("scratch").partitions(2)).await.map(drop),
                4 => admin.delete_topic("scratch").await,
                5 => {
                    let changes = TopicChanges::new().replicas(3 + load.below(nodes - 2));
                    admin.alter_topic([TOPIC, TABLE, RING][load.below(3) as usize], changes).await.map(drop)
                }
                _ => Ok(()),
            }
        };
        let _ = timeout(CALL_TIMEOUT, change).await;
        sleep(Duration::from_millis(300)).await;
    }
}
