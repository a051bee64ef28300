//! The `Admin` service.

use logmill_proto::v1::{self, admin_server::Admin};
use tonic::{Request, Response, Status};

use crate::{Broker, ids::NodeId};

pub(super) struct AdminService(pub Broker);

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Admin for AdminService {
    async fn create_topic(&self, request: Request<v1::CreateTopicRequest>) -> Answer<v1::TopicDescription> {
        Ok(Response::new(self.0.for_request(&request).create_topic(request.into_inner()).await?))
    }

    async fn describe_topic(
        &self,
        request: Request<v1::DescribeTopicRequest>,
    ) -> Answer<v1::TopicDescription> {
        Ok(Response::new(self.0.for_request(&request).describe_topic(&request.get_ref().name).await?))
    }

    async fn list_topics(&self, request: Request<v1::ListTopicsRequest>) -> Answer<v1::ListTopicsResponse> {
        Ok(Response::new(v1::ListTopicsResponse {
            topics: self.0.for_request(&request).list_topics().await?,
        }))
    }

    async fn alter_topic(&self, request: Request<v1::AlterTopicRequest>) -> Answer<v1::TopicDescription> {
        Ok(Response::new(self.0.for_request(&request).alter_topic(request.into_inner()).await?))
    }

    async fn delete_topic(
        &self,
        request: Request<v1::DeleteTopicRequest>,
    ) -> Answer<v1::DeleteTopicResponse> {
        self.0.for_request(&request).delete_topic(&request.get_ref().name).await?;
        Ok(Response::new(v1::DeleteTopicResponse {}))
    }

    async fn compact_topic(
        &self,
        request: Request<v1::CompactTopicRequest>,
    ) -> Answer<v1::CompactTopicResponse> {
        self.0.for_request(&request).compact_topic(&request.get_ref().name).await?;
        Ok(Response::new(v1::CompactTopicResponse {}))
    }

    async fn delete_records(
        &self,
        request: Request<v1::DeleteRecordsRequest>,
    ) -> Answer<v1::DeleteRecordsResponse> {
        Ok(Response::new(v1::DeleteRecordsResponse {
            start_offset: self.0.for_request(&request).delete_records(request.get_ref()).await?,
        }))
    }

    async fn get_cluster_status(
        &self,
        request: Request<v1::GetClusterStatusRequest>,
    ) -> Answer<v1::ClusterStatus> {
        Ok(Response::new(self.0.for_request(&request).cluster_status().await?))
    }

    async fn remove_node(&self, request: Request<v1::RemoveNodeRequest>) -> Answer<v1::RemoveNodeResponse> {
        Ok(Response::new(self.0.for_request(&request).remove_node(NodeId(request.get_ref().id)).await?))
    }
}
