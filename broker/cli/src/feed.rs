//! Sends input to a topic, and accounts for every record if that stops early.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indicatif::ProgressBar;
use logmill_client::{Client, ProducerBuilder, RawRecord, TopicProducer};
use tokio::sync::oneshot;

use crate::input::{self, InputError, Notes, Options, Source};
use crate::output::counted;
use crate::progress;

/// How often a failed write is looked for, so that a quiet pipe does not hide it.
const CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// A producer that trades a few milliseconds for full batches.
pub(crate) fn bulk_producer(client: &Client) -> ProducerBuilder {
    client.producer().linger(Duration::from_millis(5))
}

pub(crate) struct Feed {
    pub source: Source,
    /// What to call the source in messages.
    pub name: String,
    pub options: Options,
    /// Only records that start on these lines are sent.
    pub lines: Range<u64>,
    pub partition: Option<u32>,
}

/// Why a feed stopped early.
pub(crate) enum Stop {
    /// Every record before the fault was acknowledged, and none after it was sent.
    Input(InputError),
    Write(logmill_client::Error),
    Interrupted,
}

impl Feed {
    pub fn of_lines(source: Source, lines: Range<u64>) -> Self {
        Self { source, name: String::new(), options: Options::default(), lines, partition: None }
    }

    /// Returns once every record is acknowledged, or `interrupt` has resolved.
    pub async fn run(
        self,
        topic: &TopicProducer,
        bar: &ProgressBar,
        interrupt: impl Future<Output = ()>,
    ) -> Result<(), Stop> {
        let (producer, consumed) = (topic.producer(), self.source.consumed());
        let cancel = CancelOnDrop(Arc::default());
        let (done, mut reading) = oneshot::channel();
        // Reads block, and a read from a pipe cannot be cancelled, so they get a thread that nobody joins.
        let (runtime, sender, cancelled) =
            (tokio::runtime::Handle::current(), topic.clone(), cancel.0.clone());
        std::thread::spawn(move || drop(done.send(runtime.block_on(self.send_all(&sender, &cancelled)))));

        let watch = async {
            loop {
                let read = tokio::time::timeout(CHECK_INTERVAL, &mut reading).await;
                producer.flush().await.map_err(Stop::Write)?;
                bar.set_position(bar.position().max(consumed.load(Ordering::Relaxed)));
                bar.set_message(counted(producer.acknowledged(), "record"));
                if let Ok(read) = read {
                    return read.unwrap_or(Err(Stop::Interrupted));
                }
            }
        };
        tokio::select! {
            result = watch => result,
            () = interrupt => Err(Stop::Interrupted),
        }
    }

    async fn send_all(self, topic: &TopicProducer, cancelled: &AtomicBool) -> Result<(), Stop> {
        let mut notes = Notes::new();
        let show = |notes: &mut Notes| {
            notes.drain(..).for_each(|note| progress::remark(format_args!("note: {}: {note}", self.name)))
        };
        let reader = input::open(self.source, &self.options, &mut notes);
        show(&mut notes);
        let mut reader = reader.map_err(Stop::Input)?;
        while let Some(input) = reader.next(&mut notes).map_err(Stop::Input)? {
            if !notes.is_empty() {
                show(&mut notes);
            }
            if input.line >= self.lines.end || cancelled.load(Ordering::Relaxed) {
                break;
            }
            if input.line < self.lines.start {
                continue;
            }
            let record = input
                .timestamp
                .into_iter()
                .fold(RawRecord::new(input.key, input.value), RawRecord::timestamp);
            let record = self.partition.into_iter().fold(record, RawRecord::partition);
            if let Err(error) = topic.send_raw(record).await {
                return Err(Stop::Input(InputError::Line { line: input.line, cause: error.to_string() }));
            }
        }
        Ok(())
    }
}

struct CancelOnDrop(Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl std::fmt::Display for Stop {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Input(error) => error.fmt(out),
            Self::Write(error) => error.fmt(out),
            Self::Interrupted => out.write_str("interrupted"),
        }
    }
}
