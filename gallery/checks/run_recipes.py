"""Runs the tests of several recipes. Standard output gets one line of JSON for each recipe."""

import contextlib
import json
import sys
import unittest


class Result(unittest.TextTestResult):
    """Keeps the first failure's message, without the source lines that a traceback quotes."""

    failure = None

    def note(self, error):
        self.failure = self.failure or f"{error[0].__name__}: {error[1]}"

    def addError(self, test, err):
        super().addError(test, err)
        self.note(err)

    def addFailure(self, test, err):
        super().addFailure(test, err)
        self.note(err)

    def addSubTest(self, test, subtest, err):
        super().addSubTest(test, subtest, err)
        if err:
            self.note(err)


def first_failure(tests, failfast):
    suite = unittest.TestLoader().loadTestsFromNames(tests)
    result = unittest.TextTestRunner(verbosity=2, failfast=failfast, resultclass=Result).run(suite)
    if result.failure or (result.testsRun and result.wasSuccessful() and not result.skipped):
        return result.failure
    return "a test was skipped, or there is none"


def main():
    plan = json.loads(sys.argv[1])
    for recipe, tests in plan["recipes"]:
        with contextlib.redirect_stdout(sys.stderr):
            print(f"\nRecipe {recipe}")
            failure = first_failure(tests, plan["failfast"])
        print(json.dumps({"recipe": recipe, "failure": failure}), flush=True)


if __name__ == "__main__":
    main()
