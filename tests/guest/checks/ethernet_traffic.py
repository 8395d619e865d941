"""Streams over Ethernet: TCP while the netdev is changed, and raw packet QPs."""

import os
import random
import re
import socket
import unittest
from concurrent.futures import ThreadPoolExecutor

import pyverbs.enums as e
from accounting import EXPERIMENTAL_ETHERTYPE, frame, mac, send_frames
from frames import changed, counting, namespace
from pyverbs.flow import Flow, FlowAttr
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.spec import EthSpec
from support import FAR, NEAR, TIMEOUT, converse, driver_complaints, run, run_json, wait_for
from verbs import Endpoint

ETH = NEAR.netdev
DISCARD_PORT = 9
BLOCK = random.Random(1).randbytes(200_003)
# Together these leave the netdev as it was.
CHANGES = [
    f"ethtool -L {ETH} combined 1",
    f"ethtool -L {ETH} combined 2",
    f"ethtool -X {ETH} weight 0 1",
    f"ethtool -X {ETH} default",
    f"ethtool -G {ETH} rx 128 tx 64",
    f"ethtool -K {ETH} lro on",
    f"ip link set {ETH} mtu 1500",
    f"ethtool -K {ETH} lro off",
    f"ethtool --set-priv-flags {ETH} rx_striding_rq off",
    f"ip link set {ETH} mtu 9000",
    f"ethtool --set-priv-flags {ETH} rx_striding_rq on",
    f"ethtool -G {ETH} rx 1024 tx 1024",
    f"ethtool -K {ETH} rx off tx off rxvlan off rxhash off",
    f"ethtool --set-priv-flags {ETH} rx_cqe_compress on",
    f"ethtool --set-priv-flags {ETH} rx_cqe_compress off",
    f"ethtool -K {ETH} rx on tx on rxvlan on rxhash on",
]


def wake_send_queues():
    """Sends from each CPU, and so through each queue.

    After a change the driver starts its new queues and does not wake them. What TCP has sent
    meanwhile waits in the qdisc for the next packet, and is not sent again while it is there.
    """
    cpus = os.sched_getaffinity(0)
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for cpu in cpus:
            os.sched_setaffinity(0, {cpu})
            sender.sendto(b"", (FAR.address, DISCARD_PORT))
    os.sched_setaffinity(0, cpus)


class Changes(unittest.TestCase):
    def test_tcp_keeps_its_data_both_ways(self):
        with socket.create_server(("", 0)) as server, namespace(FAR):
            far = self.enterContext(socket.socket())
            # Segments must fit the smallest MTU.
            far.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1460)
            far.connect((NEAR.address, server.getsockname()[1]))
            near = self.enterContext(server.accept()[0])
        rounds, stopping = 0, False

        def exchange():
            nonlocal rounds
            while not stopping:
                for sender, receiver in (far, near), (near, far):
                    sending = threads.submit(sender.sendall, BLOCK)
                    received = b""
                    while len(received) < len(BLOCK):
                        received += receiver.recv(len(BLOCK))
                    sending.result()
                    self.assertTrue(received == BLOCK)
                rounds += 1

        near.settimeout(TIMEOUT)
        far.settimeout(TIMEOUT)
        with ThreadPoolExecutor() as threads, counting(NEAR) as moved:
            traffic = threads.submit(exchange)
            try:
                for change in CHANGES:
                    run(change)
                    wake_send_queues()
                    wait_for(lambda goal=rounds + 2: rounds >= goal or traffic.done(), change)
            finally:
                stopping = True
            traffic.result()
            self.assertGreater(moved("rx_lro_packets"), 0)
            self.assertGreater(moved("rx_cqe_compress_pkts"), 0)
            self.assertEqual([moved("rx_wqe_err"), moved("tx_cqe_err")], [0, 0])
        self.assertEqual(driver_complaints(), [])


def raw_tool(tool, card, other, options):
    macs = f"-B {mac(card).hex(':')} -E {mac(other).hex(':')}"
    return card.inside(f"raw_ethernet_{tool} -F -d {card.device} {macs} {options}")


def has_ready_raw_qp(card):
    qps = run_json(f"rdma -j resource show qp link {card.link}")
    return any(qp["type"] == "RAW_PACKET" and qp["state"] in ("RTR", "RTS") for qp in qps)


class RawPackets(unittest.TestCase):
    def measure(self, tool, options):
        """Returns the outputs of the server and the client."""
        server = raw_tool(tool, NEAR, FAR, f"--server {options}")
        client = raw_tool(tool, FAR, NEAR, f"--client {options}")
        # A client that hung would keep the far card's frames from all later checks.
        return converse(server, f"timeout 30 {client}", lambda _: has_ready_raw_qp(NEAR))

    def assert_result(self, output, iterations):
        self.assertRegex(output, re.compile(rf"^ \d+ +{iterations} ", re.MULTILINE))

    def test_a_flow_feeds_a_qp_whose_counter_set_has_the_drops(self):
        end = Endpoint(NEAR)
        self.addCleanup(end.context.close)
        automatic = f"rdma statistic qp set link {NEAR.link} auto"
        self.enterContext(changed(f"{automatic} type on", f"{automatic} off"))
        init = QPInitAttr(e.IBV_QPT_RAW_PACKET, scq=end.cq, rcq=end.cq, cap=QPCap())
        end.qp = self.enterContext(QP(end.pd, init, QPAttr(port_num=1)))
        rule = FlowAttr(num_of_specs=1)
        rule.specs.append(EthSpec(ether_type=EXPERIMENTAL_ETHERTYPE, ether_type_mask=0xFFFF))
        self.enterContext(Flow(end.qp, rule))
        before = NEAR.counters()["out_of_buffer"]
        end.post_receive([(0, 200)])
        send_frames([frame(100)] * 4)
        self.assertEqual(end.mr.read(end.completion().byte_len, 0), frame(100))
        wait_for(lambda: NEAR.counters()["out_of_buffer"] == before + 3, "the drops", seconds=20)
        [bound] = run_json(f"rdma -j statistic qp show link {NEAR.link}")
        self.assertEqual(bound["out_of_buffer"], 3)

    def test_bandwidth(self):
        for output in self.measure("bw", "-n 200 -s 1000"):
            self.assert_result(output, 200)

    def test_latency(self):
        self.assert_result(self.measure("lat", "-n 20")[1], 20)

    def test_burst_latency(self):
        # Without a rate, this version of perftest refuses to start. Without -Q 1 it
        # waits for completions that it never asked for.
        options = "-n 100 -Q 1 --reply_every 10 --rate_limit 100"
        self.assert_result(self.measure("burst_lat", options)[1], 100)

    def test_flow_rules(self):
        options = f"--server -n 50 -K 5000 -k 5000 -J {NEAR.address} -j {FAR.address}"
        self.assertRegex(run(raw_tool("fs_rate", NEAR, FAR, options)), r"\n50 +\d")
