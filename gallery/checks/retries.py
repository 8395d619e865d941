"""Requests that run out of retries."""

import pyverbs.enums as e
from accounting import CounterTest, hw_counters, quieten
from support import FAR, NEAR, faults
from verbs import connected

THREE_PACKETS = 3 * 4096


def setUpModule():
    quieten()


class RequestTest(CounterTest):
    """The near card is the requester, and the far one the responder."""

    def start(self, *rules, **changes):
        self.server, self.client = self.enterContext(connected(FAR, NEAR, THREE_PACKETS, **changes))
        self.enterContext(faults(*rules))

    def request(self, opcode, size=64, status=e.IBV_WC_SUCCESS, **more):
        self.client.post(opcode, [(0, size)], **more)
        self.client.completion(status)


class Retries(RequestTest):
    def test_both_counters_are_listed(self):
        for name in "req_transport_retries_exceeded", "req_rnr_retries_exceeded":
            self.assertTrue(name in hw_counters(NEAR), f"the port lists no {name}")

    def test_transport_retries_exceeded(self):
        self.start("packet card=0 kind=roce do=drop", retry_cnt=3)
        with self.predicting(hw_counters) as change:
            self.request(e.IBV_WR_RDMA_WRITE, status=e.IBV_WC_RETRY_EXC_ERR)
            # Seven early retransmissions use one retry; the second of two timeouts is the end.
            change.add(NEAR, roce_adp_retrans=7, local_ack_timeout_err=2)
            change.add(NEAR, roce_slow_restart_cnps=8, rp_cnp_handled=8)
            change.add(NEAR, req_transport_retries_exceeded=1, req_cqe_error=1)

    def test_rnr_retries_exceeded(self):
        self.start(rnr_retry=6)
        with self.predicting(hw_counters) as change:
            self.request(e.IBV_WR_SEND, status=e.IBV_WC_RNR_RETRY_EXC_ERR)
            change.add(FAR, out_of_buffer=7)
            change.add(NEAR, rnr_nak_retry_err=7, req_rnr_retries_exceeded=1, req_cqe_error=1)
