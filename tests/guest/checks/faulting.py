"""What the checks of faults share: the kernel's log, events, devlink and plain verbs."""

import ctypes
import mmap
import os
import re
import signal
import unittest
from pathlib import Path

from support import FAR, NEAR, run, run_json, wait_for
from verbs import connected

LATEST = not os.uname().release.startswith("6.12.")
# Linux 7.3 sends this event with those of the link, and pyverbs has no name for it.
SPEED_CHANGE = 20
DRIVER = Path("/sys/bus/pci/drivers/mlx5_core")
PAGE = mmap.mmap(-1, mmap.PAGESIZE)

# Unlike pyverbs, ctypes lets other threads run while a call waits.
library = ctypes.CDLL("libibverbs.so.1", use_errno=True)
for name in "ibv_open_device", "ibv_alloc_pd", "ibv_reg_mr":
    getattr(library, name).restype = ctypes.c_void_p
library.ibv_get_device_name.restype = ctypes.c_char_p
library.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)


def call(name, *arguments):
    """A verb's new object, or its errno."""
    made = getattr(library, name)(*arguments)
    return ctypes.c_void_p(made) if made else ctypes.get_errno()


def register(domain):
    address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(PAGE)))
    return call("ibv_reg_mr", domain, address, ctypes.c_size_t(len(PAGE)), 1)


def failure(result):
    return result if isinstance(result, int) else None


def pci_address(card):
    devices = sorted(Path("/sys/bus/pci/devices").iterdir())
    return [d.name for d in devices if (d / "vendor").read_text() == "0x15b3\n"][card.index]


def reporter(card, name):
    """The state of one of devlink's health reporters."""
    address = pci_address(card)
    reporters = run_json("devlink -j health")["health"]
    # Those of the netdev belong to an auxiliary device.
    owners = f"pci/{address}", f"auxiliary/mlx5_core.eth.{card.index}"
    found = (r for owner in reporters if owner.startswith(owners) for r in reporters[owner])
    return next(r for r in found if r["reporter"] == name)


def next_event(context):
    # The signal ends the wait with an error.
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.alarm(30)
    event = context.get_async_event()
    signal.alarm(0)
    event.ack()
    return next_event(context) if event.event_type == SPEED_CHANGE else event.event_type


def is_active(card):
    try:
        return "ACTIVE" in (card.port / "state").read_text()
    except OSError:
        return False


class FaultTest(unittest.TestCase):
    """A test that leaves no WARN but those that it expects."""

    def setUp(self):
        self.kernel = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
        os.lseek(self.kernel, 0, os.SEEK_END)
        self.text, self.warnings = "", []
        self.addCleanup(self.check_warnings)

    def log(self):
        """What the kernel has logged during the test."""
        try:
            while True:
                self.text += os.read(self.kernel, 8192).decode().partition(";")[2]
        except BlockingIOError:
            return self.text

    def await_log(self, text, seconds=60):
        wait_for(lambda: text in self.log(), text, seconds)

    def check_warnings(self):
        places = re.findall(r"^WARNING: .*?(\w+)\+0x", self.log(), re.MULTILINE)
        os.close(self.kernel)
        self.assertEqual(sorted(set(places)), self.warnings, self.text)

    def open(self, card):
        devices = library.ibv_get_device_list(None)
        for place in range(16):
            device = ctypes.c_void_p(devices[place])
            if library.ibv_get_device_name(device).decode() == card.device:
                context = call("ibv_open_device", device)
                self.addCleanup(library.ibv_close_device, context)
                return context
        raise AssertionError(f"there is no {card.device}")

    def pair(self):
        return self.enterContext(connected(FAR, NEAR))

    def assert_traffic_runs(self):
        for card in NEAR, FAR:
            wait_for(lambda card=card: is_active(card), "an active port", 30)
        before = FAR.counters()["rx_write_requests"]
        with connected(FAR, NEAR) as (_, client):
            client.write(10)
        self.assertEqual(FAR.counters()["rx_write_requests"], before + 10)


def cause(card, action):
    run(f"cxemu ctl fault add timer card={card.index} {action}")
