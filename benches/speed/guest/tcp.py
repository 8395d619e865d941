"""The guest's half of tcp.rs: iperf3 over each pair of NICs in turn, and a table of medians."""

import json
import statistics
import subprocess
from pathlib import Path

ROUNDS, SECONDS = 5, 2
FAR = "ip netns exec peer"


def run(command: str) -> str:
    return subprocess.run(command, shell=True, check=True, text=True, stdout=subprocess.PIPE).stdout


def set_up(driver: str, subnet: str) -> tuple[str, str, str]:
    """Returns the near netdev, the far one and its address."""
    run(f"modprobe {driver}")
    links = Path("/sys/class/net").glob("*/device/driver")
    near, far = sorted(link.parts[4] for link in links if link.resolve().name == driver)
    return connect(driver, near, far, subnet)


def set_up_veth() -> tuple[str, str, str]:
    run("ip link add near type veth peer name far")
    return connect("veth", "near", "far", "198.18.0")


def connect(driver: str, near: str, far: str, subnet: str) -> tuple[str, str, str]:
    run(f"ip link set {near} name {driver}0 up && ip address add {subnet}.1/24 dev {driver}0")
    run(f"ip link set {far} netns peer name {driver}1 up")
    run(f"{FAR} ip address add {subnet}.2/24 dev {driver}1")
    return f"{driver}0", f"{driver}1", f"{subnet}.2"


def gigabits(address: str) -> float:
    report = json.loads(run(f"iperf3 --json --client {address} --time {SECONDS}"))
    return float(report["end"]["sum_received"]["bits_per_second"] / 1e9)


def main() -> None:
    cards = ("eth0", "eth1", "192.0.2.2")
    pairs = {
        "igb": set_up("igb", "198.51.100"),
        "virtio-net": set_up("virtio_net", "203.0.113"),
        "cxemu": cards,
        "cxemu with LRO": cards,
        "veth, which has no device": set_up_veth(),
    }
    run(f"{FAR} iperf3 --server --daemon")
    print("| MTU | NIC | Gb/s | times igb | times virtio-net |\n|--:|---|--:|--:|--:|")
    for mtu in 1500, 9000:
        for near, far, address in pairs.values():
            run(f"ip link set {near} mtu {mtu} && {FAR} ip link set {far} mtu {mtu}")
            run(f"until ping -c 1 -W 1 {address}; do [ $((tries += 1)) -lt 30 ] || exit 1; done")
        rates: dict[str, list[float]] = {name: [] for name in pairs}
        for _ in range(ROUNDS):
            for name, (_, _, address) in pairs.items():
                run(f"{FAR} ethtool -K eth1 lro {'on' if 'LRO' in name else 'off'}")
                rates[name].append(gigabits(address))
        medians = {name: statistics.median(values) for name, values in rates.items()}
        for name, rate in medians.items():
            ratios = (f"{rate / medians[rival]:.1f}" for rival in ("igb", "virtio-net"))
            print(f"| {mtu} | {name} | {rate:.2f} | {' | '.join(ratios)} |")


main()
