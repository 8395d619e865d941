"""Runs rdma-core's pyverbs suite, one process per test, against `pyverbs_expected.txt`.

That file lists the tests that must pass, each with the oldest kernel on which it does if it
needs a newer one. All others must skip. Arguments select tests by parts of their names.
"""

import collections
import gc
import os
import re
import signal
import sys
import traceback
import unittest
from pathlib import Path

SUITE = Path("/usr/share/doc/rdma-core/tests")
OUTCOMES = ["passed", "skipped", "failed"]
SECONDS_PER_TEST = 120


def cases(suite):
    for test in suite:
        yield from cases(test) if isinstance(test, unittest.TestSuite) else [test]


def load():
    sys.path[:0] = [str(SUITE.parent), str(SUITE)]
    sys.argv[1:] = ["--dev", "mlx5_0"]
    from args_parser import parser

    parser.parse_args()
    import tests

    loaded = cases(unittest.defaultTestLoader.loadTestsFromModule(tests))
    return {test.id().removeprefix("tests."): test for test in loaded}


def run_here(name, test):
    result = unittest.TestResult()
    unittest.TestSuite([test]).run(result)
    for _, text in result.errors + result.failures:
        print(f"{name}: {text}")
    for _, reason in result.skipped:
        print(f"skipped {name}: {reason}")
    return "failed" if not result.wasSuccessful() else "skipped" if result.skipped else "passed"


def run_apart(name, test):
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        outcome = "failed"
        try:
            signal.alarm(SECONDS_PER_TEST)
            outcome = run_here(name, test)
        except BaseException:  # noqa: BLE001 - the child must not return into the parent's loop
            traceback.print_exc()
        sys.stdout.flush()
        os._exit(OUTCOMES.index(outcome))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return OUTCOMES[status] if status in range(len(OUTCOMES)) else "failed"


def version(text):
    return [int(part) for part in re.findall(r"\d+", text)[:2]]


def expected_to_pass():
    rows = [line.split() for line in Path("pyverbs_expected.txt").read_text().splitlines()]
    kernel = version(os.uname().release)
    return {name for name, *oldest in rows if not oldest or kernel >= version(oldest[0])}


def main():
    selection, expected = sys.argv[1:], expected_to_pass()
    tests = load()
    Path("/proc/sys/vm/nr_hugepages").write_text("16")
    # So that no child spends its time collecting what the imports made.
    gc.freeze()
    surprises = [f"{name} is not in the suite" for name in expected - tests.keys()]
    totals = collections.Counter()
    for name, test in tests.items():
        if selection and not any(part in name for part in selection):
            continue
        outcome = run_apart(name, test)
        totals[outcome] += 1
        if outcome != ("passed" if name in expected else "skipped"):
            surprises.append(f"{name} {outcome}")
    for surprise in surprises:
        print(f"UNEXPECTED: {surprise}")
    print("pyverbs tests by outcome:", dict(totals))
    return 1 if surprises or not totals else 0


if __name__ == "__main__":
    sys.exit(main())
