"""The netdev's filters and offloads, shown frame by frame."""

import ctypes
import fcntl
import os
import random
import re
import select
import socket
import struct
import time
import unittest

import frames
import xdp
from accounting import frame, mac, quieten
from faulting import LATEST
from frames import Flow, accept_only, changed, counting, feature, namespace, packet_socket, tagged
from support import FAR, NEAR, driver_complaints, run, wait_for

ETH = NEAR.netdev
# No host has these addresses, so nothing answers.
STRANGERS = [Flow("198.51.100.1", "198.51.100.2"), Flow("2001:db8::1", "2001:db8::2")]

# From Microsoft's "Verifying the RSS Hash Calculation": the hashes without and with the ports.
KEY = bytes.fromhex(
    "6d5a56da255b0ec24167253d43a38fb0d0ca2bcbae7b30b477cb2da38030f20c6a42b73bbeac01fa"
)
VECTORS = [
    (Flow("66.9.149.187", "161.142.100.80", 2794, 1766), 0x323E8FC2, 0x51CCC178),
    (Flow("199.92.111.2", "65.69.140.83", 14230, 4739), 0xD718262A, 0xC626B0EA),
    (Flow("24.19.198.95", "12.22.207.184", 12898, 38024), 0xD2D0A5DE, 0x5C2B394A),
    (Flow("38.27.205.30", "209.142.163.6", 48228, 2217), 0x82989176, 0xAFC7327F),
    (Flow("153.39.163.191", "202.188.127.2", 44251, 1303), 0x5D1809C5, 0x10E828A2),
    (Flow("3ffe:2501:200:1fff::7", "3ffe:2501:200:3::1", 2794, 1766), 0x2CC18CD5, 0x40207D3D),
    (Flow("3ffe:501:8::260:97ff:fe40:efab", "ff02::1", 14230, 4739), 0x0F0C461C, 0xDDE51BBF),
    (
        Flow("3ffe:1900:4545:3:200:f8ff:fe21:67cf", "fe80::200:f8ff:fe21:67cf", 44251, 38024),
        0x4B61E985,
        0x02D1FEEF,
    ),
]


def setUpModule():
    quieten()


def tearDownModule():
    for card in NEAR, FAR:
        run(card.inside(f"sysctl -qw net.ipv6.conf.{card.netdev}.disable_ipv6=0"))
        run(card.inside(f"ip neighbour flush dev {card.netdev} nud permanent"))


def toeplitz(data):
    key, bits = int.from_bytes(KEY), f"{int.from_bytes(data):0{8 * len(data)}b}"
    value = 0
    for place, bit in enumerate(bits):
        value ^= int(bit) * (key >> (8 * len(KEY) - 32 - place) & 0xFFFFFFFF)
    return value


def or_then_xor(ends):
    first, second = map(int.from_bytes, ends)
    return b"".join(value.to_bytes(len(ends[0])) for value in (first | second, first ^ second))


class FrameTest(unittest.TestCase):
    def setUp(self):
        self.near = self.enterContext(packet_socket(NEAR))
        self.far = self.enterContext(packet_socket(FAR))

    def tearDown(self):
        self.assertEqual(driver_complaints(), [])

    def assert_arrives(self, sent):
        self.far.send(sent)
        self.assertEqual(self.near.recv(65536), sent)

    def passes(self, sent):
        """Whether a frame arrives. One that always does follows it to the same queue."""
        last = frame(61)
        self.far.send(sent)
        self.far.send(last)
        return len(list(iter(lambda: self.near.recv(65536), last))) == 1

    def wait_until(self, passing, sent):
        """The driver changes its filters in the background."""
        wait_for(lambda: self.passes(sent) == passing, "the filter", seconds=20)


class Filters(FrameTest):
    def test_unicast_multicast_and_promiscuous(self):
        # Otherwise the driver warns of what promiscuous mode does to service tags.
        self.enterContext(feature("rxvlan", on=False))
        other, group = "02:00:00:00:00:77", "01:00:5e:01:02:03"
        for address, command, undo in (
            (other, f"bridge fdb add {other} dev {ETH}", f"bridge fdb del {other} dev {ETH}"),
            (other, f"ip link set {ETH} promisc on", f"ip link set {ETH} promisc off"),
            (group, f"ip maddress add {group} dev {ETH}", f"ip maddress del {group} dev {ETH}"),
            (group, f"ip link set {ETH} allmulticast on", f"ip link set {ETH} allmulticast off"),
        ):
            with self.subTest(command):
                sent = frame(100, bytes.fromhex(address.replace(":", "")))
                self.assertFalse(self.passes(sent))
                with changed(command, undo):
                    self.wait_until(True, sent)
                self.wait_until(False, sent)

    def test_vlans_are_inserted_filtered_and_stripped(self):
        def vlan(card):
            add = f"ip link add link {card.netdev} name seven up type vlan id 7"
            return changed(card.inside(add), card.inside("ip link del seven"))

        self.assertFalse(self.passes(tagged(frame(100), 7)))
        with feature("rx-vlan-filter", on=False):
            self.assertTrue(self.passes(tagged(frame(100), 7)))
        for card in NEAR, FAR:
            run(card.inside("sysctl -qw net.ipv6.conf.default.disable_ipv6=1"))
            self.addCleanup(run, card.inside("sysctl -qw net.ipv6.conf.default.disable_ipv6=0"))
        with vlan(NEAR), vlan(FAR), counting(NEAR) as near, counting(FAR) as far:
            self.assertFalse(self.passes(tagged(frame(100), 8)))
            with namespace(FAR):
                self.far.sendto(frame(100), ("seven", 0))
            data, [(_, _, details)], _, _ = self.near.recvmsg(200, 100)
            self.assertEqual((data, struct.unpack("16xHH", details)), (frame(100), (7, 0x8100)))
            self.assertEqual(
                [far("tx_added_vlan_packets"), near("rx_removed_vlan_packets")], [1, 1]
            )

    def test_ntuple_rules_drop_and_choose_a_queue(self):
        flow = STRANGERS[0]
        rule = f"ethtool -N {ETH} flow-type udp4 dst-port {flow.destination_port} loc 1 action"
        self.enterContext(feature("ntuple", on=True))
        with changed(f"{rule} -1", f"ethtool -N {ETH} delete 1"), counting(NEAR) as moved:
            self.assertFalse(self.passes(flow.udp(b"dropped")))
            self.assertEqual(moved("rx_packets"), 1)
        for queue in 0, 1:
            with changed(f"{rule} {queue}", f"ethtool -N {ETH} delete 1"):
                accept_only(self.near, {frames.QUEUE_PLUS_ONE: queue + 1})
                self.assert_arrives(flow.udp(b"steered"))


class Rss(FrameTest):
    def setUp(self):
        super().setUp()
        run(f"ethtool -X {ETH} hfunc toeplitz hkey {KEY.hex(':')} equal 2")
        self.addCleanup(run, f"ethtool -X {ETH} default")

    def assert_hash(self, flow, value):
        accept_only(self.near, {frames.HASH: value, frames.QUEUE_PLUS_ONE: value % 2 + 1})
        self.assert_arrives(flow.tcp())

    def test_published_vectors(self):
        for flow, _, value in VECTORS:
            self.assertEqual(toeplitz(b"".join(flow.addresses + flow.ports)), value)
            self.assert_hash(flow, toeplitz(or_then_xor(flow.addresses) + or_then_xor(flow.ports)))
        # Linux 6.12 always asks for the symmetric hash, which has no published vectors.
        if not LATEST:
            return
        # Debian's ethtool cannot undo this, but no other check minds.
        run(f"ethtool -X {ETH} xfrm none")
        for flow, _, value in VECTORS:
            self.assert_hash(flow, value)
        for kind in "tcp4", "tcp6":
            fields = f"ethtool -N {ETH} rx-flow-hash {kind}"
            self.enterContext(changed(f"{fields} sd", f"{fields} sdfn"))
        for flow, value, _ in VECTORS:
            self.assert_hash(flow, value)


class Offloads(FrameTest):
    def test_self_test(self):
        self.assertRegex(run(f"ethtool -t {ETH}"), r"(?s)result is PASS.*Loopback Test\s+0")

    def test_received_checksums(self):
        def errors():
            return frames.checksum_errors(NEAR, "Udp")

        receiver = self.enterContext(socket.socket(type=socket.SOCK_DGRAM))
        receiver.bind(("", Flow.destination_port))
        receiver.settimeout(20)
        data, before = random.Random(1).randbytes(333), errors()
        good = Flow().udp(data)
        # The kernel logs a wrong sum from the card, once its own has shown the packet to be good.
        with counting(NEAR) as moved, feature("rxvlan", on=False):
            for sent in (
                good[:-1] + bytes([good[-1] ^ 1]),
                good,
                tagged(good, 0x6000),
                good + b"pad",
            ):
                self.far.send(sent)
            self.assertEqual([receiver.recv(1000) for _ in range(3)], [data] * 3)
            self.assertEqual([moved("rx_csum_complete"), errors() - before], [4, 1])
        self.assertNotIn("csum failure", run("dmesg"))

    def test_udp_is_segmented_with_its_checksums(self):
        udp_segment, data = 103, random.Random(2).randbytes(2501)
        receiver = self.enterContext(socket.socket(type=socket.SOCK_DGRAM))
        receiver.bind(("", Flow.destination_port))
        with namespace(FAR), socket.socket(type=socket.SOCK_DGRAM) as sender:
            sender.bind(("", Flow.source_port))
            sender.setsockopt(socket.IPPROTO_UDP, udp_segment, 1000)
            with counting(FAR) as moved:
                sender.sendto(data[:2000], (NEAR.address, Flow.destination_port))
                sender.sendto(data[2000:], (NEAR.address, Flow.destination_port))
                for start in 0, 1000, 2000:
                    expected = Flow().udp(data[start : start + 1000])
                    self.assertEqual(self.near.recv(2000)[26:], expected[26:])
                self.assertEqual([moved("tx_tso_packets"), moved("tx_csum_partial")], [1, 2])

    def test_lro_gives_the_packet_that_was_cut_up(self):
        self.enterContext(feature("lro", on=True))
        self.enterContext(feature("gro", on=False))
        vnet_header, needs_checksum = 15, 1
        self.far.setsockopt(frames.SOL_PACKET, vnet_header, 1)
        data = random.Random(3).randbytes(20_000)
        # The sender's card cuts it in one turn, so no segment is late.
        for flow, kind, transport in zip(STRANGERS, (1, 4), (34, 54)):
            for flags in 0x18, 0x10:
                whole = flow.tcp(data, sequence=0xFFFF_F000, flags=flags)
                request = needs_checksum, kind, transport + 20, 1001, transport, 16
                with counting(NEAR) as moved:
                    self.far.send(struct.pack("BBHHHH", *request) + whole)
                    self.assertEqual(self.near.recv(65536), whole)
                    self.assertEqual([moved("rx_lro_packets"), moved("rx_packets")], [1, 20])

    def test_frames_of_many_sizes_fill_several_wqes_of_strides(self):
        lengths = random.Random(4).choices(range(60, 9015), k=600)
        with counting(NEAR) as moved:
            for length in lengths:
                self.assert_arrives(frame(14) + random.Random(length).randbytes(length - 14))
            self.assertGreater(moved("rx_mpwqe_filler_cqes"), 0)

    def test_moderation_holds_an_interrupt_back(self):
        setting = f"ethtool -C {ETH} adaptive-rx"
        with changed(f"{setting} off rx-usecs 4000 rx-frames 100", f"{setting} on"):
            for _ in range(10):
                time.sleep(0.02)
                start = time.monotonic()
                self.assert_arrives(frame(100))
                self.assertGreater(time.monotonic() - start, 0.004)

    def test_xdp(self):
        sent = [frame(14) + random.Random(5).randbytes(length) for length in (100, 9000)]
        with xdp.attached(xdp.PASS, ETH):
            for one in sent:
                self.assert_arrives(one)
        with xdp.attached(xdp.DROP, ETH), counting(NEAR) as moved:
            for one in sent:
                self.far.send(one)
            wait_for(lambda: moved("rx_xdp_drop") == 2, "the drops", seconds=20)
        with xdp.attached(xdp.REFLECT, ETH):
            for one in sent:
                self.far.send(one)
                self.assertEqual(self.far.recv(65536), mac(FAR) + mac(NEAR) + one[12:])
        self.assertEqual(select.select([self.near], [], [], 0)[0], [])


class Clock(FrameTest):
    def clock(self, card):
        """The id of the card's PTP clock."""
        details = run(card.inside(f"ethtool -T {card.netdev}"))
        index = re.search(r"(?:Clock|provider index): (\d+)", details)[1]
        descriptor = os.open(f"/dev/ptp{index}", os.O_RDWR)
        self.addCleanup(os.close, descriptor)
        return ~descriptor << 3 | 3

    def stamp_in_hardware(self, card, endpoint):
        def configure(on):
            settings = ctypes.create_string_buffer(struct.pack("3i", 0, on, on))
            request = struct.pack("16sP16x", card.netdev.encode(), ctypes.addressof(settings))
            fcntl.ioctl(endpoint, 0x89B0, request)

        configure(1)
        self.addCleanup(configure, 0)
        sent, received, raw = 1 << 0, 1 << 2, 1 << 6
        endpoint.setsockopt(socket.SOL_SOCKET, frames.SO_TIMESTAMPING, sent | received | raw)

    def stamp(self, endpoint, flags=0):
        details = {kind: data for _, kind, data in endpoint.recvmsg(200, 500, flags)[1]}
        seconds, nanoseconds = struct.unpack("32xqq", details[frames.SO_TIMESTAMPING])
        return seconds * 10**9 + nanoseconds

    def test_stamps_lie_between_two_readings_of_the_ptp_clock(self):
        clocks = [self.clock(card) for card in (FAR, NEAR)]
        time.clock_settime(clocks[1], 1000)
        self.stamp_in_hardware(FAR, self.far)
        self.stamp_in_hardware(NEAR, self.near)
        before = [time.clock_gettime_ns(clock) for clock in clocks]
        self.far.send(frame(100))
        stamps = [self.stamp(self.far, socket.MSG_ERRQUEUE), self.stamp(self.near)]
        after = [time.clock_gettime_ns(clock) for clock in clocks]
        for times in zip(before, stamps, after):
            self.assertEqual(list(times), sorted(times))
        self.assertAlmostEqual(before[1] / 1e9, 1050, delta=50)

    def test_the_ptp_clock_keeps_time(self):
        clock = self.clock(NEAR)

        def read():
            return time.monotonic(), time.clock_gettime(clock), time.monotonic()

        first, _, second = read(), time.sleep(0.5), read()
        self.assertGreater(second[1] - first[1], 0.99 * (second[0] - first[2]))
        self.assertLess(second[1] - first[1], 1.01 * (second[2] - first[0]))
