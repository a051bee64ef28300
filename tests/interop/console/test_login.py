"""A cluster with users."""

import http.server
import threading

from playwright.sync_api import expect

from harness import ConsoleTest, Nodes, setUpModule  # noqa: F401

PASSWORD = "correct horse ü"


class BlankPage(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("content-type", "text/html")
        self.end_headers()

    def log_message(self, *_):
        pass


class Login(ConsoleTest):
    @classmethod
    def setUpClass(cls):
        cls.nodes = Nodes(cls.enterClassContext).start_with_admin(PASSWORD)

    def log_in(self, user, password):
        self.card("User").fill(user)
        self.card("Password").fill(password)
        self.page.keyboard.press("Enter")

    def test_a_login_lasts_until_logging_out(self):
        self.open("sql")
        self.log_in("admin", "wrong horse")
        expect(self.page.get_by_role("alert")).to_contain_text("password")
        self.screenshot("login")
        self.log_in("admin", PASSWORD)
        expect(self.page.locator("h1")).to_have_text("SQL")
        [cookie] = self.context.cookies()
        self.assertEqual((cookie["httpOnly"], cookie["sameSite"]), (True, "Strict"))
        self.page.reload()
        expect(self.page.locator(".side")).to_contain_text("admin")
        self.press("Log out")
        expect(self.card("Password")).to_be_visible()
        self.assertEqual(self.context.cookies(), [])

    def test_a_user_sees_only_what_its_rights_allow(self):
        self.nodes.run("user", "create", "reader", "--new-password-file", self.nodes.file("reader", PASSWORD))
        self.nodes.run("acl", "add", "reader", "--allow", "read", "--topic", "public")
        for topic in ("public", "private"):
            self.nodes.run("topic", "create", topic, "--partitions", 1)
            self.nodes.produce(topic, f"k|a {topic} record")
        self.open("")
        self.log_in("reader", PASSWORD)
        expect(self.page.get_by_role("alert")).to_contain_text("no right to describe the cluster")
        expect(self.figure("Topics")).to_have_text("1")
        self.screenshot("few_rights")
        self.open("topic?name=private")
        expect(self.page.get_by_role("alert")).to_contain_text('no right to describe topic "private"')
        self.follow("Topics")
        expect(self.page.locator("tbody a")).to_have_text(["public"])
        self.follow("public")
        self.sees("a public record")
        self.nodes.run("user", "delete", "reader")
        expect(self.card("Password")).to_be_visible()

    def test_another_site_cannot_use_the_login(self):
        self.open("")
        self.log_in("admin", PASSWORD)
        self.sees("Nodes up")
        # Another port of the same host is the hardest case: the browser sends the cookie from there.
        site = self.enterContext(http.server.ThreadingHTTPServer(("127.0.0.1", 0), BlankPage))
        threading.Thread(target=site.serve_forever).start()
        self.addCleanup(site.shutdown)
        other = self.context.new_page()
        for method, path in (("post", "api/sql"), ("get", "metrics")):
            other.goto(f"http://127.0.0.1:{site.server_port}")
            other.set_content(f'<form method={method} action="{self.nodes.url}/{path}"><button>Go</button></form>')
            other.get_by_role("button").click()
            expect(other.locator("body")).to_contain_text("requests from other sites are refused")
        other.close()
