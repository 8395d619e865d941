"""An RDMA device whose ports have no statistics."""

import unittest

from support import NEAR, run


class Unloading(unittest.TestCase):
    def test_the_device_goes_cleanly(self):
        self.assertTrue(NEAR.port.exists())
        self.assertFalse((NEAR.port / "hw_counters").exists())
        self.addCleanup(run, "cxemu-setup")
        run("rmmod mlx5_ib")
        self.assertFalse(NEAR.port.exists())
