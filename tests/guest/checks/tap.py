"""The TAP back end. The guest plays the host, since that needs no privilege outside it."""

import unittest

from support import run, run_json, started, wait_for


def tap_port(side):
    return run_json(f"cxemu ctl ports --json --control /run/{side}.control")[2]


class Tap(unittest.TestCase):
    def test_two_devices_reach_each_other_through_two_switches(self):
        for host, (side, join) in enumerate([("left", "--listen"), ("right", "--connect")], 1):
            run(f"ip netns add {side} && ip -n {side} tuntap add tap0 mode tap")
            run(f"ip -n {side} address add 198.51.100.{host}/24 dev tap0")
            run(f"ip -n {side} link set tap0 mtu 9000 up")
            serve = f"nsenter --net=/run/netns/{side} cxemu serve --socket /run/{side}.card"
            options = f"--control /run/{side}.control {join} /run/wire --tap tap0"
            server = self.enterContext(started(f"{serve} {options}"))
            self.assertIn("serving", server.stdout.readline())
        ping = "ip netns exec left ping -c 3 -i 0.05 -w 30 -M do -s 8972 198.51.100.2"
        self.assertNotIn("wrong data", run(ping))

        for name, cause in ("tap0", "busy"), ("lo", "not a TAP"), ("tap1", "no such device"):
            refused = run(f"ip netns exec left cxemu serve --socket /run/x --tap {name}", False)
            self.assertIn(cause, refused)

        for change in "set tap0 down", "delete tap0":
            run(f"ip -n right link {change}")
            lost = tap_port("right")["lost_link_down"]
            run("ip netns exec left ping -c 2 -i 0.05 -W 0.05 198.51.100.2", check=False)
            wait_for(lambda lost=lost: tap_port("right")["lost_link_down"] >= lost + 2, "losses")
        self.assertEqual([tap_port(side)["up"] for side in ("left", "right")], [True, False])
