"""Every perftest tool over each of its transports, with and without rdma_cm."""

import re
import unittest

from support import FAR, NEAR, PLACES, converse, faults, listens_on_rdma_cm, listens_on_tcp, run

TRANSPORTS = {
    "send": ["RC", "UC", "UD", "XRC", "DC"],
    "write": ["RC", "UC", "XRC", "DC"],
    "read": ["RC", "XRC", "DC"],
    "atomic": ["RC", "XRC", "DC"],
}
# perftest refuses rdma_cm with the others.
RDMA_CM_TRANSPORTS = ["RC", "UD"]
ITERATIONS = 20


class Perftest(unittest.TestCase):
    def measure(self, tool, options, server, client):
        rdma_cm = "-R" in options

        def command(card):
            gid = "" if rdma_cm else f"-x {card.gid_index()}"
            return card.inside(f"{tool} -F -d {card.device} {gid} -n {ITERATIONS} {options}")

        listens = listens_on_rdma_cm if rdma_cm else listens_on_tcp
        _, output = converse(command(server), f"{command(client)} {server.address}", listens)
        self.assertRegex(output, re.compile(rf"^ \d+ +{ITERATIONS} ", re.MULTILINE))

    def each_way(self, verb):
        for tool in f"ib_{verb}_bw", f"ib_{verb}_lat":
            for transport in TRANSPORTS[verb]:
                for cm in ["", "-R"] if transport in RDMA_CM_TRANSPORTS else [""]:
                    for place, cards in PLACES.items():
                        if place == "one card" and (cm or tool.endswith("_lat")):
                            continue
                        options = f"-c {transport} {cm}"
                        with self.subTest(place, tool=tool, options=options):
                            self.measure(tool, options, *cards)

    def test_a_dc_target_faults_its_pages_in(self):
        # perftest touches any memory but a file's, and the driver maps what has been touched.
        run("truncate --size 1M /dev/shm/untouched")
        with faults("cmd card=1 op=PAGE_FAULT_RESUME do=delay ms=1") as fired:
            self.measure("ib_write_bw", "-c DC --odp --mmap=/dev/shm/untouched", FAR, NEAR)
            self.assertGreater(fired()[0], 0)

    def test_send(self):
        self.each_way("send")

    def test_write(self):
        self.each_way("write")

    def test_read(self):
        self.each_way("read")

    def test_atomic(self):
        self.each_way("atomic")
