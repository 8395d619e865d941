"""A bond over the uplinks of two e-switches, which then share an FDB and an RDMA device."""

import functools

from accounting import mac
from bond import BOND, PACKETS, PEER, FailoverTest, make_bond
from eswitch import PCI, Function, add_bridge, rdma_ports
from support import run, run_json, tracing, wait_for
from verbs import connected


@functools.cache
def vfs():
    """The VF of each port, in a bridge with the bond."""
    managers = [f"pci/{PCI.with_suffix(f'.{function}').name}" for function in (0, 1)]
    for manager in managers:
        run(f"devlink dev eswitch set {manager} mode switchdev")
    make_bond("active-backup")
    ports = sorted(run_json("devlink -j port show")["port"].items())
    netdevs = [port["netdev"] for _, port in ports if port["flavour"] == "pcivf"]
    wait_for(lambda: set(netdevs) <= set(rdma_ports().values()), "the representors' ports")
    parents = [PCI.with_suffix(f".{function}") for function in (2, 3)]
    functions = [Function(10 + port, parents[port], netdevs[port]).start() for port in (0, 1)]
    bridge({vf.representor: vf.mac for vf in functions} | {"bond0": mac(PEER).hex(":")})
    return functions


def bridge(addresses):
    """Joins the netdevs, and waits until the FDB knows the address behind each."""
    add_bridge()
    for netdev, address in addresses.items():
        run(f"ip link set {netdev} master br0")
        run(f"bridge fdb replace {address} dev {netdev} master static")
        wait_for(lambda port=netdev: "offload" in run(f"bridge fdb show brport {port}"), "a rule")


def writes(vf):
    port = next(port for port, netdev in rdma_ports().items() if netdev == vf.representor)
    shown = run_json(f"rdma -j statistic show link {BOND.device}/{port}")
    return shown[0]["vport_rx_write_requests"]


class SharedFdb(FailoverTest):
    def test_a_representor_asks_its_own_physical_function(self):
        first, second = vfs()
        before = [writes(vf) for vf in vfs()]
        with connected(second, first) as ends:
            for end, count in zip(ends, (2, 5)):
                end.write(count)
        with tracing() as commands:
            changes = [writes(vf) - old for vf, old in zip(vfs(), before)]
            self.assertNotEqual(changes, [2, 2], "port 2's VF shows the values of port 1's")
            self.assertEqual(changes, [2, 5])

            def asked():
                queries = commands("QUERY_Q_COUNTER")
                return {query["function"] for query in queries if query["in"]["other_vport"]}

            wait_for(lambda: asked() == {0, 1}, "a query of each function", seconds=10)

    def test_traffic_of_a_vf_survives_either_cable(self):
        _, vf = vfs()
        before = vf.missed()
        self.survive_either_cable(vf)
        self.assertLess(vf.missed() - before, PACKETS, "the traffic did not take the FDB")
