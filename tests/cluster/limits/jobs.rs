//! The sizes of what a job is submitted with, and of what it stores.

use logmill_client::{
    ErrorCode::{InvalidArgument, InvalidName, JobFailed},
    JobSpec,
};
use logmill_tests::Cluster;

use crate::jobs_support::{assert_says, create, refusal, spec, write};

#[tokio::test]
async fn what_is_too_large_for_a_job_is_refused_or_fails_only_that_job() {
    let mut cluster = Cluster::start(1).await;
    cluster.cap_memory(1, 384);
    let (client, jobs) = (cluster.client(), cluster.client().jobs());
    create(&client, "in", 1).await;
    let copy = || spec("copy", "in", "out");
    for (name, spec, code, limit) in [
        ("j".repeat(129), copy(), InvalidName, "at most 128"),
        ("j".into(), copy().param("padding", "x".repeat(64 << 10)), InvalidArgument, "over 65536 bytes"),
        ("j".into(), JobSpec::wasm(vec![0; (8 << 20) + 1]), InvalidArgument, "the limit is 8388608"),
    ] {
        assert_says(&refusal(jobs.submit(&name, spec).await, code), limit);
    }

    let hoard = async |name: &str, key_bytes: usize, value_bytes: usize| {
        create(&client, name, 1).await;
        write(&client, name, [format!("{}:{value_bytes}", "k".repeat(key_bytes))]).await;
        jobs.submit(name, spec("hoard", name, "")).await.unwrap();
        jobs.wait(name).await
    };
    assert_says(&refusal(hoard("long-key", 14_937, 1).await, JobFailed), "over the limit of 14936");
    assert_says(&refusal(hoard("large-value", 1, (32 << 20) + 1).await, JobFailed), "limit of 33554432");
    hoard("longest-key", 14_936, 1).await.unwrap();
}
