//! Every route. The list that tests check is made from the same lines as the router.

use std::sync::Arc;

use axum::{Router, middleware, routing};

use crate::{api, assets, failure, guard, listener::Shared, probes, tables};

macro_rules! routes {
    ($($method:ident $path:literal => $handler:path,)*) => {
        /// The method, in lower case, and the path of every route.
        pub const ROUTES: &[(&str, &str)] = &[$((stringify!($method), $path)),*];

        pub(crate) fn router(shared: Arc<Shared>) -> Router {
            Router::new()
                $(.route($path, routing::$method($handler)))*
                .fallback(failure::no_route)
                .layer(middleware::from_fn_with_state(shared.clone(), guard::pass))
                .with_state(shared)
        }
    };
}

routes! {
    get "/" => assets::index,
    get "/assets/{*path}" => assets::file,
    get "/healthz" => probes::liveness,
    get "/readyz" => probes::readiness,
    get "/metrics" => probes::metrics,
    get "/v1/tables/{job}/{store}" => tables::scan,
    get "/v1/tables/{job}/{store}/" => tables::lookup,
    get "/v1/tables/{job}/{store}/{*key}" => tables::lookup,
    get "/api/session" => api::session::describe,
    post "/api/session" => api::session::log_in,
    delete "/api/session" => api::session::log_out,
    get "/api/cluster" => api::cluster::describe,
    get "/api/topics" => api::topics::list,
    get "/api/topic" => api::topics::describe,
    get "/api/records" => api::records::page,
    get "/api/groups" => api::groups::list,
    get "/api/group" => api::groups::describe,
    get "/api/jobs" => api::jobs::list,
    get "/api/job" => api::jobs::describe,
    post "/api/sql" => api::sql::execute,
}
