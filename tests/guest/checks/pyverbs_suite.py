"""Runs rdma-core's pyverbs suite against `pyverbs_expected.txt`.

That file lists the tests that must pass, with `eswitch` after those that run only on a card which
has one. All others must skip. Arguments select tests by parts of their names.
"""

import collections
import faulthandler
import functools
import gc
import sys
import unittest
from pathlib import Path

import support

SUITE = Path("/usr/share/doc/rdma-core/tests")
SECONDS_PER_TEST = 120
# These fail on any card without the feature, since they do not ask whether it is there.
ASSUMED_FEATURES = {"test_mlx5_dr.Mlx5DrTest.test_flow_meter": "flow meters"}


def cases(suite):
    for test in suite:
        yield from cases(test) if isinstance(test, unittest.TestSuite) else [test]


def load():
    sys.path[:0] = [str(SUITE.parent), str(SUITE)]
    sys.argv[1:] = ["--dev", "mlx5_0"]
    from args_parser import parser

    parser.parse_args()
    import tests

    # Before each test, the suite would start four programs to look up the same addresses.
    base = tests.base.RDMATestCase
    for name in "get_net_name", "get_ip_mac_address":
        setattr(base, name, staticmethod(functools.cache(getattr(base, name))))

    loaded = cases(unittest.defaultTestLoader.loadTestsFromModule(tests))
    return {test.id().removeprefix("tests."): test for test in loaded}


def run(name, test):
    if name in ASSUMED_FEATURES:
        print(f"skipped {name}: the card has no {ASSUMED_FEATURES[name]}")
        return "skipped"
    faulthandler.dump_traceback_later(SECONDS_PER_TEST, exit=True)
    result = unittest.TestResult()
    unittest.TestSuite([test]).run(result)
    for _, text in result.errors + result.failures:
        print(f"{name}: {text}")
    for _, reason in result.skipped:
        print(f"skipped {name}: {reason}")
    return "failed" if not result.wasSuccessful() else "skipped" if result.skipped else "passed"


def expected_to_pass():
    rows = [line.split() for line in Path("pyverbs_expected.txt").read_text().splitlines()]
    has_eswitch = "mode" in support.run("devlink dev eswitch show pci/0000:01:00.0", check=False)
    return {name for name, *needs in rows if has_eswitch or not needs}


def main():
    selection, expected = sys.argv[1:], expected_to_pass()
    tests = load()
    Path("/proc/sys/vm/nr_hugepages").write_text("16")
    faulthandler.enable()
    # So that no collection spends its time on what the imports made.
    gc.freeze()
    surprises = [f"{name} is not in the suite" for name in expected - tests.keys()]
    totals = collections.Counter()
    for name in list(tests):
        if selection and not any(part in name for part in selection):
            continue
        outcome = run(name, tests.pop(name))
        # Frees what the test has left on the card.
        gc.collect()
        totals[outcome] += 1
        if outcome != ("passed" if name in expected else "skipped"):
            surprises.append(f"{name} {outcome}")
    for surprise in surprises:
        print(f"UNEXPECTED: {surprise}")
    print("pyverbs tests by outcome:", dict(totals))
    return 1 if surprises or not totals else 0


if __name__ == "__main__":
    sys.exit(main())
