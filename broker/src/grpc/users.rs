//! The `Users` service.

use logmill_proto::v1::{self, users_server::Users};
use tonic::{Request, Response, Status};

use crate::Broker;

pub(super) struct UsersService(pub Broker);

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Users for UsersService {
    async fn create_user(&self, request: Request<v1::CreateUserRequest>) -> Answer<v1::UserDescription> {
        Ok(Response::new(self.0.for_request(&request).create_user(request.into_inner()).await?))
    }

    async fn alter_user(&self, request: Request<v1::AlterUserRequest>) -> Answer<v1::UserDescription> {
        Ok(Response::new(self.0.for_request(&request).alter_user(request.into_inner()).await?))
    }

    async fn delete_user(&self, request: Request<v1::DeleteUserRequest>) -> Answer<v1::DeleteUserResponse> {
        self.0.for_request(&request).delete_user(&request.get_ref().name).await?;
        Ok(Response::new(v1::DeleteUserResponse {}))
    }

    async fn describe_user(&self, request: Request<v1::DescribeUserRequest>) -> Answer<v1::UserDescription> {
        Ok(Response::new(self.0.for_request(&request).describe_user(&request.get_ref().name).await?))
    }

    async fn list_users(&self, request: Request<v1::ListUsersRequest>) -> Answer<v1::ListUsersResponse> {
        Ok(Response::new(v1::ListUsersResponse { users: self.0.for_request(&request).list_users().await? }))
    }
}
