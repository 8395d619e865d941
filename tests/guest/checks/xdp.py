"""Three small XDP programs, and the system calls that attach them."""

import contextlib
import ctypes
import os
import socket
import struct

SYS_BPF, PROG_LOAD, LINK_CREATE = 321, 5, 28
PROGRAM_TYPE, ATTACH_TYPE, TAKES_FRAGMENTS, IN_THE_DRIVER = 6, 37, 1 << 5, 1 << 2
SET, COPY, ADD, CALL, EXIT = 0xB7, 0xBF, 0x07, 0x85, 0x95
LOAD_BYTES, STORE_BYTES = 189, 190
CONTEXT, STACK = 6, 10


def step(operation, target=0, source=0, offset=0, value=0):
    return struct.pack("BBhi", operation, source << 4 | target, offset, value)


def verdict(code):
    return step(SET, 0, value=code) + step(EXIT)


def move_address(helper, in_frame, on_stack):
    arguments = step(COPY, 1, CONTEXT) + step(SET, 2, value=in_frame) + step(SET, 4, value=6)
    return (
        arguments + step(COPY, 3, STACK) + step(ADD, 3, value=on_stack) + step(CALL, value=helper)
    )


def swap_addresses():
    moves = (LOAD_BYTES, 0, -8), (LOAD_BYTES, 6, -16), (STORE_BYTES, 0, -16), (STORE_BYTES, 6, -8)
    return step(COPY, CONTEXT, 1) + b"".join(move_address(*move) for move in moves)


DROP, PASS, REFLECT = verdict(1), verdict(2), swap_addresses() + verdict(3)


def bpf(command, attributes):
    result = ctypes.CDLL(None, use_errno=True).syscall(
        SYS_BPF, command, attributes, len(attributes)
    )
    assert result >= 0, os.strerror(ctypes.get_errno())
    return result


@contextlib.contextmanager
def attached(program, netdev):
    code, licence = ctypes.create_string_buffer(program), ctypes.create_string_buffer(b"MIT")
    pointers = map(ctypes.addressof, (code, licence))
    attributes = PROGRAM_TYPE, len(program) // 8, *pointers, TAKES_FRAGMENTS
    with contextlib.ExitStack() as stack:
        loaded = bpf(PROG_LOAD, struct.pack("IIPP20xI", *attributes))
        stack.callback(os.close, loaded)
        attributes = loaded, socket.if_nametoindex(netdev), ATTACH_TYPE, IN_THE_DRIVER
        stack.callback(os.close, bpf(LINK_CREATE, struct.pack("4I", *attributes)))
        yield
