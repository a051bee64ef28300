"""Runs every case through both drivers, and compares what they write."""

import argparse
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest

import drivers
from cases import CASES

MIN_OUTPUTS = 5


def changed(records, changes, *context):
    for change in changes:
        records = list(change(records, *context))
    return records


def check(case, inputs, ours, theirs):
    """Gives what is wrong, if anything."""
    ours_seen, theirs_seen = case.order(ours), case.order(changed(theirs, case.kafka_outputs, inputs))
    if ours_seen != theirs_seen:
        got, wanted = next(pair for pair in zip_longest(ours_seen, theirs_seen) if pair[0] != pair[1])
        return f"Logmill gave {got} where Kafka Streams gave {wanted}\n{transcript(inputs, ours, theirs)}"
    if len(theirs_seen) < MIN_OUTPUTS:
        return f"only {len(theirs_seen)} outputs were compared"
    return next((f"the comparison does not notice {fault}" for fault, outputs in spoiled(ours)
                 if case.order(outputs) == theirs_seen), None)


def spoiled(outputs):
    """Faults that no allowance for a known difference may hide."""
    last = max(index for index, output in enumerate(outputs) if output.value != drivers.NULL)
    before, victim, after = outputs[:last], outputs[last], outputs[last + 1:]
    yield "a lost output", before + after
    yield "a repeated output", [*before, victim, victim, *after]
    yield "a wrong timestamp", [*before, victim._replace(time=victim.time + 1), *after]
    yield "a wrong value", [*before, victim._replace(value=victim.value + "0"), *after]
    yield "a wrong key", [*before, victim._replace(key="x" + victim.key), *after]


def transcript(inputs, ours, theirs):
    def at(step, outputs):
        return " ".join(f"{it.key}:{it.value}@{it.time}" for it in outputs if it.step == step)

    lines = []
    for step, record in enumerate(inputs):
        got, wanted = at(step, ours), at(step, theirs)
        outputs = got if got == wanted else f"Logmill: {got} | Kafka Streams: {wanted}"
        lines.append(f"  {step:3} {record.topic} {record.key}:{record.value}@{record.time} -> {outputs}")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="random inputs for each case")
    parser.add_argument("--only", default="", metavar="TEXT", help="the cases whose settings contain this")
    arguments = parser.parse_args()
    cases = [case for case in CASES if arguments.only in case.settings]
    if not cases or arguments.seeds < 1:
        parser.error("that leaves nothing to run")

    runs = [(case, seed, case.inputs(random.Random(f"{case.settings} {seed}")))
            for case in cases for seed in range(arguments.seeds)]
    with ThreadPoolExecutor() as pool:
        theirs = pool.submit(drivers.kafka, [(case.settings, changed(inputs, case.kafka_inputs))
                                             for case, _, inputs in runs])
        ours = drivers.logmill([(case.settings, inputs) for case, _, inputs in runs])
    failed = set()
    for (case, seed, inputs), *outputs in zip(runs, ours, theirs.result(), strict=True):
        if case not in failed and (problem := check(case, inputs, *outputs)):
            failed.add(case)
            print(f"FAIL {case.settings}, seed {seed}: {problem}")
    print(f"{sum(len(inputs) for *_, inputs in runs)} inputs gave {sum(map(len, ours))} outputs")
    print(f"{len(cases) - len(failed)} passed, {len(failed)} failed")
    return 1 if failed else 0


sys.exit(main())
