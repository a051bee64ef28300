"""The two test drivers, each as one process that runs every job.

A script has a line `job NAME=VALUE...` for each job, and then a line `send TOPIC KEY VALUE TIMESTAMP` for each of its
records. Each record is answered with a line of what it made the job write: `KEY VALUE TIMESTAMP;` for each output.
The word `null` is a null key or value.
"""

import os
import subprocess
import tempfile
from collections import namedtuple
from pathlib import Path

Input = namedtuple("Input", "topic key value time")
# `step` is the index of the input that caused it.
Output = namedtuple("Output", "step key value time")

NULL = "null"
# Seconds. Only a driver that hangs takes this long.
PATIENCE = 600


def run(command, jobs):
    """Gives the outputs of each job, which is a pair of its settings and its inputs."""
    script = []
    for settings, inputs in jobs:
        script += [f"job {settings}", *("send {} {} {} {}".format(*record) for record in inputs)]
    done = subprocess.run(command, input="\n".join(script), stdout=subprocess.PIPE, text=True, timeout=PATIENCE,
                          check=True)
    answers = iter(done.stdout.splitlines())
    return [[parse(step, text) for step in range(len(inputs)) for text in next(answers).split(";")[:-1]]
            for _, inputs in jobs]


def parse(step, text):
    key, value, time = text.split(" ")
    return Output(step, key, value, int(time))


def logmill(jobs):
    return run([os.environ["LOGMILL_DRIVER"]], jobs)


def kafka(jobs):
    home = Path(os.environ["INTEROP_HOME"])
    # Kafka's driver syncs a file after each record, which costs nothing in memory.
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as state:
        java = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m"]
        return run([*java, "-cp", f"{home}/classes:{home}/jars/*", "Driver", state], jobs)
