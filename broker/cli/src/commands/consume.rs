//! `logmill consume`.

use std::time::Duration;

use clap::{ArgGroup, Args};
use logmill_client::{
    Client, Consumer, Position, Rebalance, ReceivedBatch, RecordRef, SerdeError, TopicPartition,
};

use crate::connection::Connection;
use crate::error::{Failure, Result};
use crate::input::parse_instant;
use crate::output::{Output, tell};
use crate::shown::{Shown, append, write_json_string};
use crate::signals::stop_request;

const COMMIT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Args, Debug)]
#[command(group = ArgGroup::new("start"))]
pub(crate) struct Consume {
    /// The topic
    topic: String,
    /// Start at the oldest record [default: at the end, or with --to-end at the beginning]
    #[arg(long, group = "start")]
    from_beginning: bool,
    /// Start at this offset, in every partition
    #[arg(long, value_name = "N", group = "start", value_parser = clap::value_parser!(i64).range(0..))]
    from_offset: Option<i64>,
    /// Start at the first record of this time or later, such as 2024-03-15T10:30:00Z or '2h ago'
    #[arg(long, value_name = "T", group = "start", value_parser = parse_instant)]
    from_time: Option<i64>,
    /// Stop at the end offsets seen at the start
    #[arg(long)]
    to_end: bool,
    /// Stop after this many records
    #[arg(long, alias = "max-messages", value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// Only this partition
    #[arg(long, value_name = "P", conflicts_with = "group")]
    partition: Option<u32>,
    /// Read as a member of this group: start at its offsets where it has any, and commit what is printed
    #[arg(long, value_name = "G")]
    group: Option<String>,
    /// Print each record as JSON, with its key, place, time and headers
    #[arg(long)]
    json: bool,
    /// How values are encoded
    #[arg(long, value_enum, value_name = "FORMAT", default_value_t)]
    value_format: Shown,
    /// How keys are encoded
    #[arg(long, value_enum, value_name = "FORMAT", default_value_t, hide_possible_values = true)]
    key_format: Shown,
    /// Print the key and S before each value (\t is a tab)
    #[arg(long, value_name = "S", value_parser = crate::input::parse_separator, conflicts_with = "json")]
    key_separator: Option<String>,
}

/// The first offset of the batch in hand that is not known to be printed.
type Unprinted = Option<(TopicPartition, i64)>;

impl Consume {
    pub async fn run(self, connection: &Connection) -> Result {
        let mut consumer = self.open(&connection.client()?).await?;
        let mut unprinted = None;
        let printed = self.print_all(&mut consumer, &mut unprinted).await;
        if self.group.is_none() {
            return printed;
        }
        let mut offsets = consumer.positions();
        offsets.extend(unprinted);
        let committed = if offsets.is_empty() { Ok(()) } else { consumer.commit_offsets(&offsets).await };
        let closed = consumer.close().await;
        printed.and(committed.and(closed).map_err(Failure::from))
    }

    async fn open(&self, client: &Client) -> Result<Consumer> {
        let default = if self.from_beginning || self.to_end { Position::Beginning } else { Position::End };
        let start =
            self.from_offset.map(Position::Offset).or(self.from_time.map(Position::Time)).unwrap_or(default);
        let builder = client.consumer().start(start);
        let builder = if self.to_end { builder.stop_at_end() } else { builder };
        let Some(group) = &self.group else {
            let mut consumer = builder.build_raw();
            match self.partition {
                Some(partition) => consumer.assign([TopicPartition::new(&self.topic, partition)]).await?,
                None => consumer.assign_topic(&self.topic).await?,
            }
            if let Some(offset) = self.from_offset {
                // A partition that has not reached the offset is followed from its end.
                for extent in client.admin().topic_offsets(&self.topic).await? {
                    if extent.end < offset && self.partition.is_none() {
                        consumer.seek(&extent.partition, Position::Offset(extent.end)).await?;
                    }
                }
            }
            return Ok(consumer);
        };
        // A group would wait for a misspelt topic to appear.
        client.admin().describe_topic(&self.topic).await?;
        let mut consumer = builder.group(group).manual_commits().on_rebalance(Rebalance::commit).build_raw();
        consumer.subscribe([&self.topic]).await?;
        Ok(consumer)
    }

    async fn print_all(&self, consumer: &mut Consumer, unprinted: &mut Unprinted) -> Result {
        let (mut stop, mut output, mut line) = (stop_request()?, Output::new(), Vec::new());
        let mut commits =
            tokio::time::interval_at(tokio::time::Instant::now() + COMMIT_INTERVAL, COMMIT_INTERVAL);
        commits.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut left = self.limit.unwrap_or(u64::MAX);
        while left > 0 {
            let batch = tokio::select! {
                biased;
                () = &mut stop => break,
                _ = commits.tick(), if self.group.is_some() => {
                    if let Err(error) = consumer.commit().await {
                        tell(format_args!("note: a commit failed, and will be tried again: {error}"));
                    }
                    continue;
                }
                batch = consumer.next_batch() => batch?,
            };
            let Some(batch) = batch else { break };
            let mut next_offset = batch.next_offset();
            *unprinted = None;
            for record in batch.iter() {
                let record = record?;
                unprinted.get_or_insert_with(|| {
                    (TopicPartition::new(batch.topic(), batch.partition()), record.offset)
                });
                if left == 0 {
                    next_offset = record.offset;
                    break;
                }
                left -= 1;
                line.clear();
                self.format(&batch, &record, &mut line)?;
                output.data(&line)?;
            }
            output.flush()?;
            *unprinted =
                unprinted.take().filter(|_| left == 0).map(|(partition, _)| (partition, next_offset));
        }
        Ok(())
    }

    fn format(&self, batch: &ReceivedBatch, record: &RecordRef<'_>, line: &mut Vec<u8>) -> Result {
        let (topic, partition, RecordRef { offset, timestamp, .. }) =
            (batch.topic(), batch.partition(), record);
        let unreadable = |part: &'static str| {
            move |cause: SerdeError| {
                Failure::new(format_args!(
                    "cannot show the {part} at offset {offset} of partition {partition}: {cause}; \
                     --{part}-format hex shows any bytes"
                ))
            }
        };
        if !self.json {
            if let Some(separator) = &self.key_separator {
                self.key_format.write_text(record.key, line).map_err(unreadable("key"))?;
                line.extend_from_slice(separator.as_bytes());
            }
            return self.value_format.write_text(record.value, line).map_err(unreadable("value"));
        }
        line.extend_from_slice(b"{\"topic\":");
        write_json_string(topic, line);
        append(
            line,
            format_args!(",\"partition\":{partition},\"offset\":{offset},\"timestamp\":{timestamp},\"key\":"),
        );
        self.key_format.write_json(record.key, line).map_err(unreadable("key"))?;
        line.extend_from_slice(b",\"value\":");
        self.value_format.write_json(record.value, line).map_err(unreadable("value"))?;
        line.extend_from_slice(b",\"headers\":[");
        for (index, header) in record.headers.iter().enumerate() {
            line.extend_from_slice(if index == 0 { b"{\"key\":" } else { b",{\"key\":" });
            write_json_string(header.key, line);
            line.extend_from_slice(b",\"value\":");
            Shown::String.write_json(header.value, line).map_err(unreadable("value"))?;
            line.push(b'}');
        }
        line.extend_from_slice(b"]}");
        Ok(())
    }
}
