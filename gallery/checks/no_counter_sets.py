"""A card whose scenario gives it no Q counter sets."""

import unittest

from support import NEAR, run
from verbs import connected


class NoCounterSets(unittest.TestCase):
    def test_traffic_runs_and_binding_is_not_supported(self):
        with connected(NEAR, NEAR) as (_, client):
            client.write(1)
        self.assertFalse((NEAR.port / "hw_counters").exists())
        refusal = run(f"rdma statistic qp set link {NEAR.link} auto type on", check=False)
        self.assertIn("Operation not supported", refusal)
