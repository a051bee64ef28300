//! The requests that send at a steady rate.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use logmill::client::{Client, Consumer, RawRecord, ReceivedBatch, TopicProducer};
use rustix::process::{Pid, Signal, kill_process};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::client::{PATIENCE, assigned, next_batch, payload, producer};
use crate::Result;
use crate::system::request::{Flow, Latencies, Resumed, number_in};

/// As with Kafka, a short linger saves more queueing than it adds. It counts towards the latency.
const LINGER: Duration = Duration::from_millis(4);

#[derive(Clone, Copy)]
struct Schedule {
    start: Instant,
    rate: f64,
}

impl Schedule {
    fn due(self, number: u64) -> Instant {
        self.start + Duration::from_secs_f64(number as f64 / self.rate)
    }

    /// Blocks its thread, since the runtime's timers tick in milliseconds and that would show.
    fn wait_for(self, number: u64) {
        std::thread::sleep(self.due(number).saturating_duration_since(Instant::now()));
    }
}

async fn open(client: &Client, flow: &Flow, linger: Duration) -> Result<(TopicProducer, Consumer, Schedule)> {
    let topic = producer(client, &flow.input, linger).await?;
    let consumer = assigned(client.consumer().build_raw(), &flow.output).await?;
    Ok((topic, consumer, Schedule { start: Instant::now(), rate: flow.rate as f64 }))
}

/// The next batch, and the numbers of its records.
async fn receive(consumer: &mut Consumer) -> Result<(ReceivedBatch, Vec<u64>)> {
    let batch = next_batch(consumer).await?.ok_or("the output ended")?;
    let numbers = batch.iter().map(|record| Ok(number_in(record?.value.unwrap_or_default()) as u64));
    let numbers = numbers.collect::<Result<_>>()?;
    Ok((batch, numbers))
}

pub async fn echo(
    client: &Client,
    flow: &Flow,
    size: usize,
    records: u64,
    unmeasured: u64,
) -> Result<Latencies> {
    let ((topic, mut consumer, schedule), runtime) = (open(client, flow, LINGER).await?, Handle::current());
    let sending = spawn_blocking(move || {
        let (mut value, partitions) = (payload(size), u64::from(topic.partitions()));
        for number in 0..records {
            schedule.wait_for(number);
            value[..8].copy_from_slice(&number.to_be_bytes());
            let record = RawRecord::new(None, Some(&value[..])).partition((number % partitions) as u32);
            runtime.block_on(topic.send_raw(record))?;
        }
        runtime.block_on(topic.producer().flush())
    });
    let receiving = async {
        let (mut micros, mut received) = (Vec::new(), 0);
        while received < records {
            let ((_, numbers), now) = (receive(&mut consumer).await?, Instant::now());
            received += numbers.len() as u64;
            let measured = numbers.into_iter().filter(|&number| number >= unmeasured);
            micros.extend(measured.map(|number| (now - schedule.due(number)).as_micros() as u64));
        }
        Result::Ok(Latencies { micros })
    };
    Ok(tokio::try_join!(async { Ok(sending.await??) }, receiving)?.1)
}

pub async fn fail_over(
    client: &Client,
    flow: &Flow,
    keys: u64,
    kill_after: u64,
    victim: u32,
) -> Result<Resumed> {
    let ((topic, mut consumer, schedule), runtime) =
        (open(client, flow, Duration::ZERO).await?, Handle::current());
    let partitions = topic.partitions() as usize;
    let (taken, stop) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicBool::new(false)));
    let shared = (taken.clone(), stop.clone());
    let sending = spawn_blocking(move || {
        let (taken, stop) = shared;
        loop {
            schedule.wait_for(taken.load(SeqCst));
            let number = taken.fetch_add(1, SeqCst);
            if stop.load(SeqCst) {
                return runtime.block_on(topic.producer().flush()).map(|()| number);
            }
            let (key, value) = ((number % keys).to_be_bytes(), number.to_be_bytes());
            runtime.block_on(topic.send_raw(RawRecord::new(Some(&key[..]), Some(&value[..]))))?;
        }
    });
    let mut received = 0;
    let resuming = async {
        while received < kill_after {
            received += receive(&mut consumer).await?.1.len() as u64;
        }
        let killed = Instant::now();
        kill_process(Pid::from_raw(victim as i32).ok_or("no process to kill")?, Signal::KILL)?;
        let (first_later, mut answered) = (taken.load(SeqCst), HashSet::new());
        while answered.len() < partitions {
            if killed.elapsed() > PATIENCE {
                return Err(format!("only the partitions {answered:?} have answered since the kill").into());
            }
            let (batch, numbers) = receive(&mut consumer).await?;
            received += numbers.len() as u64;
            if numbers.iter().any(|&number| number >= first_later) {
                answered.insert(batch.partition());
            }
        }
        Result::Ok(killed.elapsed().as_secs_f64())
    };
    let seconds = resuming.await;
    stop.store(true, SeqCst);
    let (seconds, sent) = (seconds?, sending.await??);
    while received < sent {
        received += receive(&mut consumer).await?.1.len() as u64;
    }
    Ok(Resumed { seconds, sent })
}
