"""The deliberate differences, each under the title of its row in docs/from-kafka-streams.md.

Only what Kafka Streams is given or has written is ever changed. Logmill's outputs are at most put in another order.
"""

from itertools import zip_longest
from pathlib import Path

from drivers import NULL

MANUAL = (Path(__file__).parents[3] / "docs" / "from-kafka-streams.md").read_text()


def listed(title):
    assert f"\n| {title} |" in MANUAL, f"docs/from-kafka-streams.md has no row {title!r}"
    return lambda function: function


@listed("A new sliding window")
def partly_late_for_sliding_windows(size, grace):
    """How far behind a record is if it is late for its own window and not for all. Neither side is given one."""
    return range(grace + 1, grace + size + 1)


@listed("A write older than a deletion that replaced a version at the same instant")
def without_deletions_of_a_version(generate):
    """Neither side is given such a deletion."""
    def inputs(random):
        versions = set()
        for record in generate(random):
            version = record._replace(value=None)
            if record.value != NULL or version not in versions:
                yield record
            versions.add(version)
    return lambda random: list(inputs(random))


# Changes to the inputs of Kafka Streams. Its aggregates and inner joins leave out a record with a null key.


@listed("A null value in a window or session")
def without_null_values(inputs):
    return [record._replace(key=NULL) if record.value == NULL else record for record in inputs]


@listed("An old record that touches an open session")
@listed("A stream record whose own join window has closed")
def without_records_behind(allowance):
    def change(inputs):
        newest = 0
        for record in inputs:
            newest = max(newest, record.time)
            yield record._replace(key=NULL) if newest > record.time + allowance(record) else record
    return change


# Changes to the outputs of Kafka Streams.


@listed("A final result's timestamp")
def at_last_instant(is_end_included):
    def change(outputs, _inputs):
        return [it._replace(time=int(it.key.split("/")[2]) - (not is_end_included)) for it in outputs]
    return change


@listed("A record inside a session's bounds")
def without_tombstones_of_updated_sessions(outputs, _inputs):
    return [it for it, after in zip_longest(outputs, outputs[1:])
            if not (it.value == NULL and after and (after.step, after.key) == (it.step, it.key))]


@listed("The sliding windows that one record changes")
def each_once_and_latest_first(outputs, _inputs):
    return sorted(dict.fromkeys(outputs), key=lambda it: (it.step, -int(it.key.split("/")[1])))


@listed("A table join's tombstones")
def without_tombstones_of_absent_keys(outputs, _inputs):
    present = set()
    for output in outputs:
        if output.value != NULL:
            present.add(output.key)
            yield output
        elif output.key in present:
            present.remove(output.key)
            yield output


@listed("The timestamp of the tombstone for a left row that is deleted or loses its foreign key")
def deletions_at_their_own_time(outputs, inputs):
    for output in outputs:
        cause = inputs[output.step]
        # A value that leaves 4 when divided by 5 refers to no key.
        unlinks = cause.topic == "left" and (cause.value == NULL or cause.value % 5 == 4)
        yield output._replace(time=cause.time) if unlinks and output.value == NULL else output


@listed("A left or outer record that comes after its window's end, within the grace")
def without_unmatched_that_match_later(outputs, _inputs):
    matched = {half for it in outputs if not is_unmatched(it) for half in it.value.split(",")}
    return [it for it in outputs if not (is_unmatched(it) and matched.intersection(it.value.split(",")))]


def is_unmatched(output):
    return NULL in output.value.split(",")


# Changes to the order of both sides' outputs.


@listed("Final results")
def by_key_within_a_step(outputs):
    """The windows of one key keep their order."""
    return sorted(outputs, key=lambda it: (it.step, it.key.split("/")[0]))


@listed("The buffer of `suppress`")
@listed("Records that wait for a versioned table")
def in_any_order_within_a_step(outputs):
    return sorted(outputs)


@listed("Unmatched records")
def unmatched_at_any_step(outputs):
    """One with a null key does not wait, so it keeps its place."""
    def waits(output):
        return is_unmatched(output) and output.key != NULL

    return [it for it in outputs if not waits(it)] + sorted(it._replace(step=None) for it in outputs if waits(it))
