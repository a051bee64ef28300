"""Starts a cluster from the files in deploy/, has Prometheus scrape it, and asks what the dashboard asks.

There are no containers: each node is a process, and its host becomes a loopback address. Nodes 1 and 2 get their
settings from the compose file, and node 3 from the systemd unit's file.
"""

import base64
import json
import os
import random
import re
import ssl
import subprocess
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

root, work = map(Path, sys.argv[1:])
deploy, secrets = root / "deploy", work / "secrets"
logmill = os.path.abspath(os.environ["LOGMILL_BIN"])
network = f"127.{random.randrange(1, 255)}.{random.randrange(255)}"
hosts = [f"{network}.{node}" for node in (1, 2, 3)]
prometheus = f"{network}.9:9090"
services = json.loads((work / "compose.json").read_text())["services"]
processes = {}
# Every character that the format treats specially.
ODD_GROUP = 'a "b"\\c\nd'


def on_loopback(text):
    return re.sub(r"\b(?:logmill-|10\.0\.0\.)([123])\b", rf"{network}.\1", text)


def container(node):
    """The environment of a service, with its secrets and volume where they are here."""
    service = services[f"logmill-{node}"]
    mounts = {Path(secret["target"]).name: secrets / on_loopback(secret["source"]) for secret in service["secrets"]}
    environment = {"PATH": os.environ["PATH"], "LOGMILL_DATA_DIR": str(work / f"node-{node}")}
    for name, value in service["environment"].items():
        environment[name] = str(mounts[Path(value).name]) if value.startswith("/run/secrets/") else on_loopback(value)
    return environment


def start(name, command, environment=None):
    with open(work / f"{name}.log", "w") as log:
        processes[name] = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=log, stderr=log)


def run(*arguments, text=""):
    command = [logmill, *arguments, "--timeout", "120"]
    return subprocess.run(command, env=container(1), input=text, text=True, stdout=subprocess.PIPE, check=True).stdout


def until(what, check):
    """Waits until `check` finds nothing wrong."""
    deadline = time.monotonic() + 120
    while wrong := check():
        ended = [name for name, process in processes.items() if process.poll() is not None]
        assert not ended and time.monotonic() < deadline, f"gave up waiting until {what}: {wrong}; ended: {ended}"
        time.sleep(0.5)


def get(url, headers=()):
    trust = ssl.create_default_context(cafile=secrets / "ca.pem")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust))
    return direct.open(urllib.request.Request(url, headers=dict(headers)), timeout=60).read().decode()


def query(expression):
    """The values of an instant query, without NaN. None while Prometheus is starting."""
    try:
        answer = get(f"http://{prometheus}/api/v1/query?" + urllib.parse.urlencode({"query": expression}))
    except urllib.error.URLError as error:
        assert getattr(error, "code", 503) == 503, f"{expression}: {error.read()}"
        return None
    return [float(series["value"][1]) for series in json.loads(answer)["data"]["result"] if series["value"][1] != "NaN"]


def start_cluster():
    subprocess.run([deploy / "make-secrets", secrets, *hosts], check=True, stdout=subprocess.DEVNULL)
    subprocess.run(["git", "init", "--quiet", work], check=True)
    subprocess.run(["git", "check-ignore", "--quiet", secrets / "ca.key"], cwd=work, check=True)
    for node in (1, 2):
        start(f"node-{node}", [logmill, "serve", "--stop-with-stdin"], container(node))
    settings = (deploy / "systemd/logmill.toml").read_text().replace("node-id = 1", "node-id = 3")
    settings = on_loopback(settings.replace('host = "10.0.0.1"', 'host = "10.0.0.3"'))
    settings = settings.replace("/etc/logmill/node.", f"{secrets}/{hosts[2]}.").replace("/etc/logmill", str(secrets))
    (work / "logmill.toml").write_text(settings.replace("/var/lib/logmill", str(work / "node-3")))
    start("node-3", [logmill, "serve", "--config", work / "logmill.toml", "--stop-with-stdin"])

    def unhealthy(node):
        check = services[f"logmill-{node}"]["healthcheck"]["test"][1].replace("$$", "$")
        return subprocess.run(check, shell=True, env=container(node), capture_output=True).returncode

    until("the health checks pass", lambda: [node for node in (1, 2, 3) if unhealthy(node)])
    run("cluster", "status", "--wait-healthy")


def start_prometheus():
    password = secrets / "prometheus-password"
    password.write_text(os.urandom(16).hex())
    run("user", "create", "prometheus", "--new-password-file", password)
    run("acl", "add", "prometheus", "--allow", "describe", "--cluster")
    settings = on_loopback((deploy / "prometheus/prometheus.yml").read_text())
    (secrets / "prometheus.yml").write_text(settings.replace("scrape_interval: 15s", "scrape_interval: 2s"))
    (secrets / "alerts.yml").write_text((deploy / "prometheus/alerts.yml").read_text())
    flags = {"config.file": secrets / "prometheus.yml", "storage.tsdb.path": work / "tsdb"}
    flags |= {"web.listen-address": prometheus, "log.level": "warn"}
    start("prometheus", ["prometheus", *(f"--{flag}={value}" for flag, value in flags.items())])
    return {"Authorization": "Basic " + base64.b64encode(b"prometheus:" + password.read_bytes()).decode()}


def traffic():
    """Something for every panel: writes, reads, a job, a group and a refusal."""
    run("produce", "lines", text="to be or not to be\n" * 10)
    run("consume", "lines", "--group", "readers", "--from-beginning", "--to-end")
    command = [logmill, "produce", "recent", "--format", "jsonl", "--timestamp-field", "at"]
    refused = subprocess.run(command, env=container(1), input=b'{"at": "2001-01-01T00:00:00Z"}', capture_output=True)
    assert b"message.timestamp.before.max.ms" in refused.stderr, refused


def empty_panels():
    traffic()
    panels = json.loads((deploy / "grafana/logmill.json").read_text())["panels"]
    asked = [(panel["title"], target["expr"]) for panel in panels for target in panel.get("targets", [])]
    assert len(asked) > 20
    filled_in = ((title, text.replace("$job", "logmill").replace("$__rate_interval", "1m")) for title, text in asked)
    return [(title, text) for title, text in filled_in if not query(text)]


def lint(login):
    for host in hosts:
        text = get(f"https://{host}:9180/metrics", login)
        # The linter reads only the older format, in which a counter's own name ends with _total.
        for name in re.findall(r"^# TYPE (\w+) counter$", text, re.MULTILINE):
            text = re.sub(rf"^(# (?:HELP|TYPE) {name}) ", r"\1_total ", text, flags=re.MULTILINE)
        subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)


def main():
    start_cluster()
    login = start_prometheus()
    run("topic", "create", "lines")
    run("topic", "create", "recent", "--config", "message.timestamp.before.max.ms=60000")
    run("job", "submit", "words", "--native", "wordcount", "--param", "input=lines", "--param", "output=counts")
    run("group", "reset", ODD_GROUP, "--topic", "lines", "--to-beginning")
    until("every panel has data", empty_panels)
    lint(login)

    run("job", "wait", "words")
    lines = len(run("consume", "lines", "--from-beginning", "--to-end").splitlines())
    expected = {
        'sum(up{job="logmill"})': 3,
        f"logmill_group_lag_records{{group={json.dumps(ODD_GROUP)}}}": lines,
        'sum(logmill_task_processed_records_total{job_name="words", stage="0"})': lines,
        'sum(logmill_task_lag_records{job_name="words"})': 0,
    }
    until("the figures are right", lambda: {text: got for text in expected if (got := query(text)) != [expected[text]]})
    print("Prometheus scrapes the cluster, and every panel has data")


try:
    main()
except BaseException:
    for name in processes:
        print(f"--- {name} ---", *(work / f"{name}.log").read_text().splitlines()[-15:], sep="\n", file=sys.stderr)
    raise
finally:
    for process in processes.values():
        process.kill()
        process.wait()
