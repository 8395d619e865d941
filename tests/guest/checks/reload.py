"""The modules unload and load again."""

import unittest

from support import FAR, NEAR, driver_complaints, run, run_json
from verbs import connected


class Reload(unittest.TestCase):
    def test_reload(self):
        run("modprobe -r mlx5_ib mlx5_core")
        left = run_json("cxemu ctl objects --json")
        self.assertEqual({kind: ids for kind, ids in left.items() if ids}, {})

        run("cxemu-setup")
        with connected(FAR, NEAR) as (_, client):
            client.write(10)
        self.assertEqual(FAR.counters()["rx_write_requests"], 10)
        self.assertEqual(driver_complaints(), [])
