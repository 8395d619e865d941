"""Card 0's e-switch, its representors, and the functions behind them."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from support import Card, objects, run, run_json, wait_for

PCI = Path("/sys/class/net/eth0/device").resolve()
DEVLINK = f"pci/{PCI.name}"


def enter_switchdev():
    run(f"devlink dev eswitch set {DEVLINK} mode switchdev")


def rdma_device(parent=PCI):
    """The name of the RDMA device of a PCI or auxiliary device, if it has one."""
    return next((path.name for path in parent.glob("infiniband/*")), None)


def rdma_ports():
    """The netdev of each port of the manager's RDMA device, or None where it has none."""
    links = run_json("rdma -j link show")
    device = rdma_device()
    return {link["port"]: link.get("netdev") for link in links if link["ifname"] == device}


def representors(flavour, key):
    """The netdevs of the devlink ports of one flavour, by their `key`."""
    ports = run_json("devlink -j port show")["port"].items()
    own = (port for name, port in ports if name.startswith(DEVLINK))
    return {port[key]: port["netdev"] for port in own if port["flavour"] == flavour}


def representor_counters():
    """Every counter that is not zero on a port of the manager, by netdev and name."""
    netdevs, device = rdma_ports(), rdma_device()
    return {
        (netdevs[link["port"]], name): value
        for link in run_json("rdma -j statistic show")
        for name, value in link.items()
        if link["ifname"] == device and name not in ("ifname", "ifindex", "port") and value
    }


def sets_of_mlx5_ib():
    """Unloads mlx5_ib, and tells how many of the manager's Q counter sets went with it."""
    before = len(objects("q_counter"))
    run("rmmod mlx5_ib")
    return before - len(objects("q_counter"))


@dataclass(frozen=True)
class Function(Card):
    """A VF or a sub-function, in a network namespace of its own. `index` picks its address."""

    parent: Path
    representor: str

    @property
    def device(self):
        return rdma_device(self.parent)

    @property
    def netdev(self):
        return f"inner{self.index}"

    @property
    def mac(self):
        return run(self.inside(f"ip -br link show {self.netdev}")).split()[2]

    def missed(self):
        """How many of its frames the FDB has given to its representor."""
        return int(run(f"ethtool -S {self.representor}").split(" rx_packets:")[1].split()[0])

    def start(self):
        """Brings up the function, which then sends nothing unasked, and its representor."""
        netdev = wait_for(lambda: next(self.parent.glob("net/*"), None), "the netdev").name
        namespace = f"peer{self.index}"
        run(
            f"""set -e
            ip netns add {namespace}
            ip link set {netdev} netns {namespace} name {self.netdev}
            ip link set {self.representor} mtu 9000 addrgenmode none
            ip link set {self.representor} up
            ip -n {namespace} link set {self.netdev} mtu 9000 addrgenmode none
            ip -n {namespace} address add {self.address}/24 dev {self.netdev}
            ip -n {namespace} link set {self.netdev} up"""
        )
        wait_for(lambda: "LOWER_UP" in run(self.inside(f"ip link show {self.netdev}")), "a link")
        return self


def add_bridge():
    """Brings up br0, which sends nothing unasked."""
    run("ip link add br0 mtu 9000 type bridge mcast_snooping 0")
    run("ip link set br0 addrgenmode none && ip link set br0 up")


@contextlib.contextmanager
def bridged(first, second):
    """Joins two functions' representors in a bridge, and waits until the FDB has learnt them."""
    add_bridge()
    try:
        for function in first, second:
            run(f"ip link set {function.representor} master br0")
        wait_for(lambda: run("bridge link").count("state forwarding") == 2, "the bridge")
        run(first.inside(f"ping -c 1 {second.address}"))
        wait_for(lambda: run("bridge fdb").count("extern_learn offload") == 2, "the FDB")
        yield
    finally:
        run("ip link delete br0")


@contextlib.contextmanager
def redirected(first, second):
    """Has the kernel pass frames between two functions' representors."""
    netdevs = first.representor, second.representor
    with contextlib.ExitStack() as stack:
        for source, target in netdevs, reversed(netdevs):
            run(f"tc qdisc add dev {source} ingress")
            stack.callback(run, f"tc qdisc delete dev {source} ingress")
            rule = f"matchall skip_hw action mirred egress redirect dev {target}"
            run(f"tc filter add dev {source} ingress {rule}")
        yield
