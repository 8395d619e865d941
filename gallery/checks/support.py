"""Commands, cards, and pairs of programs that talk to each other."""

import contextlib
import ipaddress
import json
import os
import shlex
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

TIMEOUT = 120


def run(command, check=True):
    """Runs a shell command and returns its output."""
    done = subprocess.run(
        command,
        shell=True,
        check=False,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=TIMEOUT,
    )
    assert not check or done.returncode == 0, f"{command}: {done.stdout}"
    return done.stdout


def run_json(command):
    return json.loads(run(command))


def wait_for(condition, what, seconds=TIMEOUT):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


@dataclass(frozen=True)
class Card:
    index: int
    # The port of the RDMA device.
    number = 1

    @property
    def device(self):
        return f"mlx5_{self.index}"

    @property
    def link(self):
        return f"{self.device}/{self.number}"

    @property
    def netdev(self):
        return f"eth{self.index}"

    @property
    def address(self):
        return f"192.0.2.{self.index + 1}"

    @property
    def port(self):
        return Path("/sys/class/infiniband", self.device, f"ports/{self.number}")

    def inside(self, command):
        """The command, run in the card's network namespace."""
        namespace = "peer" if self.index == 1 else f"peer{self.index}"
        return f"nsenter --net=/run/netns/{namespace} {command}" if self.index else command

    def gid_index(self, address=None):
        """The place of one of the card's addresses in its GID table."""
        address = address or self.address
        wanted = ipaddress.IPv6Address(address if ":" in address else f"::ffff:{address}")

        def find():
            for index in range(16):
                with contextlib.suppress(OSError):
                    gid = (self.port / f"gids/{index}").read_text().strip()
                    if ipaddress.IPv6Address(gid) == wanted:
                        return [index]
            return None

        return wait_for(find, f"the GID of {address}")[0]

    def counters(self):
        """The port's values in `rdma statistic`."""
        return run_json(f"rdma -j statistic show link {self.link}")[0]


NEAR, FAR = Card(0), Card(1)
# Where a server and its client run.
PLACES = {"one card": (NEAR, NEAR), "two cards": (FAR, NEAR)}


def objects(kind, card=NEAR):
    """The objects of one kind that a card's first function holds."""
    return run_json(f"cxemu ctl objects --json --card {card.index}")[kind]


def listens_on_tcp(server):
    tables = (Path(f"/proc/{server.pid}/net/{name}").read_text() for name in ("tcp", "tcp6"))
    return any(row.split()[3] == "0A" for table in tables for row in table.splitlines()[1:])


def listens_on_rdma_cm(server):
    rows = run("rdma resource show cm_id").splitlines()
    return any("state LISTEN" in row and f"pid {server.pid} " in row for row in rows)


@contextlib.contextmanager
def started(command):
    """A program in the background, which does not outlive the block."""
    with subprocess.Popen(
        shlex.split(command), text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def converse(server_command, client_command, listens=listens_on_tcp):
    """Runs a server and then its client. Both must succeed. Returns their outputs."""
    with started(server_command) as server:
        wait_for(lambda: server.poll() is not None or listens(server), server_command)
        assert server.poll() is None, f"{server_command}: {server.stdout.read()}"
        client_output = run(client_command)
        server_output, _ = server.communicate(timeout=TIMEOUT)
        assert server.returncode == 0, f"{server_command}: {server_output}"
    return server_output, client_output


def rping(server, client):
    """Five round trips of SEND, READ and WRITE, whose data rping compares."""
    options = f"-a {server.address} -C 5 -S 5001 -V"
    commands = server.inside(f"rping -s {options}"), client.inside(f"rping -c -v {options}")
    _, output = converse(*commands, listens_on_rdma_cm)
    assert output.count("ping data: rdma-ping-") == 5, output


def driver_complaints():
    """What the RDMA stack has logged at the level of a warning or worse."""
    lines = run("dmesg --level=emerg,alert,crit,err,warn").splitlines()
    lines = [line for line in lines if "mlx5" in line or "infiniband" in line]
    # The kernel says this of any module that cxemu has rebuilt.
    return [line for line in lines if "taints kernel" not in line]


@contextlib.contextmanager
def tracing():
    """Yields a function that lists the commands since then: all, or those with the given names.

    The device writes its trace when it is idle, so wait for the last command that you expect.
    """
    with open("trace.jsonl", "rb") as trace:
        start = trace.seek(0, os.SEEK_END)

        def commands(*names):
            trace.seek(start - 1)
            # The first and the last piece are no whole lines.
            records = map(json.loads, trace.read().split(b"\n")[1:-1])
            listed = [record for record in records if record["type"] == "command"]
            return [command for command in listed if not names or command["op"] in names]

        yield commands


@contextlib.contextmanager
def faults(*rules):
    """Yields a function that tells how often each rule has fired."""
    try:
        for rule in rules:
            run(f"cxemu ctl fault add '{rule}'")
        yield lambda: [rule["fired"] for rule in run_json("cxemu ctl fault list --json")]
    finally:
        run("cxemu ctl fault clear")
