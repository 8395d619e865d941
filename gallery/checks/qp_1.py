"""QP 1, which mlx5_ib makes out of QPs with other numbers."""

import unittest

from support import NEAR, faults, objects, run, run_json, tracing, wait_for

LIST = f"rdma -j resource show qp link {NEAR.link}"


def qp_1():
    return [(qp["type"], qp["state"]) for qp in run_json(LIST) if qp["lqpn"] == 1]


class Qp1(unittest.TestCase):
    def test_it_is_listed_from_a_query_of_the_real_qp(self):
        (real,) = (qp["id"] for qp in objects("qp") if qp["type"] == "GSI")
        with tracing() as commands:
            self.assertEqual(qp_1(), [("GSI", "RTS")])
            queries = wait_for(lambda: commands("QUERY_QP"), "QUERY_QP")
        self.assertIn(real, [query["in"]["qpn"] for query in queries])
        with faults(f"cmd op=QUERY_QP qpn={real} do=alter field=qpc.state value=2"):
            self.assertEqual(qp_1(), [("GSI", "RTR")])

    def test_a_failed_query_fails_the_listing(self):
        with faults("cmd op=QUERY_QP do=fail status=RESOURCE_BUSY"):
            listing = run(LIST, check=False)
        self.assertIn("busy", listing)
        self.assertNotIn("GSI", listing)
