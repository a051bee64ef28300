"""Each page, on a cluster of three nodes without users."""

import re
from json import dumps

from playwright.sync_api import Error, expect

from harness import LARGEST, MARKUP, ConsoleTest, Nodes, setUpModule  # noqa: F401

RATE = re.compile(r"^(0\.)?[1-9][\d.]*K?/s$")
LINE = re.compile(r"^M[\d. ]+L")


class Pages(ConsoleTest):
    @classmethod
    def setUpClass(cls):
        cls.nodes = Nodes(cls.enterClassContext).start_dev(3)

    def test_topics_are_listed_and_their_records_stay_text(self):
        self.nodes.run("topic", "create", "notes", "--partitions", 1, "--config", "retention.ms=86400001")
        self.open("topics")
        self.page.get_by_label("Filter").fill("no such")
        self.sees("No topic matches")
        self.page.get_by_label("Filter").fill("NOTE")
        self.follow("notes")
        self.sees("logmill produce notes")
        expect(self.card("Settings")).to_contain_text("86400001")

        json = f'{{"n":{LARGEST},"s":"a,}}","e":[]}}'
        self.nodes.produce("notes", f"{MARKUP}|{MARKUP}", "controls|\x1b[31m\u202eabc")
        expect(self.column("Records", 5)).to_have_text(["controls", MARKUP])
        self.nodes.produce("notes", f"json|{json}")
        expect(self.column("Records", 6)).to_have_text([json, r"\u{1b}[31m\u{202e}abc", MARKUP])
        expect(self.figure("Offsets held")).to_have_text("3")

        for offset in (0, 2):
            self.card(f"Offset {offset} of partition 0").press("Enter")
        opened = self.page.locator(".detail .block")
        expect(opened).to_have_count(4)
        indented = f'{{\n  "n": {LARGEST},\n  "s": "a,}}",\n  "e": []\n}}'
        self.assertEqual(opened.all_text_contents(), ["json", indented, MARKUP, MARKUP])
        self.page.get_by_label("Keys as").select_option("hex")
        expect(self.column("Records", 5).first).to_contain_text(b"json".hex())

    def test_records_are_paged_and_sought(self):
        def shows(offsets):
            expect(self.column("Records", 4)).to_have_text([str(offset) for offset in offsets])

        self.nodes.run("topic", "create", "numbers", "--partitions", 1)
        self.nodes.produce("numbers", *(f"k|{number}" for number in range(110)))
        self.open("topic?name=numbers")
        shows(range(109, 59, -1))
        self.nodes.produce("numbers", "k|110", "k|111")
        shows(range(111, 61, -1))
        for button, newest, beyond in (("Older", 61, 11), ("Older", 11, -1), ("Newer", 61, 11)):
            self.press(button)
            shows(range(newest, beyond, -1))
        self.page.get_by_label("Start at").select_option("offset")
        self.page.keyboard.type("100\n")
        shows(range(100, 112))
        self.page.get_by_label("Start at").select_option("time")
        self.page.keyboard.type("teatime\n")
        expect(self.page.get_by_role("alert")).to_contain_text("is not a time")
        self.open("topic?name=missing")
        expect(self.page.get_by_role("alert")).to_contain_text('"missing"')

    def test_a_group_shows_its_lag_and_members(self):
        self.nodes.run("topic", "create", "queue", "--partitions", 1)
        self.nodes.produce("queue", *["k|v"] * 10)
        self.nodes.run("group", "reset", MARKUP, "--topic", "queue", "--to-offset", 3)
        self.open("groups")
        expect(self.page.get_by_role("row").filter(has_text="queue").locator("td").nth(3)).to_have_text("7")
        self.follow(MARKUP)
        expect(self.page.locator("h1")).to_have_text(MARKUP)
        expect(self.figure("Lag")).to_have_text("7to read")
        with self.nodes.running("consume", "queue", "--group", MARKUP):
            expect(self.column("Members", 3)).to_have_text(["logmill"])
            expect(self.column("Offsets", 3)).to_have_text(["10"])
            expect(self.figure("Lag")).to_have_text("0to read")

    def test_a_job_is_drawn_with_live_rates_and_lag(self):
        self.nodes.submit("words", "wordcount", partitions=2)
        self.open("jobs")
        self.follow("words")
        expect(self.page.locator(".vertex")).to_contain_text(["words-in", "Stage 0", "count into counts", "words-out"])
        edges = self.page.locator(".edge").evaluate_all("all => all.map(({ dataset }) => [dataset.from, dataset.to])")
        self.assertEqual(edges, [["topic words-in", "stage 0"], ["stage 0", "stage 1"], ["stage 1", "topic words-out"]])
        with self.nodes.trickle("words-in", "oak and pine"):
            expect(self.page.locator(".edge.flowing .rate")).to_have_text([RATE] * 3)
            expect(self.card("Throughput").locator(".curve").first).to_have_attribute("d", LINE)
            self.screenshot("a_running_job")
            self.follow("Cluster")
            expect(self.page.locator(".legend li").filter(has_text="words-in").locator("strong")).to_have_text(RATE)
            self.page.locator(".plot").hover()
            expect(self.page.locator(".legend")).to_contain_text(re.compile(r"at \d\d:\d\d:\d\d"))
            self.page.go_back()

        self.nodes.run("job", "wait", "words")
        self.nodes.run("job", "pause", "words")
        expect(self.column("Tasks", 4)).to_have_text(["stopped"] * 4)
        # A line that the trickle still had on its way may add to the lag.
        self.nodes.produce("words-in", *["k|ash"] * 500)
        expect(self.card("Stage 0").locator("dd").nth(1)).to_have_text(re.compile(r"^5\d\d$"))
        self.sees("Paused")

    def test_a_failed_job_shows_its_error_on_the_stage(self):
        self.nodes.submit("broken", "sum-by-key")
        self.nodes.produce("broken-in", "k|<b id=parsed>1</b>")
        self.open("job?name=broken")
        expect(self.page.get_by_role("alert")).to_contain_text(re.compile("has failed.*offset 0.*job resume", re.S))
        expect(self.page.locator(".stage.bad .error")).to_contain_text("<b id=parsed>1</b>")

    def test_a_table_is_looked_up_with_every_digit(self):
        self.nodes.submit("totals", "sum-by-key", partitions=2)
        self.nodes.produce("totals-in", f"{MARKUP}|1", f"large|{LARGEST}", "oak|2", "olive|3")
        self.nodes.run("job", "wait", "totals")
        self.open("job?name=totals")
        self.follow("sums")
        keys, values = self.column("Rows", 1), self.column("Rows", 2)
        expect(keys).to_have_text([MARKUP, "large", "oak", "olive"])
        expect(values).to_have_text(["1", LARGEST, "2", "3"])
        for mode, label, text, found in (("key", "Key", MARKUP, [MARKUP]), ("key", "Key", "..", []),
                                         ("range", "Before key", "oak", [MARKUP, "large"]),
                                         ("prefix", "Keys start with", "o", ["oak", "olive"])):
            self.page.get_by_label("Find").select_option(mode)
            self.card(label).fill(text)
            self.card(label).press("Enter")
            self.sees(f"{len(found)} row" if found else "No row matches")
            expect(keys).to_have_text(found)
        self.page.reload()
        self.card("Follow changes").check()
        self.sees("Following")
        self.nodes.produce("totals-in", "oak|40", "pine|1")
        expect(values).to_have_text(["42", "3"])

        self.open("topic?name=totals-out")
        expect(self.column("Records", 6).filter(has_text=LARGEST)).to_have_text(f"{LARGEST}i64")

    def test_keys_that_look_alike_keep_their_rows_and_lead_to_no_other(self):
        self.nodes.submit("binary", "sum-by-key")
        # No stock job keeps keys that are not UTF-8, so the answer is made up.
        rows = [{"key": key, "value": value} for value, key in enumerate(["a", "a\nb", "\ufffd", "\ufffd"], 1)]
        body = "".join(f"{dumps(row)}\n" for row in rows)
        self.page.route("**/v1/tables/binary/sums?*", lambda route: route.fulfill(body=body))
        self.open("tables?table=binary/sums")
        expect(self.column("Rows", 2)).to_have_text(["1", "2", "3", "4"])
        expect(self.column("Rows", 1).get_by_role("link")).to_have_text(["a"])

    def test_a_listed_name_can_be_queried_whatever_it_is(self):
        self.nodes.run("sql", """CREATE STREAM "lateral" (word TEXT); INSERT INTO "lateral" VALUES ('found')""")
        self.open("sql")
        self.card("Streams and tables").get_by_role("button", name="lateral").click()
        self.page.keyboard.press("Control+Enter")
        expect(self.column("Results", 1)).to_have_text(["found"])

    def test_sql_streams_its_results(self):
        def run(script):
            self.page.get_by_role("textbox").fill(script)
            self.page.keyboard.press("Control+Enter")

        self.open("sql")
        self.press("Insert an example")
        self.press("Run")
        self.sees("Inserted 3 rows into orders.")
        rows = self.card("Results").locator("tbody tr")
        expect(rows.filter(has_text="oak").first.locator("td")).to_have_text(["oak", "2", "200.0", ""])
        self.nodes.run("sql", f"INSERT INTO orders VALUES ('{MARKUP}', 1.5)")
        expect(rows.first.locator("td")).to_have_text([MARKUP, "1", "1.5", ""])
        self.screenshot("a_live_query")
        self.page.keyboard.press("Escape")
        expect(self.card("Results").locator(".badge")).to_have_text("Stopped")

        run(f"""SELECT {LARGEST} AS "{MARKUP.replace('"', "")}", NULL AS nothing;\nSELECT prize FROM orders""")
        expect(rows.locator("td")).to_have_text([LARGEST, "null", ""])
        expect(self.page.get_by_role("alert")).to_contain_text("line 2")
        # A name in the list adds its query and selects it, so the script above it does not run again.
        self.card("Streams and tables").get_by_role("button", name="orders").click()
        self.page.keyboard.press("Control+Enter")
        expect(rows).to_have_count(4)
        expect(self.page.get_by_role("alert")).to_have_count(0)
        self.open("job?name=sales")
        expect(self.card("Definition")).to_contain_text("GROUP BY item")

    def test_a_refresh_keeps_the_keyboard_focus_and_the_theme_is_kept(self):
        self.nodes.run("topic", "create", "focus-b", "--partitions", 1)
        self.open("topics")
        expect(self.page.locator("main")).to_be_focused()
        self.page.keyboard.press("Tab")
        self.page.keyboard.type("focus")
        link = self.page.get_by_role("link", name="focus-b")
        expect(link).to_be_visible()
        self.page.keyboard.press("Tab")
        self.page.keyboard.press("Tab")
        self.nodes.run("topic", "create", "focus-a", "--partitions", 1)
        self.sees("focus-a")
        expect(link).to_be_focused()

        dark, body = "rgb(14, 18, 22)", self.page.locator("body")
        expect(body).not_to_have_css("background-color", dark)
        self.press("Switch between light and dark")
        self.page.reload()
        expect(body).to_have_css("background-color", dark)

    def test_every_page_fits_a_narrow_window(self):
        self.nodes.submit("narrow", "wordcount")
        self.nodes.produce("narrow-in", f"{'k' * 200}|{'v' * 200}")
        self.nodes.run("group", "reset", "g" * 200, "--topic", "narrow-in", "--to-beginning")
        self.page.set_viewport_size({"width": 360, "height": 740})
        self.page.emulate_media(color_scheme="dark")
        for page, text in (("", "Free disk"), ("topics", "narrow-in"), ("topic?name=narrow-in", "vvv"), ("groups", "ggg"),
                           (f"group?name={'g' * 200}", "Committed"), ("jobs", "narrow-out"), ("job?name=narrow", "Tasks"),
                           ("tables?table=narrow/counts", "store of"), ("sql", "Results appear")):
            self.open(page)
            self.sees(text)
            self.assertEqual(self.page.evaluate("document.documentElement.scrollWidth"), 360, page)
            self.screenshot(f"narrow_{page.split('?')[0] or 'cluster'}")

    def test_the_policy_keeps_any_script_from_parsing_markup(self):
        # In a tab of its own, since the refusal is logged as an error.
        with self.context.new_page() as tab, self.assertRaisesRegex(Error, "TrustedHTML"):
            tab.goto(self.nodes.url)
            tab.evaluate("document.body.innerHTML = '<b>'")

    def test_a_graph_with_a_cycle_and_a_long_edge_is_arranged(self):
        self.open("")
        arranged = self.page.evaluate("""async () => {
            const { arrange } = await import("/assets/js/layout.js");
            const edges = ["ab", "bc", "cd", "db", "bd", "ed", "df"].map(([from, to]) => ({ from, to }));
            return arrange([..."abcdef"], edges);
        }""")
        columns = [sorted(id[0] for id in column) for column in arranged["columns"]]
        self.assertEqual(columns, [["a"], ["b"], ["c", "e", "w"], ["d"], ["f"]])
        self.assertEqual([edge["path"] for edge in arranged["edges"] if edge["returns"]], [["d", "b"]])
