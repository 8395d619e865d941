"""The drivers bind without complaint, to what looks like a real ConnectX-6 Dx."""

import re
import unittest

from pyverbs.device import Context
from support import FAR, NEAR, driver_complaints, run


class Probe(unittest.TestCase):
    def test_log_has_no_error_or_warning(self):
        self.assertIn("firmware version: 22.36.1010", run("dmesg"))
        self.assertEqual(driver_complaints(), [])

    def test_the_kernel_takes_its_clock_rate_from_the_host(self):
        """Its own measurement can be far out on a busy host. The PTP check shows the rate right."""
        khz = int(re.search(r"tsc_early_khz=(\d+)", run("cat /proc/cmdline"))[1])
        detected = re.findall(r"tsc: Detected ([\d.]+) MHz", run("dmesg"))
        self.assertEqual(detected[-1], f"{khz / 1000:.3f}")

    def test_ports_are_active(self):
        for card in NEAR, FAR:
            self.assertEqual((card.port / "state").read_text(), "4: ACTIVE\n")

    def test_pci_identity(self):
        listing = run("lspci -vv -d 15b3:101d")
        for part in "ConnectX-6 Dx", "size=32M", "Count=64", "FLReset+", "in use: mlx5_core":
            self.assertIn(part, listing)

    def test_limits_are_those_that_a_real_card_shows(self):
        published = {
            "vendor_id": 0x02C9,
            "vendor_part_id": 4125,
            "max_mr_size": 0xFFFFFFFFFFFFFFFF,
            "page_size_cap": 0xFFFFFFFFFFFFF000,
            "max_qp": 131072,
            "max_sge": 30,
            "max_sge_rd": 30,
            "max_cq": 16777216,
            "max_cqe": 4194303,
            "max_mr": 16777216,
            "max_mw": 16777216,
            "max_pd": 8388608,
            "max_qp_rd_atom": 16,
            "max_qp_init_rd_atom": 16,
            "max_res_rd_atom": 2097152,
            "atomic_caps": 1,
            "max_mcast_grp": 2097152,
            "max_mcast_qp_attach": 240,
            "max_srq": 8388608,
            "max_srq_wr": 32767,
            "max_srq_sge": 31,
            "max_pkeys": 128,
            "local_ca_ack_delay": 16,
        }
        with Context(name=NEAR.device) as context:
            device, port = context.query_device(), context.query_port(1)
        self.assertEqual({name: getattr(device, name) for name in published}, published)
        # Later kernels divide the 32768 blocks of a send queue among WQEs of four blocks.
        self.assertIn(device.max_qp_wr, (32768, 8192))
        self.assertEqual((port.max_msg_sz, port.gid_tbl_len), (1 << 30, 255))
