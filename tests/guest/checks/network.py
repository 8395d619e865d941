"""Plain Ethernet between two cards."""

import hashlib
import random
import shlex
import socket
import unittest

from frames import checksum_errors
from support import FAR, NEAR, listens_on_tcp, run, started, wait_for

DIGESTING_SERVER = """
import hashlib, socket
connection, _ = socket.create_server(("", 5000)).accept()
connection.sendall(hashlib.file_digest(connection.makefile("rb"), "md5").digest())
"""


class Network(unittest.TestCase):
    def test_arp_and_ping(self):
        for size in 0, 56, 8972, 20000:
            run(f"ping -c 1 -W 30 -s {size} {FAR.address}")
        self.assertIn("02:02:c9:00:01:01", run(f"ip neighbour show {FAR.address}"))

    def test_tcp_with_segmentation_and_checksum_offload(self):
        data = random.Random(2).randbytes(8 << 20)
        # The receiver checks the sender's checksums itself.
        run(FAR.inside(f"ethtool -K {FAR.netdev} rx off"))
        self.addCleanup(run, FAR.inside(f"ethtool -K {FAR.netdev} rx on"))
        with started(FAR.inside(f"python3 -c {shlex.quote(DIGESTING_SERVER)}")) as server:
            wait_for(lambda: listens_on_tcp(server), "the server")
            with socket.create_connection((FAR.address, 5000)) as connection:
                connection.sendall(data)
                connection.shutdown(socket.SHUT_WR)
                self.assertEqual(connection.recv(16), hashlib.md5(data).digest())
        self.assertRegex(run(f"ethtool -S {NEAR.netdev}"), r" tx_tso_packets: [1-9]")
        self.assertEqual([checksum_errors(card, "Tcp") for card in (NEAR, FAR)], [0, 0])

    def test_pulling_the_cable(self):
        state = NEAR.port / "state"
        run("cxemu ctl link down")
        wait_for(lambda: state.read_text() == "1: DOWN\n", "the port to go down")
        run("cxemu ctl link up")
        wait_for(lambda: state.read_text() == "4: ACTIVE\n", "the port to come up")
        run(f"ping -c 1 -w 30 {FAR.address}")
