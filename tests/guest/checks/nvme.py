"""NVMe over RDMA, with the kernel's own target and host."""

import mmap
import os
import random
import unittest
from pathlib import Path

from support import NEAR, run, wait_for

SIZE = 256 << 20
BLOCK = 4 << 20
NAME = "cxemu-test"
TARGET = Path("/sys/kernel/config/nvmet")


class Nvme(unittest.TestCase):
    def serve(self, backing):
        subsystem, port = TARGET / "subsystems" / NAME, TARGET / "ports/1"
        namespace = subsystem / "namespaces/1"
        for folder in subsystem, namespace, port:
            folder.mkdir()
            self.addCleanup(folder.rmdir)
        settings = {
            subsystem / "attr_allow_any_host": 1,
            namespace / "device_path": backing,
            namespace / "enable": 1,
            port / "addr_trtype": "rdma",
            port / "addr_adrfam": "ipv4",
            port / "addr_traddr": NEAR.address,
            port / "addr_trsvcid": 4420,
        }
        for path, value in settings.items():
            path.write_text(str(value))
        (port / "subsystems" / NAME).symlink_to(subsystem)
        self.addCleanup((port / "subsystems" / NAME).unlink)

    def test_256_mib_come_back_intact(self):
        run(f"modprobe --all nvmet-rdma nvme-rdma && modprobe brd rd_nr=1 rd_size={SIZE >> 10}")
        self.addCleanup(run, "modprobe -r brd")
        self.serve("/dev/ram0")
        before = NEAR.counters()
        options = f"transport=rdma,traddr={NEAR.address},trsvcid=4420,nqn={NAME},keep_alive_tmo=120"
        Path("/dev/nvme-fabrics").write_text(options)
        self.addCleanup(Path("/sys/class/nvme/nvme0/delete_controller").write_text, "1")
        disk = wait_for(lambda: list(Path("/dev").glob("nvme0n*")), "the disk")[0]

        # Each block is another window on the same random bytes.
        pattern = memoryview(random.Random(3).randbytes(BLOCK + SIZE // BLOCK))
        blocks = [pattern[index : index + BLOCK] for index in range(SIZE // BLOCK)]
        aligned = mmap.mmap(-1, BLOCK)
        with open(os.open(disk, os.O_RDWR | os.O_DIRECT), "r+b", buffering=0) as device:
            for block in blocks:
                aligned[:] = block
                self.assertEqual(device.write(aligned), BLOCK)
            device.seek(0)
            for index, block in enumerate(blocks):
                self.assertEqual(device.readinto(aligned), BLOCK)
                self.assertTrue(aligned[:] == bytes(block), f"block {index}")

        # The target fetches what is written by READ, and returns what is read by WRITE.
        after = NEAR.counters()
        for counter in "rx_read_requests", "rx_write_requests":
            self.assertGreaterEqual(after[counter] - before[counter], len(blocks))
