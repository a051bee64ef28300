//! What this node answers about its own tasks and partitions.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::try_join_all;
use logmill_proto::v1::{Error, ErrorCode};
use logmill_streams::runtime::StoreId;
use tonic::{Request, Response, Status};

use super::{
    driver::{WorkerHandle, local_log},
    peer::{self, proto},
    store::{DiskError, KeyRange, Store},
    worker::{Barrier, Cursor, GlobalTable, Mode, Standby},
};
use crate::{
    error::{blocking, unavailable},
    ids::{PartitionId, TopicId},
    node::NodeState,
    replica::not_leader,
};

const READ_WAIT: Duration = Duration::from_secs(1);
const MAX_PAGE_BYTES: u32 = 1 << 20;
/// What a row counts for beside its key and value.
const ROW_OVERHEAD: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Answers<'a>(pub &'a NodeState);

/// [`Answers`] over gRPC.
pub(super) struct TasksService(pub Arc<NodeState>);

impl Answers<'_> {
    fn resolve(&self, target: Option<proto::Target>) -> Result<PartitionId, Error> {
        let proto::Target { cluster, topic, index } = target.unwrap_or_default();
        self.0.check_cluster(cluster)?;
        Ok(PartitionId { topic: TopicId(topic), index })
    }

    fn worker(&self, changelog: PartitionId) -> Result<Arc<WorkerHandle>, Error> {
        let worker = self.0.jobs.running.workers.read().get(&changelog).cloned();
        worker
            .ok_or_else(|| unavailable(format!("node {} does not have the task just now; retry", self.0.id)))
    }

    pub(super) async fn read(&self, request: proto::ReadRequest) -> Result<proto::ReadResponse, Error> {
        let (local, from) = (self.0.leading(self.resolve(request.partition)?)?, Cursor::from(request.from));
        let mut views = local.watch();
        let has_more = views.wait_for(|view| {
            !view.leading || view.closed_index > from.index && view.stable_offset >= from.offset
        });
        drop(tokio::time::timeout(READ_WAIT, has_more).await);
        Ok(blocking(move || local_log(&local).read(from)).await??.into())
    }

    pub(super) async fn extent(&self, request: proto::ExtentRequest) -> Result<proto::ExtentResponse, Error> {
        let local = self.0.leading(self.resolve(request.partition)?)?;
        local.confirm().await?;
        let view = local.view();
        let mut found = None;
        if let Some(time) = request.time {
            let search = move || {
                let found = local.reader().offset_for_time(time, view.start_offset, view.closed_index);
                found.map_err(|error| local.read_failed(error))
            };
            found = blocking(search).await??.map(|(offset, _)| offset);
        }
        let end = Some(proto::Place { offset: view.stable_offset, index: view.closed_index });
        Ok(proto::ExtentResponse { start_offset: view.start_offset, end, offset_at_time: found })
    }

    pub(super) async fn catch_up(
        &self,
        request: proto::CatchUpRequest,
    ) -> Result<proto::CatchUpResponse, Error> {
        let changelog = self.resolve(request.changelog)?;
        let mut versions = self.0.jobs.running.metadata_version.subscribe();
        drop(versions.wait_for(|version| *version >= request.metadata_version).await);
        let handle = self.worker(changelog)?;
        let assignment = handle.orders.borrow().0.clone();
        let (run, mode) = (assignment.task.run, assignment.mode);
        let inputs = assignment.task.inputs.iter().filter(|_| mode != Mode::Stop);
        let mut barrier =
            Barrier::new(try_join_all(inputs.map(|(input, _)| peer::end(self.0, *input))).await?);
        let passed = handle.ask(move |worker, view| {
            if !view.leading {
                return Some(Err(not_leader()));
            }
            if (worker.assignment().task.run, worker.assignment().mode) != (run, mode) {
                return Some(Err(unavailable("the job has changed; retry")));
            }
            worker.has_passed(&mut barrier).then_some(Ok(()))
        });
        passed.await?;
        if mode != Mode::Run {
            // A leader that was replaced unawares would seem to have stopped, while its successor has not.
            handle.changelog.confirm().await?;
        }
        let last_output_index =
            handle.changelog.state().last_commit.as_ref().map_or(0, |last| last.last_outbox_index);
        Ok(proto::CatchUpResponse { last_output_index })
    }

    pub(super) async fn status(&self, request: proto::StatusRequest) -> Result<proto::StatusResponse, Error> {
        let changelog = self.0.leading(self.resolve(request.changelog)?)?;
        let figures =
            self.worker(changelog.id).map(|handle| handle.figures.lock().clone()).unwrap_or_default();
        let summary = changelog.state().last_commit.as_ref().map(|last| last.summary.clone());
        Ok(proto::StatusResponse {
            node: self.0.id.0,
            summary: summary.unwrap_or_default(),
            running: figures.running,
            state_bytes: figures.state_bytes,
            undelivered_bytes: figures.undelivered_bytes,
            trouble: figures.trouble,
        })
    }

    pub(super) async fn page(&self, request: proto::PageRequest) -> Result<proto::PageResponse, Error> {
        let partition = self.resolve(request.partition)?;
        let global = self.0.jobs.running.globals.read().get(&partition.topic).cloned();
        if let Some(table) = global.filter(|table| (partition.index as usize) < table.parts().len()) {
            return self.global_page(table, partition, request).await;
        }
        let handle = self.worker(partition)?;
        if !request.allow_stale {
            handle.changelog.confirm().await?;
        }
        let needed = handle.changelog.view().closed_index;
        let page = handle.ask(move |worker, _| match request.allow_stale {
            true if needed == 0 || !worker.is_current() => {
                Some(Err(unavailable("the store is being restored; retry")))
            }
            _ if worker.standby().cursor().index < needed => None,
            _ => Some(read_page(worker.standby(), &request)),
        });
        page.await
    }

    async fn global_page(
        &self,
        table: Arc<GlobalTable>,
        partition: PartitionId,
        request: proto::PageRequest,
    ) -> Result<proto::PageResponse, Error> {
        let end = match self.0.partition(partition) {
            _ if !request.allow_stale => peer::end(self.0, partition).await?,
            Some(local) => local_log(&local).end(),
            None => Cursor::default(),
        };
        let mut nudges = self.0.jobs.running.nudge.subscribe();
        while table.parts()[partition.index as usize].cursor().offset < end.offset {
            drop(nudges.changed().await);
        }
        let read = move || {
            let mut standby = table.parts()[partition.index as usize].standby.write();
            if standby.cursor().offset < end.offset {
                return Err(unavailable("the store is being restored; retry"));
            }
            read_page(&mut standby, &request)
        };
        blocking(read).await?
    }
}

fn read_page(standby: &mut Standby, request: &proto::PageRequest) -> Result<proto::PageResponse, Error> {
    let as_of = Some(standby.cursor().into());
    let store = standby.store_mut().ok_or_else(|| unavailable("the store is being restored; retry"))?;
    let (rows, more) = read_rows(store, request).map_err(|error| {
        standby.spoil(&error);
        Error::new(ErrorCode::Storage, format!("the store is being rebuilt, because {error}; retry"))
    })?;
    Ok(proto::PageResponse { rows, more, as_of })
}

fn read_rows(
    store: &mut Store,
    request: &proto::PageRequest,
) -> Result<(Vec<proto::StoredRow>, bool), DiskError> {
    let id = StoreId(request.store);
    let stored = |key: &[u8], value: &[u8]| proto::StoredRow {
        key: Bytes::copy_from_slice(key),
        value: Bytes::copy_from_slice(value),
    };
    if request.exact {
        return Ok((
            store.get(id, &request.from)?.map(|value| stored(&request.from, &value)).into_iter().collect(),
            false,
        ));
    }
    let (mut rows, mut bytes) = (Vec::new(), 0);
    for row in store.range(
        id,
        KeyRange { from: &request.from, before: request.before.as_deref(), reverse: request.reverse },
    ) {
        let (key, value) = row?;
        rows.push(stored(&key, &value));
        bytes += key.len() + value.len() + ROW_OVERHEAD;
        if bytes >= request.max_bytes.min(MAX_PAGE_BYTES) as usize {
            return Ok((rows, true));
        }
    }
    Ok((rows, false))
}

macro_rules! serve {
    ($($method:ident($request:ident) -> $response:ident;)*) => {
        #[tonic::async_trait]
        impl proto::tasks_server::Tasks for TasksService {$(
            async fn $method(&self, request: Request<proto::$request>) -> Result<Response<proto::$response>, Status> {
                Ok(Response::new(super::until_shutdown(&self.0, Answers(&self.0).$method(request.into_inner())).await?))
            }
        )*}
    };
}

serve! {
    read(ReadRequest) -> ReadResponse;
    extent(ExtentRequest) -> ExtentResponse;
    catch_up(CatchUpRequest) -> CatchUpResponse;
    status(StatusRequest) -> StatusResponse;
    page(PageRequest) -> PageResponse;
}
