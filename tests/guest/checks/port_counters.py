"""The vport's and the port's counters, moved by predicted amounts."""

import re
import subprocess

import pyverbs.enums as e
from accounting import (
    ACK,
    EXPERIMENTAL_ETHERTYPE,
    FCS,
    ROCE_HEADERS,
    SIZE_BINS,
    WRITE,
    CounterTest,
    ethtool,
    everything,
    frame,
    moved,
    quieten,
    send_frames,
)
from pyverbs.addr import AH, GID, AHAttr, GlobalRoute
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SendWR
from support import FAR, NEAR, converse, faults, run, started, wait_for
from verbs import Endpoint, connected

RDMA_CM_Q_KEY = 0x01234567
ALL_HOSTS = bytes.fromhex("01005e000001")
UNJOINED_GROUP = bytes.fromhex("01005e010203")


def setUpModule():
    quieten()


def open_qp(endpoint, kind, sends):
    init = QPInitAttr(kind, scq=endpoint.cq, rcq=endpoint.cq, cap=QPCap(sends), sq_sig_all=0)
    return QP(endpoint.pd, init, QPAttr(port_num=1))


def rdma_only(card):
    """Leaves out what the IGMP reports of a group's member move."""
    counted = everything(card).items()
    return {name: value for name, value in counted if re.search("rdma|xmit|rcv", name)}


def wait_for_port(state):
    wait_for(lambda: state in (NEAR.port / "state").read_text(), f"the port to be {state}")


class Ethernet(CounterTest):
    def test_each_size_bin_at_both_its_ends(self):
        lengths = [top - FCS + more for top in SIZE_BINS[:-1] for more in (0, 1)] + [9014]
        with self.predicting() as change:
            send_frames(frame(length) for length in lengths)
            for length in lengths:
                change.crossed(FAR, length)

    def test_each_priority(self):
        # With this, the netdev takes frames whose tag has a priority and no VLAN.
        run("modprobe 8021q")
        with self.predicting() as change:
            for priority in range(8):
                send_frames([frame(100 + priority, priority=priority)] * (priority + 1))
                for _ in range(priority + 1):
                    change.crossed(FAR, 100 + priority, priority=priority)

    def test_multicast_and_broadcast(self):
        with self.predicting() as change:
            send_frames(
                [frame(100, b"\xff" * 6), frame(200, ALL_HOSTS), frame(300, UNJOINED_GROUP)]
            )
            change.crossed(FAR, 100, "broadcast")
            change.crossed(FAR, 200, "multicast")
            change.crossed(FAR, 300, "multicast")
            change.add(NEAR, rx_steer_missed_packets=1)

    def test_damaged_frames(self):
        with faults("packet card=0 do=damage"), self.predicting() as change:
            send_frames([frame(100)] * 3)
            for _ in range(3):
                change.sent(FAR, 100)
            change.add(NEAR, rx_crc_errors_phy=3, rx_symbol_err_phy=3, rx_pcs_symbol_err_phy=3)
            change.add(NEAR, symbol_error=3, port_rcv_errors=3)

    def test_frames_longer_than_the_mtu(self):
        run(f"ip link set {NEAR.netdev} mtu 1500")
        self.addCleanup(run, f"ip link set {NEAR.netdev} mtu 9000")
        _, client = self.enterContext(connected(FAR, NEAR, timeout=0))
        with self.predicting() as change:
            send_frames([frame(2000)])
            change.sent(FAR, 2000)
            change.add(NEAR, rx_oversize_pkts_phy=1, port_rcv_errors=1)
            client.post(e.IBV_WR_RDMA_WRITE, [(0, 4096)])
            change.vport(NEAR, "tx", ROCE_HEADERS + 16 + 4096, rdma=True)
            change.add(NEAR, tx_errors_phy=1)

    def test_sending_with_the_cable_pulled(self):
        _, client = self.enterContext(connected(FAR, NEAR, timeout=0))
        self.addCleanup(quieten)
        self.addCleanup(wait_for_port, "ACTIVE")
        self.addCleanup(run, "cxemu ctl link up")
        with self.predicting() as change:
            run("cxemu ctl link down")
            client.post(e.IBV_WR_RDMA_WRITE, [(0, 64)])
            change.vport(NEAR, "tx", WRITE, rdma=True)
            change.add(NEAR, tx_discards_phy=1, port_xmit_discards=1)
            change.add(NEAR, link_down_events_phy=1, link_downed=1)

    def test_an_interface_that_is_down_while_its_link_stays_up(self):
        with faults("cmd reg=PAOS op_mod=0 do=fail"):
            run(f"ip link set {NEAR.netdev} down")
        self.addCleanup(run, "cxemu-setup")
        self.addCleanup(quieten)
        with self.predicting() as change:
            send_frames([frame(100, b"\xff" * 6)] * 2)
            for _ in range(2):
                change.crossed(FAR, 100, "broadcast")
            change.add(NEAR, rx_if_down_packets=2)

    def test_frames_that_come_faster_than_the_ring_is_refilled(self):
        count = 500
        # The smallest ring of strides would hold all these frames.
        run(f"ethtool --set-priv-flags {NEAR.netdev} rx_striding_rq off")
        self.addCleanup(run, f"ethtool --set-priv-flags {NEAR.netdev} rx_striding_rq on")
        run(f"ethtool -G {NEAR.netdev} rx 64")
        self.addCleanup(run, f"ethtool -G {NEAR.netdev} rx 1024")
        sender = Endpoint(FAR)
        self.addCleanup(sender.context.close)
        sender.mr.write(frame(100), 100)
        qp = open_qp(sender, e.IBV_QPT_RAW_PACKET, count)
        # One doorbell rings for them all.
        chain = [None]
        for _ in range(count):
            sges = sender.sges([(0, 100)])
            chain.append(SendWR(num_sge=1, sg=sges, send_flags=0, next_wr=chain[-1]))
        before = ethtool(NEAR)
        qp.post_send(chain[-1])

        def changes():
            after = ethtool(NEAR)
            return [after[name] - before[name] for name in ("rx_packets", "rx_out_of_buffer")]

        # Each frame either reaches the driver or is counted here.
        wait_for(lambda: sum(changes()) >= count, "the frames")
        taken, dropped = changes()
        self.assertEqual(dropped, count - taken)
        self.assertGreater(dropped, 0)
        moved.add("rx_out_of_buffer")

    def test_ibv_read_counters_on_a_flow(self):
        run("tcc -o /run/count_flow count_flow.c -libverbs")
        command = ["/run/count_flow", NEAR.device, str(EXPERIMENTAL_ETHERTYPE)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, **pipes) as program:
            self.assertEqual(program.stdout.readline(), "ready\n")
            with self.predicting() as change:
                other_ethertype = frame(150)[:13] + b"\xb6" + frame(150)[14:]
                send_frames([frame(100), other_ethertype, frame(200), frame(1000)])
                for length in 100, 150, 200, 1000:
                    change.crossed(FAR, length)
                change.add(NEAR, rx_oversize_pkts_buffer=1)
            output, _ = program.communicate("\n")
        self.assertEqual(output, f"3 packets, {1300 + 3 * FCS} bytes; received 100 200\n")


class Rdma(CounterTest):
    def test_5000_writes_of_64_kib(self):
        tool = "ib_write_bw -F -n 5000 -s 65536 -m 4096"
        before = everything(NEAR), everything(FAR)
        converse(FAR.inside(f"{tool} -d {FAR.device}"), f"{tool} -d {NEAR.device} {FAR.address}")
        for card, old, verb in zip((NEAR, FAR), before, ("xmit", "rcv")):
            new = everything(card)
            names = f"port_{verb}_packets", f"port_{verb}_data"
            self.assertEqual([new[name] - old[name] for name in names], [80_000, 83_100_000])

    def test_loopback_moves_the_vport_and_not_the_port(self):
        with connected(NEAR, NEAR) as (_, client), self.predicting() as change:
            client.write(1)
            for length in WRITE, ACK:
                change.vport(NEAR, "tx", length, rdma=True)
                change.vport(NEAR, "rx", length, rdma=True)
                change.add(NEAR, vport_loopback_packets=1, vport_loopback_bytes=length)
            change.add(NEAR, rx_write_requests=1)

    def test_multicast(self):
        # The member's reports would go on into other tests.
        run(
            "sysctl -qw net.ipv4.igmp_qrv=1 net.ipv4.conf.eth0.igmpv3_unsolicited_report_interval=1"
        )
        self.enterContext(started(f"mckey -m 239.9.9.9 -b {NEAR.address}"))
        wait_for(lambda: "239.9.9.9" in run("cxemu ctl objects"), "the group")
        sender = Endpoint(FAR)
        self.addCleanup(sender.context.close)
        group = GID("0000:0000:0000:0000:0000:ffff:ef09:0909")
        route = GlobalRoute(dgid=group, sgid_index=sender.gid_index)
        address = AH(sender.pd, attr=AHAttr(port_num=1, is_global=1, gr=route))
        request = SendWR(num_sge=1, sg=sender.sges([(0, 100)]))
        request.set_wr_ud(address, 0xFFFFFF, RDMA_CM_Q_KEY)
        qp = open_qp(sender, e.IBV_QPT_UD, 1)
        with self.predicting(rdma_only) as change:
            qp.post_send(request)
            change.vport(FAR, "tx", ROCE_HEADERS + 8 + 100, "multicast", rdma=True)
            change.vport(NEAR, "rx", ROCE_HEADERS + 8 + 100, "multicast", rdma=True)
