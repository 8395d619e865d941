"""Memory that is paged on demand, lies on the card, or is a dma-buf."""

import ctypes
import fcntl
import mmap
import os
import random
import struct
import unittest

import pyverbs.enums as e
from pyverbs.mr import MR, DmaBufMR
from pyverbs.wr import SGE, SendWR
from support import FAR, NEAR, converse, run, run_json
from verbs import ACCESS, connected

PAGE = 4096
UDMABUF_CREATE = 0x40187542


def statistics(card):
    [region] = (mr for mr in run_json("rdma -j statistic show mr") if mr["ifname"] == card.device)
    return region


class OnDemand(unittest.TestCase):
    def test_each_absent_page_faults_once_on_each_side(self):
        pages = 5
        memory = [mmap.mmap(-1, pages * PAGE, mmap.MAP_PRIVATE) for _ in range(2)]
        data = random.Random(1).randbytes(pages * PAGE)
        with connected(FAR, NEAR) as (server, client):
            for end, buffer in zip((client, server), memory):
                address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
                end.mr = MR(end.pd, len(buffer), ACCESS | e.IBV_ACCESS_ON_DEMAND, address=address)
            # The driver maps at once the pages that are there when it registers them.
            memory[0][:] = data
            for _ in range(2):
                client.post(e.IBV_WR_RDMA_WRITE, [(0, len(data))])
                client.completion()
                self.assertEqual([statistics(card)["page_faults"] for card in (NEAR, FAR)], [5, 5])
            self.assertTrue(memory[1][:] == data)

            memory[0].madvise(mmap.MADV_DONTNEED, PAGE, 2 * PAGE)
            self.assertEqual(statistics(NEAR)["page_invalidations"], 2)
            client.post(e.IBV_WR_RDMA_WRITE, [(0, len(data))])
            client.completion()
            # The driver counts every page of a buffer that has faulted.
            self.assertEqual(statistics(NEAR)["page_faults"], 10)
            self.assertTrue(memory[1][:] == data[:PAGE] + bytes(2 * PAGE) + data[3 * PAGE :])


class Programs(unittest.TestCase):
    def test_pingpong_checks_its_data(self):
        for options in "--odp", "--odp --iodp", "--odp --prefetch", "--dm":
            with self.subTest(options):
                server, client = (
                    card.inside(f"ibv_rc_pingpong -d {card.device} -g {card.gid_index()} -n 5 -c")
                    for card in (FAR, NEAR)
                )
                outputs = converse(f"{server} {options}", f"{client} {options} {FAR.address}")
                self.assertNotIn("invalid data", "".join(outputs))


class DmaBuf(unittest.TestCase):
    def test_a_write_carries_the_buffers_bytes(self):
        data = random.Random(2).randbytes(3 * PAGE)
        file = os.memfd_create("buffer", os.MFD_ALLOW_SEALING)
        os.write(file, data)
        fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        run("modprobe udmabuf", check=False)
        with open("/dev/udmabuf", "rb") as device:
            request = bytearray(struct.pack("IIQQ", file, 0, 0, len(data)))
            buffer = fcntl.ioctl(device, UDMABUF_CREATE, request)
        with connected(FAR, NEAR, len(data)) as (server, client):
            region = DmaBufMR(client.pd, len(data), ACCESS, buffer)
            write = SendWR(
                opcode=e.IBV_WR_RDMA_WRITE, num_sge=1, sg=[SGE(0, len(data), region.lkey)]
            )
            write.set_wr_rdma(server.mr.rkey, server.mr.buf)
            client.qp.post_send(write)
            client.completion()
            self.assertTrue(server.mr.read(len(data), 0) == data)
