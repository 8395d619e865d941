"""RoCE frames that a program puts together and sends through a raw socket."""

import ipaddress
import struct
import zlib

from accounting import ACK, CounterTest, mac, quieten, send_frames
from frames import checksum
from support import FAR, NEAR, run_json, wait_for
from verbs import connected

PLAIN_NIC = {"namespace": "plain", "netdev": "plain0"}


def setUpModule():
    quieten()


def write_frame(target, payload):
    """The first packet of a connection from the far card: an RDMA WRITE Only."""
    transport = struct.pack("!BBHII", 0x0A, 0, 0xFFFF, target.qp.qp_num, 1 << 31)
    transport += struct.pack("!QII", target.mr.buf, target.mr.rkey, len(payload)) + payload
    length = 8 + len(transport) + 4
    addresses = b"".join(ipaddress.IPv4Address(card.address).packed for card in (FAR, NEAR))

    def headers(tos, ttl, ip_checksum, udp_checksum):
        ip = struct.pack("!BBHIBBH", 0x45, tos, 20 + length, 0x4000, ttl, 17, ip_checksum)
        return ip + addresses + struct.pack("!4H", 0xC000, 4791, length, udp_checksum)

    masked = headers(0xFF, 0xFF, 0xFFFF, 0xFFFF) + transport[:4] + b"\xff" + transport[5:]
    icrc = zlib.crc32(b"\xff" * 8 + masked).to_bytes(4, "little")
    ip_checksum = int.from_bytes(checksum(headers(0, 64, 0, 0)[:20]))
    return mac(NEAR) + mac(FAR) + b"\x08\0" + headers(0, 64, ip_checksum, 0) + transport + icrc


def malformed():
    return run_json("cxemu ctl ports --json")[NEAR.index]["malformed"]


class HandmadeFrames(CounterTest):
    def setUp(self):
        self.target, _ = self.enterContext(connected(NEAR, FAR))
        self.frame = write_frame(self.target, b"made by hand")

    def test_only_a_frame_with_the_right_icrc_is_carried_out(self):
        length = len(self.frame)
        with self.predicting() as change:
            send_frames([self.frame.replace(b"hand", b"foot"), self.frame])
            for _ in range(2):
                change.sent(FAR, length)
                change.port(NEAR, "rx", length)
                change.vport(NEAR, "rx", length, rdma=True)
            change.add(NEAR, rx_icrc_encapsulated=1, rx_write_requests=1)
            change.crossed(NEAR, ACK, rdma=True)
        self.assertEqual(self.target.mr.read(12, 0), b"made by hand")

    def test_frames_that_are_cut_short(self):
        stranger = self.frame[:6] + bytes([2, 0, 0, 0, 0, 9]) + self.frame[12:]
        before = malformed()
        with self.predicting() as change:
            send_frames([stranger[:59], stranger[:-1]], **PLAIN_NIC)
            change.add(NEAR, rx_undersize_pkts_phy=1, port_rcv_errors=1)
            wait_for(lambda: malformed() == before + 1, "the malformed frame")
