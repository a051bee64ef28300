"""A cluster that is new, and then loses its nodes."""

import os
import signal

from playwright.sync_api import expect

from harness import ConsoleTest, Nodes, setUpModule  # noqa: F401


class Trouble(ConsoleTest):
    def setUp(self):
        self.nodes = Nodes(self.enterContext).start_dev(3)
        super().setUp()

    def test_empty_pages_say_what_to_do_and_lost_nodes_show(self):
        self.open("")
        expect(self.column("Nodes", 2)).to_have_text(["Up"] * 3)
        self.sees("Healthy")
        for page, advice in (("Topics", "logmill topic create"), ("Groups", "--group"), ("Jobs", "No jobs yet"),
                             ("SQL", "None yet"), ("Tables", "No tables yet")):
            self.follow(page)
            self.sees(advice)
            self.screenshot(f"empty_{page.lower()}")
        self.nodes.submit("first", "wordcount")
        self.sees("This table is empty")
        self.open("nowhere")
        self.sees("There is no such page")

        self.follow("Cluster")
        os.kill(self.nodes.pids[3], signal.SIGKILL)
        expect(self.column("Nodes", 2)).to_have_text(["Up", "Up", "Down"])
        expect(self.figure("Nodes up")).to_have_text("2of 3")
        self.sees("Degraded")
        self.screenshot("a_node_down")
        os.kill(self.nodes.pids[2], signal.SIGKILL)
        self.sees("Not taking all writes")
        self.screenshot("no_majority")
        os.kill(self.nodes.pids[1], signal.SIGKILL)
        expect(self.page.get_by_role("alert")).to_contain_text("This node does not answer")
        expect(self.page.locator(".heading .badge")).to_have_text("Unknown")
