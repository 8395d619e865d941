"""DPDK's mlx5 driver forwards on the near card what the far one sends."""

import re
import subprocess
import unittest

from accounting import FCS, device, frame, quieten, send_frames
from support import FAR, NEAR, TIMEOUT, wait_for

TESTPMD = (
    "stdbuf -oL dpdk-testpmd --no-huge -m 128 --no-shconf --no-telemetry -l 0,1 -a 0000:01:00.0"
    " -- --interactive --total-num-mbufs=4096 --forward-mode=macswap --auto-start"
)
FRAMES, LENGTH = 100, 200


class Testpmd(unittest.TestCase):
    def test_forwards_and_counts_as_the_card_does(self):
        quieten()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(TESTPMD.split(), text=True, **pipes) as testpmd:
            self.addCleanup(testpmd.kill)
            self.assertTrue(any("TX RS bit threshold" in line for line in testpmd.stdout))
            before = {card: device(card) for card in (NEAR, FAR)}

            def change(card, name):
                return device(card)[name] - before[card][name]

            send_frames([frame(LENGTH)] * FRAMES)
            wait_for(lambda: change(FAR, "rx_packets_phy") >= FRAMES, "the forwarded frames")
            output, _ = testpmd.communicate("show port xstats 0\nquit\n", timeout=TIMEOUT)
        shown = {name: int(n) for name, n in re.findall(r"^(\w+): (\d+)$", output, re.MULTILINE)}
        for way in "rx", "tx":
            for theirs, ours, expected in [
                ("phy_packets", "packets_phy", FRAMES),
                ("phy_bytes", "bytes_phy", FRAMES * (LENGTH + FCS)),
                ("unicast_packets", "vport_unicast_packets", FRAMES),
                (
                    "unicast_bytes",
                    "vport_unicast_bytes",
                    FRAMES * (LENGTH + (FCS if way == "rx" else 0)),
                ),
            ]:
                with self.subTest(f"{way}_{theirs}"):
                    self.assertEqual(change(NEAR, f"{way}_{ours}"), expected)
                    self.assertEqual(shown[f"{way}_{theirs}"], expected)
            self.assertEqual(shown[f"{way}_good_packets"], FRAMES)
