"""A DEVX context hears the card's events. pyverbs has no calls for them, so these are C's."""

import ctypes
import os
import select
import struct
import unittest

from support import NEAR, TIMEOUT, run, wait_for

DEVX, PORT_CHANGE, DOWN, ACTIVE = 1, 9, 1, 4
COOKIE = 0x0123456789ABCDEF
POINTER = ctypes.c_void_p


def call(library, name, result, *arguments):
    function = getattr(ctypes.CDLL(library), name)
    function.restype = result
    return function(*arguments)


class Events(unittest.TestCase):
    def test_a_port_that_changes(self):
        verbs, mlx5 = "libibverbs.so.1", "libmlx5.so.1"
        device = POINTER(call(verbs, "ibv_get_device_list", ctypes.POINTER(POINTER), None)[0])
        name = call(verbs, "ibv_get_device_name", ctypes.c_char_p, device)
        self.assertEqual(name.decode(), NEAR.device)
        attributes = struct.pack("IQ", DEVX, 0)
        context = POINTER(call(mlx5, "mlx5dv_open_device", POINTER, device, attributes))
        self.addCleanup(call, verbs, "ibv_close_device", ctypes.c_int, context)
        create, subscribe = "mlx5dv_devx_create_event_channel", "mlx5dv_devx_subscribe_devx_event"
        channel = call(mlx5, create, ctypes.POINTER(ctypes.c_int), context, 0)
        self.addCleanup(call, mlx5, "mlx5dv_devx_destroy_event_channel", None, channel)
        events, cookie = struct.pack("H", PORT_CHANGE), ctypes.c_uint64(COOKIE)
        self.assertEqual(call(mlx5, subscribe, ctypes.c_int, channel, None, 2, events, cookie), 0)

        for state, subtype in ("down", DOWN), ("up", ACTIVE):
            run(f"cxemu ctl link {state}")
            self.assertTrue(select.select([channel[0]], [], [], TIMEOUT)[0])
            event = struct.unpack_from("QxBxB", os.read(channel[0], 8 + 64))
            self.assertEqual(event, (COOKIE, PORT_CHANGE, subtype))
        wait_for(lambda: "ACTIVE" in (NEAR.port / "state").read_text(), "the port")
