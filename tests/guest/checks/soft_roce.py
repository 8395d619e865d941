"""The card against Soft-RoCE on the ordinary NIC, with each as the requester."""

import functools
import unittest

import data
import pyverbs.enums as e
from pyverbs.addr import AH, AHAttr, GlobalRoute
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SendWR
from support import Card, faults, rping, run, run_json
from verbs import MAX_SGES, Endpoint, connected


class MovedCard(Card):
    def inside(self, command):
        return f"nsenter --net=/run/netns/card {command}"


class SoftCard(Card):
    device = "rxe0"
    address = "192.0.2.101"


CARD, SOFT = MovedCard(0), SoftCard(0)
# Each is a server and its client.
DIRECTIONS = {"to Soft-RoCE": (SOFT, CARD), "from Soft-RoCE": (CARD, SOFT)}
OPCODES = e.IBV_WR_SEND, e.IBV_WR_RDMA_WRITE, e.IBV_WR_RDMA_READ
GRH = 40


def send_over(end, size):
    end.post(e.IBV_WR_SEND, [(0, size)])


def refused_frames():
    card = run_json("cxemu ctl ports --json")[0]
    return card["malformed"], CARD.counters()["rx_icrc_encapsulated"]


class SoftRoce(unittest.TestCase):
    setUp = data.Data.setUp
    transfer = data.Data.transfer

    @classmethod
    def setUpClass(cls):
        run("cxemu-soft-roce")
        cls.refused_before = refused_frames()

    @classmethod
    def tearDownClass(cls):
        assert refused_frames() == cls.refused_before

    def unreliable(self, card, kind):
        end = Endpoint(card, data.REGION)
        self.addCleanup(end.context.close)
        init = QPInitAttr(kind, scq=end.cq, rcq=end.cq, cap=QPCap(8, 8, MAX_SGES, MAX_SGES))
        end.qp = QP(end.pd, init, QPAttr(port_num=1) if kind == e.IBV_QPT_UD else None)
        return end

    def atomics(self, server, client, rounds):
        """Each must take effect once, and return what the one before left."""
        value = 0x0102030405060708
        server.mr.write(value.to_bytes(8, "little"), 8)
        for _ in range(rounds):
            self.assertEqual(client.atomic(e.IBV_WR_ATOMIC_FETCH_AND_ADD, 0x1FF), value)
            value += 0x1FF
            self.assertEqual(client.atomic(e.IBV_WR_ATOMIC_CMP_AND_SWP, value + 1, 0), value)
            self.assertEqual(client.atomic(e.IBV_WR_ATOMIC_CMP_AND_SWP, value, value + 7), value)
            value += 7
        self.assertEqual(server.mr.read(8, 0), value.to_bytes(8, "little"))

    def test_rping(self):
        for direction, (server, client) in DIRECTIONS.items():
            with self.subTest(direction):
                rping(server, client)

    def test_rc(self):
        for direction, cards in DIRECTIONS.items():
            with self.subTest(direction), connected(*cards, data.REGION) as ends:
                for opcode in OPCODES:
                    for size in 1, 4096, 4099, 300007:
                        self.transfer(*ends, opcode, size, 3)
                self.atomics(*ends, 2)

    def test_rc_over_ipv6(self):
        addresses = {CARD: "2001:db8::1", SOFT: "2001:db8::101"}
        for card, netdev in (CARD, "eth0"), (SOFT, "plain0"):
            run(card.inside(f"ip address add {addresses[card]}/64 nodad dev {netdev}"))
        for direction, cards in DIRECTIONS.items():
            pair = [addresses[card] for card in cards]
            with self.subTest(direction), connected(*cards, data.REGION, pair) as ends:
                for opcode in OPCODES:
                    self.transfer(*ends, opcode, 12289, 3)

    def test_rc_with_one_packet_in_a_hundred_lost_each_way(self):
        rules = [f"packet kind=roce dir={way} probability=0.01 do=drop" for way in ("tx", "rx")]
        for direction, cards in DIRECTIONS.items():
            with (
                self.subTest(direction),
                faults(*rules) as fired,
                connected(*cards, data.REGION, path_mtu=e.IBV_MTU_512) as ends,
            ):
                for opcode in OPCODES:
                    self.transfer(*ends, opcode, 300007, 3)
                self.atomics(*ends, 30)
                self.assertNotIn(0, fired())

    def test_atomics_whose_responses_are_lost(self):
        for (direction, cards), way in zip(DIRECTIONS.items(), ("rx", "tx")):
            rule = f"packet dir={way} opcode=ATOMIC_ACKNOWLEDGE every=2 count=3 do=drop"
            with self.subTest(direction), faults(rule) as fired, connected(*cards) as ends:
                self.atomics(*ends, 2)
                self.assertEqual(fired(), [3])

    def uc_pair(self, cards, **changes):
        server, client = (self.unreliable(card, e.IBV_QPT_UC) for card in cards)
        for end, peer in (server, client), (client, server):
            end.connect(peer, qp_access_flags=e.IBV_ACCESS_REMOTE_WRITE, **changes)
        return server, client

    def ud_pair(self, cards):
        """A server, and a function that sends it a datagram from the client's memory."""
        server, client = (self.unreliable(card, e.IBV_QPT_UD) for card in cards)
        gid = server.context.query_gid(1, server.gid_index)
        route = GlobalRoute(dgid=gid, sgid_index=client.gid_index, hop_limit=64)
        address = AH(client.pd, attr=AHAttr(port_num=1, is_global=1, gr=route))

        def send(size):
            request = SendWR(num_sge=1, sg=client.sges([(0, size)]))
            request.set_wr_ud(address, server.qp.qp_num, 0)
            client.qp.post_send(request)

        return server, client, send

    def test_uc(self):
        for direction, cards in DIRECTIONS.items():
            with self.subTest(direction):
                server, client = self.uc_pair(cards)
                for size in 1, 4096, 65537:
                    self.transfer(server, client, e.IBV_WR_SEND, size, 3)
                    server.post_receive([(0, 1)])
                    client.post(e.IBV_WR_RDMA_WRITE_WITH_IMM, [(5, size)], 100_000)
                    client.completion()
                    self.assertEqual(server.completion().byte_len, size)
                    self.assertTrue(server.mr.read(size, 100_000) == client.mr.read(size, 5))

    def test_ud(self):
        for direction, cards in DIRECTIONS.items():
            with self.subTest(direction):
                server, client, send = self.ud_pair(cards)
                for size in 1, 101, 4096:
                    message = self.random.randbytes(size)
                    client.mr.write(message, size)
                    server.post_receive([(0, GRH + size)])
                    send(size)
                    client.completion()
                    received = server.completion()
                    self.assertEqual(received.byte_len, GRH + size)
                    self.assertEqual(received.src_qp, client.qp.qp_num)
                    self.assertEqual(server.mr.read(size, GRH), message)

    def lose_one_in_a_hundred(self, server, client, send, packets, header):
        """Each message has so many packets. Those that lose none must arrive, and no other."""
        size, way = 512 * packets, "tx" if client.context.name == CARD.device else "rx"
        with faults(f"packet kind=roce dir={way} every=100 do=drop") as fired:
            server.post_receive([(0, header + size)])
            for number in range(1, 100 // packets + 4):
                message = self.random.randbytes(size)
                client.mr.write(message, size)
                send(size)
                client.completion()
                if not (number - 1) * packets < 100 <= number * packets:
                    self.assertEqual(server.completion().byte_len, header + size)
                    self.assertEqual(server.mr.read(size, header), message)
                    server.post_receive([(0, header + size)])
            self.assertEqual(fired(), [1])

    def test_uc_and_ud_with_loss(self):
        for direction, cards in DIRECTIONS.items():
            with self.subTest(direction):
                self.lose_one_in_a_hundred(*self.ud_pair(cards), 1, GRH)
                server, client = self.uc_pair(cards, path_mtu=e.IBV_MTU_512)
                send = functools.partial(send_over, client)
                # A first packet is lost. After another, Soft-RoCE drops the next message too.
                self.lose_one_in_a_hundred(server, client, send, 9, 0)
