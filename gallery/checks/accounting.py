"""Reads every counter as a user does, and predicts what frames do to them."""

import atexit
import collections
import contextlib
import os
import socket
import sys
import unittest

from support import FAR, NEAR, run, run_json, wait_for

FCS = 4
# Ethernet, IPv4, UDP, BTH and ICRC.
ROCE_HEADERS = 14 + 20 + 8 + 12 + 4
ACK = ROCE_HEADERS + 4
# A WRITE of 64 bytes, with its RETH.
WRITE = ROCE_HEADERS + 16 + 64
CNP = ROCE_HEADERS + 16
SIZE_BINS = [64, 127, 255, 511, 1023, 1518, 2047, 4095, 8191, 10239]
EXPERIMENTAL_ETHERTYPE = 0x88B5

# The names that a test has moved by a predicted amount.
moved = set()
atexit.register(lambda: print("\nmoved:", *moved, file=sys.stderr))


def mac(card):
    return bytes([2, 2, 0xC9, 0, card.index, 1])


def ethtool(card):
    rows = (row.split(":") for row in run(card.inside(f"ethtool -S {card.netdev}")).splitlines())
    return {name.strip(): int(value) for name, value in rows if value}


def hw_counters(card):
    return {
        name: value
        for name, value in card.counters().items()
        if name not in ("ifname", "port", "ifindex")
    }


def everything(card):
    port = {path.name: int(path.read_text()) for path in (card.port / "counters").iterdir()}
    return ethtool(card) | port | hw_counters(card)


def device(card):
    """The card's own values, read without the driver."""
    return run_json(f"cxemu ctl counters --json --card {card.index}")


def quieten():
    """Stops the guest from sending frames of its own."""
    for card, other in (NEAR, FAR), (FAR, NEAR):
        run(card.inside(f"sysctl -qw net.ipv6.conf.{card.netdev}.disable_ipv6=1"))
        neighbour = f"{other.address} lladdr {mac(other).hex(':')} dev {card.netdev}"
        run(card.inside(f"ip neighbour replace {neighbour} nud permanent"))


@contextlib.contextmanager
def entered(namespace):
    """Sockets made in this block belong to this network namespace, if there is one."""
    own = "/proc/thread-self/ns/net"
    with open(own) as before, open(f"/run/netns/{namespace}" if namespace else own) as target:
        os.setns(target)
        try:
            yield
        finally:
            os.setns(before)


def send_frames(frames, namespace="peer", netdev=FAR.netdev):
    """Sends whole frames, by default from the far card."""
    with entered(namespace):
        sender = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        sender.bind((netdev, 0))
    with sender:
        for frame in frames:
            sender.send(frame)


def frame(length, to=None, priority=None):
    """A frame from the far card that no protocol answers."""
    tag = b"" if priority is None else bytes([0x81, 0, priority << 5, 0])
    header = (to or mac(NEAR)) + mac(FAR) + tag + EXPERIMENTAL_ETHERTYPE.to_bytes(2)
    return header.ljust(length, b"\0")


class Prediction:
    """The change that each card's counters should show."""

    def __init__(self):
        self.cards = {NEAR: collections.Counter(), FAR: collections.Counter()}

    def add(self, card, **changes):
        self.cards[card].update(changes)

    def vport(self, card, way, length, cast="unicast", rdma=False):
        """`length` is without the FCS, which only a received Ethernet frame counts."""
        name = f"{way}_vport_{'rdma_' if rdma else ''}{cast}"
        length += FCS if way == "rx" and not rdma else 0
        self.cards[card].update({f"{name}_packets": 1, f"{name}_bytes": length})
        if rdma:
            verb = "xmit" if way == "tx" else "rcv"
            self.cards[card].update([f"port_{verb}_packets", f"{cast}_{verb}_packets"])

    def port(self, card, way, length, cast="unicast", priority=0):
        changes, length = self.cards[card], length + FCS
        changes.update({f"{way}_packets_phy": 1, f"{way}_bytes_phy": length})
        changes.update({f"{way}_prio{priority}_packets": 1, f"{way}_prio{priority}_bytes": length})
        if cast != "unicast":
            changes[f"{way}_{cast}_phy"] += 1
        if way == "rx":
            below, top = next(
                pair for pair in zip([63, *SIZE_BINS], SIZE_BINS) if length <= pair[1]
            )
            changes["rx_64_bytes_phy" if top == 64 else f"rx_{below + 1}_to_{top}_bytes_phy"] += 1

    def sent(self, card, length, cast="unicast", rdma=False, priority=0):
        self.vport(card, "tx", length, cast, rdma)
        self.port(card, "tx", length, cast, priority)

    def crossed(self, sender, length, cast="unicast", rdma=False, priority=0):
        """A frame that goes from `sender` into the other card."""
        receiver = FAR if sender == NEAR else NEAR
        self.sent(sender, length, cast, rdma, priority)
        self.port(receiver, "rx", length, cast, priority)
        self.vport(receiver, "rx", length, cast, rdma)


class CounterTest(unittest.TestCase):
    maxDiff = None
    device_names = None

    @contextlib.contextmanager
    def predicting(self, read=everything):
        """Checks that the block changes the device's counters as predicted, and no others."""
        CounterTest.device_names = CounterTest.device_names or set(device(NEAR))
        prediction = Prediction()
        before = {card: read(card) for card in prediction.cards}
        yield prediction
        for card, expected in prediction.cards.items():
            changes = {}

            def settled(card=card, expected=expected, changes=changes):
                after = read(card)
                for way, verb in ("tx", "xmit"), ("rx", "rcv"):
                    if (name := f"port_{verb}_data") in after:
                        octets = (
                            after[f"{way}_vport_rdma_{cast}cast_bytes"] for cast in ("uni", "multi")
                        )
                        expected[name] = sum(octets) // 4 - before[card][name]
                names = after.keys() & (self.device_names | expected.keys())
                changes.update({name: after[name] - before[card].get(name, 0) for name in names})
                return all(changes.get(name, 0) >= change for name, change in expected.items())

            # The last frames may still be on their way.
            with contextlib.suppress(AssertionError):
                wait_for(settled, "the counters", seconds=10)
            self.assertEqual(nonzero(changes), nonzero(expected), card.device)
            moved.update(nonzero(expected))


def nonzero(counts):
    return {name: count for name, count in sorted(counts.items()) if count}
