"""The jobs to compare, their inputs, and the differences that apply to each.

Without one, both sides must write the same records with the same timestamps, in the same order and after the same inputs.
"""

from dataclasses import dataclass
from itertools import product
from typing import Callable

import differences as known
from drivers import NULL, Input

RECORDS = 80
BOTH = ("left", "right")
FUNCTIONS = ["count", "sum", "min", "max", "reduce", "aggregate"]
# Milliseconds, longer than any input.
FOREVER = 10_000


@dataclass(eq=False)
class Case:
    settings: str
    inputs: Callable
    kafka_inputs: tuple = ()
    kafka_outputs: tuple = ()
    order: Callable = list


def records(topics=("left",), disorder=40, null_keys=0.05, null_values=0.1, first=(), never_behind=(), closing=False):
    """Random records, up to `disorder` ms behind the newest. Times are dense, so that every boundary is hit."""
    def generate(random):
        inputs, newest = list(first), 0
        for serial in range(1, RECORDS + 1):
            topic = random.choice(topics)
            key = NULL if random.random() < null_keys else random.choice("aaabbc")
            value = NULL if random.random() < null_values else serial * 10 + random.randrange(10)
            now = newest + random.choice([0, 1, 1, 2, 3, 5, 8, 12])
            # A record that a window leaves out would move Logmill's clock, and not that of Kafka's operator.
            if closing and NULL in (key, value):
                now = newest
            time = max(0, now - (random.randint(0, disorder) if random.random() < 0.4 else 0))
            if newest - time in never_behind:
                time = now
            newest = max(newest, time)
            inputs.append(Input(topic, key, value, time))
        return inputs + [Input(topic, "end", 0, newest + 1000) for topic in topics if closing]
    return generate


def rows(topics=("left",), **options):
    return records(topics, null_values=0.25, **options)


def aggregates():
    for function in FUNCTIONS:
        yield Case(f"kind=aggregate function={function}", records())
    yield Case("kind=aggregate function=aggregate regroup=yes", records())
    yield Case("kind=aggregate function=cogroup", records(BOTH))
    for function in ["count", "sum", "reduce", "aggregate"]:
        yield Case(f"kind=table-aggregate function={function}", rows())
    for wait in [0, 10]:
        yield Case(f"kind=suppress wait={wait}", rows(null_keys=0), order=known.in_any_order_within_a_step)


def window_case(function, shape, size, grace, more="", final=None):
    settings = f"kind=aggregate function={function} windows={shape} size={size} grace={grace} {more}".strip()
    never_behind = known.partly_late_for_sliding_windows(size, grace) if shape == "sliding" else ()
    inputs = records(never_behind=never_behind, closing=True)
    if function == "cogroup":
        # The two systems judge lateness across topics by different clocks, so here no record is late.
        inputs = records(BOTH, disorder=grace, closing=True)
    case = Case(settings + (f" final={final}" if final else ""), inputs, [known.without_null_values])
    if shape == "session":
        case.kafka_inputs.append(known.without_records_behind(lambda _: grace if final else grace + size))
    if final:
        case.kafka_outputs = [known.at_last_instant(is_end_included=shape in ["sliding", "session"])]
        case.order = known.by_key_within_a_step
    elif shape == "sliding":
        case.kafka_outputs = [known.each_once_and_latest_first]
    elif shape == "session":
        case.kafka_outputs = [known.without_tombstones_of_updated_sessions]
    return case


def windows():
    for shape, size, more in [("tumbling", 10, ""), ("hopping", 10, "advance=4"), ("sliding", 10, ""), ("session", 6, "")]:
        for function in [*FUNCTIONS, "cogroup"]:
            yield window_case(function, shape, size, 7, more)
        yield window_case("aggregate", shape, size, 0, more)
        # Through `suppress`, Kafka Streams can send a sliding window or a session twice.
        for grace, final in product([0, 7], ["on-close"] if shape in ["sliding", "session"] else ["on-close", "suppress"]):
            yield window_case("aggregate", shape, size, grace, more, final)


def stream_joins():
    for how, (before, after, grace) in product(["inner", "left", "outer"], [(4, 9, 7), (8, 0, 3), (6, 6, 0)]):
        yield Case(f"kind=stream-join how={how} before={before} after={after} grace={grace}",
                   records(BOTH, disorder=grace, closing=True),
                   kafka_outputs=[known.without_unmatched_that_match_later], order=known.unmatched_at_any_step)
    # With even values on the left and odd ones on the right of one topic, both systems have one clock to be late by.
    yield Case("kind=stream-join how=inner before=4 after=9 grace=7 one-topic=yes", records(null_values=0, closing=True),
               [known.without_records_behind(lambda record: 7 + (4 if record.value % 2 else 9))])


def lookups():
    # A table that is ahead leaves it to the stream's time to release the records that wait.
    ahead = [Input("right", "z", 0, FOREVER // 2)]
    for how in ["inner", "left"]:
        for table in ["plain", "global", f"versioned history={FOREVER}"]:
            yield Case(f"kind=lookup how={how} table={table}", rows(BOTH))
        yield Case(f"kind=lookup how={how} table=versioned history={FOREVER} grace=7",
                   records(BOTH, null_keys=0, first=ahead, null_values=0), order=known.in_any_order_within_a_step)


def table_joins():
    joins = [*product(["key"], ["inner", "left", "outer"]), *product(["foreign-key"], ["inner", "left"])]
    for (by, how), versioned in product(joins, ["", f" history={FOREVER}"]):
        changes = [known.without_tombstones_of_absent_keys]
        if by == "foreign-key":
            changes.append(known.deletions_at_their_own_time)
        inputs = known.without_deletions_of_a_version(rows(BOTH)) if versioned else rows(BOTH)
        yield Case(f"kind=table-join by={by} how={how}{versioned}", inputs, kafka_outputs=changes)


CASES = [*aggregates(), *windows(), *stream_joins(), *lookups(), *table_joins()]
