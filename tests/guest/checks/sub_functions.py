"""Sub-functions, made and deleted with devlink."""

import eswitch
from eswitch import DEVLINK, PCI, Function
from representors import Traffic
from support import objects, run, run_json, wait_for


def device(sfnum):
    """The auxiliary device of a sub-function, once it has a driver."""
    numbers = PCI.glob("mlx5_core.sf.*/sfnum")
    found = (path.parent for path in numbers if int(path.read_text()) == sfnum)
    devices = run_json("devlink -j dev show")["dev"]
    return next((path for path in found if f"auxiliary/{path.name}" in devices), None)


def add(sfnum):
    """Gives the devlink port and the function."""
    port, _ = run(f"devlink port add {DEVLINK} flavour pcisf pfnum 0 sfnum {sfnum}").split(": ", 1)
    run(f"devlink port function set {port} hw_addr 02:00:00:00:00:{sfnum} state active")
    parent = wait_for(lambda: device(sfnum), "the sub-function's device")
    name = f"auxiliary/{parent.name}"
    for switch in "enable_eth", "enable_rdma", "enable_roce":
        run(f"devlink dev param set {name} name {switch} value true cmode driverinit")
    run(f"devlink dev reload {name}")
    return port, Function(sfnum, parent, eswitch.representors("pcisf", "sfnum")[sfnum]).start()


def listed():
    return {sf["sfnum"]: sf["state"] for sf in objects("sf")}


class SubFunctions(Traffic):
    def test_they_come_carry_traffic_and_go(self):
        eswitch.enter_switchdev()
        (first_port, first), (second_port, second) = add(11), add(12)
        self.assertEqual(listed(), {11: "IN_USE", 12: "IN_USE"})
        self.assertEqual(second.mac, "02:00:00:00:00:12")
        self.check_own_representors_count(first, second)
        self.assertEqual(run_json("cxemu ctl --sf 12 counters --json")["rx_write_requests"], 5)

        run(f"devlink port function set {first_port} state inactive")
        run(f"devlink port del {second_port}")
        wait_for(lambda: listed() == {11: "ALLOCATED"}, "the sub-functions to go")
        self.assertEqual(run_json("cxemu ctl --sf 11 objects --json")["qp"], [])
