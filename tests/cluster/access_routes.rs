//! Every RPC, on every node, with no login, with wrong ones, with too few rights and with just enough.
//!
//! The requests name things that do not exist. So they change nothing, and show that a denial comes first.

use std::collections::BTreeSet;

use futures_util::{FutureExt, future::BoxFuture};
use logmill_client::{Admin, NewUser, UserChanges};
use logmill_proto::v1::{
    Operation::{Alter, Create, Delete, Describe, Read, Write},
    ResourceKind::{Group, Job, Table, Topic, TransactionalId},
    *,
};
use logmill_tests::{ADMIN_PASSWORD, Cluster, eventually};
use prost::Message;

use crate::access::support::{Grant, PASSWORD, Wire, batch, code, right};

enum Needs {
    /// Not even a login.
    Nothing,
    /// A login. What the answer then shows is tested in `access`.
    Login,
    Rights(Vec<Grant<'static>>),
    Administrator,
}

struct Route {
    method: &'static str,
    needs: Needs,
    call: Box<dyn Fn(Wire) -> BoxFuture<'static, Result<(), Error>>>,
}

fn route(method: &'static str, needs: Needs, request: impl Message + Clone + 'static) -> Route {
    by_item(method, needs, request, |()| None)
}

/// A call that can fail in its answer's first item.
fn by_item<Out: Message + Default + 'static>(
    method: &'static str,
    needs: Needs,
    request: impl Message + Clone + 'static,
    item_error: fn(Out) -> Option<Error>,
) -> Route {
    let call = move |wire: Wire| {
        let request = request.clone();
        async move { item_error(wire.call(method, request).await?).map_or(Ok(()), Err) }.boxed()
    };
    Route { method, needs, call: Box::new(call) }
}

macro_rules! message {
    ($message:ident $(, $field:ident: $value:expr)*) => {{
        #[allow(clippy::needless_update, reason = "most messages have further fields")]
        $message { $($field: $value.into(),)* ..Default::default() }
    }};
}

#[rustfmt::skip]
fn routes() -> Vec<Route> {
    use Needs::{Administrator, Login, Nothing, Rights};
    let topic = |operation| Rights(vec![(operation, Topic, "t")]);
    let group = |operation| Rights(vec![(operation, Group, "g")]);
    let id = |operation| Rights(vec![(operation, TransactionalId, "x")]);
    let job = |operation| Rights(vec![(operation, Job, "j")]);
    let cluster = |operation| Rights(vec![(operation, ResourceKind::Cluster, "")]);
    let table = || Rights(vec![(Read, Table, "j/s")]);
    let table_name = || message!(TableName, job: "j", store: "s");
    let partitions = || vec![message!(TopicPartition, topic: "t")];
    let producer = || message!(TransactionalProducer, transactional_id: "x");
    let commit = || message!(CommitOffsetsRequest, group: "g", offsets: [message!(GroupOffset, topic: "t")]);
    let committed = |mut answer: CommitOffsetsResponse| answer.offsets.remove(0).error;
    vec![
        route("Sessions/LogIn", Nothing, message!(LogInRequest, mechanism: "SCRAM-SHA-512", message: "n,,n=u,r=abc")),

        by_item("Log/GetMetadata", topic(Describe), message!(GetMetadataRequest, topics: ["t".to_owned()]),
            |mut answer: GetMetadataResponse| answer.topics.remove(0).error),
        route("Log/InitProducer", Login, ()),
        by_item("Log/Produce", topic(Write), message!(ProduceRequest, batches: [batch("t", 1)]),
            |mut answer: ProduceResponse| answer.results.remove(0).error),
        by_item("Log/Fetch", topic(Read), message!(FetchRequest, partitions: [message!(FetchPartition, topic: "t")]),
            |mut answer: FetchResponse| answer.partitions.remove(0).error),
        by_item("Log/ListOffsets", topic(Describe), message!(ListOffsetsRequest, partitions: [message!(OffsetQuery, topic: "t")]),
            |mut answer: ListOffsetsResponse| answer.partitions.remove(0).error),

        route("Admin/CreateTopic", topic(Create), message!(CreateTopicRequest, name: "t", validate_only: true)),
        route("Admin/DescribeTopic", topic(Describe), message!(DescribeTopicRequest, name: "t")),
        route("Admin/ListTopics", Login, ()),
        route("Admin/AlterTopic", topic(Alter), message!(AlterTopicRequest, name: "t")),
        route("Admin/DeleteTopic", topic(Delete), message!(DeleteTopicRequest, name: "t")),
        route("Admin/CompactTopic", topic(Alter), message!(CompactTopicRequest, name: "t")),
        route("Admin/DeleteRecords", topic(Delete), message!(DeleteRecordsRequest, topic: "t")),
        route("Admin/GetClusterStatus", cluster(Describe), ()),
        route("Admin/RemoveNode", cluster(Alter), RemoveNodeRequest { id: 99 }),

        route("Groups/JoinGroup", group(Read), message!(JoinGroupRequest, group: "g")),
        route("Groups/SyncGroup", group(Read), message!(SyncGroupRequest, group: "g")),
        route("Groups/Heartbeat", group(Read), message!(HeartbeatRequest, group: "g")),
        route("Groups/LeaveGroup", group(Read), message!(LeaveGroupRequest, group: "g")),
        by_item("Groups/CommitOffsets", Rights(vec![(Read, Group, "g"), (Read, Topic, "t")]), commit(), committed),
        by_item("Groups/CommitOffsets", Rights(vec![(Read, Group, "g"), (Write, TransactionalId, "x")]),
            message!(CommitOffsetsRequest, group: "g", transaction: producer()), |()| None),
        route("Groups/FetchOffsets", Rights(vec![(Describe, Group, "g"), (Describe, Topic, "t")]),
            message!(FetchOffsetsRequest, group: "g", partitions: partitions())),
        route("Groups/ListGroups", Login, ()),
        route("Groups/DescribeGroup", group(Describe), message!(DescribeGroupRequest, group: "g")),
        route("Groups/DeleteGroup", group(Delete), message!(DeleteGroupRequest, group: "g")),
        route("Groups/DeleteOffsets", group(Delete), message!(DeleteOffsetsRequest, group: "g")),

        route("Transactions/InitTransactions", id(Write), message!(InitTransactionsRequest, transactional_id: "x")),
        route("Transactions/AddToTransaction",
            Rights(vec![(Write, TransactionalId, "x"), (Write, Topic, "t"), (Read, Group, "g")]),
            message!(AddToTransactionRequest, producer: producer(), partitions: partitions(), groups: ["g".to_owned()])),
        route("Transactions/EndTransaction", id(Write), message!(EndTransactionRequest, producer: producer())),
        route("Transactions/ListTransactions", Login, ()),
        route("Transactions/DescribeTransaction", id(Describe), message!(DescribeTransactionRequest, transactional_id: "x")),

        route("Jobs/SubmitJob", job(Create), message!(SubmitJobRequest, name: "j")),
        route("Jobs/WaitJob", job(Describe), message!(WaitJobRequest, name: "j")),
        route("Jobs/ListJobs", Login, ()),
        route("Jobs/DescribeJob", job(Describe), message!(DescribeJobRequest, name: "j")),
        route("Jobs/UpdateJob", job(Alter), message!(UpdateJobRequest, name: "j")),
        route("Jobs/PauseJob", job(Alter), message!(PauseJobRequest, name: "j")),
        route("Jobs/ResumeJob", job(Alter), message!(ResumeJobRequest, name: "j")),
        route("Jobs/ResetJob", job(Alter), message!(ResetJobRequest, name: "j")),
        route("Jobs/DeleteJob", job(Delete), message!(DeleteJobRequest, name: "j")),
        route("Tables/GetRow", table(), message!(GetRowRequest, table: table_name())),
        route("Tables/ScanRows", table(), message!(ScanRowsRequest, table: table_name())),
        route("Tables/SubscribeRows", table(), message!(SubscribeRowsRequest, table: table_name())),
        route("Sql/ExecuteSql", Login, message!(ExecuteSqlRequest, script: "SHOW TABLES")),

        route("Users/CreateUser", Administrator, message!(CreateUserRequest, name: "admin", password: PASSWORD)),
        route("Users/AlterUser", Administrator, message!(AlterUserRequest, name: "nobody", admin: true)),
        route("Users/DeleteUser", Administrator, message!(DeleteUserRequest, name: "nobody")),
        route("Users/DescribeUser", Administrator, message!(DescribeUserRequest, name: "nobody")),
        route("Users/ListUsers", Login, ()),
        route("Backup/CreateBackup", Administrator, ()),
        route("Backup/RestoreBackup", Administrator, message!(RestoreBackupRequest, data: "not a backup")),
        route("Backup/RecoverCluster", Administrator, ()),
    ]
}

/// Each right that exists, on the resource that the routes name.
fn every_right() -> Vec<Grant<'static>> {
    let kinds: [(_, _, &[_]); 6] = [
        (ResourceKind::Cluster, "", &[Alter, Describe]),
        (Topic, "t", &[Read, Write, Create, Delete, Alter, Describe]),
        (Group, "g", &[Read, Delete, Describe]),
        (TransactionalId, "x", &[Write, Describe]),
        (Job, "j", &[Create, Delete, Alter, Describe]),
        (Table, "j/s", &[Read]),
    ];
    let rights = |(kind, name, operations): (_, _, &'static [_])| {
        operations.iter().map(move |operation| (*operation, kind, name))
    };
    kinds.into_iter().flat_map(rights).collect()
}

/// Every right but this one and those that include it, and this one on names that are nearly the same.
fn all_but(missing: Grant<'static>) -> Vec<Grant<'static>> {
    let (operation, kind, _) = missing;
    let mut rights = every_right();
    rights.retain(|other| other.1 != kind || (other.0 != operation && operation != Describe));
    if kind != ResourceKind::Cluster {
        let near = ["t/", "g/", "x/", "j/", "j/s/", "T/*", "tt*", "gg*", "xx*", "jj*", "j/ss*"];
        rights.extend(near.map(|name| (operation, kind, name)));
    }
    rights
}

async fn make(admin: &Admin, is_admin: bool, rights: Vec<Grant<'static>>) {
    let held = admin.describe_user("u").await.unwrap().acls;
    let changes = held.into_iter().fold(UserChanges::new().admin(is_admin), UserChanges::revoke);
    admin.alter_user("u", rights.into_iter().map(right).fold(changes, UserChanges::grant)).await.unwrap();
}

impl Route {
    async fn assert_refused(&self, wires: &[Wire], expected: ErrorCode, why: &str) {
        for wire in wires {
            let outcome = (self.call)(wire.clone()).await;
            assert_eq!(code(outcome.clone()), Some(expected), "{} {why}: {outcome:?}", self.method);
        }
    }

    async fn assert_let_through(&self, wires: &[Wire]) {
        for wire in wires {
            let answered = async || match (self.call)(wire.clone()).await {
                Err(error) if error.code().is_retriable() => Err(error),
                outcome => Ok(outcome),
            };
            let Err(error) = eventually(self.method, answered).await else { continue };
            let refused = error.code().is_denied() || error.code() == ErrorCode::Unauthenticated;
            assert!(!refused && !error.message.contains("not implemented"), "{}: {error}", self.method);
        }
    }
}

#[tokio::test]
async fn every_rpc_checks_the_login_and_exactly_its_rights() {
    let cluster = Cluster::builder(3).admin().start().await;
    let admin = cluster.admin();
    admin.create_user(NewUser::new("u", PASSWORD)).await.unwrap();
    let anonymous = [1, 2, 3].map(|node| Wire::to(&cluster, node));
    let user = anonymous.each_ref().map(|wire| wire.basic("u", PASSWORD));
    let [one, two, three] = &anonymous;
    let wrong = [
        one.basic("admin", PASSWORD),
        two.basic("nobody", ADMIN_PASSWORD),
        three.with(format!("Bearer admin.{}.{}", i64::MAX, "A".repeat(43))),
        one.with("Basic"),
    ];
    for route in routes() {
        if let Needs::Nothing = route.needs {
            route.assert_let_through(&anonymous).await;
            continue;
        }
        route.assert_refused(&anonymous, ErrorCode::Unauthenticated, "with no login").await;
        route.assert_refused(&wrong, ErrorCode::Unauthenticated, "with a wrong login").await;
        match &route.needs {
            Needs::Nothing | Needs::Login => make(&admin, false, Vec::new()).await,
            Needs::Rights(rights) => {
                for missing in rights {
                    let denial = match missing.1 {
                        Topic => ErrorCode::TopicDenied,
                        Group => ErrorCode::GroupDenied,
                        TransactionalId => ErrorCode::TransactionalIdDenied,
                        _ => ErrorCode::PermissionDenied,
                    };
                    make(&admin, false, all_but(*missing)).await;
                    route.assert_refused(&user, denial, &format!("without {missing:?}")).await;
                }
                make(&admin, false, rights.clone()).await;
            }
            Needs::Administrator => {
                make(&admin, false, every_right()).await;
                route.assert_refused(&user, ErrorCode::PermissionDenied, "by no administrator").await;
                make(&admin, true, Vec::new()).await;
            }
        }
        route.assert_let_through(&user).await;
    }
}

#[tokio::test]
async fn only_health_is_open_and_the_nodes_own_calls_are_not_served_to_clients() {
    let cluster = Cluster::builder(1).admin().start().await;
    let wire = Wire::to(&cluster, 1);
    wire.call::<(), ()>("grpc.health.v1.Health/Check", ()).await.unwrap();
    let admin = wire.basic("admin", ADMIN_PASSWORD);
    for version in ["v1", "v1alpha"] {
        let method = format!("grpc.reflection.{version}.ServerReflection/ServerReflectionInfo");
        assert_eq!(code(wire.call::<(), ()>(&method, ()).await), Some(ErrorCode::Unauthenticated));
    }
    for method in
        ["logmill.peer.Peer/Hello", "logmill.peer.Coordination/SettleOffsets", "logmill.jobs.Tasks/Read"]
    {
        let error = admin.call::<(), ()>(method, ()).await.unwrap_err();
        assert!(error.message.contains("not implemented"), "{method}: {error}");
    }
}

/// As much of protobuf's descriptors as names the RPCs.
#[derive(Message)]
struct Files {
    #[prost(message, repeated, tag = 1)]
    files: Vec<File>,
}

#[derive(Message)]
struct File {
    #[prost(message, repeated, tag = 6)]
    services: Vec<Service>,
}

#[derive(Message)]
struct Service {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(message, repeated, tag = 2)]
    methods: Vec<Method>,
}

#[derive(Message)]
struct Method {
    #[prost(string, tag = 1)]
    name: String,
}

#[test]
fn the_table_has_every_rpc() {
    let files = Files::decode(logmill_proto::FILE_DESCRIPTOR_SET).unwrap().files;
    let mut declared = BTreeSet::new();
    for service in files.iter().flat_map(|file| &file.services) {
        declared.extend(service.methods.iter().map(|method| format!("{}/{}", service.name, method.name)));
    }
    let tried: BTreeSet<_> = routes().iter().map(|route| route.method.to_owned()).collect();
    let differing: Vec<_> = declared.symmetric_difference(&tried).collect();
    assert!(differing.is_empty(), "give each of these a line in routes(): {differing:?}");
}
