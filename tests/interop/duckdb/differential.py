"""Generated jobs run while their tables change. After each round, their results must be DuckDB's over the rows as they are."""

import datetime
import json
from random import Random

import duckdb

from compare import query
from queries import EVENTS, TABLES, Generator

ROUNDS = 2
START = datetime.datetime(2024, 3, 30, 20)


def run(world, tally, seed):
    random, cluster, duck = Random(seed), world.start_cluster("node", 1), duckdb.connect(config={"threads": 1})
    cluster.logmill("sql", TABLES.format(*(f"WITH (partitions = {count})" for count in (2, 3, 1))) +
                    f"CREATE STREAM {EVENTS} WITH (partitions = 2, timestamp = 'ts', grace = '7 days')")
    duck.execute(TABLES.format("", "", "") + f"CREATE TABLE {EVENTS}")
    labels = "INSERT INTO labels VALUES ('a', 'first'), ('b', NULL), ('', 'blank')"
    cluster.logmill("sql", labels)
    duck.execute(labels)

    jobs = list(Generator(random).all())
    cluster.logmill("sql", input=";".join(f"CREATE {kind} q{n} AS {sql}" for n, (kind, sql, _) in enumerate(jobs)))
    for round in range(ROUNDS):
        change(cluster, duck, "items", [maybe_gone(random, row(random, random.randrange(60))) for _ in range(150)])
        change(cluster, duck, "owners", [maybe_gone(random, owner(random)) for _ in range(25)])
        change(cluster, duck, "events", [row(random, round * 120 + index) for index in range(120)])
        for n, (_, sql, theirs) in enumerate(jobs):
            cluster.logmill("job", "wait", f"q{n}")
            expected = duck.execute(theirs or sql).fetchall()
            tally.same(f"seed {seed}, round {round}, the job {sql}", query(cluster, f"SELECT * FROM q{n}"), expected)
            if round == ROUNDS - 1 and not theirs:
                tally.same(f"seed {seed}, the query {sql}", query(cluster, sql), expected)
    for sql in Generator(random).joins_of_queries():
        tally.same(f"seed {seed}, the query {sql}", query(cluster, sql), duck.execute(sql).fetchall())


def nullable(random, values):
    return {name: None if random.random() < 0.15 else value for name, value in values.items()}


def row(random, id):
    word = lambda: "".join(random.choices("abcé ", k=random.randrange(6)))
    values = nullable(random, {
        "g": random.choice(["a", "b", "c", "", 'q"']), "owner": random.randrange(14), "n": random.randint(-4, 6),
        "x": random.randint(-40, 40) / 4, "d": random.randint(-999, 999) / 100, "s": word(),
        "tags": [word() for _ in range(random.randrange(4))],
    })
    return {"id": id, "ts": (START + datetime.timedelta(minutes=5 * random.randrange(500))).isoformat(), **values}


def owner(random):
    return {"id": random.randrange(12), **nullable(random, {"g": random.choice("xyz"), "n": random.randint(-2, 6)})}


def maybe_gone(random, row):
    return {"id": row["id"], "gone": True} if random.random() < 0.25 else row


def change(cluster, duck, name, rows):
    cluster.logmill("produce", name, "--format", "jsonl", "--key-field", "id", "--delete-field", "gone",
                    input="".join(json.dumps(row) + "\n" for row in rows))
    latest = {row["id"]: row for row in rows}
    duck.execute(f"DELETE FROM {name} WHERE id IN ({', '.join(map(str, latest))})")
    kept = [row for row in latest.values() if "gone" not in row]
    values = ", ".join("(" + ", ".join(map(literal, row.values())) + ")" for row in kept)
    duck.execute(f"INSERT INTO {name} ({', '.join(kept[0])}) VALUES {values}")


def literal(value):
    return "NULL" if value is None else repr(value)
