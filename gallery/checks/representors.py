"""Representors of VFs, on a card that has fewer Q counter sets than vports."""

import collections
import functools
import unittest

import eswitch
import pyverbs.enums as e
from eswitch import PCI, Function, bridged, enter_switchdev, redirected, representor_counters
from support import driver_complaints, run, run_json
from verbs import connected


class Traffic(unittest.TestCase):
    def check_own_representors_count(self, first, second):
        listed = list(PCI.glob("infiniband/*/ports/*/hw_counters/vport_rx_write_requests"))
        self.assertTrue(listed, "the representors' ports have no counters")
        before = collections.Counter(representor_counters())
        with bridged(first, second), connected(second, first) as (server, client):
            missed = first.missed(), second.missed()
            client.write(5)
            server.write(2)
            client.post(e.IBV_WR_RDMA_READ, [(0, 64)])
            client.completion()
            self.assertEqual((first.missed(), second.missed()), missed)
        after = collections.Counter(representor_counters())
        after.subtract(before)
        self.assertEqual(
            {key: change for key, change in after.items() if change},
            {
                (first.representor, "vport_rx_write_requests"): 2,
                (second.representor, "vport_rx_write_requests"): 5,
                (second.representor, "vport_rx_read_requests"): 1,
            },
            "the representors do not count their functions' requests",
        )


@functools.cache
def vfs():
    enter_switchdev()
    netdevs = eswitch.representors("pcivf", "vfnum")
    parents = (PCI.with_suffix(f".{vf + 1}") for vf in (0, 1))
    return [Function(10 + vf, parent, netdevs[vf]).start() for vf, parent in enumerate(parents)]


class Counters(Traffic):
    def test_traffic_through_the_fdb_moves_its_own_representors(self):
        first, second = vfs()
        self.check_own_representors_count(first, second)
        shown = run_json("cxemu ctl --vf 1 counters --json")["rx_write_requests"]
        self.assertEqual(shown, second.counters()["rx_write_requests"])


class SlowPath(unittest.TestCase):
    def test_the_kernel_forwards_what_the_fdb_misses(self):
        first, second = vfs()
        with redirected(first, second):
            before = first.missed()
            run(first.inside(f"ping -c 1 -s 8000 {second.address}"))
            # A timeout of about a second, since a software hop may be slow.
            with connected(second, first, timeout=18) as (_, client):
                client.write(3)
            self.assertGreaterEqual(first.missed(), before + 4)


class Sets(unittest.TestCase):
    def test_two_sets_serve_every_port(self):
        refusal = run(f"devlink dev eswitch set {eswitch.DEVLINK} mode switchdev", check=False)
        ports = eswitch.rdma_ports()
        cause = [refusal, *driver_complaints()]
        self.assertTrue(ports and not refusal, f"switchdev has no RDMA device: {cause}")
        self.assertEqual(len(ports), len(eswitch.representors("pcivf", "vfnum")) + 3)
        self.addCleanup(run, "modprobe mlx5_ib")
        self.assertEqual(eswitch.sets_of_mlx5_ib(), 2)
