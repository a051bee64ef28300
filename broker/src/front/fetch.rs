//! Long-poll reads. The batches borrow the segments' maps.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::select_all};
use logmill_proto::v1::{self, Error, Operation};
use logmill_record::Batch;
use tokio::time::{Instant, timeout_at};

use super::Broker;
use crate::{
    access::Resource,
    error::blocking,
    partition::{Partition, out_of_range},
    replica::{AbortedTransaction, View, not_leader},
};

const DEFAULT_MAX_BYTES: usize = 8 << 20;
const MOST_BYTES: usize = 32 << 20;
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// What a fetch read from one partition.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Fetched {
    /// Why nothing could be read. With an offset that is out of range, the offsets below are still set.
    pub error: Option<Error>,
    /// Whole batches in offset order, transaction markers and aborted batches included.
    pub batches: Vec<Batch>,
    /// The aborted transactions that overlap them, unless the fetch reads uncommitted records.
    pub aborted: Vec<AbortedTransaction>,
    /// Where the next fetch starts.
    pub next_offset: i64,
    /// The first offset retained.
    pub start_offset: i64,
    /// The offset before which every transaction has ended.
    pub stable_offset: i64,
    /// The offset after the last committed record.
    pub end_offset: i64,
}

struct Source {
    local: Result<Arc<Partition>, Error>,
    offset: i64,
    max_bytes: usize,
    uncommitted: bool,
}

impl Broker {
    /// Reads partitions that this node leads, and answers for each in order. `plain_records` is ignored.
    pub async fn fetch(&self, request: &v1::FetchRequest) -> Result<Vec<Fetched>, Error> {
        self.check_login().await?;
        let deadline = Instant::now() + Duration::from_millis(request.max_wait_ms.into()).min(LONGEST_WAIT);
        let allowance = self.wait_to_fetch(deadline).await?;
        let max_bytes = if request.max_bytes == 0 {
            DEFAULT_MAX_BYTES
        } else {
            MOST_BYTES.min(request.max_bytes as usize)
        };
        let mut sources = Vec::with_capacity(request.partitions.len());
        for wanted in &request.partitions {
            let max_bytes = if wanted.max_bytes == 0 { max_bytes } else { wanted.max_bytes as usize };
            let local = self.find_source(wanted).await;
            sources.push(Source {
                local,
                offset: wanted.offset,
                max_bytes,
                uncommitted: request.read_uncommitted,
            });
        }
        let sources = Arc::new(sources);
        let mut fetched = match allowance {
            0 => sources.iter().map(|source| source.read(0, false)).collect(),
            _ => self.read_or_wait(&sources, request.min_bytes, max_bytes.min(allowance), deadline).await?,
        };

        // A right may have gone while the fetch waited.
        let rights = self.rights().await?;
        for ((wanted, source), read) in request.partitions.iter().zip(&*sources).zip(&mut fetched) {
            let Ok(local) = &source.local else { continue };
            match rights.check(Operation::Read, Resource::Topic(&wanted.topic)) {
                Ok(()) => local.traffic.count_fetched(&read.batches),
                Err(error) => {
                    *read = Fetched { error: Some(error), next_offset: wanted.offset, ..Fetched::default() }
                }
            }
        }
        self.pay_for_fetch(&rights, size(&fetched));
        Ok(fetched)
    }

    async fn read_or_wait(
        &self,
        sources: &Arc<Vec<Source>>,
        min_bytes: u32,
        max_bytes: usize,
        deadline: Instant,
    ) -> Result<Vec<Fetched>, Error> {
        loop {
            let reading = sources.clone();
            let (fetched, limited) = match sources.iter().any(|source| source.has_news(source.offset)) {
                true => {
                    let began = Instant::now();
                    let read = blocking(move || read_all(&reading, max_bytes)).await?;
                    self.node.metrics.count_read(began.elapsed());
                    read
                }
                false => (sources.iter().map(|source| source.read(0, false)).collect(), false),
            };
            let bytes = size(&fetched);
            let enough =
                bytes >= min_bytes.max(1) as usize || fetched.iter().any(|read| read.error.is_some());
            let skipped = bytes == 0
                && sources.iter().zip(&fetched).any(|(source, read)| read.next_offset > source.offset);
            if enough || limited || skipped || sources.is_empty() || Instant::now() >= deadline {
                return Ok(fetched);
            }
            let news =
                sources.iter().zip(&fetched).map(|(source, read)| source.news(read.next_offset).boxed());
            if timeout_at(deadline, select_all(news)).await.is_err() {
                return Ok(fetched);
            }
        }
    }

    async fn find_source(&self, wanted: &v1::FetchPartition) -> Result<Arc<Partition>, Error> {
        let (_, local) =
            self.find_leading(Operation::Read, &wanted.topic, wanted.topic_id, wanted.partition).await?;
        // A deposed leader would call a good offset out of range, and the consumer would then reset.
        if wanted.offset > local.view().end_offset {
            local.confirm().await.map_err(|_| not_leader())?;
        }
        Ok(local)
    }
}

fn size(fetched: &[Fetched]) -> usize {
    fetched.iter().flat_map(|read| &read.batches).map(|batch| batch.bytes().len()).sum()
}

/// Also says whether a size limit left something unread.
fn read_all(sources: &[Source], max_bytes: usize) -> (Vec<Fetched>, bool) {
    let (mut used, mut limited) = (0, false);
    let read = |source: &Source| {
        let fetched = source.read(source.max_bytes.min(max_bytes.saturating_sub(used)), used == 0);
        used += fetched.batches.iter().map(|batch| batch.bytes().len()).sum::<usize>();
        limited |= fetched.next_offset
            < if source.uncommitted { fetched.end_offset } else { fetched.stable_offset }
            && used > 0;
        fetched
    };
    (sources.iter().map(read).collect(), limited)
}

impl Source {
    fn is_news(&self, view: &View, offset: i64) -> bool {
        !view.leading || offset < if self.uncommitted { view.end_offset } else { view.stable_offset }
    }

    fn has_news(&self, offset: i64) -> bool {
        self.local.as_ref().is_ok_and(|local| self.is_news(&local.view(), offset))
    }

    async fn news(&self, offset: i64) {
        if let Ok(local) = &self.local {
            let _ = local.watch().wait_for(|view| self.is_news(view, offset)).await;
        }
    }

    /// The first batch of a response is returned even if it is over the limit, or the reader would be stuck.
    fn read(&self, max_bytes: usize, is_first: bool) -> Fetched {
        let mut fetched = Fetched { next_offset: self.offset, ..Fetched::default() };
        fetched.error = self.read_into(&mut fetched, max_bytes, is_first).err();
        fetched
    }

    fn read_into(&self, fetched: &mut Fetched, max_bytes: usize, is_first: bool) -> Result<(), Error> {
        let local = self.local.as_ref().map_err(Error::clone)?;
        let view = Some(local.view()).filter(|view| view.leading).ok_or_else(not_leader)?;
        let (through_index, readable_end) = if self.uncommitted {
            (view.applied_index, view.end_offset)
        } else {
            (view.closed_index, view.stable_offset)
        };
        let wanted = (view.start_offset..readable_end).contains(&self.offset) && (is_first || max_bytes > 0);
        let entries = if wanted {
            local.reader().read_batches(self.offset, through_index, max_bytes)
        } else {
            Ok(Vec::new())
        };

        // The start offset is read last, because trimming may have overtaken the read.
        let state = local.state();
        (fetched.start_offset, fetched.stable_offset, fetched.end_offset) =
            (state.start_offset, view.stable_offset, view.end_offset);
        if !(state.start_offset..=view.end_offset).contains(&self.offset) {
            return Err(out_of_range(self.offset, state.start_offset, view.end_offset));
        }
        let entries = entries.map_err(|error| local.read_failed(error))?;
        if wanted && entries.is_empty() {
            fetched.next_offset = readable_end;
        }
        if !is_first && entries.first().is_some_and(|entry| entry.payload.len() > max_bytes) {
            return Ok(());
        }
        for entry in entries {
            fetched.next_offset = entry.header.next_offset();
            if !state.is_void(entry.header.index) {
                fetched.batches.extend(Batch::from_stored(entry.payload));
            }
        }
        if !self.uncommitted && !fetched.batches.is_empty() {
            fetched.aborted = state.producers.aborted_between(self.offset, fetched.next_offset);
        }
        Ok(())
    }
}
