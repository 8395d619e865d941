"""An RDMA device and its netdev move to another network namespace."""

import unittest

from support import converse, listens_on_rdma_cm, run, wait_for

INSIDE = "ip netns exec moved"


class Namespaces(unittest.TestCase):
    def test_traffic_runs_after_the_move(self):
        # The kernel changes its mode only while there is no other namespace.
        run("ip -all netns delete")
        wait_for(lambda: not run("rdma system set netns exclusive", check=False), "the mode")
        [device] = run("ls /sys/bus/pci/devices/0000:01:00.0/infiniband").split()
        run(f"ip netns add moved && rdma dev set {device} netns moved")
        run("ip link set eth0 netns moved")
        run(f"{INSIDE} ip link set lo up && {INSIDE} ip link set eth0 up")
        run(f"{INSIDE} ip address add 192.0.2.1/24 dev eth0")
        self.assertNotIn(device, run("ibv_devices"))
        wait_for(lambda: "::ffff:192.0.2.1" in run(f"{INSIDE} ibv_devinfo -v"), "the GID")

        [netdev] = run("ls /sys/bus/pci/devices/0000:02:00.0/net").split()
        run(f"ip link set {netdev} up && ip address add 192.0.2.2/24 dev {netdev}")
        wait_for(lambda: "::ffff:192.0.2.2" in run("ibv_devinfo -v"), "the peer's GID")
        run(f"{INSIDE} ping -c 1 -w 20 192.0.2.2")
        rping = "rping -a 192.0.2.2 -C 3 -V"
        _, output = converse(f"{rping} -s", f"{INSIDE} {rping} -c -v", listens_on_rdma_cm)
        self.assertEqual(output.count("ping data: rdma-ping-"), 3)
