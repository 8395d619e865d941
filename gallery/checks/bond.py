"""A bond over both ports of card 0, and traffic that must survive a pulled cable."""

import random
import unittest
from pathlib import Path

import pyverbs.enums as e
from support import Card, run, run_json, wait_for
from verbs import connected

SIZE = 1 << 16
PACKETS = SIZE // 4096
SLAVES = {1: "eth0", 2: "eth0p2"}


class Bond(Card):
    device = "mlx5_bond_0"


class Peer(Card):
    device = "mlx5_2"


BOND, PEER = Bond(0), Peer(1)


def sent(port):
    return run_json(f"cxemu ctl counters --json --port {port}")["tx_packets_phy"]


def devices():
    return {path.name for path in Path("/sys/class/infiniband").iterdir()}


def is_up(port):
    return Path(f"/sys/class/net/{SLAVES[port]}/bonding_slave/mii_status").read_text() == "up\n"


def make_bond(mode):
    run(f"ip link add bond0 mtu 9000 type bond mode {mode} miimon 20")
    for netdev in SLAVES.values():
        run(f"ip address flush {netdev} && ip link set {netdev} down master bond0")
    run("ip link set bond0 up")
    wait_for(lambda: BOND.device in devices() and all(map(is_up, SLAVES)), "the LAG")


class FailoverTest(unittest.TestCase):
    def transfer(self, pairs):
        """A WRITE each way on every connection, all at once."""
        ends = [end for pair in pairs for end in pair]
        patterns = [random.randbytes(SIZE) for _ in ends]
        for end, pattern in zip(ends, patterns):
            end.mr.write(pattern, SIZE)
            end.post(e.IBV_WR_RDMA_WRITE, [(0, SIZE)], SIZE)
        for end, pattern in zip(ends, patterns):
            end.completion()
            self.assertTrue(end.peer.mr.read(SIZE, SIZE) == pattern)

    def survive_either_cable(self, near):
        # The driver gives QPs the two ports in turn. They must wait for the bond to notice.
        options = {"size": 2 * SIZE, "timeout": 18}
        with connected(PEER, near, **options) as one, connected(PEER, near, **options) as two:
            self.transfer([one, two])
            for pulled, other in (1, 2), (2, 1):
                before = sent(other)
                run(f"cxemu ctl link down --port {pulled}")
                self.transfer([one, two])
                self.assertGreaterEqual(sent(other) - before, 2 * PACKETS)
                run(f"cxemu ctl link up --port {pulled}")
                wait_for(lambda port=pulled: is_up(port), "the link")
