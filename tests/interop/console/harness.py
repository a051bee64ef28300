"""Real nodes, and a browser that fails its test on any page error or any request to another address."""

import os
import re
import subprocess
import tempfile
import threading
import unittest
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

LOGMILL = str(Path(os.environ["LOGMILL_BIN"]).resolve())
SCREENSHOTS = Path(os.environ["INTEROP_HOME"]) / "screenshots"
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("LOGMILL_")}
# It only turns a hang into a failure.
PATIENCE = 90
# If this were ever parsed, it would add elements, and the second would ask for an address of its own.
MARKUP = '<b id="parsed">bold</b><img src="/parsed" onerror="document.title=1">&amp;'
LARGEST = str(2**63 - 1)

expect.set_options(timeout=PATIENCE * 1000)


class Nodes:
    """Holds `url`, and the variables by which the command reaches the cluster."""

    def __init__(self, stack):
        self.directory = Path(stack(tempfile.TemporaryDirectory(prefix="logmill-console-")))
        self.stack, self.environment = stack, {**ENVIRONMENT, "TMPDIR": str(self.directory)}

    @contextmanager
    def running(self, *words):
        process = subprocess.Popen([LOGMILL, *map(str, words)], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                   stderr=subprocess.DEVNULL, text=True, bufsize=1, env=self.environment)
        with process:
            try:
                yield process
            finally:
                process.terminate()

    def start_dev(self, size):
        dev, printed = self.stack(self.running("dev", "--nodes", size, "--port", 0)), ""
        while "The cluster is ready" not in printed:
            line = dev.stdout.readline()
            assert line, f"dev has ended: {printed}"
            printed += line
        self.url = re.search(r"The console is at (\S+)", printed)[1]
        self.environment["LOGMILL_BROKER"] = re.search(r"LOGMILL_BROKER=(\S+)", printed)[1]
        self.pids = {int(id): int(pid) for id, pid in re.findall(r"^(\d+) .* (\d+) +\S+\.log$", printed, re.M)}
        return self

    def start_with_admin(self, password):
        ports = [f"--{name}=127.0.0.1:0" for name in ("listen", "peer-listen", "kafka-listen", "http-listen")]
        node = self.stack(self.running("serve", "--stop-with-stdin", "--data-dir", self.directory / "data", *ports,
                                       "--admin-password-file", self.file("admin", password)))
        addresses = dict(re.findall(r"(\w+)=(\S+)", node.stdout.readline()))
        self.url = f"http://{addresses['http']}"
        self.environment.update(LOGMILL_BROKER=addresses["clients"], LOGMILL_USER="admin", LOGMILL_PASSWORD=password)
        self.run("cluster", "status")
        return self

    def file(self, name, text):
        path = self.directory / name
        path.touch(mode=0o600)
        path.write_text(text)
        return path

    def run(self, *words, input="", status=0):
        done = subprocess.run([LOGMILL, "--timeout", str(PATIENCE), *map(str, words)], input=input, text=True,
                              capture_output=True, env=self.environment)
        assert done.returncode == status, f"{words} gave status {done.returncode}: {done.stderr}"
        return done.stdout

    def produce(self, topic, *lines):
        """Each line is KEY|VALUE."""
        self.run("produce", topic, "--key-separator", "|", input="".join(f"{line}\n" for line in lines))

    def submit(self, name, topology, *flags, partitions=1):
        """A stock job from the new topic NAME-in to NAME-out."""
        self.run("topic", "create", f"{name}-in", "--partitions", partitions)
        self.run("job", "submit", name, "--native", topology, f"--param=input={name}-in", f"--param=output={name}-out",
                 *flags)

    @contextmanager
    def trickle(self, topic, line):
        """Writes a line ten times a second."""
        with self.running("produce", topic) as producer:
            done = threading.Event()

            def write():
                while not done.wait(0.1):
                    producer.stdin.write(f"{line}\n")

            writer = threading.Thread(target=write)
            writer.start()
            try:
                yield
            finally:
                done.set()
                writer.join()


def setUpModule():
    global browser
    playwright = unittest.enterModuleContext(sync_playwright())
    browser = playwright.chromium.launch(executable_path=os.environ["CHROMIUM"])


class ConsoleTest(unittest.TestCase):
    """Each test has a fresh tab. A subclass sets `nodes`."""

    def setUp(self):
        self.context = browser.new_context(viewport={"width": 1280, "height": 840}, reduced_motion="reduce")
        self.addCleanup(self.context.close)
        self.context.set_default_timeout(PATIENCE * 1000)
        self.page = self.context.new_page()
        self.faults = []
        self.page.on("pageerror", lambda error: self.faults.append(error.stack))
        self.page.on("console", self.check_message)
        self.page.on("request", self.check_request)

    def check_message(self, message):
        # A refusal is logged too, and it is for the page to show it.
        is_refusal = message.text.startswith("Failed to load") and re.search("/(api|v1)/", message.location["url"])
        if message.type in ("error", "warning") and not is_refusal:
            self.faults.append(f"{message.text} at {message.location['url']}")

    def check_request(self, request):
        if not re.match(rf"{re.escape(self.nodes.url)}/($|#|assets/|api/|v1/)", request.url):
            self.faults.append(f"a request to {request.url}")

    def tearDown(self):
        self.screenshot(self._testMethodName.removeprefix("test_"))
        self.assertEqual(self.page.locator("#parsed").count(), 0)
        self.assertEqual(self.faults, [])

    def screenshot(self, name):
        self.page.screenshot(path=SCREENSHOTS / f"{name}.png", full_page=True, caret="initial")

    def open(self, page):
        self.page.goto(f"{self.nodes.url}/#/{page}")

    def follow(self, link):
        self.page.get_by_role("link", name=link, exact=True).first.click()

    def press(self, button):
        self.page.get_by_role("button", name=button, exact=True).click()

    def sees(self, text):
        expect(self.page.locator("body")).to_contain_text(text)

    def figure(self, label):
        return self.page.locator(".stats > div").filter(has=self.page.get_by_text(label, exact=True)).locator("dd")

    def card(self, title):
        return self.page.get_by_label(title, exact=True)

    def column(self, title, number):
        """The cells of one column, counted from 1, in a card's table."""
        return self.card(title).locator(f"tbody tr:not(.detail) > td:nth-child({number})")
