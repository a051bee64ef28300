//! `logmill user` and `logmill acl`.

use logmill_tests::{ADMIN_PASSWORD, Cluster};
use serde_json::json;

use super::support::PASSWORD;
use crate::cli_support::{Run, at, logmill};

#[tokio::test]
async fn a_user_from_creation_to_removal() {
    let cluster = Cluster::builder(1).admin().start().await;
    let admin = |command: &str| at(&cluster, command).run();
    let ann = |command: &str| {
        at(&cluster, command).env("LOGMILL_USER", "ann").env("LOGMILL_PASSWORD", PASSWORD).feed("hello\n")
    };
    admin("user create ann").fails(2, &["--new-password-file"]);
    at(&cluster, "user create ann").feed(format!("{PASSWORD}\n")).ok();
    ann("topic create ann-1").fails(1, &["`logmill acl add ann --allow create --topic ann-1`"]);
    ann("acl add ann --allow all --topic *").fails(1, &["only an administrator"]);
    assert_eq!(
        admin("acl add ann --allow create,write,read --topic ann-*").ok(),
        "USER  KIND   NAME   ALLOW\nann   topic  ann-*  read,write,create\n"
    );
    ann("topic create ann-1").ok();
    ann("produce ann-1").ok();
    assert_eq!(ann("consume ann-1 --from-beginning --to-end").ok(), "hello\n");

    admin("acl remove ann --allow write --topic ann-1").fails(1, &["nothing was removed"]);
    admin("acl remove ann --allow write,create --topic ann-*").ok();
    ann("produce ann-1").fails(1, &["no right to write topic \"ann-1\""]);
    admin("user alter ann --fetch-quota 2MiB").ok();
    let acl = json!({"user": "ann", "kind": "topic", "name": "ann-", "prefix": true, "allow": "read"});
    assert_eq!(
        ann("user describe --json").json(),
        json!({
            "name": "ann", "admin": false, "acls": [acl],
            "produce_bytes_per_second": null, "fetch_bytes_per_second": 2 << 20,
        })
    );

    admin(&format!("user password ann --new-password-file {}", cluster.admin_password_file().display())).ok();
    ann("topic list").fails(1, &["wrong"]);
    admin("user delete ann").ok();
    assert_eq!(admin("user list --json").json().as_array().unwrap().len(), 1);
    let log = cluster.log(1);
    assert!(log.contains("admin removed the user ann"), "{log}");
    assert!(!log.contains(PASSWORD) && !log.contains(ADMIN_PASSWORD), "{log}");
}

#[test]
fn a_node_does_not_start_with_a_password_that_is_too_short() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("password"), "abc\n").unwrap();
    let serve =
        |flags| logmill(&format!("serve --listen :0 --peer-listen :0 {flags}")).current_dir(&dir).run();
    serve("--admin-password-file password").fails(2, &["--admin-password-file", "too short"]);
    serve("--reset-admin-password").fails(1, &["add --admin-password-file"]);
}
