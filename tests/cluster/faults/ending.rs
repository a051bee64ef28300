//! Reads what the cluster holds once the faults and the writers have stopped.

use logmill_client::{Client, JobState, Position};
use logmill_tests::{PATIENCE, eventually, once, read_topic};

use super::{
    history::{Ending, Log, Rows, TableRead, Totals},
    jobs::{JOBS, TABLE, scan_table},
    native::{COPIED, entries},
    workload::TOPIC,
};
use crate::jobs_support::{numbers, settled};

async fn read(client: &Client, topic: &str, committed_only: bool) -> Log {
    let builder = client.consumer().stop_at_end();
    let mut consumer = if committed_only { builder } else { builder.read_uncommitted() }.build_raw();
    consumer.assign_topic(topic).await.unwrap();
    let mut log = Log::default();
    while let Some(batch) = consumer.next_batch().await.unwrap() {
        log[batch.partition() as usize].extend(entries(&batch));
    }
    log
}

async fn wait_until_stable(client: &Client, topic: &str) {
    eventually("no transaction is open", async || {
        let mut consumer = client.consumer().read_uncommitted().start(Position::End).build_raw();
        consumer.assign_topic(topic).await.unwrap();
        let stable = client.admin().offsets_at(topic, Position::End).await.unwrap();
        once([consumer.positions(), stable], |[end, stable]| end == stable)
    })
    .await;
}

/// Waits until the copiers' group is past every committed record.
pub async fn wait_for_copiers(client: &Client) {
    wait_until_stable(client, TOPIC).await;
    let last = read(client, TOPIC, true).await.map(|entries| entries.last().unwrap().offset);
    eventually("the copiers have caught up", async || {
        let offsets = client.admin().group_offsets(COPIED).await.unwrap();
        let past = offsets.values().zip(last).filter(|(next, last)| *next > last).count();
        once((offsets, last), |_| past == last.len())
    })
    .await;
}

pub async fn finish_work(client: &Client) {
    wait_until_stable(client, COPIED).await;
    for job in client.jobs().list().await.unwrap() {
        if job.state() == JobState::Paused {
            client.jobs().resume(&job.name).await.unwrap();
        }
    }
    for job in JOBS {
        match tokio::time::timeout(PATIENCE, client.jobs().wait(job)).await {
            Ok(caught_up) => caught_up.unwrap(),
            Err(_) => panic!("job {job} is stuck: {:?}", client.jobs().describe(job).await),
        }
    }
    // A reader that compaction overtakes could see a value and miss its tombstone.
    client.admin().compact_topic(TABLE).await.unwrap();
}

pub async fn read_ending(client: &Client) -> Ending {
    let totals =
        async |job| Totals { table: settled(client, job, job).await, outputs: numbers(client, job).await };
    client.jobs().wait("copy").await.unwrap();
    Ending {
        committed: read(client, TOPIC, true).await,
        everything: read(client, TOPIC, false).await,
        copies: vec![("copy", read(client, "copy", true).await), (COPIED, read(client, COPIED, true).await)],
        sums: totals("sums").await,
        counts: totals("counts").await,
    }
}

pub async fn read_tables(client: &Client, written: &Rows) -> [TableRead; 2] {
    let mut compacted = Rows::new();
    for record in read_topic(client, TABLE).await {
        match record.value {
            Some(value) => compacted.insert(record.key.unwrap(), value),
            None => compacted.remove(&record.key.unwrap()),
        };
    }
    [("the compacted topic", compacted), ("the last scan", scan_table(client).await.unwrap())]
        .map(|(what, found)| TableRead { what, written: written.clone(), found })
}
