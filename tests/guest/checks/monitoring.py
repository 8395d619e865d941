"""Monitoring tools show what the card holds. Runs last, when every counter has moved."""

import re
import unittest
import urllib.request

from accounting import device, everything, quieten
from support import NEAR, listens_on_tcp, started, wait_for

EXPORTER = (
    "prometheus-node-exporter --web.listen-address=127.0.0.1:9100"
    " --collector.disable-defaults --collector.infiniband --collector.ethtool"
)
# The exporter's names for the files of `counters/`, and the factor that it applies.
INFINIBAND_METRICS = {
    "port_data_received_bytes_total": ("port_rcv_data", 4),
    "port_data_transmitted_bytes_total": ("port_xmit_data", 4),
    "port_packets_received_total": ("port_rcv_packets", 1),
    "port_packets_transmitted_total": ("port_xmit_packets", 1),
    "unicast_packets_received_total": ("unicast_rcv_packets", 1),
    "unicast_packets_transmitted_total": ("unicast_xmit_packets", 1),
    "multicast_packets_received_total": ("multicast_rcv_packets", 1),
    "port_errors_received_total": ("port_rcv_errors", 1),
    "port_discards_transmitted_total": ("port_xmit_discards", 1),
    "symbol_error_total": ("symbol_error", 1),
    "link_downed_total": ("link_downed", 1),
}


def setUpModule():
    quieten()


def tearDownModule():
    print("\nlisted:", *everything(NEAR))


def metrics(page, prefix, label):
    rows = re.findall(rf"^{prefix}(\w+){{{label}[^}}]*}} (\S+)$", page, re.MULTILINE)
    return {name: float(value) for name, value in rows}


class Monitoring(unittest.TestCase):
    maxDiff = None

    def test_the_drivers_show_what_ctl_shows(self):
        shown, held = everything(NEAR), device(NEAR)
        names = shown.keys() & held.keys()
        self.assertGreater(len(names), 150)
        self.assertEqual(
            {name: shown[name] for name in names}, {name: held[name] for name in names}
        )

    def test_prometheus_node_exporter(self):
        with started(EXPORTER) as exporter:
            wait_for(lambda: listens_on_tcp(exporter), "the exporter")
            with urllib.request.urlopen("http://127.0.0.1:9100/metrics") as response:
                page = response.read().decode()
            exporter.terminate()
            self.assertNotRegex(exporter.communicate()[0], "(?i)level=error")
        for collector in "infiniband", "ethtool":
            self.assertIn(f'node_scrape_collector_success{{collector="{collector}"}} 1\n', page)

        held = device(NEAR)
        infiniband = metrics(page, "node_infiniband_", f'device="{NEAR.device}"')
        for metric, (name, factor) in INFINIBAND_METRICS.items():
            self.assertGreater(held[name], 0, name)
            self.assertEqual(infiniband[metric], held[name] * factor, metric)

        ethtool = metrics(page, "node_ethtool_", f'device="{NEAR.netdev}"')
        spelt_out = {
            re.sub("^tx_", "transmitted_", re.sub("^rx_", "received_", name)): value
            for name, value in held.items()
        }
        names = ethtool.keys() & spelt_out.keys()
        self.assertGreater(len(names), 100)
        self.assertEqual(
            {name: ethtool[name] for name in names}, {name: spelt_out[name] for name in names}
        )
