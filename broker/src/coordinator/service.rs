//! Ties a coordinator's calls to `Broker` and to gRPC.

/// Makes each listed method of `Coordinators` a public method of `Broker` and a method of a gRPC service.
macro_rules! service {
    ($service:path { $($(#[$doc:meta])* fn $name:ident($request:ty) -> $response:ty;)* }) => {
        impl crate::Broker {$(
            $(#[$doc])*
            pub async fn $name(&self, request: $request) -> Result<$response, logmill_proto::v1::Error> {
                use crate::access::Call;
                let (rights, mut request) = (self.rights().await?, request);
                let withheld = request.admit(&rights)?;
                let mut response = crate::coordinator::Coordinators::new(&self.node).$name(request).await?;
                <$request>::amend(&mut response, &rights, withheld);
                Ok(response)
            }
        )*}

        #[tonic::async_trait]
        impl $service for crate::coordinator::Coordinators {$(
            async fn $name(
                &self,
                request: tonic::Request<$request>,
            ) -> Result<tonic::Response<$response>, tonic::Status> {
                // A call from another node was checked there.
                if !self.forwards {
                    return Ok(tonic::Response::new(Self::$name(self, request.into_inner()).await?));
                }
                let broker = crate::Broker::new(self.node.clone()).for_request(&request);
                Ok(tonic::Response::new(broker.$name(request.into_inner()).await?))
            }
        )*}
    };
}

/// The closure with which `Remote::call` makes one gRPC call.
macro_rules! client {
    ($client:ident::$method:ident($request:expr)) => {
        |channel| async {
            let mut client =
                $client::new(channel).max_decoding_message_size(logmill_proto::MAX_MESSAGE_BYTES);
            client.$method($request).await
        }
    };
}

pub(crate) use {client, service};
