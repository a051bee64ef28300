//! The `Log` service.

use futures_util::{
    StreamExt, TryStreamExt,
    future::{self, join_all},
    stream::{self, BoxStream},
};
use logmill_proto::v1::{self, Error, ErrorCode, log_server::Log};
use logmill_record::{Batch, BatchError, Limits, RecordRef};
use tonic::{Request, Response, Status, Streaming};

use crate::{Broker, Fetched, FirstSequence, Lookup, error::invalid, front::turns::LOOKUPS};

/// A stream is not read further while this many of its batches are unanswered.
const MAX_BATCHES_IN_FLIGHT: usize = 4096;
const MAX_RESULTS_PER_RESPONSE: usize = 256;
const MAX_ITEMS_PER_REQUEST: usize = 50_000;
/// Plain records are larger than the batches that they come from, so a response has a limit of its own.
const MAX_PLAIN_BYTES: usize = 3 << 20;

pub(super) struct LogService(pub Broker);

/// A fetch's answer, which is sent in place of the empty one that tonic is given, straight from the segments' maps.
#[derive(Clone)]
pub(super) struct Uncopied(pub v1::FetchResponse);

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Log for LogService {
    type ProduceStream = BoxStream<'static, Result<v1::ProduceResponse, Status>>;

    async fn get_metadata(
        &self,
        request: Request<v1::GetMetadataRequest>,
    ) -> Answer<v1::GetMetadataResponse> {
        let (broker, mut request) = (self.0.for_request(&request), request.into_inner());
        check_count(request.topics.len())?;
        // A name given many times would multiply the answer.
        let mut seen = std::collections::HashSet::new();
        request.topics.retain(|name| seen.insert(name.clone()));
        Ok(Response::new(broker.metadata(&request).await?))
    }

    async fn init_producer(&self, _: Request<v1::InitProducerRequest>) -> Answer<v1::InitProducerResponse> {
        Ok(Response::new(v1::InitProducerResponse { producer_id: self.0.new_producer_id() }))
    }

    async fn produce(&self, request: Request<Streaming<v1::ProduceRequest>>) -> Answer<Self::ProduceStream> {
        let broker = self.0.for_request(&request);
        let batches =
            request.into_inner().map_ok(|request| stream::iter(request.batches).map(Ok)).try_flatten();
        let queued = batches.and_then(move |batch: v1::ProduceBatch| {
            let broker = broker.clone();
            async move {
                let tag = batch.tag;
                let queued = broker.produce(batch, FirstSequence::Zero).await;
                Ok(async move {
                    Ok::<_, Status>(match async { queued?.await }.await {
                        Ok(done) => v1::ProduceResult {
                            tag,
                            error: None,
                            base_offset: done.base_offset,
                            append_time: done.append_time,
                        },
                        Err(error) => v1::ProduceResult { tag, error: Some(error), ..Default::default() },
                    })
                })
            }
        });
        let results =
            queued.try_buffer_unordered(MAX_BATCHES_IN_FLIGHT).ready_chunks(MAX_RESULTS_PER_RESPONSE);
        let responses = results.then(|results| future::ready(results.into_iter().collect::<Result<_, _>>()));
        Ok(Response::new(responses.map_ok(|results| v1::ProduceResponse { results }).boxed()))
    }

    async fn fetch(&self, request: Request<v1::FetchRequest>) -> Answer<v1::FetchResponse> {
        let (broker, request) = (self.0.for_request(&request), request.into_inner());
        check_count(request.partitions.len())?;
        let fetched = broker.fetch(&request).await?;
        let mut partitions: Vec<_> =
            fetched.into_iter().map(|read| visible(read, request.read_uncommitted)).collect();
        if request.plain_records {
            partitions = LOOKUPS.run(move || to_plain(partitions, &request)).await?;
        }
        let mut response = Response::new(v1::FetchResponse::default());
        response.extensions_mut().insert(Uncopied(v1::FetchResponse { partitions }));
        Ok(response)
    }

    async fn list_offsets(
        &self,
        request: Request<v1::ListOffsetsRequest>,
    ) -> Answer<v1::ListOffsetsResponse> {
        let (broker, request) = (self.0.for_request(&request), request.into_inner());
        check_count(request.partitions.len())?;
        let lookups = request.partitions.iter().map(|query| async {
            let lookup = query.timestamp.map_or(Lookup::Bounds, Lookup::AtTime);
            match broker.offsets(&query.topic, query.partition, lookup, request.read_uncommitted).await {
                Ok(offsets) => v1::PartitionOffsets {
                    error: None,
                    start_offset: offsets.start_offset,
                    end_offset: offsets.end_offset,
                    offset: offsets.found.map(|(offset, _)| offset),
                    timestamp: offsets.found.map(|(_, timestamp)| timestamp),
                    size_bytes: offsets.size_bytes,
                },
                Err(error) => v1::PartitionOffsets { error: Some(error), ..Default::default() },
            }
        });
        Ok(Response::new(v1::ListOffsetsResponse { partitions: join_all(lookups).await }))
    }
}

fn check_count(count: usize) -> Result<(), Error> {
    if count <= MAX_ITEMS_PER_REQUEST {
        return Ok(());
    }
    Err(invalid(format!(
        "the request names {count} topics or partitions; name at most {MAX_ITEMS_PER_REQUEST} at a time"
    )))
}

fn visible(read: Fetched, read_uncommitted: bool) -> v1::FetchedPartition {
    let shown = |batch: &Batch| !batch.is_control() && !read.aborted.iter().any(|span| span.covers(batch));
    v1::FetchedPartition {
        batches: read.batches.into_iter().filter(shown).map(Batch::into_bytes).collect(),
        error: read.error,
        records: Vec::new(),
        next_offset: read.next_offset,
        start_offset: read.start_offset,
        end_offset: if read_uncommitted { read.end_offset } else { read.stable_offset },
    }
}

fn to_plain(
    mut partitions: Vec<v1::FetchedPartition>,
    request: &v1::FetchRequest,
) -> Vec<v1::FetchedPartition> {
    let mut bytes = 0;
    for (partition, wanted) in partitions.iter_mut().zip(&request.partitions) {
        if let Err(error) = unpack(partition, wanted.offset, &mut bytes) {
            partition.error = Some(Error::new(ErrorCode::CorruptBatch, error.to_string()));
        }
    }
    partitions
}

fn unpack(partition: &mut v1::FetchedPartition, from: i64, bytes: &mut usize) -> Result<(), BatchError> {
    for batch in std::mem::take(&mut partition.batches) {
        let batch = Batch::from_stored(batch)?;
        if *bytes >= MAX_PLAIN_BYTES {
            partition.next_offset = from.max(batch.base_offset());
            return Ok(());
        }
        for record in &batch.records(Limits::default().max_decompressed_bytes)? {
            let record = record?;
            if record.offset < from {
                continue;
            }
            let plain = plain_record(&record);
            let size = prost::Message::encoded_len(&plain) + 8;
            if *bytes > 0 && *bytes + size > MAX_PLAIN_BYTES {
                (*bytes, partition.next_offset) = (MAX_PLAIN_BYTES, record.offset);
                return Ok(());
            }
            *bytes += size;
            partition.records.push(plain);
        }
    }
    Ok(())
}

fn plain_record(record: &RecordRef<'_>) -> v1::Record {
    let owned = record.to_record();
    v1::Record {
        key: owned.key,
        value: owned.value,
        headers: owned
            .headers
            .into_iter()
            .map(|header| v1::Header { key: header.key, value: header.value })
            .collect(),
        timestamp: Some(record.timestamp),
        offset: record.offset,
    }
}
