"""Java, both librdkafkas and kafka-python over TLS with each SASL mechanism, as a user with few rights."""

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from kafka import KafkaProducer

from harness.checks import PATIENCE, contains, same, until
from harness.java import Tools
from harness.security import secure_flags
from harness.traffic import QUIET

MECHANISMS = ["SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"]
USER, PASSWORD = "shop", "open=sesame, 42"

cluster_flags = secure_flags


def run(world):
    cluster = world.cluster
    (world.directory / "password").write_text(PASSWORD)
    cluster.logmill("user", "create", USER, "--new-password-file", "password")
    cluster.logmill("acl", "add", USER, "--allow", "read,write", "--topic", "shop-*")
    cluster.logmill("acl", "add", USER, "--allow", "read", "--group", "shop-*")
    cluster.logmill("acl", "add", USER, "--allow", "write", "--transactional-id", "shop-*")
    for topic in ["shop-java", "shop-librdkafka", "shop-others", "payroll"]:
        cluster.create_topic(topic, 1)
    java(world)
    librdkafka(world)
    others(world)
    mirror(world)
    for node in cluster.nodes.values():
        assert PASSWORD not in node.log.read_text(), f"{node.name} has logged a password"


def values(cluster, topic):
    return [record["value"] for record in cluster.read(topic)]


def java(world):
    tool = Tools(world)

    def settings(mechanism, password=PASSWORD):
        module = "plain.PlainLoginModule" if mechanism == "PLAIN" else "scram.ScramLoginModule"
        return ["--command-config", world.write_properties("client", {
            "security.protocol": "SASL_SSL",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": "ca.pem",
            "sasl.mechanism": mechanism,
            "sasl.jaas.config":
                f'org.apache.kafka.common.security.{module} required username="{USER}" password="{password}";',
        })]

    for mechanism in MECHANISMS:
        tool("ConsoleProducer", "--topic", "shop-java", "--sync", *settings(mechanism), input=f"{mechanism}\n")
        read = tool("consumer.ConsoleConsumer", "--topic", "shop-java", "--group", "shop-java", "--from-beginning",
                    "--max-messages", 1, *settings(mechanism))
        same("what Java reads as it resumes", read, f"{mechanism}\n")
        contains(tool("TopicCommand", "--list", *settings(mechanism, "a wrong one"), status=1), "password is wrong")
    same("the topics that Java sees", tool("TopicCommand", "--list", *settings("PLAIN")).split(),
         ["shop-java", "shop-librdkafka", "shop-others"])
    contains(tool("TopicCommand", "--create", "--topic", "shop-new", *settings("PLAIN"), status=1),
             "no right to create topic")


def librdkafka_settings(world, mechanism, password=PASSWORD):
    return {"bootstrap.servers": world.cluster.brokers, "security.protocol": "SASL_SSL", "sasl.mechanism": mechanism,
            "ssl.ca.location": str(world.directory / "ca.pem"), "sasl.username": USER, "sasl.password": password}


def error_of(action):
    try:
        action()
    except KafkaException as failure:
        return failure.args[0].code()


def librdkafka(world):
    def client(kind, mechanism, more, password=PASSWORD):
        return kind({**librdkafka_settings(world, mechanism, password), **QUIET, **more})

    for mechanism in MECHANISMS:
        # Larger than any frame before a login, and than a TLS record.
        value = mechanism.encode() * 50_000
        producer = client(Producer, mechanism, {"transactional.id": "shop-1"})
        producer.init_transactions(PATIENCE)
        producer.begin_transaction()
        producer.produce("shop-librdkafka", value)
        producer.commit_transaction(PATIENCE)
        consumer = client(Consumer, mechanism, {"group.id": "shop-librdkafka", "auto.offset.reset": "earliest"})
        consumer.subscribe(["shop-librdkafka"])
        assert consumer.poll(PATIENCE).value() == value, f"librdkafka reads another record with {mechanism}"
        consumer.close()

        errors = []
        stranger = client(Producer, mechanism, {"error_cb": errors.append}, "a wrong one")
        until("the login is refused", lambda: stranger.poll(0) and any(
            error.code() == KafkaError._AUTHENTICATION and "password is wrong" in error.str() for error in errors))

    outcomes = []
    producer = client(Producer, "PLAIN", {})
    producer.produce("payroll", "x", on_delivery=lambda error, _: outcomes.append(error.code()))
    producer.flush(PATIENCE)
    same("a write to another's topic", outcomes, [KafkaError.TOPIC_AUTHORIZATION_FAILED])
    producer = client(Producer, "PLAIN", {"transactional.id": "payroll"})
    same("another's transactional id", error_of(lambda: producer.init_transactions(PATIENCE)),
         KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED)
    consumer = client(Consumer, "PLAIN", {"group.id": "payroll"})
    consumer.subscribe(["shop-librdkafka"])
    same("another's group", consumer.poll(PATIENCE).error().code(), KafkaError.GROUP_AUTHORIZATION_FAILED)
    consumer.close()


def others(world):
    """kcat's librdkafka is old enough to repeat its nonce in SCRAM's final message."""
    for mechanism in MECHANISMS:
        flags = [f"-X{name}={value}" for name, value in librdkafka_settings(world, mechanism).items()]
        world.run(["kcat", *flags, "-P", "-t", "shop-others"], f"kcat {mechanism}\n")
        producer = KafkaProducer(bootstrap_servers=world.cluster.brokers.split(","), security_protocol="SASL_SSL",
                                 ssl_cafile=str(world.directory / "ca.pem"), sasl_mechanism=mechanism,
                                 sasl_plain_username=USER, sasl_plain_password=PASSWORD)
        producer.send("shop-others", f"kafka-python {mechanism}".encode()).get(PATIENCE)
        producer.close()
    same("what the others wrote", values(world.cluster, "shop-others"),
         [f"{client} {mechanism}" for mechanism in MECHANISMS for client in ["kcat", "kafka-python"]])


def mirror(world):
    target = world.start_cluster("target", 1)

    def run(*flags, **options):
        return target.logmill("mirror", "--from", world.cluster.brokers, "--to-end", "--topic", "shop-java", *flags,
                              **options)

    trust, login = ["--from-tls-ca", "ca.pem"], ["--from-user", USER, "--from-password-file"]
    contains(run(timeout=1, status=1), "--from-tls")
    contains(run(*trust, timeout=1, status=1), "--from-user")
    contains(run("--from-tls", status=1), "--from-tls-ca")
    contains(run(*trust, *login, "admin-password", status=1), "cannot log in to Kafka", "password is wrong")
    for mechanism in MECHANISMS:
        run(*trust, *login, "password", "--from-mechanism", mechanism)
    same("the mirror's copy", values(target, "shop-java"), MECHANISMS)
