//! Asks the transaction coordinator whether a write will get a marker, and serves the calls between coordinators.

use logmill_proto::v1::{Error, ErrorCode};
use logmill_record::Batch;
use tonic::{Request, Response, Status};

use super::{
    machine::Target,
    records::{Place, Producer},
};
use crate::{
    coordinator::{Coordinators, Route, client},
    error::unavailable,
    partition::Partition,
    peer::proto::{
        AwaitMetadataRequest, AwaitMetadataResponse, SettleOffsetsRequest, SettleOffsetsResponse,
        VerifyWriteRequest, VerifyWriteResponse, coordination_client::CoordinationClient,
        coordination_server::Coordination,
    },
};

impl Coordinators {
    /// The `transaction_checked_at` with which to propose a client's transactional batch.
    pub(crate) async fn check_transaction(
        &self,
        partition: &Partition,
        batch: &Batch,
        transactional_id: &str,
    ) -> Result<Option<u64>, Error> {
        let (producer_id, epoch) = (batch.producer_id(), batch.producer_epoch());
        if partition.state().producers.in_transaction(producer_id, epoch) {
            return Ok(None);
        }
        if transactional_id.is_empty() {
            return Err(Error::new(
                ErrorCode::InvalidRecord,
                "a transactional batch needs its transactional id",
            ));
        }
        let checked_at = partition.view().applied_index;
        let question = VerifyWriteRequest {
            transactional_id: transactional_id.to_owned(),
            producer_id,
            epoch: epoch.into(),
            group: String::new(),
            topic: partition.id.topic.0,
            index: partition.id.index,
        };
        self.ask_to_verify(question).await?;
        Ok(Some(checked_at))
    }

    /// The transaction's serial. Whatever fails here, the write itself has not been tried.
    pub(crate) async fn ask_to_verify(&self, question: VerifyWriteRequest) -> Result<u64, Error> {
        match Self::new(&self.node).verify_write(question).await {
            Ok(verified) => Ok(verified.serial),
            Err(error) if error.code().is_retriable() || error.code().may_have_happened() => {
                Err(unavailable(format!("cannot check the transaction: {error}")))
            }
            Err(error) => Err(error),
        }
    }

    async fn verify_write(&self, request: VerifyWriteRequest) -> Result<VerifyWriteResponse, Error> {
        let shard = match self.transaction(&request.transactional_id).await? {
            Route::Local(shard) => shard,
            Route::Remote(remote) => {
                return remote.call(client!(CoordinationClient::verify_write(request))).await;
            }
        };
        let producer = Producer { id: request.producer_id, epoch: request.epoch };
        let target = match request.group.as_str() {
            "" => Target::Partition(Place { topic_id: request.topic, partition: request.index }),
            group => Target::Group(group),
        };
        let serial =
            shard.call(|machine, _| machine.verify(&request.transactional_id, producer, target)).await?;
        Ok(VerifyWriteResponse { serial })
    }
}

#[tonic::async_trait]
impl Coordination for Coordinators {
    async fn verify_write(
        &self,
        request: Request<VerifyWriteRequest>,
    ) -> Result<Response<VerifyWriteResponse>, Status> {
        Ok(Response::new(Self::verify_write(self, request.into_inner()).await?))
    }

    async fn settle_offsets(
        &self,
        request: Request<SettleOffsetsRequest>,
    ) -> Result<Response<SettleOffsetsResponse>, Status> {
        Ok(Response::new(Self::settle_offsets(self, request.into_inner()).await?))
    }

    async fn await_metadata(
        &self,
        request: Request<AwaitMetadataRequest>,
    ) -> Result<Response<AwaitMetadataResponse>, Status> {
        self.node.metadata_from(request.get_ref().version).await;
        Ok(Response::new(AwaitMetadataResponse {}))
    }
}
