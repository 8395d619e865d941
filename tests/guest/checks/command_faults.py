"""What the driver does when a command fails, and with the scenario of faults.toml."""

import errno
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyverbs.enums as e
from faulting import LATEST, FaultTest, call, failure
from pyverbs.device import Context
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.xrcd import XRCD, XRCDInitAttr
from support import FAR, NEAR, Card, faults, objects, run, run_json, wait_for
from verbs import connected

STATUSES = {
    errno.EIO: [0x01, 0x04, 0x50, 0x51, 0x77],
    errno.EINVAL: [0x02, 0x03, 0x05, 0x09, 0x0A, 0x10, 0x30, 0x40],
    errno.EBUSY: [0x06],
    errno.EAGAIN: [0x0F] + [0x07] * LATEST,
    errno.ENOMEM: [0x08],
}
DELIVERY_STATUSES = {
    errno.EBADR: [1, 2],
    errno.EFAULT: [3, 4, 5],
    errno.EIO: [6],
    errno.ENOMSG: [7, 8, 9, 0x10],
}
# The scenario's limit, and the driver's own wait for a lost event.
TIMEOUT, RECOVERY = 2, 5
SLOTS = 31


def bind(endpoint, card=FAR):
    return run(f"rdma statistic qp bind link {card.link} lqpn {endpoint.qp.qp_num}", check=False)


def domains():
    return len(objects("pd"))


class Commands(FaultTest):
    def assert_errnos(self, table, action):
        context = self.open(NEAR)
        cases = [(error, code) for error, codes in table.items() for code in codes]
        rules = (f"cmd op=ALLOC_PD nth={n} {action}={code}" for n, (_, code) in enumerate(cases, 1))
        with faults(*rules):
            errors = [(failure(call("ibv_alloc_pd", context)), code) for _, code in cases]
        self.assertEqual(errors, cases)

    def test_each_status_gives_its_errno_and_is_logged(self):
        self.assert_errnos(STATUSES, "do=fail syndrome=0x5a7939 status")
        logged = (
            "ALLOC_PD(0x800) op_mod(0x0) failed, status internal error(0x1), syndrome (0x5a7939)"
        )
        self.assertIn(logged, self.log())

    def test_each_delivery_status_gives_its_errno(self):
        self.assert_errnos(DELIVERY_STATUSES, "do=reject delivery")

    def test_a_bind_that_needs_a_set_has_no_memory_whatever_the_cause(self):
        server, _ = self.pair()
        with faults("cmd op=ALLOC_Q_COUNTER do=fail status=RESOURCE_BUSY"):
            self.assertIn("Cannot allocate memory", bind(server))

    def test_slots_are_lost_until_their_commands_end(self):
        context = self.open(NEAR)
        start, before = time.monotonic(), domains()
        late = f"cmd card=0 op=ALLOC_PD count={SLOTS} do=delay ms={(TIMEOUT + RECOVERY + 3) * 1000}"
        with faults(late), ThreadPoolExecutor(SLOTS) as threads:
            errors = list(threads.map(call, ["ibv_alloc_pd"] * SLOTS, [context] * SLOTS))
            self.assertGreaterEqual(time.monotonic() - start, TIMEOUT + RECOVERY)
            self.assertEqual(errors, [errno.ETIMEDOUT] * SLOTS)
            if LATEST:
                self.assertEqual(call("ibv_alloc_pd", context), errno.EAGAIN)
        wait_for(lambda: domains() >= before + SLOTS, "the late commands")
        wait_for(lambda: not failure(call("ibv_alloc_pd", context)), "a free slot")
        self.assertIn("ALLOC_PD(0x800) timeout. Will cause a leak", self.log())

    def test_the_driver_finds_a_completion_whose_interrupt_was_lost(self):
        context = self.open(NEAR)
        # The interrupt of any other command would reveal this one's completion too.
        with faults("cmd card=0 do=lose_interrupt"):
            self.assertIsNone(failure(call("ibv_alloc_pd", context)))
        self.await_log("recovered after timeout")


class Counters(FaultTest):
    def test_a_failed_query_fails_its_reader(self):
        with faults("cmd op=QUERY_Q_COUNTER do=fail status=RESOURCE_BUSY"):
            with self.assertRaises(OSError) as raised:
                (FAR.port / "hw_counters/out_of_buffer").read_text()
            self.assertEqual(raised.exception.errno, errno.EBUSY)
            shown = run(f"rdma statistic show link {FAR.link}", check=False)
            self.assertIn("Invalid argument", shown)

    def test_a_bound_set_that_fails_is_left_out_of_the_sum(self):
        server, client = self.pair()
        bind(server)
        counter = run_json(f"rdma -j statistic qp show link {FAR.link}")[0]["cntn"]
        client.write(7)
        total = FAR.counters()["rx_write_requests"]
        with faults(f"cmd card=1 op=QUERY_Q_COUNTER counter_set_id={counter} do=fail"):
            self.assertEqual(FAR.counters()["rx_write_requests"], total - 7)

    def test_a_failed_query_at_probe_leaves_no_rdma_device(self):
        driver = Path("/sys/bus/auxiliary/drivers/mlx5_ib.rdma")
        (driver / "unbind").write_text("mlx5_core.rdma.1")
        with faults("cmd card=1 op=QUERY_Q_COUNTER do=fail"), self.assertRaises(OSError):
            (driver / "bind").write_text("mlx5_core.rdma.1")
        self.assertFalse(FAR.port.exists())
        (driver / "bind").write_text("mlx5_core.rdma.1")
        self.assert_traffic_runs()

    def test_a_failed_rebind_on_destroy_warns_if_the_qp_has_optional_counters(self):
        # Linux 7.3 leaks flow rules here and trips over them as it unloads, so no other test
        # uses this card.
        card = Card(3)
        run(f"rdma statistic set link {card.link} optional-counters cc_rx_cnp_pkts")
        server, _ = self.enterContext(connected(card, card))
        self.assertEqual(bind(server, card), "")
        with faults("cmd op=RTS2RTS_QP do=fail") as fired:
            server.qp.close()
            self.assertEqual(fired(), [1])
        self.warnings = ["mlx5_ib_counter_dealloc"] * LATEST


class Restrictions(FaultTest):
    def test_what_is_not_advertised_is_not_offered(self):
        self.assertNotIn("np_cnp_sent", NEAR.counters())
        self.assertIn("large-receive-offload: off [fixed]", run("ethtool -k eth0"))
        with Context(name=NEAR.device) as context:
            self.assertLessEqual(context.query_device().max_qp_wr, 1 << 12)

    def test_a_limit_holds(self):
        """The driver has two XRC domains of its own."""
        wanted = XRCDInitAttr(e.IBV_XRCD_INIT_ATTR_FD | e.IBV_XRCD_INIT_ATTR_OFLAGS, 0o100, -1)
        with Context(name=NEAR.device) as context:
            domains = [XRCD(context, wanted) for _ in range(2)]
            with self.assertRaises(PyverbsRDMAError) as raised:
                domains.append(XRCD(context, wanted))
            self.assertEqual(raised.exception.error_code, errno.ENOMEM)
