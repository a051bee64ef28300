//! Quotas, and the limits on sizes and counts. A quota is tested with a debt that would take minutes to pay off.

use logmill_client::{
    Compression,
    ErrorCode::{
        InvalidArgument, InvalidConfig, InvalidName, InvalidPartitions, Overloaded, RecordTooLarge, Refused,
    },
    NewTopic, NewUser,
    Operation::{All, Read, Write},
    ResourceKind::{Group, Table, Topic},
    UserChanges,
};
use logmill_proto::v1;
use logmill_record::{BATCH_HEADER_BYTES, BatchBuilder, Headers};
use logmill_tests::{ADMIN_PASSWORD, Cluster};

use super::support::{PASSWORD, Wire, batch, right, user};
use crate::{
    client_support::{self, assert_complete, read_numbers, within},
    jobs_support::{assert_says, create, refusal},
};

#[tokio::test]
async fn a_quota_holds_back_all_of_one_users_connections_and_nobody_else() {
    let cluster = Cluster::builder(1).admin().start().await;
    let admin = cluster.admin();
    create(&cluster.client(), "t", 1).await;
    user(&cluster, "ann", &[(All, Topic, "t")]).await;
    admin.alter_user("ann", UserChanges::new().produce_quota(1024).fetch_quota(1024)).await.unwrap();
    let [one, other] = [(); 2].map(|()| Wire::to(&cluster, 1).basic("ann", PASSWORD));
    let root = one.basic("admin", ADMIN_PASSWORD);

    one.produce(batch("t", 900_000)).await.unwrap();
    let refused = other.produce(batch("t", 1)).await.unwrap_err();
    assert!(refused.code() == Overloaded && refused.message.contains("quota of 1024 bytes"), "{refused}");
    root.produce(batch("t", 900_000)).await.unwrap();

    assert_eq!(one.fetch("t", 0, 0).await, Ok(1));
    assert_eq!(other.fetch("t", 1, 0).await, Ok(1));
    assert_eq!(root.fetch("t", 0, 0).await, Ok(2));

    admin.alter_user("ann", UserChanges::new().produce_quota(100 << 20).fetch_quota(0)).await.unwrap();
    other.produce(batch("t", 1)).await.unwrap();
    assert_eq!(other.fetch("t", 1, 0).await, Ok(3));
}

#[tokio::test]
async fn a_client_that_is_held_back_loses_and_reorders_nothing() {
    let cluster = Cluster::builder(1).admin().start().await;
    create(&cluster.client(), "t", 3).await;
    create(&cluster.client(), "debt", 1).await;
    user(&cluster, "ann", &[(All, Topic, "*")]).await;
    let set_quotas = async |rate| {
        cluster
            .admin()
            .alter_user("ann", UserChanges::new().produce_quota(rate).fetch_quota(rate))
            .await
            .unwrap()
    };
    set_quotas(1024).await;
    Wire::to(&cluster, 1).basic("ann", PASSWORD).produce(batch("debt", 100_000)).await.unwrap();

    let (refusals, mut refused) = tokio::sync::watch::channel(0);
    let ann = cluster.client_builder().login("ann", PASSWORD).on_retry(move |retry| {
        refusals.send_modify(|count| *count += u32::from(retry.error.code() == Some(Overloaded)))
    });
    let ann = ann.build().unwrap();
    let raise = async {
        within(refused.wait_for(|count| *count >= 2)).await.map(drop).unwrap();
        set_quotas(100_000).await;
    };
    tokio::join!(client_support::write(&ann, "t", 0..15_000), raise);
    assert_complete(&read_numbers(&ann, "t").await, 3, 15_000);
}

/// A small write to "t" that is this many zstd frames, each of a MiB of zeros.
fn inflating_to(mib: usize) -> v1::ProduceBatch {
    let mut zeros = BatchBuilder::new().compression(Compression::Zstd);
    zeros.push(0, None, Some(&vec![0; 1 << 20]), Headers::NONE);
    let zeros = zeros.finish().into_bytes();
    let (header, frame) = zeros.split_at(BATCH_HEADER_BYTES);
    let mut bytes = [header, &frame.repeat(mib)].concat();
    let (length, checksum) = (bytes.len() as u32 - 12, crc_fast::crc32_iscsi(&bytes[21..]));
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    bytes[17..21].copy_from_slice(&checksum.to_be_bytes());
    v1::ProduceBatch { topic: "t".into(), batch: bytes.into(), ..Default::default() }
}

#[tokio::test]
async fn what_is_too_large_or_too_many_is_refused_with_its_limit() {
    let mut cluster = Cluster::builder(1).admin().start().await;
    cluster.cap_memory(1, 256);
    let (admin, wire) = (cluster.admin(), Wire::to(&cluster, 1).basic("admin", ADMIN_PASSWORD));
    create(&cluster.client(), "t", 1).await;

    for (write, code, limit) in [
        (batch("t", 2 << 20), RecordTooLarge, "1048588"),
        (inflating_to(65), RecordTooLarge, "67108864"),
        (inflating_to(4096), RecordTooLarge, "67108864"),
        (batch("t", 65 << 20), InvalidArgument, "64 MiB"),
    ] {
        let error = wire.produce(write).await.unwrap_err();
        assert!(error.code() == code && error.message.contains(limit), "{error:?}");
    }
    assert_eq!(wire.fetch("t", 0, 0).await, Ok(0));
    let wide = admin.create_topic(NewTopic::new("wide").partitions(10_001)).await;
    assert_says(&refusal(wide, InvalidPartitions), "to 10000");
    let topic = |name_bytes, batch_bytes: u32| {
        NewTopic::new("n".repeat(name_bytes)).partitions(1).config("max.message.bytes", batch_bytes)
    };
    assert_says(&refusal(admin.create_topic(topic(250, 16 << 20)).await, InvalidName), "1 to 249");
    assert_says(&refusal(admin.create_topic(topic(249, (16 << 20) + 1)).await, InvalidConfig), "16777216");
    admin.create_topic(topic(249, 16 << 20)).await.unwrap();

    for name in ["", "a:b", "a,b", "ä", &"a".repeat(65)] {
        refusal(admin.create_user(NewUser::new(name, PASSWORD)).await, InvalidName);
    }
    for password in ["1234567", "two\nlines", &"p".repeat(257)] {
        assert!(
            !refusal(admin.create_user(NewUser::new("ann", password)).await, InvalidArgument)
                .contains(password)
        );
    }
    user(&cluster, "ann", &[]).await;
    for (grant, advice) in [
        ((Write, Group, "g"), "read, delete"),
        ((Read, Table, "j"), "JOB/STORE"),
        ((Read, Topic, ""), "no topic"),
        ((Read, Group, &"g".repeat(1025)), "at most 1024 bytes"),
    ] {
        let outcome = admin.alter_user("ann", UserChanges::new().grant(right(grant))).await;
        assert_says(&refusal(outcome, InvalidArgument), advice);
    }
    let many = |count| {
        (0..count)
            .map(|n| right((Read, Topic, &format!("t{n}"))))
            .fold(UserChanges::new(), UserChanges::grant)
    };
    assert_eq!(admin.alter_user("ann", many(500)).await.unwrap().acls.len(), 500);
    assert_says(&refusal(admin.alter_user("ann", many(501)).await, Refused), "at most 500");
}

#[test]
fn debug_output_has_no_password() {
    let shown = format!("{:?} {:?}", NewUser::new("ann", PASSWORD), UserChanges::new().password(PASSWORD));
    assert!(shown.contains("ann") && !shown.contains(PASSWORD), "{shown}");
}
