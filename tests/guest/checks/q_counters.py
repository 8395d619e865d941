"""Each Q counter and congestion counter, moved by a predicted amount."""

from pathlib import Path

import pyverbs.enums as e
from accounting import ACK, CNP, WRITE, hw_counters, quieten
from pyverbs.qp import QPAttr
from retries import THREE_PACKETS, RequestTest
from support import FAR, NEAR, converse, run

BAD_KEY = 0x123456


def setUpModule():
    quieten()


class QCounters(RequestTest):
    def test_requests_count_once_each_whatever_their_size(self):
        self.start()
        with self.predicting(hw_counters) as change:
            self.client.write(100)
            self.client.write(23, THREE_PACKETS)
            for _ in range(7):
                self.request(e.IBV_WR_RDMA_READ, THREE_PACKETS)
            for _ in range(3):
                self.client.atomic(e.IBV_WR_ATOMIC_FETCH_AND_ADD, 1)
            change.add(FAR, rx_write_requests=123, rx_read_requests=7, rx_atomic_requests=3)

    def test_each_dc_connection_counts(self):
        # With one WRITE under way at a time, the initiator connects for each.
        tool = "ib_write_bw --connection DC --CPU-freq --iters 5 --tx-depth 1"
        server, client = (
            card.inside(f"{tool} -d {card.device} -x {card.gid_index()}") for card in (FAR, NEAR)
        )
        with self.predicting(hw_counters) as change:
            converse(server, f"{client} {FAR.address}")
            change.add(FAR, rx_dct_connect=5, rx_write_requests=5)

    def test_32_bits_wrap(self):
        self.start()
        run(f"cxemu ctl counters set --card {FAR.index} rx_write_requests {2**32 - 2}")
        with self.predicting(hw_counters) as change:
            self.client.write(5)
            change.add(FAR, rx_write_requests=5 - 2**32)

    def test_lost_request_packet(self):
        self.start("packet opcode=RDMA_WRITE_MIDDLE count=1 do=drop")
        with self.predicting(hw_counters) as change:
            self.client.write(1, THREE_PACKETS)
            change.add(FAR, rx_write_requests=1, out_of_sequence=1)
            change.add(NEAR, packet_seq_err=1)

    def test_lost_response_packet(self):
        self.start("packet opcode=RDMA_READ_RESPONSE_MIDDLE count=1 do=drop")
        with self.predicting(hw_counters) as change:
            self.request(e.IBV_WR_RDMA_READ, THREE_PACKETS)
            change.add(FAR, rx_read_requests=1, duplicate_request=1)
            change.add(NEAR, implied_nak_seq_err=1)

    def test_lost_ack(self):
        self.start("packet opcode=ACKNOWLEDGE count=1 do=drop")
        with self.predicting(hw_counters) as change:
            self.client.write(1)
            change.add(FAR, rx_write_requests=1, duplicate_request=1)
            change.add(NEAR, roce_adp_retrans=1, roce_slow_restart_cnps=1, rp_cnp_handled=1)

    def test_write_with_a_bad_rkey_and_a_flush_behind_it(self):
        self.start()
        with self.predicting(hw_counters) as change:
            self.request(e.IBV_WR_RDMA_WRITE, status=e.IBV_WC_REM_ACCESS_ERR, rkey=BAD_KEY)
            self.request(e.IBV_WR_RDMA_WRITE, status=e.IBV_WC_WR_FLUSH_ERR)
            change.add(FAR, rx_write_requests=1)
            change.add(NEAR, req_remote_access_errors=1, req_cqe_error=2, req_cqe_flush_error=1)

    def test_read_with_a_bad_rkey(self):
        self.start()
        with self.predicting(hw_counters) as change:
            self.request(e.IBV_WR_RDMA_READ, status=e.IBV_WC_REM_ACCESS_ERR, rkey=BAD_KEY)
            change.add(FAR, rx_read_requests=1, resp_remote_access_errors=1)
            change.add(NEAR, req_remote_access_errors=1, req_cqe_error=1)

    def test_send_longer_than_its_receive(self):
        self.start()
        with self.predicting(hw_counters) as change:
            self.server.post_receive([(0, 63)])
            self.request(e.IBV_WR_SEND, status=e.IBV_WC_REM_INV_REQ_ERR)
            self.server.completion(e.IBV_WC_LOC_LEN_ERR)
            change.add(FAR, resp_local_length_error=1, resp_cqe_error=1)
            change.add(NEAR, req_remote_invalid_request=1, req_cqe_error=1)

    def test_receives_are_flushed_even_if_posted_after_the_error(self):
        self.start()
        with self.predicting(hw_counters) as change:
            self.server.post_receive([(0, 64)])
            self.server.qp.modify(QPAttr(qp_state=e.IBV_QPS_ERR), e.IBV_QP_STATE)
            self.server.completion(e.IBV_WC_WR_FLUSH_ERR)
            self.server.post_receive([(0, 64)])
            self.server.completion(e.IBV_WC_WR_FLUSH_ERR)
            change.add(FAR, resp_cqe_error=2, resp_cqe_flush_error=2)

    def test_bad_icrc(self):
        self.start("packet opcode=RDMA_WRITE_MIDDLE count=1 do=corrupt")
        with self.predicting(hw_counters) as change:
            self.client.write(1, THREE_PACKETS)
            change.add(FAR, rx_icrc_encapsulated=1, rx_write_requests=1, out_of_sequence=1)
            change.add(NEAR, packet_seq_err=1)

    def marked_write(self, cnp_priority):
        with self.predicting() as change:
            self.client.write(1)
            change.crossed(NEAR, WRITE, rdma=True)
            change.crossed(FAR, CNP, rdma=True, priority=cnp_priority)
            change.crossed(FAR, ACK, rdma=True)
            change.add(FAR, rx_write_requests=1, np_ecn_marked_roce_packets=1, np_cnp_sent=1)
            change.add(NEAR, rp_cnp_handled=1)

    def test_a_mark_brings_a_cnp_as_cc_params_say(self):
        self.start("packet opcode=RDMA_WRITE_ONLY do=ecn")
        self.marked_write(cnp_priority=6)

        function = (FAR.port.parents[1] / "device").resolve().name
        priority = Path("/sys/kernel/debug/mlx5", function, "cc_params/np_cnp_prio")
        self.addCleanup(priority.write_text, priority.read_text())
        priority.write_text("3")
        self.marked_write(cnp_priority=3)

    def test_cnp_for_a_qp_that_has_failed(self):
        self.start("packet opcode=RDMA_WRITE_ONLY do=ecn", "packet opcode=CNP do=delay ms=100")
        with self.predicting(hw_counters) as change:
            self.request(e.IBV_WR_RDMA_WRITE, status=e.IBV_WC_REM_ACCESS_ERR, rkey=BAD_KEY)
            change.add(FAR, rx_write_requests=1, np_ecn_marked_roce_packets=1, np_cnp_sent=1)
            change.add(NEAR, rp_cnp_ignored=1, req_remote_access_errors=1, req_cqe_error=1)
