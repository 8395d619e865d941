"""What the driver does with error completions, events, silent queues and a pulled cable."""

import errno
import time
from pathlib import Path

import pyverbs.enums as e
from faulting import FaultTest, call, cause, failure, is_active, next_event, register, reporter
from pyverbs.cq import CQ
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr
from support import FAR, NEAR, faults, objects, run, wait_for

SYNDROMES = {
    0x01: e.IBV_WC_LOC_LEN_ERR,
    0x02: e.IBV_WC_LOC_QP_OP_ERR,
    0x04: e.IBV_WC_LOC_PROT_ERR,
    0x05: e.IBV_WC_WR_FLUSH_ERR,
    0x06: e.IBV_WC_MW_BIND_ERR,
    0x10: e.IBV_WC_BAD_RESP_ERR,
    0x11: e.IBV_WC_LOC_ACCESS_ERR,
    0x12: e.IBV_WC_REM_INV_REQ_ERR,
    0x13: e.IBV_WC_REM_ACCESS_ERR,
    0x14: e.IBV_WC_REM_OP_ERR,
    0x15: e.IBV_WC_RETRY_EXC_ERR,
    0x16: e.IBV_WC_RNR_RETRY_EXC_ERR,
    0x22: e.IBV_WC_REM_ABORT_ERR,
}
QP_EVENTS = {
    "COMMUNICATION_ESTABLISHED": e.IBV_EVENT_COMM_EST,
    "SRQ_LAST_WQE": e.IBV_EVENT_QP_LAST_WQE_REACHED,
    "WQ_FATAL": e.IBV_EVENT_QP_FATAL,
    "WQ_INVALID_REQUEST": e.IBV_EVENT_QP_REQ_ERR,
    "WQ_ACCESS_ERROR": e.IBV_EVENT_QP_ACCESS_ERR,
}


def ids(kind):
    return {found["id"] for found in objects(kind)}


def pings():
    return " 1 received" in run(f"ping -c 1 -W 1 {FAR.address}", check=False)


class Completions(FaultTest):
    def test_each_syndrome_is_its_status(self):
        server, client = self.pair()
        rules = (
            f"wqe transport=RC opcode=WRITE nth={n} do=fail syndrome={syndrome} vendor={n}"
            for n, syndrome in enumerate(SYNDROMES, 1)
        )
        with faults(*rules):
            for n, status in enumerate(SYNDROMES.values(), 1):
                client.post(e.IBV_WR_RDMA_WRITE, [(0, 8)])
                self.assertEqual(client.completion(status).vendor_err, n)
                client.reconnect(server)

    def test_a_failed_dma_fails_the_work_of_its_side(self):
        for access, status in ("read", e.IBV_WC_LOC_PROT_ERR), ("write", e.IBV_WC_REM_OP_ERR):
            server, client = self.pair()
            # Or the rule may meet a frame that the kernel sends unasked.
            card, end = (NEAR, client) if access == "read" else (FAR, server)
            where = f"card={card.index} qp={end.qp.qp_num}"
            with faults(f"dma {where} access={access} count=1 do=fail"):
                client.post(e.IBV_WR_RDMA_WRITE, [(0, 8)])
                client.completion(status)

    def test_a_failed_umr_warns_and_the_next_works(self):
        domain = call("ibv_alloc_pd", self.open(NEAR))
        with faults("wqe opcode=UMR transport=UMR count=1 do=fail syndrome=WINDOW_BIND"):
            self.assertEqual(register(domain), errno.EFAULT)
        self.assertIsNone(failure(register(domain)))
        self.warnings = ["mlx5r_umr_post_send_wait"]


class Events(FaultTest):
    def test_each_event_reaches_the_program(self):
        _, client = self.pair()
        srqs, cqs = ids("srq"), ids("cq")
        self.enterContext(SRQ(client.pd, SrqInitAttr(SrqAttr())))
        self.enterContext(CQ(client.context, 4))
        (srq,), (cq,) = ids("srq") - srqs, ids("cq") - cqs
        events = [(name, client.qp.qp_num, event) for name, event in QP_EVENTS.items()] + [
            ("SRQ_LIMIT", srq, e.IBV_EVENT_SRQ_LIMIT_REACHED),
            ("SRQ_FATAL", srq, e.IBV_EVENT_SRQ_ERR),
            ("CQ_ERROR", cq, e.IBV_EVENT_CQ_ERR),
        ]
        for name, number, event in events:
            with self.subTest(name):
                cause(NEAR, f"do=event type={name} id={number}")
                self.assertEqual(next_event(client.context), event)

    def test_the_port_follows_the_cable(self):
        _, client = self.pair()
        cause(NEAR, "do=link_down")
        self.assertEqual(next_event(client.context), e.IBV_EVENT_PORT_ERR)
        carrier = Path("/sys/class/net/eth0/carrier")
        self.assertEqual((carrier.read_text(), is_active(NEAR)), ("0\n", False))
        cause(NEAR, "do=link_up")
        self.assert_traffic_runs()


class Ethernet(FaultTest):
    def assert_recovers(self, action):
        before = reporter(NEAR, "tx")["recover"]
        with faults(f"wqe card=0 transport=ETHERNET opcode=SEND count=1 {action}") as fired:
            wait_for(lambda: not pings() or fired() == [1], "the fault")
        # The watchdog looks only at a queue that is full, which takes more than a few frames.
        run(f"ping -q -l 2000 -c 2000 -s 8000 -w 1 {FAR.address}", check=False)
        wait_for(lambda: reporter(NEAR, "tx")["recover"] > before, "the recovery")
        wait_for(pings, "an answer")
        # Devlink recovers from no error in the driver's burst and grace periods, of 0.5 s each.
        time.sleep(1)

    def test_an_error_completion_resets_the_queue(self):
        self.assert_recovers("do=fail")
        self.assertIn("Error cqe on cqn", self.log())

    def test_a_withheld_completion_trips_the_watchdog(self):
        self.assert_recovers("do=hang")
        self.assertIn("TX timeout detected", self.log())
