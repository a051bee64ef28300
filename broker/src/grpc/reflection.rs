//! gRPC reflection. Its tables are a good part of an idle node's memory, so they are built at the first call.

use std::{
    convert::Infallible,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
};

use futures_util::future::{Either, Ready, ready};
use logmill_proto::FILE_DESCRIPTOR_SET;
use tonic::{
    Status,
    body::Body,
    codegen::http::{Request, Response},
    server::NamedService,
};
use tonic_reflection::server::{Builder, Error};
use tower::{Service, ServiceExt, util::Oneshot};

type Build<S> = fn(Builder<'static>) -> Result<S, Error>;

#[derive(Clone)]
pub(super) struct Lazy<S> {
    build: Build<S>,
    built: Arc<OnceLock<Result<S, Error>>>,
}

pub(super) fn lazy<S>(build: Build<S>) -> Lazy<S> {
    Lazy { build, built: Arc::default() }
}

impl<S: NamedService> NamedService for Lazy<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<Request<Body>> for Lazy<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible> + Clone,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Either<Oneshot<S, Request<Body>>, Ready<Result<Response<Body>, Infallible>>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let build = || {
            let builder = Builder::configure().register_encoded_file_descriptor_set(FILE_DESCRIPTOR_SET);
            (self.build)(builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET))
        };
        match self.built.get_or_init(build) {
            Ok(service) => Either::Left(service.clone().oneshot(request)),
            Err(error) => Either::Right(ready(Ok(Status::internal(format!(
                "cannot describe the API: {error}"
            ))
            .into_http()))),
        }
    }
}
