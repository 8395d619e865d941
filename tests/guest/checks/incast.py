"""Two cards write to a third at once, over the links of `incast.toml`."""

import unittest

import pyverbs.enums as e
from accounting import everything
from support import Card
from verbs import connected

RECEIVER, *SENDERS = (Card(index) for index in range(3))
SIZE = 1 << 20
WRITES = 40


class Incast(unittest.TestCase):
    def test_marks_and_pauses_slow_the_senders_and_nothing_is_lost(self):
        pairs = [self.enterContext(connected(RECEIVER, card, SIZE, priority=3)) for card in SENDERS]
        for _ in range(WRITES):
            for _, client in pairs:
                client.post(e.IBV_WR_RDMA_WRITE, [(0, SIZE)])
        for _, client in pairs * WRITES:
            client.completion()

        def total(name):
            return sum(everything(card)[name] for card in SENDERS)

        received = everything(RECEIVER)
        self.assertEqual(received["rx_write_requests"], 2 * WRITES)
        self.assertEqual(received["out_of_sequence"], 0)
        self.assertEqual(received["rx_prio3_packets"], total("tx_prio3_packets"))
        self.assertGreater(received["np_cnp_sent"], 0)
        self.assertGreaterEqual(received["np_ecn_marked_roce_packets"], received["np_cnp_sent"])
        from_the_wire = total("rp_cnp_handled") - total("roce_slow_restart_cnps")
        self.assertEqual(from_the_wire, received["np_cnp_sent"])

        self.assertGreater(total("rx_prio3_pause_duration"), 0)
        self.assertGreater(total("rx_prio3_pause_transition"), 0)
        self.assertEqual(total("rx_prio3_pause"), total("rx_pause_ctrl_phy"))
        self.assertEqual(total("rx_prio3_pause"), total("rx_mac_control_phy"))
        self.assertEqual((total("tx_prio3_pause"), total("tx_prio3_pause_duration")), (0, 0))
