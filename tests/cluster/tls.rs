//! TLS on every listener, certificates that change under running nodes, and who may listen outside loopback.

use std::{
    fs,
    net::{SocketAddr, TcpListener},
    path::Path,
};

use futures_util::stream;
use logmill_broker::{Node, NodeConfig, transport::TlsFiles};
use logmill_client::{Client, ErrorCode, NewTopic, handshakes::Scram};
use logmill_kafka::protocol::ApiVersionsRequest;
use logmill_proto::v1::{LogInRequest, sessions_client::SessionsClient};
use logmill_tests::{ADMIN_PASSWORD, Authority, Cluster, Issued, PATIENCE, eventually, once, read_topic};
use rcgen::{BasicConstraints, CertificateParams, ExtendedKeyUsagePurpose, IsCa, KeyPair, date_time_ymd};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    sync::mpsc,
};

use crate::{
    cli_support::{Run, at, logmill},
    kafka_client::Connection,
};

const HTTP2_OPENING: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

fn ports(cluster: &Cluster, id: u32) -> [SocketAddr; 4] {
    [
        cluster.client_address(id),
        cluster.peer_address(id),
        cluster.kafka_address(id),
        cluster.http_address(id),
    ]
}

/// Waits until each of a node's listeners shows this certificate.
async fn await_shown(cluster: &Cluster, id: u32, authority: &Authority, expected: &Issued) {
    for port in ports(cluster, id) {
        eventually("the certificate is shown", async || {
            let stream = authority.connect(port, Some(expected)).await.map_err(|error| error.to_string())?;
            let shown = stream.get_ref().1.peer_certificates().unwrap()[0] == expected.der();
            shown.then_some(()).ok_or(format!("{port} shows another"))
        })
        .await;
    }
}

fn install(cluster: &Cluster, id: u32, issued: &Issued) {
    let (certificate, key) = cluster.certificate_files(id);
    issued.write(&certificate, &key);
}

async fn write(client: &Client, values: &[&str]) {
    let topic = client.producer().build().await.unwrap().topic::<(), String>("t").await.unwrap();
    for value in values {
        topic.send(&(), &value.to_string()).await.unwrap().await.unwrap();
    }
}

pub async fn http_get(mut stream: impl AsyncRead + AsyncWrite + Unpin, host: SocketAddr) -> String {
    let request = format!("GET /healthz HTTP/1.1\r\nhost: {host}\r\nconnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    stream.flush().await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    answer
}

#[tokio::test]
async fn three_nodes_change_their_authority_under_a_client_that_has_logged_in() {
    let mut cluster = Cluster::builder(3).tls().admin().start().await;
    let (host, old_client) = (cluster.client_address(1).ip(), cluster.client());
    old_client.admin().create_topic(NewTopic::new("t").partitions(3)).await.unwrap();
    let large = "x".repeat(900_000);
    write(&old_client, &["before", &large]).await;

    // The three steps of the manual, with no restart.
    let next = Authority::default();
    let reloads = |id| cluster.log(id).matches("reloaded the TLS certificates").count();
    let trust = async |pem: String| {
        let before = [1, 2, 3].map(|id| (id, reloads(id)));
        let staged = cluster.ca_file().with_extension("new");
        fs::write(&staged, pem).and_then(|()| fs::rename(&staged, cluster.ca_file())).unwrap();
        for (id, before) in before {
            eventually("the node reloads", async || once(reloads(id), |now| *now > before)).await;
        }
    };
    trust(cluster.authority().pem() + &next.pem()).await;
    for id in 1..=3 {
        let (issued, before) = (next.issue(host), reloads(id));
        install(&cluster, id, &issued);
        await_shown(&cluster, id, &next, &issued).await;
        eventually("the node says so", async || once(reloads(id), |now| *now > before)).await;
    }
    trust(next.pem()).await;
    write(&old_client, &["on the old connections"]).await;
    assert!(!is_let_in(&next, cluster.peer_address(1), Some(&cluster.authority().issue(host))).await);

    // Nodes that never restarted make new connections to this one, and take its own.
    cluster.kill(3);
    cluster.restart(3);
    cluster.wait_healthy().await;
    write(&cluster.client(), &["after"]).await;
    assert_eq!(read_topic(&cluster.client(), "t").await.len(), 4);
    for id in 1..=3 {
        assert!(!cluster.log(id).contains(ADMIN_PASSWORD) && !cluster.log(id).contains("PRIVATE KEY"));
    }
}

/// Whether the port starts to speak HTTP/2 to a client with this certificate.
async fn is_let_in(authority: &Authority, port: SocketAddr, own: Option<&Issued>) -> bool {
    let mut stream = authority.connect(port, own).await.unwrap();
    let _ = stream.write_all(HTTP2_OPENING).await;
    stream.read_u8().await.is_ok()
}

#[tokio::test]
async fn the_peer_port_takes_only_certificates_of_its_authority() {
    let cluster = Cluster::builder(1).tls().start().await;
    let (authority, port) = (cluster.authority(), cluster.peer_address(1));
    let expired = authority.issue_with(port.ip(), |params| params.not_after = date_time_ymd(2001, 1, 1));
    assert!(is_let_in(authority, port, Some(&authority.issue(port.ip()))).await);
    assert!(!is_let_in(authority, port, None).await);
    assert!(!is_let_in(authority, port, Some(&Authority::default().issue(port.ip()))).await);
    assert!(!is_let_in(authority, port, Some(&expired)).await);
    cluster.wait_for_log(1, "(--peer-listen): its TLS handshake failed").await;

    // The peer port has the public services too, with every right.
    let refusal = Client::connect(port.to_string()).await.unwrap_err();
    assert!(refusal.to_string().contains("takes only TLS"), "{refusal}");
}

#[tokio::test]
async fn a_bad_new_file_keeps_the_old_certificate_and_says_so() {
    let cluster = Cluster::builder(1).tls().start().await;
    let (authority, host) = (cluster.authority(), cluster.client_address(1).ip());
    let good = authority.issue(host);
    install(&cluster, 1, &good);
    await_shown(&cluster, 1, authority, &good).await;
    for (bad, complaint) in [
        (Issued { certificate: "nonsense".into(), ..authority.issue(host) }, "holds no certificate"),
        (Issued { key: good.key.clone(), ..authority.issue(host) }, "is not the key of"),
        (authority.issue("elsewhere.example"), "no longer names"),
    ] {
        install(&cluster, 1, &bad);
        cluster.wait_for_log(1, complaint).await;
        await_shown(&cluster, 1, authority, &good).await;
    }
    fs::remove_file(cluster.certificate_files(1).1).unwrap();
    cluster.wait_for_log(1, "keeping the TLS certificates that are in use: cannot read").await;

    let mended = authority.issue(host);
    install(&cluster, 1, &mended);
    await_shown(&cluster, 1, authority, &mended).await;
}

fn lone_node(directory: &Path, issued: &Issued, authorities: Option<String>) -> NodeConfig {
    let mut files = TlsFiles::new(directory.join("node.pem"), directory.join("node.key"));
    issued.write(&files.certificate, &files.key);
    files.authorities = authorities.map(|pem| {
        fs::write(directory.join("ca.pem"), pem).unwrap();
        directory.join("ca.pem")
    });
    let mut config = NodeConfig::new(directory.join("data"));
    (config.listen, config.peer_listen) = ("127.0.0.1:0".into(), "127.0.0.1:0".into());
    (config.transport.tls, config.min_free_bytes) = (Some(files), 0);
    config
}

#[tokio::test]
async fn a_node_does_not_start_with_files_that_cannot_work() {
    let (directory, authority, host) = (tempfile::tempdir().unwrap(), Authority::default(), "127.0.0.1");
    let only_for_servers = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let on_one_line = authority.issue(host).key.replace('\n', "");
    for (issued, complaint) in [
        (Issued { key: on_one_line.clone(), ..authority.issue(host) }, "holds no private key"),
        (Issued { certificate: on_one_line.clone(), ..authority.issue(host) }, "holds no certificate"),
        (Authority::default().issue(host), "is not signed by an authority in"),
        (authority.issue_with(host, |params| params.not_after = date_time_ymd(2001, 1, 1)), "expired"),
        (authority.issue_with(host, |params| params.not_before = date_time_ymd(3001, 1, 1)), "not valid yet"),
        (authority.issue_with(host, |params| params.extended_key_usages = only_for_servers), "clientAuth"),
    ] {
        let config = lone_node(directory.path(), &issued, Some(authority.pem()));
        let error = Node::start(config).await.unwrap_err().to_string();
        assert!(error.contains(complaint) && !error.contains(&on_one_line[60..80]), "{error}");
        assert!(!directory.path().join("data").exists());
    }
}

/// As `openssl req -x509` makes it.
#[tokio::test]
async fn one_self_signed_certificate_is_enough() {
    let (mut params, key) =
        (CertificateParams::new(["127.0.0.1".to_owned()]).unwrap(), KeyPair::generate().unwrap());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let issued = Issued { certificate: params.self_signed(&key).unwrap().pem(), key: key.serialize_pem() };
    let directory = tempfile::tempdir().unwrap();
    let node = Node::start(lone_node(directory.path(), &issued, None)).await.unwrap();
    node.ready().await.unwrap();

    let builder =
        |host| Client::builder(format!("{host}:{}", node.client_address().port())).timeout(PATIENCE);
    let own_file = directory.path().join("node.pem");
    builder("127.0.0.1").tls_ca_file(&own_file).connect().await.unwrap();
    builder("127.0.0.1").tls_config(node.broker().client_tls()).connect().await.unwrap();
    let misnamed = builder("localhost").tls_ca_file(&own_file).connect().await.unwrap_err();
    assert!(misnamed.to_string().contains("not valid for name \"localhost\""), "{misnamed}");
    node.stop().await;
}

#[tokio::test]
async fn plaintext_on_a_tls_port_is_told_so() {
    let cluster = Cluster::builder(1).tls().start().await;
    at(&cluster, "topic list").env_remove("LOGMILL_TLS_CA").run().fails(1, &["takes only TLS", "--tls"]);
    let stranger = tempfile::NamedTempFile::new().unwrap();
    fs::write(&stranger, Authority::default().pem()).unwrap();
    at(&cluster, "topic list --tls-ca")
        .arg(stranger.path())
        .run()
        .fails(1, &["unknown authority", "--tls-ca"]);
    at(&cluster, "topic list --tls-ca missing.pem").run().fails(2, &["cannot read missing.pem"]);

    let http = cluster.http_address(1);
    let answer = http_get(TcpStream::connect(http).await.unwrap(), http).await;
    assert!(answer.starts_with("HTTP/1.1 400") && answer.ends_with("use https://\n"), "{answer}");
    let answer = http_get(cluster.authority().connect(http, None).await.unwrap(), http).await;
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");

    let mut kafka = Connection::open(&cluster.kafka_address(1).to_string()).await.unwrap();
    kafka.send(0, &ApiVersionsRequest::default()).await;
    assert_eq!(kafka.next_frame().await, None);
    cluster.wait_for_log(1, "set security.protocol to SSL or SASL_SSL").await;
}

#[tokio::test]
async fn tls_on_a_plain_port_is_told_so() {
    let (mut cluster, authority) = (Cluster::start(1).await, Authority::default());
    fs::write(cluster.ca_file(), authority.pem()).unwrap();
    at(&cluster, "topic list --tls-ca").arg(cluster.ca_file()).run().fails(1, &["does not speak TLS"]);
    assert!(authority.connect(cluster.kafka_address(1), None).await.is_err());
    cluster.wait_for_log(1, "it speaks TLS, which this node has no --tls-cert for").await;

    let (certificate, key) = cluster.certificate_files(2);
    authority.issue(cluster.client_address(1).ip()).write(&certificate, &key);
    cluster.add_node(&["--tls-cert", certificate.to_str().unwrap(), "--tls-key", key.to_str().unwrap()]);
    cluster.wait_for_log(2, "it does not speak TLS; give every node --tls-cert").await;
}

#[tokio::test]
async fn the_command_takes_secrets_from_files_and_variables_and_sql_works_as_its_user() {
    let cluster = Cluster::builder(2).tls().admin().start().await;
    let script = "CREATE STREAM s (n BIGINT); INSERT INTO s VALUES (4711); SELECT n FROM s";
    assert!(at(&cluster, "sql").feed(script).ok().contains("4711"));

    let without_variable = |arguments| {
        let mut command = at(&cluster, arguments);
        command.env_remove("LOGMILL_PASSWORD");
        command
    };
    without_variable("topic list --password-file").arg(cluster.admin_password_file()).run().ok();
    without_variable("topic list").run().fails(2, &["--password-file", "LOGMILL_PASSWORD"]);
    without_variable("topic list").env_remove("LOGMILL_USER").run().fails(1, &["needs a login"]);
    let wrong = at(&cluster, "topic list").env("LOGMILL_PASSWORD", "not the right one").run();
    assert!(!wrong.stderr.contains("not the right one"));
    wrong.fails(1, &["password"]);
    assert!(!at(&cluster, "topic list --help").run().ok().contains(ADMIN_PASSWORD));

    let builder = cluster.client_builder().login("admin", ADMIN_PASSWORD);
    let shown = format!("{builder:?} {:?}", builder.clone().connect().await.unwrap());
    assert!(!shown.contains(ADMIN_PASSWORD), "{shown}");
    let forged = cluster.client_builder().token("forged").connect().await.unwrap_err();
    assert_eq!(forged.code(), Some(ErrorCode::Unauthenticated), "{forged}");
}

#[tokio::test]
async fn a_ready_token_stands_in_for_a_password() {
    let cluster = Cluster::builder(2).admin().start().await;
    let (scram, (requests, queued)) =
        (Scram::new("SCRAM-SHA-512", "admin", ADMIN_PASSWORD).unwrap(), mpsc::channel(2));
    let request =
        |message: Vec<u8>| LogInRequest { mechanism: "SCRAM-SHA-512".into(), message: message.into() };
    requests.try_send(request(scram.first_message())).unwrap();
    let queued = stream::unfold(queued, |mut queued| async { Some((queued.recv().await?, queued)) });
    let mut sessions =
        SessionsClient::connect(format!("http://{}", cluster.client_address(1))).await.unwrap();
    let mut answers = sessions.log_in(queued).await.unwrap().into_inner();
    let challenge = answers.message().await.unwrap().unwrap().message;
    requests.try_send(request(scram.answer(&challenge).await.unwrap().0)).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, answers.message().await.unwrap().unwrap().token + "\n").unwrap();

    let mut command = at(&cluster, &format!("user list --broker {} --token-file", cluster.client_address(2)));
    command.arg(file.path()).run().fails(2, &["only one of them"]);
    assert!(command.env_remove("LOGMILL_USER").env_remove("LOGMILL_PASSWORD").run().ok().contains("admin"));
}

/// Were one ignored, the command would fail on its other flags.
#[test]
fn a_clients_flags_are_not_taken_for_a_nodes() {
    for arguments in [
        "serve --tls --peers 2=localhost",
        "serve --tls-ca ca.pem --peers 2=localhost",
        "--password-file password serve --peers 2=localhost",
        "dev --tls-ca ca.pem --port 0 --data-dir unused",
    ] {
        logmill(arguments)
            .run()
            .fails(2, &["do not protect the nodes", "--tls-cert", "--admin-password-file"]);
    }
}

/// The test holds the port on loopback, so binding it on all addresses fails, with or without the check.
#[cfg(target_os = "linux")]
#[test]
fn a_listener_outside_loopback_needs_authentication_or_the_flag() {
    let directory = tempfile::tempdir().unwrap();
    let held = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = held.local_addr().unwrap().port();
    fs::write(directory.path().join("password"), ADMIN_PASSWORD).unwrap();
    let serve = |flag: &str, more: &str| {
        let named = "--advertise localhost:1 --advertise-peer localhost:2 --advertise-kafka localhost:3";
        let mut serve = logmill(&format!("serve {named} {flag} 0.0.0.0:{port} {more}"));
        // A client's variable, which must mean nothing to a node.
        serve.env("LOGMILL_TLS_CA", "company.pem");
        serve.envs([("LOGMILL_LISTEN", ":0"), ("LOGMILL_PEER_LISTEN", ":0")]).current_dir(&directory).run()
    };
    let (logins, certificates) = ("--admin-password-file password", "--tls-cert node.pem --tls-key node.key");
    for flag in ["--listen", "--peer-listen", "--kafka-listen", "--http-listen"] {
        let (enough, beside_the_point) =
            if flag == "--peer-listen" { (certificates, logins) } else { (logins, certificates) };
        serve(flag, "").fails(2, &[flag, "not a loopback address", "--insecure"]);
        serve(flag, beside_the_point).fails(2, &[flag, "--insecure"]);
        serve(flag, enough).fails(1, &["cannot listen on 0.0.0.0"]);
        serve(flag, "--insecure").fails(1, &["cannot listen on 0.0.0.0"]);
    }
    assert!(!directory.path().join("logmill-data").exists());

    let mut config = NodeConfig::new(directory.path().join("embedded"));
    config.listen = format!("0.0.0.0:{port}");
    assert!(logmill_broker::Listeners::bind(&config).unwrap_err().to_string().contains("--insecure"));
    for local in ["127.9.8.7:1", "[::1]:1", "[::ffff:127.0.0.1]:1", "localhost:1"] {
        assert!(config.check_exposure("--listen", local).is_ok(), "{local}");
    }
    for exposed in ["[::]:1", "192.0.2.1:1", "[::ffff:192.0.2.1]:1"] {
        assert!(config.check_exposure("--listen", exposed).is_err(), "{exposed}");
    }
}
