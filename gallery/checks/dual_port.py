"""The counters of a device with two ports, the second of which is another function's."""

import unittest

from eswitch import PCI, enter_switchdev, rdma_device
from support import FAR, NEAR, Card, faults, rping, run, run_json, tracing, wait_for
from verbs import connected


class SecondPort(Card):
    number = 2

    @property
    def address(self):
        return f"198.51.100.{self.index + 1}"


NEAR_2, FAR_2 = SecondPort(0), SecondPort(1)


def device_value(port, name):
    """The card's own value, read without the driver."""
    return run_json(f"cxemu ctl counters --json --card {port.index} --port {port.number}")[name]


def congest(near, far, cnps):
    """Has `near` get so many CNPs: one for each new QP, whose first packet is marked."""
    expected = device_value(near, "rp_cnp_handled") + cnps
    with faults(f"packet card={near.index} opcode=RDMA_WRITE_ONLY do=ecn"):
        for _ in range(cnps):
            with connected(far, near) as (_, client):
                client.write(1)
    assert device_value(near, "rp_cnp_handled") == expected


class Traffic(unittest.TestCase):
    def test_each_port_counts_its_own(self):
        def read():
            sent = (
                int((p.port / "counters/port_xmit_packets").read_text()) for p in (NEAR, NEAR_2)
            )
            return [*sent, *(port.counters()["rx_write_requests"] for port in (FAR, FAR_2))]

        before = read()
        for near, far, count in (NEAR, FAR, 3), (NEAR_2, FAR_2, 5):
            with connected(far, near) as (server, client):
                client.mr.write(near.address, len(near.address))
                client.write(count)
                self.assertEqual(server.mr.read(len(near.address), 0).decode(), near.address)
        self.assertEqual([new - old for old, new in zip(before, read())], [3, 5, 3, 5])

    def test_rdma_cm_connects_on_the_second_port(self):
        rping(FAR_2, NEAR_2)


class Congestion(unittest.TestCase):
    def test_the_second_port_shows_its_own_cnps(self):
        for port in NEAR, NEAR_2:
            run(f"rdma statistic set link {port.link} optional-counters cc_rx_cnp_pkts")
            self.addCleanup(run, f"rdma statistic unset link {port.link} optional-counters")
        before = [port.counters() for port in (NEAR, NEAR_2)]
        congest(NEAR, FAR, 1)
        congest(NEAR_2, FAR_2, 2)
        with tracing() as commands:
            after = [port.counters() for port in (NEAR, NEAR_2)]
            for name in "rp_cnp_handled", "cc_rx_cnp_pkts":
                changes = [new[name] - old[name] for old, new in zip(before, after)]
                self.assertNotEqual(changes, [1, 1], f"port 2 shows port 1's {name}")
                self.assertEqual(changes, [1, 2], name)

            def functions():
                return {command["function"] for command in commands("QUERY_CONG_STATISTICS")}

            wait_for(lambda: functions() == {0, 1}, "a query of each function", seconds=10)


class Switchdev(unittest.TestCase):
    """The RDMA device of two ports stays as it is in switchdev mode, and represents no vport."""

    def setUp(self):
        enter_switchdev()
        run(f"ip link set {NEAR.netdev} up")

    def test_a_port_goes_on_counting(self):
        names = "rp_cnp_handled", "rx_icrc_encapsulated"
        before = NEAR.counters()
        # The driver now steers RoCE from the wire to the uplink's netdev, so this is loopback.
        congest(NEAR, NEAR, 2)
        with faults("packet nth=1 do=corrupt"), connected(NEAR, NEAR) as (_, client):
            client.write(1)
        after = NEAR.counters()
        changes = [after[name] - before[name] for name in names]
        self.assertNotEqual(changes, [0, 0], "the congestion and ICRC counters are frozen")
        self.assertEqual(changes[1], 1)
        self.assertEqual([after[n] for n in names], [device_value(NEAR, n) for n in names])

    def test_the_device_shows_the_counters_of_port_1(self):
        for port, value in (1, 7), (2, 9):
            run(f"cxemu ctl --port {port} counters set rp_cnp_handled {value}")
        # Only a device that is made in switchdev mode has counters of its own.
        run("rmmod mlx5_ib && modprobe mlx5_ib")
        counter = PCI / "infiniband" / rdma_device() / "hw_counters/rp_cnp_handled"
        self.assertEqual(int(counter.read_text()), 7)
