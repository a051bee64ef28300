"""Seeded queries that mean the same in both systems, and that no row can make fail."""

TABLES = """
CREATE TABLE items (id BIGINT PRIMARY KEY, g TEXT, owner BIGINT, n INT, x DOUBLE, d DECIMAL(8, 2), s TEXT, ts TIMESTAMP, tags TEXT[]) {};
CREATE TABLE owners (id BIGINT PRIMARY KEY, g TEXT, n INT) {};
CREATE TABLE labels (g TEXT PRIMARY KEY, label TEXT) {};
"""
EVENTS = "events (id BIGINT, g TEXT, owner BIGINT, n INT, x DOUBLE, d DECIMAL(8, 2), s TEXT, ts TIMESTAMP, tags TEXT[])"

# Each form's letters in braces stand for expressions of that type: whole, real, exact, text, boolean, moment.
LEAVES = {
    "w": ["n", "owner", "id", "3", "-2"], "r": ["x", "x", "0.5e0"], "e": ["d", "d", "1.25"],
    "t": ["g", "s", "s", "'a'"], "b": ["n > 0", "x IS NULL", "g = 'a'", "s IS NOT NULL"], "m": ["ts"],
}
FORMS = {
    "w": ["({w} + {w})", "({w} - {w})", "({w} * {w})", "({w} % 4)", "({w} // 3)", "abs({w})", "length({t})", "coalesce({w}, {w})",
          "nullif({w}, {w})", "greatest({w}, {w})", "strpos({t}, 'a')", "CASE WHEN {b} THEN {w} ELSE {w} END", "CAST({e} AS BIGINT)",
          "CAST({r} AS BIGINT)", "hour({m})", "date_part('isodow', {m})", "date_diff('hour', {m}, {m})", "len(tags)"],
    "r": ["({r} + {w})", "({r} * {r})", "({w} / 4)", "floor({r})", "round({r}, 1)", "least({r}, {r})", "CAST({w} AS DOUBLE)"],
    "e": ["({e} + {e})", "({e} - {w})", "({e} * 2)", "abs({e})", "round({e}, 1)", "ceil({e})", "coalesce({e}, {e})"],
    "t": ["upper({t})", "({t} || {t})", "concat({t}, {w})", "substr({t}, 2, 3)", "left({t}, 2)", "right({t}, -1)", "trim({t})",
          "replace({t}, 'a', 'bb')", "lpad({t}, 4, '*')", "reverse({t})", "split_part({t}, ' ', 1)", "CAST({w} AS TEXT)", "tags[1]",
          "regexp_extract({t}, '[a-c]+')", "regexp_replace({t}, '(.) ', '\\1', 'g')", "CASE {w} WHEN 1 THEN {t} WHEN 3 THEN 'z' END",
          "strftime({m}, '%d %H')"],
    "b": ["({w} < {w})", "({r} >= {e})", "({t} <= {t})", "({b} AND {b})", "({b} OR {b})", "(NOT {b})", "({t} LIKE '%a_%')",
          "({w} IN (1, 2, {w}))", "({w} NOT BETWEEN 0 AND {w})", "({t} IS DISTINCT FROM {t})", "starts_with({t}, 'a')"],
    "m": ["({m} + INTERVAL '90 minutes')", "({m} - INTERVAL '1 month')", "CAST(date_trunc('hour', {m}) AS TIMESTAMP)"],
}
AGGREGATES = ["count(*)", "count({t})", "count(DISTINCT {w})", "sum({w})", "sum({e})", "sum({r})", "sum(DISTINCT {w})", "avg({w})",
              "avg({r})", "min({t})", "max({w})", "min({e})", "max({m})", "arg_max({t}, id)", "bool_or({b})",
              "count(*) FILTER (WHERE {b})", "sum({w}) FILTER (WHERE {b})"]


class Generator:
    def __init__(self, random):
        self.random = random

    def expression(self, kind, depth=2):
        if depth == 0 or self.random.random() < 0.2:
            return f"({self.random.choice(LEAVES[kind])})"
        return self.fill(self.random.choice(FORMS[kind]), depth - 1)

    def fill(self, form, depth=2):
        first, *rest = form.split("{")
        return first + "".join(self.expression(part[0], depth) + part[2:] for part in rest)

    def columns(self, count):
        return ", ".join(f"{self.expression(self.random.choice('wretbm'), 3)} AS c{index}" for index in range(count))

    def aggregates(self):
        return ", ".join(f"{self.fill(form, 1)} AS a{index}" for index, form in enumerate(self.random.sample(AGGREGATES, 5)))

    def where(self):
        return self.fill("WHERE {b} OR id % 3 <> 0")

    def key(self):
        return self.fill(self.random.choice(["g", "g", "owner", "coalesce(n, {w}) % 3", "d > 0", "left(s, 1)"]), 1)

    def all(self):
        """Each is a kind, a query, and the same for DuckDB if that differs."""
        pick = self.random.choice
        for kind, source in [("TABLE", "items"), ("STREAM", "events")]:
            yield kind, f"SELECT id, {self.columns(25)} FROM {source} {self.where()}", None
            yield kind, f"SELECT id, tag FROM {source}, UNNEST(tags) AS u(tag) {self.where()}", None
            yield kind, " UNION ALL ".join(f"SELECT {v} AS v FROM {source} {self.where()}" for v in ["n", "owner", "d"]), None
            yield "TABLE", f"SELECT {self.key()} AS k, {self.aggregates()} FROM {source} {self.where()} GROUP BY 1", None
            yield "TABLE", (f"SELECT {self.key()} AS k, {self.key()} AS j, {self.aggregates()} FROM {source} "
                            f"GROUP BY 1, 2 HAVING count(*) % 3 <> {pick([0, 1, 2])}"), None
            yield "TABLE", f"SELECT {self.aggregates()} FROM {source}", None
            yield "TABLE", f"SELECT DISTINCT {self.key()} AS k, {self.fill('{w}', 1)} AS v FROM {source} {self.where()}", None
            yield "TABLE", (f"WITH c AS (SELECT owner, count(*) AS n, max(x) AS x FROM {source} {self.where()} GROUP BY owner) "
                            "SELECT n % 3 AS k, count(*) AS owners, min(x) AS x FROM c GROUP BY 1"), None
            order = f"{self.expression(pick('wrt'), 1)} {pick(['', 'DESC', 'NULLS FIRST'])}, id"
            yield "TABLE", (f"SELECT * FROM (SELECT id, g, row_number() OVER (PARTITION BY {self.key()} ORDER BY {order}) AS place "
                            f"FROM {source}) WHERE place <= {pick([1, 2, 4])}"), None
        yield "TABLE", f"SELECT id, x FROM items ORDER BY x DESC, id LIMIT 5 OFFSET {pick([0, 2])}", None
        yield "TABLE", f"SELECT id, i.s, o.n FROM items i {pick(['', 'LEFT', 'RIGHT', 'FULL'])} JOIN owners o USING (id)", None
        yield "TABLE", f"SELECT i.id, o.g FROM items i {pick(['', 'LEFT'])} JOIN owners o ON i.owner = o.id AND i.n <= o.n", None
        yield "TABLE", (f"SELECT o.g, count(*) AS n, max(i.x) AS x FROM items i {pick(['', 'LEFT'])} JOIN owners o "
                        "ON i.owner = o.id GROUP BY o.g"), None
        yield "TABLE", ("SELECT o.id, c.n FROM owners o LEFT JOIN (SELECT owner, count(*) AS n FROM events GROUP BY owner) c "
                        "ON o.id = c.owner"), None
        yield "STREAM", f"SELECT id, label FROM events e {pick(['', 'LEFT'])} JOIN labels l ON e.g = l.g AND e.n <> 1", None
        yield "STREAM", (f"SELECT a.id, b.id AS other FROM events a JOIN events b ON a.g = b.g AND a.n < b.n AND b.ts "
                         f"{pick(['>', '>='])} a.ts - INTERVAL '{pick([5, 20])} minutes' AND b.ts {pick(['<', '<='])} a.ts"), None
        yield from self.windows()

    def joins_of_queries(self):
        """Those that only a query can do."""
        for side in ["", "LEFT", "RIGHT", "FULL"]:
            left, right = (self.random.choice(["items", "events"]) for _ in range(2))
            keyed = lambda source: f"(SELECT id, n, {self.fill('{w}', 1)} % 7 AS k FROM {source} {self.where()})"
            yield f"SELECT a.id, b.id AS other FROM {keyed(left)} a {side} JOIN {keyed(right)} b ON a.k = b.k AND a.n < b.n"

    def windows(self):
        minutes = self.random.choice([20, 45, 120])
        size, half = f"INTERVAL '{minutes * 2} minutes'", f"INTERVAL '{minutes} minutes'"
        floor = lambda length: f"epoch_ms(epoch_ms(ts) // {length * 60_000} * {length * 60_000})"
        breaks = f"(SELECT *, ts - lag(ts) OVER (PARTITION BY g ORDER BY ts, id) > {half} AS is_new FROM events)"
        numbered = f"(SELECT *, count(*) FILTER (WHERE is_new) OVER (PARTITION BY g ORDER BY ts, id) AS visit FROM {breaks})"
        for ours, theirs in [
            (f"tumble(events, {size})", f"(SELECT *, {floor(minutes * 2)} AS window_start FROM events)"),
            (f"hop(events, {size}, {half})",
             f"(SELECT *, {floor(minutes)} - back * {half} AS window_start FROM events, (VALUES (0), (1)) h(back))"),
            (f"session(events, {half})", f"(SELECT *, min(ts) OVER (PARTITION BY g, visit) AS window_start FROM {numbered})"),
        ]:
            select = f"SELECT g, window_start, {self.aggregates()} FROM @ GROUP BY g, window_start"
            yield "TABLE", select.replace("@", ours), select.replace("@", theirs)
