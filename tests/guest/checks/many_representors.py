"""An e-switch with 300 VFs."""

import unittest

import eswitch


class ManyRepresentors(unittest.TestCase):
    def test_every_vport_is_a_port_and_two_sets_serve_them(self):
        eswitch.enter_switchdev()
        netdevs = eswitch.representors("pcivf", "vfnum")
        self.assertEqual(sorted(netdevs), list(range(300)))
        # The host's PF, the VFs, the embedded CPU and the uplink.
        ports = eswitch.rdma_ports()
        self.assertEqual((len(ports), ports[301], ports[303]), (303, netdevs[299], "eth0"))
        self.assertEqual(eswitch.sets_of_mlx5_ib(), 2)
