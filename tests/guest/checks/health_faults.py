"""What the driver does when the firmware is ill, slow to start, or gone."""

import errno
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pyverbs.enums as e
from faulting import (
    DRIVER,
    LATEST,
    FaultTest,
    call,
    cause,
    failure,
    next_event,
    pci_address,
    register,
    reporter,
)
from support import FAR, NEAR, Card, faults, run, wait_for

SPARE = Card(2)


def set_grace(card, milliseconds):
    device = f"pci/{pci_address(card)}"
    run(f"devlink health set {device} reporter fw_fatal grace_period {milliseconds}")


def pages(card):
    return int(
        Path("/sys/kernel/debug/mlx5", pci_address(card), "pages/fw_pages_total").read_text()
    )


class Complaints(FaultTest):
    def assert_only_reported(self, before):
        wait_for(lambda: reporter(FAR, "fw")["error"] > before, "the report")
        self.assertNotIn("Fatal error", self.log())
        self.assert_traffic_runs()

    def test_a_syndrome_is_reported(self):
        before = reporter(FAR, "fw")["error"]
        run("cxemu ctl health --card 1 --syndrome 0x10 --ext 0x1234")
        self.assert_only_reported(before)
        diagnosis = run(f"devlink health diagnose pci/{pci_address(FAR)} reporter fw")
        self.assertIn("High temperature", diagnosis)
        # Linux 6.12 tells only devlink.
        if LATEST:
            self.await_log("ext_synd 0x1234")
        run("cxemu ctl health --card 1 --syndrome 0")

    def test_a_frozen_counter_is_reported(self):
        before = reporter(FAR, "fw")["error"]
        cause(FAR, "do=freeze")
        self.await_log("device's health compromised - reached miss count")
        cause(FAR, "do=freeze ms=0")
        self.assert_only_reported(before)

    def test_pages_come_and_go_on_request(self):
        before = pages(FAR)
        for action, count in ("request_pages", before + 300), ("return_pages", before):
            cause(FAR, f"do={action} pages=300")
            wait_for(lambda count=count: pages(FAR) == count, f"{count} pages")


class Recovery(FaultTest):
    def assert_recovers(self, sensor):
        self.await_log("health recovery succeeded")
        self.assertIn(f"Fatal error {sensor} detected", self.log())
        # The netdev is a new one. The spare card has none, which makes the command fail.
        run("cxemu-setup", check=False)
        self.assert_traffic_runs()

    def setUp(self):
        super().setUp()
        set_grace(NEAR, 0)

    def test_a_fatal_error_frees_a_caller_whom_a_silent_umr_blocks(self):
        _, client = self.pair()
        context = self.open(NEAR)
        domain = call("ibv_alloc_pd", context)
        with faults("wqe transport=UMR do=hang") as fired, ThreadPoolExecutor() as threads:
            registering = threads.submit(register, domain)
            wait_for(lambda: fired() == [1], "the UMR")
            self.assertTrue(wait([registering], timeout=3).not_done)
            run("cxemu ctl health --syndrome 8 --fatal")
            self.assertEqual(next_event(client.context), e.IBV_EVENT_DEVICE_FATAL)
            self.assertIsNotNone(failure(registering.result(timeout=60)))
        self.assert_recovers(5)
        self.assertIn("Issuing FW Reset", self.log())

    def test_a_command_that_meets_a_fatal_error_is_answered_by_the_driver(self):
        context = self.open(NEAR)
        with faults("cmd op=ALLOC_PD count=1 do=health fatal=1"):
            self.assertEqual(call("ibv_alloc_pd", context), errno.ENOLINK)
        self.assert_recovers(5)

    def test_a_function_level_reset(self):
        (DRIVER / pci_address(NEAR) / "reset").write_text("1")
        self.assert_recovers(3)

    def test_a_surprise_reset(self):
        cause(NEAR, "do=reset")
        self.assert_recovers(3)

    def test_a_surprise_removal_and_return(self):
        cause(NEAR, "do=remove")
        self.await_log("handling bad device here")
        cause(NEAR, "do=remove ms=0")
        self.assert_recovers(1)


class Unloading(FaultTest):
    """These leave their cards with no driver."""

    def test_a_second_fatal_error_within_a_minute_only_unloads(self):
        for outcome in "health recovery succeeded", "Driver is in error state. Unloading":
            run("cxemu ctl health --card 1 --syndrome 1 --fatal")
            self.await_log(outcome)
        wait_for(lambda: not FAR.port.exists(), "the RDMA device to go")

    def test_pages_that_are_withheld_at_teardown_warn(self):
        with faults("cmd op=MANAGE_PAGES op_mod=2 do=alter field=output_num_entries value=0"):
            (DRIVER / "unbind").write_text(pci_address(NEAR))
        self.assertIn("FW did not return all pages. giving up", self.log())
        self.warnings = ["mlx5_reclaim_startup_pages"]


class Start(FaultTest):
    def test_a_command_queue_that_does_not_start_fails_the_probe(self):
        (DRIVER / "unbind").write_text(pci_address(SPARE))
        with faults("startup stage=queue do=hang"), self.assertRaises(OSError) as raised:
            (DRIVER / "bind").write_text(pci_address(SPARE))
        self.assertEqual(raised.exception.errno, errno.ETIMEDOUT)
        self.assertIn("Firmware over 1000 MS in initializing state", self.log())


class StuckBoot(FaultTest):
    """The driver waits two minutes, so other tests run between these two."""

    def test_begin(self):
        with faults("startup do=hang") as fired:
            bind = f"echo {pci_address(SPARE)} > {DRIVER}/bind"
            StuckBoot.probe = subprocess.Popen(["bash", "-c", bind], stderr=subprocess.PIPE)
            wait_for(lambda: fired() == [1], "the probe")

    def test_end(self):
        self.assertIn(b"Connection timed out", StuckBoot.probe.communicate(timeout=180)[1])
        self.assertIn("Firmware over 120000 MS in pre-initializing state", run("dmesg"))
