"""Comparing the rows of the two systems, in any order."""

import datetime
import decimal
import json
import math


class Tally:
    def __init__(self):
        self.passed = self.failed = 0

    def fail(self, what, why):
        self.failed += 1
        print(f"FAIL {what}\n{why}", flush=True)

    def same(self, what, ours, theirs):
        ours, theirs = (sorted((tuple(map(plain, row)) for row in rows), key=order) for rows in (ours, theirs))
        wrong = [(a, b) for a, b in zip(ours, theirs) if len(a) != len(b) or not all(map(close, a, b))]
        if wrong or len(ours) != len(theirs):
            self.fail(what, f"Logmill has {len(ours)} rows and DuckDB {len(theirs)}; the first that differ: {wrong[:3]}")
        else:
            self.passed += 1


def plain(value):
    if isinstance(value, datetime.datetime):
        return value.isoformat() + "Z"
    if isinstance(value, datetime.date):
        return value.isoformat()
    return float(value) if isinstance(value, decimal.Decimal) else value


def is_number(value):
    return isinstance(value, (int, float)) and not isinstance(value, bool)


def order(row):
    return [(0, round(value, 6)) if is_number(value) else (1, repr(value)) for value in row]


def close(a, b):
    if is_number(a) and is_number(b):
        return math.isclose(a, b, rel_tol=1e-12, abs_tol=1e-12)
    return type(a) is type(b) and a == b


def rows(json_lines):
    return [list(json.loads(line).values()) for line in json_lines.splitlines()]


def query(cluster, sql):
    return rows(cluster.logmill("sql", "--json", sql))
