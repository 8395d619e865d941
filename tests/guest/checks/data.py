"""Every byte arrives where it should, and no other byte changes."""

import mmap
import random
import unittest
from pathlib import Path

import pyverbs.enums as e
from pyverbs.mem_alloc import MAP_ANONYMOUS_, MAP_HUGETLB_, MAP_PRIVATE_, munmap
from pyverbs.mem_alloc import mmap as map_memory
from pyverbs.mr import MR
from support import FAR, NEAR, PLACES, driver_complaints, faults, run, wait_for
from verbs import ACCESS, MAX_SGES, Endpoint, connected

REGION = 1 << 19
# Around the MTU, the page, and the sizes at which a card may put data in the CQE.
SIZES = [1, 3, 31, 33, 63, 65, 1023, 4095, 4096, 4097, 8191, 12289, 65537, 300007]


def scatter(generator, size, count):
    """`size` bytes as up to `count` pieces of the region, apart and in no order."""
    cuts = sorted(generator.sample(range(1, size), min(count, size) - 1))
    pieces, offset = [], 0
    for start, end in zip([0, *cuts], [*cuts, size]):
        offset += generator.randrange(1, 5000)
        pieces.append((offset, end - start))
        offset += end - start
    generator.shuffle(pieces)
    return pieces


def gathered(memory, pieces):
    return b"".join(memory[offset : offset + size] for offset, size in pieces)


def overwritten(memory, pieces, data):
    memory = bytearray(memory)
    for offset, size in pieces:
        memory[offset : offset + size], data = data[:size], data[size:]
    return bytes(memory)


class Data(unittest.TestCase):
    def setUp(self):
        self.random = random.Random(1)
        self.patterns = [self.random.randbytes(REGION) for _ in range(2)]

    def transfer(self, server, client, opcode, size, count, flags=0):
        server_memory, client_memory = self.patterns
        server.mr.write(server_memory, REGION)
        client.mr.write(client_memory, REGION)
        local = scatter(self.random, size, count)
        remote = scatter(self.random, size, count if opcode == e.IBV_WR_SEND else 1)
        if opcode == e.IBV_WR_SEND:
            server.post_receive(remote)
        client.post(opcode, local, remote[0][0], flags)
        client.completion()
        if opcode == e.IBV_WR_SEND:
            self.assertEqual(server.completion().byte_len, size)

        if opcode == e.IBV_WR_RDMA_READ:
            client_memory = overwritten(client_memory, local, gathered(server_memory, remote))
        else:
            server_memory = overwritten(server_memory, remote, gathered(client_memory, local))
        self.assertTrue(server.mr.read(REGION, 0) == server_memory, "the server's memory")
        self.assertTrue(client.mr.read(REGION, 0) == client_memory, "the client's memory")

    def test_odd_sizes_and_many_sges(self):
        for (place, cards), mtu in zip(PLACES.items(), (e.IBV_MTU_256, e.IBV_MTU_4096)):
            with connected(*cards, REGION, path_mtu=mtu) as ends:
                for opcode in e.IBV_WR_SEND, e.IBV_WR_RDMA_WRITE, e.IBV_WR_RDMA_READ:
                    for size in SIZES:
                        for count in 1, MAX_SGES:
                            with self.subTest(place, opcode=opcode, size=size, sges=count):
                                self.transfer(*ends, opcode, size, count)

    def test_inline_data(self):
        with connected(FAR, NEAR, REGION) as ends:
            for size in 1, 12, 13, 44, 45, 255:
                for opcode in e.IBV_WR_SEND, e.IBV_WR_RDMA_WRITE:
                    with self.subTest(opcode=opcode, size=size):
                        self.transfer(*ends, opcode, size, 3, e.IBV_SEND_INLINE)

    def test_a_lossy_link(self):
        self.enterContext(faults("packet dir=tx probability=0.02 do=drop"))
        before = FAR.counters()["out_of_sequence"]
        with connected(FAR, NEAR, REGION, path_mtu=e.IBV_MTU_512) as ends:
            for opcode in e.IBV_WR_SEND, e.IBV_WR_RDMA_WRITE, e.IBV_WR_RDMA_READ:
                self.transfer(*ends, opcode, SIZES[-1], MAX_SGES)
        self.assertGreater(FAR.counters()["out_of_sequence"], before)

    def test_ipv6_and_vlan_gids(self):
        addresses = {"": ("2001:db8::2", "2001:db8::1"), ".5": ("198.51.100.2", "198.51.100.1")}
        for tag, pair in addresses.items():
            for card, address in zip((FAR, NEAR), pair):
                netdev = card.netdev + tag
                if tag:
                    run(card.inside(f"ip link add {netdev} up link {card.netdev} type vlan id 5"))
                    self.addCleanup(run, card.inside(f"ip link delete {netdev}"))
                prefix = "24" if tag else "64 nodad"
                run(card.inside(f"ip address add {address}/{prefix} dev {netdev}"))
            with self.subTest(pair), connected(FAR, NEAR, REGION, pair) as ends:
                for opcode in e.IBV_WR_SEND, e.IBV_WR_RDMA_READ:
                    self.transfer(*ends, opcode, 12289, 4)

    def test_differing_path_mtus_fail_as_on_a_real_card(self):
        server, client = Endpoint(FAR, REGION), Endpoint(NEAR, REGION)
        for end, peer, mtu in (server, client, e.IBV_MTU_1024), (client, server, e.IBV_MTU_4096):
            self.addCleanup(end.context.close)
            end.connect(peer, path_mtu=mtu)
        self.assertEqual(driver_complaints(), [])
        client.post(e.IBV_WR_RDMA_WRITE, [(0, 8192)])
        self.assertEqual(client.completion(e.IBV_WC_REM_INV_REQ_ERR).vendor_err, 0x8A)
        (logged,) = wait_for(driver_complaints, "the responder's log")
        self.assertIn(f"QP {server.qp.qp_num} error: local length error (0x8e ", logged)
        run("dmesg --clear")

    def test_huge_pages(self):
        size = 4 << 20
        Path("/proc/sys/vm/nr_hugepages").write_text("2")
        flags = MAP_ANONYMOUS_ | MAP_PRIVATE_ | MAP_HUGETLB_
        address = map_memory(length=size, prot=mmap.PROT_READ | mmap.PROT_WRITE, flags=flags)
        self.addCleanup(munmap, address, size)
        with connected(FAR, NEAR, REGION) as (server, client):
            # The region starts inside one page, and the WRITE crosses into the other.
            server.mr = MR(server.pd, size - 12345, ACCESS, address + 12345)
            offset = (2 << 20) - 100000
            client.mr.write(self.patterns[0], REGION)
            client.post(e.IBV_WR_RDMA_WRITE, [(0, REGION)], offset)
            client.completion()
            self.assertTrue(server.mr.read(REGION, offset) == self.patterns[0])
