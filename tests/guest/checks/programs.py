"""rdma-core's example programs, on one card and across two."""

import unittest

from support import PLACES, converse, listens_on_rdma_cm, rping, run, started, wait_for


class Programs(unittest.TestCase):
    def test_pingpong(self):
        variants = [
            "rc -c",
            "rc -c -e",
            "rc -c -N -t",
            "uc -c",
            "ud -c",
            "srq -c -q 4 -r 50",
            "xsrq",
        ]
        for place, (server, client) in PLACES.items():
            for variant in variants:
                kind, _, options = variant.partition(" ")

                def command(card, kind=kind, options=options):
                    device = f"-d {card.device} -g {card.gid_index()}"
                    return card.inside(f"ibv_{kind}_pingpong {device} -n 10 {options}")

                with self.subTest(place, variant=variant):
                    outputs = converse(command(server), f"{command(client)} {server.address}")
                    self.assertRegex(outputs[1], "10 iters in|success")
                    self.assertNotIn("invalid data", "".join(outputs))

    def test_rping(self):
        for place, (server, client) in PLACES.items():
            with self.subTest(place):
                rping(server, client)

    def test_ucmatose_and_udaddy(self):
        for place, (server, client) in PLACES.items():
            for program in "ucmatose -c 2", "udaddy":
                with self.subTest(place, program=program):
                    outputs = converse(
                        server.inside(f"{program} -b {server.address}"),
                        client.inside(f"{program} -s {server.address}"),
                        listens_on_rdma_cm,
                    )
                    for output in outputs:
                        self.assertIn("return status 0", output)

    def test_multicast(self):
        for place, (receiver, sender) in PLACES.items():
            command = "mckey -m 239.1.2.3 -C 5 -b"
            with (
                self.subTest(place),
                started(receiver.inside(f"{command} {receiver.address}")) as listener,
            ):
                objects = f"cxemu ctl objects --card {receiver.index}"
                wait_for(lambda objects=objects: "239.1.2.3" in run(objects), "the group")
                run(sender.inside(f"{command} {sender.address} -s"))
                self.assertIn("return status 0", listener.communicate(timeout=60)[0])
