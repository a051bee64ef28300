//! Example jobs. Each module has a job, and a short story that runs it in the test driver.
//!
//! - `cargo run -p logmill-examples -- fraud` prints a story; so do `sensors` and `orders`.
//! - `cargo run --example own_binary -- dev` starts a cluster with the jobs compiled in.
//! - `cargo build --release -p logmill-examples --lib --target wasm32-unknown-unknown` makes one module of them all,
//!   and `--param example=NAME` picks the job.

pub mod fraud;
pub mod orders;
pub mod sensors;

use logmill_streams::{BoxError, JobBuilder, Params, stock};

/// The job that the parameter `example` names.
pub fn by_name(job: &JobBuilder, params: &Params) -> Result<(), BoxError> {
    match params.require("example")? {
        "fraud" => fraud::define(job, params),
        "orders" => orders::define(job, params),
        "sensors" => sensors::define(job, params),
        "wordcount" => stock::word_count(job, params),
        other => {
            Err(format!("there is no example {other:?}; choose fraud, orders, sensors or wordcount").into())
        }
    }
}

logmill_streams::export_job!(by_name);

/// A topic's name, after the parameter `prefix`, so that copies of a job can run side by side.
fn topic(params: &Params, name: &str) -> String {
    format!("{}{name}", params.get("prefix").unwrap_or(""))
}
