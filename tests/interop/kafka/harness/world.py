"""A scenario's directory, ports and processes, all of which end with it."""

import os
import random
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from .checks import PATIENCE
from .cluster import Cluster

HOME = Path(os.environ["INTEROP_HOME"])
LOGMILL = str(Path(os.environ["LOGMILL_BIN"]).resolve())
CLIENTS = Path(__file__).parent.parent / "clients"
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("LOGMILL_")}


class Process:
    """A background process, with its stdout and stderr in files unless told otherwise."""

    def __init__(self, directory, name, command, stdout=None):
        self.name = name
        self.out, self.log = directory / f"{name}.out", directory / f"{name}.log"
        with self.out.open("ab") as out, self.log.open("ab") as log:
            self.popen = subprocess.Popen([str(word) for word in command], stdin=subprocess.PIPE, stdout=stdout or out,
                                          stderr=log, cwd=directory, env=ENVIRONMENT)

    def lines(self):
        """The whole lines of its stdout so far."""
        return self.out.read_text().split("\n")[:-1]

    def check_running(self):
        assert self.popen.poll() is None, f"{self.name} has ended with status {self.popen.returncode}"

    def wait(self):
        return self.popen.wait(PATIENCE)

    def stop(self):
        """SIGTERM. Gives the exit status."""
        self.check_running()
        self.popen.terminate()
        return self.wait()

    def kill(self):
        self.popen.kill()
        self.popen.wait()


class World(ExitStack):
    def __init__(self, name):
        super().__init__()
        self.name = name
        self.logmill = LOGMILL
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="logmill-interop-")))
        self.host = own_host()
        self.ports = set()
        self.clusters = []

    def address(self):
        while True:
            with socket.create_server((self.host, 0)) as probe:
                port = probe.getsockname()[1]
            if port not in self.ports:
                self.ports.add(port)
                return f"{self.host}:{port}"

    def start_cluster(self, name, size, **flags):
        self.clusters.append(Cluster(self, name, size, **flags))
        return self.clusters[-1]

    def check_nodes(self):
        for cluster in self.clusters:
            for node in cluster.nodes.values():
                node.check_running()
                assert "panicked" not in node.log.read_text(), f"{node.name} has panicked"

    def spawn(self, name, command, **options):
        process = Process(self.directory, name, command, **options)
        self.callback(process.kill)
        return process

    def run(self, command, input="", status=0):
        """Runs a command to its end. Gives its stdout, or its stderr if it is meant to fail."""
        command = [str(word) for word in command]
        done = subprocess.run(command, input=input, capture_output=True, text=True, timeout=PATIENCE,
                              cwd=self.directory, env=ENVIRONMENT)
        assert done.returncode == status, f"{' '.join(command)} gave status {done.returncode}:\n{done.stderr[-4000:]}"
        return done.stderr if status else done.stdout

    def write_properties(self, name, settings):
        path = self.directory / f"{name}.properties"
        path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        return path

    def keep_logs(self):
        """Copies the logs to where they outlive the scenario, and gives their ends."""
        kept = HOME / "failed" / self.name
        shutil.rmtree(kept, ignore_errors=True)
        kept.mkdir(parents=True)
        report = []
        for log in sorted(self.directory.glob("*.log")):
            shutil.copy(log, kept)
            report += [f"{log.stem}: {line[:300]}" for line in log.read_text(errors="replace").splitlines()[-8:]]
        return "\n".join([*report, f"The whole logs are in {kept}"])


def own_host():
    """A loopback address of its own keeps other programs off a killed node's ports. Not every system has several."""
    host = f"127.{random.randint(1, 254)}.{random.randint(0, 255)}.{random.randint(2, 254)}"
    try:
        socket.create_server((host, 0)).close()
        return host
    except OSError:
        return "127.0.0.1"
