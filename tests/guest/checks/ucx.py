"""UCX's own mlx5 transports between two cards, alone and under Open MPI."""

import shlex
import unittest

from accounting import hw_counters
from support import FAR, NEAR, run

MPIRUN = "mpirun --allow-run-as-root --oversubscribe"
# Debian's ucx_perftest finds its peer through MPI, which must then stay off the cards.
APART = "--mca pml ob1 --mca osc ^ucx --mca btl self,sm"
JOB = """
from array import array
from mpi4py import MPI
world = MPI.COMM_WORLD
for count in 1, 1000, 300_000:
    mine, total = (array("q", range(world.rank, count + world.rank)) for _ in range(2))
    world.Allreduce(mine, total)
    assert total == array("q", range(1, 2 * count, 2))
print("rank", world.rank, "agrees")
"""


def on_both_cards(options, transport, program):
    card = "UCX_NET_DEVICES=mlx5_$OMPI_COMM_WORLD_RANK:1"
    rank = shlex.quote(f"UCX_TLS={transport} {card} exec {program}")
    return run(f"{MPIRUN} {options} -n 2 sh -c {rank}")


def received():
    return [int((card.port / "counters/port_rcv_data").read_text()) * 4 for card in (NEAR, FAR)]


class Ucx(unittest.TestCase):
    def test_perftest(self):
        size, count = 40_000, 100
        # These mean rc_mlx5, dc_mlx5 and ud_mlx5, with what each needs to set up a connection.
        for transport in "rc_x", "dc_x", "ud_x":
            with self.subTest(transport):
                before, connections = sum(received()), hw_counters(NEAR)["rx_dct_connect"]
                output = on_both_cards(
                    APART, transport, f"ucx_perftest -t tag_bw -s {size} -n {count} -w 1"
                )
                self.assertRegex(output, rf"Final: +{count} ")
                self.assertNotIn("ERROR", output)
                self.assertGreater(sum(received()) - before, size * count)
                connected = hw_counters(NEAR)["rx_dct_connect"] > connections
                self.assertEqual(connected, transport == "dc_x")

    def test_perftest_of_each_transport_alone(self):
        for transport in "rc_mlx5", "dc_mlx5", "ud_mlx5":
            with self.subTest(transport):
                device = f"-x {transport} -d mlx5_$OMPI_COMM_WORLD_RANK:1"
                output = on_both_cards(APART, "all", f"ucx_perftest -t am_bw {device} -n 500 -w 1")
                self.assertRegex(output, "Final: +500 ")

    def test_open_mpi(self):
        before = received()
        output = on_both_cards("--mca pml ucx", "self,rc_x", f"python3 -c {shlex.quote(JOB)}")
        self.assertEqual(output.count("agrees"), 2, output)
        for earlier, now in zip(before, received()):
            self.assertGreater(now - earlier, 8 * 300_000)
