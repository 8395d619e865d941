"""Binding QPs to counter sets, and the optional counters."""

import os

from accounting import ACK, WRITE, CounterTest, hw_counters, quieten
from support import FAR, NEAR, converse, faults, objects, run, run_json, tracing, wait_for
from verbs import connected

LINK = FAR.link
# A QP in RTS changes its set by RTS2RTS_QP with bit 25 of the mask.
REFUSE_BINDING = "cmd op=RTS2RTS_QP opt_param_mask=0x2000000/0x2000000 do=fail status=BAD_PARAMETER"
PACKET_COUNTERS = "rdma_tx_packets,rdma_tx_bytes,rdma_rx_packets,rdma_rx_bytes"


def setUpModule():
    quieten()


def live_sets():
    return [counter["id"] for counter in objects("q_counter", FAR)]


def bound_sets():
    """Each bound set's values, by the QPs that it has."""
    listed = run_json(f"rdma -j statistic qp show link {LINK}")
    return {frozenset(counter["lqpn"]): counter for counter in listed}


def bind(endpoint, counter=None):
    existing = f"cntn {counter}" if counter else ""
    run(f"rdma statistic qp bind link {LINK} lqpn {endpoint.qp.qp_num} {existing}")


def unbind(endpoint, counter):
    run(f"rdma statistic qp unbind link {LINK} cntn {counter} lqpn {endpoint.qp.qp_num}")


def qps(*endpoints):
    return frozenset(endpoint.qp.qp_num for endpoint in endpoints)


class BindingTest(CounterTest):
    def pair(self):
        return self.enterContext(connected(FAR, NEAR))


class ManualBinding(BindingTest):
    def test_a_set_counts_only_its_qps_and_lives_as_long_as_they_are_bound(self):
        (first, to_first), (second, to_second), (_, to_unbound) = [self.pair() for _ in range(3)]
        sets = len(objects("q_counter", FAR))
        commands = "ALLOC_Q_COUNTER", "RTS2RTS_QP", "DEALLOC_Q_COUNTER"
        sent = self.enterContext(faults(*(f"cmd op={op} do=delay us=1" for op in commands)))
        with self.predicting(hw_counters) as change:
            to_first.write(1)
            bind(first)
            counter = bound_sets()[qps(first)]["cntn"]
            to_first.write(20)
            to_second.write(300)
            self.assertEqual(bound_sets()[qps(first)]["rx_write_requests"], 20)

            bind(second, counter)
            to_second.write(4)
            to_unbound.write(50)
            self.assertEqual(bound_sets()[qps(first, second)]["rx_write_requests"], 24)

            unbind(first, counter)
            to_first.write(6)
            self.assertEqual(bound_sets()[qps(second)]["rx_write_requests"], 24)
            self.assertEqual((sent(), len(objects("q_counter", FAR))), ([1, 3, 0], sets + 1))

            unbind(second, counter)
            to_second.write(7)
            self.assertEqual((sent(), len(objects("q_counter", FAR))), ([1, 4, 1], sets))
            change.add(FAR, rx_write_requests=1 + 20 + 300 + 4 + 50 + 6 + 7)

        # The id comes back empty, and gets nothing from its former QPs.
        bind(first)
        to_second.write(8)
        again = bound_sets()[qps(first)]
        self.assertEqual((again["cntn"], again["rx_write_requests"]), (counter, 0))


class RefusedBinding(BindingTest):
    def test_a_destroyed_qp_gives_up_its_set(self):
        server, _ = self.pair()
        bind(server)
        counter = bound_sets()[qps(server)]["cntn"]
        with faults(REFUSE_BINDING), tracing() as commands:
            server.qp.close()
            wait_for(lambda: commands("DESTROY_QP"), "DESTROY_QP")
            sent = commands("RTS2RTS_QP", "DEALLOC_Q_COUNTER", "TO_RST_QP", "DESTROY_QP")
        self.assertNotIn(counter, live_sets(), "the set has leaked")
        self.assertEqual(
            [(command["op"], command["status"]) for command in sent],
            [
                ("RTS2RTS_QP", "BAD_PARAMETER"),
                ("DEALLOC_Q_COUNTER", "OK"),
                ("TO_RST_QP", "OK"),
                ("DESTROY_QP", "OK"),
            ],
        )

    def test_a_set_goes_on_counting_for_its_first_qp(self):
        (first, to_first), (second, to_second) = self.pair(), self.pair()
        bind(first)
        counter = bound_sets()[qps(first)]["cntn"]
        to_first.write(1)
        with faults(f"{REFUSE_BINDING} count=1"):
            self.assertRaisesRegex(AssertionError, "Invalid argument", bind, second, counter)
        to_first.write(20)
        to_second.write(3)
        self.assertIn(counter, live_sets(), "the set was freed under its first QP")
        listed = bound_sets()[qps(first)]
        self.assertEqual((listed["cntn"], listed["rx_write_requests"]), (counter, 21))


class AutomaticBinding(BindingTest):
    def automatically(self, mode):
        run(f"rdma statistic qp set link {LINK} auto {mode} on")
        self.addCleanup(run, f"rdma statistic qp set link {LINK} auto off")

    def test_by_a_qps_type(self):
        self.automatically("type")
        (first, to_first), (second, to_second) = self.pair(), self.pair()
        self.assertEqual(list(bound_sets()), [qps(first, second)], "the QPs share no new set")
        with self.predicting(hw_counters) as change:
            to_first.write(3)
            to_second.write(40)
            change.add(FAR, rx_write_requests=43)
        counter = bound_sets()[qps(first, second)]
        self.assertEqual((counter["qp-type"], counter["rx_write_requests"]), ("RC", 43))

    def test_by_pid(self):
        self.automatically("pid")
        server, client = self.pair()
        with self.predicting(hw_counters) as change:
            client.write(9)
            tool = "ib_write_bw -F -n 77 -d"
            converse(FAR.inside(f"{tool} {FAR.device}"), f"{tool} {NEAR.device} {FAR.address}")
            change.add(FAR, rx_write_requests=9 + 77)
        counter = bound_sets()[qps(server)]
        self.assertEqual((counter["pid"], counter["rx_write_requests"]), (os.getpid(), 9))

    def test_it_falls_back_to_the_default_set(self):
        self.automatically("type")
        with faults("cmd op=ALLOC_Q_COUNTER do=fail status=LIMITS_EXCEEDED"):
            _, client = self.pair()
        with self.predicting(hw_counters) as change:
            client.write(5)
            change.add(FAR, rx_write_requests=5)
        self.assertEqual(bound_sets(), {})


class OptionalCounters(BindingTest):
    def enable(self, names, card=FAR):
        run(f"rdma statistic set link {card.link} optional-counters {names}")
        self.addCleanup(run, f"rdma statistic unset link {card.link} optional-counters")

    def test_congestion_counters_are_listed_and_count_only_while_enabled(self):
        names = {"cc_rx_ce_pkts", "cc_rx_cnp_pkts", "cc_tx_cnp_pkts"}
        supported = run(f"rdma statistic mode supported link {LINK}")
        self.assertTrue(all(name in supported for name in names), supported)
        release = [int(part) for part in os.uname().release.split(".")[:2]]
        self.assertEqual("rdma_tx_packets" in supported, release >= [6, 15])
        self.assertFalse(names & hw_counters(FAR).keys(), "disabled counters are listed")
        _, client = self.pair()
        self.enterContext(faults("packet opcode=RDMA_WRITE_ONLY every=2 do=ecn"))
        client.write(2)

        for card in NEAR, FAR:
            self.enable(",".join(names), card)
        self.assertEqual([hw_counters(FAR)[name] for name in names], [0, 0, 0])
        with self.predicting(hw_counters) as change:
            for _ in range(10):
                client.write(1)
            change.add(FAR, rx_write_requests=10, np_ecn_marked_roce_packets=5, np_cnp_sent=5)
            change.add(FAR, cc_rx_ce_pkts=5, cc_tx_cnp_pkts=5)
            change.add(NEAR, rp_cnp_handled=5, cc_rx_cnp_pkts=5)

        run(f"rdma statistic unset link {LINK} optional-counters")
        self.assertFalse(names & hw_counters(FAR).keys())

    def test_packets_and_bytes_share_a_flow_counter(self):
        supported = run(f"rdma statistic mode supported link {LINK}")
        self.assertIn("rdma_tx_packets", supported, "the packet counters are unknown")
        _, client = self.pair()
        before = len(objects("flow_counter", FAR))
        self.enable("rdma_tx_packets,rdma_tx_bytes")
        self.assertEqual(len(objects("flow_counter", FAR)), before + 1)
        with self.predicting(hw_counters) as change:
            for _ in range(4):
                client.write(1)
            change.add(FAR, rx_write_requests=4, rdma_tx_packets=4, rdma_tx_bytes=4 * ACK)

        so_far = hw_counters(FAR)["rdma_tx_bytes"]
        self.enable("rdma_tx_bytes")
        client.write(1)
        self.assertNotIn("rdma_tx_packets", hw_counters(FAR))
        self.assertEqual(hw_counters(FAR)["rdma_tx_bytes"], so_far + ACK)
        run(f"rdma statistic unset link {LINK} optional-counters")
        self.assertEqual(len(objects("flow_counter", FAR)), before)

    def test_a_bound_qp_has_its_own(self):
        (bound, to_bound), (_, to_other) = self.pair(), self.pair()
        self.enable(PACKET_COUNTERS)

        def counts(writes):
            values = writes, writes * ACK, writes, writes * WRITE
            return dict(zip(PACKET_COUNTERS.split(","), values), rx_write_requests=writes)

        with self.predicting(hw_counters) as change:
            bind(bound)
            for client in [to_bound] * 3 + [to_other] * 10:
                client.write(1)
            counter = bound_sets()[qps(bound)]
            self.assertLessEqual(counts(3).keys(), counter.keys(), "the set has Q counters only")
            self.assertEqual({name: counter[name] for name in counts(3)}, counts(3))
            change.add(FAR, **counts(13))
        with self.predicting(hw_counters) as change:
            unbind(bound, counter["cntn"])
            to_bound.write(1)
            change.add(FAR, **counts(1))
