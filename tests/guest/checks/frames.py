"""Frames built here, and packet sockets that show what the driver made of them."""

import contextlib
import ctypes
import ipaddress
import socket
import struct
from dataclasses import dataclass

from accounting import entered, ethtool, mac
from support import FAR, NEAR, TIMEOUT, run

ALL_PROTOCOLS = 3
SOL_PACKET, PACKET_AUXDATA, PACKET_IGNORE_OUTGOING = 263, 8, 23
SO_ATTACH_FILTER, SO_TIMESTAMPING = 26, 37
# What a classic BPF program can load from a packet's metadata.
QUEUE_PLUS_ONE, HASH = 24, 32


def namespace(card):
    return entered("peer" if card == FAR else None)


def packet_socket(card):
    """Sends whole frames, and receives those that the card's driver hands up."""
    with namespace(card):
        made = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    made.setsockopt(SOL_PACKET, PACKET_IGNORE_OUTGOING, 1)
    made.setsockopt(SOL_PACKET, PACKET_AUXDATA, 1)
    made.bind((card.netdev, ALL_PROTOCOLS))
    made.settimeout(TIMEOUT / 10)
    return made


def accept_only(receiver, wanted):
    """Filters by metadata: `wanted` maps `HASH` or `QUEUE_PLUS_ONE` to its value."""
    load, jump_if_equal, finish, metadata = 0x20, 0x15, 0x06, 0xFFFFF000
    program = []
    for field, value in wanted.items():
        program += [(load, 0, 0, metadata + field), (jump_if_equal, 1, 0, value), (finish, 0, 0, 0)]
    program.append((finish, 0, 0, 0xFFFF))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    description = struct.pack("HP", len(program), ctypes.addressof(code))
    receiver.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, description)


def checksum(data):
    padded = data + b"\0" * (len(data) % 2)
    return (0xFFFF - int.from_bytes(padded) % 0xFFFF).to_bytes(2)


def checksum_errors(card, protocol):
    """The wrong checksums of "Tcp" or "Udp" that the card's network stack has met."""
    table = run(card.inside(f"grep ^{protocol}: /proc/net/snmp"))
    return int(dict(zip(*(row.split() for row in table.splitlines())))["InCsumErrors"])


@dataclass(frozen=True)
class Flow:
    """Packets from the far card to the near one."""

    source: str = FAR.address
    destination: str = NEAR.address
    source_port: int = 4000
    destination_port: int = 4001

    @property
    def addresses(self):
        return [ipaddress.ip_address(end).packed for end in (self.source, self.destination)]

    @property
    def ports(self):
        return [self.source_port.to_bytes(2), self.destination_port.to_bytes(2)]

    def udp(self, data):
        header = b"".join(self.ports) + struct.pack("!HH", 8 + len(data), 0)
        return self.frame(socket.IPPROTO_UDP, header + data, checksum_at=6)

    def tcp(self, data=b"", sequence=0, flags=0x10):
        rest = struct.pack("!IIBBHI", sequence, 0x01020304, 5 << 4, flags, 0x0506, 0)
        return self.frame(socket.IPPROTO_TCP, b"".join(self.ports) + rest + data, checksum_at=16)

    def frame(self, protocol, body, checksum_at):
        addresses, body = b"".join(self.addresses), bytearray(body)
        pseudo_header = addresses + struct.pack("!HH", protocol, len(body))
        body[checksum_at : checksum_at + 2] = checksum(pseudo_header + body)
        if ":" in self.source:
            ip = struct.pack("!HIHBB", 0x86DD, 6 << 28, len(body), protocol, 64)
        else:
            ip = struct.pack("!HHHHBB", 0x4500, 20 + len(body), 0, 0x4000, 64, protocol)
            ip = b"\x08\x00" + ip + checksum(ip + addresses)
        return (mac(NEAR) + mac(FAR) + ip + addresses + body).ljust(60, b"\0")


def tagged(frame, tci):
    return frame[:12] + struct.pack("!HH", 0x8100, tci) + frame[12:]


@contextlib.contextmanager
def counting(card):
    """Yields a function that tells how far a counter of `ethtool -S` has moved."""
    before = ethtool(card)
    yield lambda name: ethtool(card)[name] - before.get(name, 0)


@contextlib.contextmanager
def changed(command, undo):
    run(command)
    try:
        yield
    finally:
        run(undo)


def feature(name, on):
    """Holds a feature of the near card at the opposite of its default."""
    now, later = ("on", "off") if on else ("off", "on")
    return changed(*(f"ethtool -K {NEAR.netdev} {name} {state}" for state in (now, later)))
