"""Connected RC queue pairs, through pyverbs."""

import contextlib

import pyverbs.enums as e
from pyverbs.addr import AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR
from support import wait_for

MAX_SGES = 30
ACCESS = (
    e.IBV_ACCESS_LOCAL_WRITE
    | e.IBV_ACCESS_REMOTE_WRITE
    | e.IBV_ACCESS_REMOTE_READ
    | e.IBV_ACCESS_REMOTE_ATOMIC
)


class Endpoint:
    """An RC QP with its CQ and one memory region. `address` picks its GID."""

    def __init__(self, card, size=4096, address=None):
        self.context = Context(name=card.device)
        self.port = card.number
        self.gid_index = card.gid_index(address)
        self.pd = PD(self.context)
        self.cq = CQ(self.context, 256)
        self.mr = MR(self.pd, size, ACCESS)
        capacity = QPCap(64, 64, MAX_SGES, MAX_SGES, max_inline_data=256)
        self.qp = QP(self.pd, QPInitAttr(e.IBV_QPT_RC, scq=self.cq, rcq=self.cq, cap=capacity))
        self.peer = None

    def connect(self, peer, priority=0, **changes):
        """Brings the QP to RTS. `changes` are attributes of the QP."""
        gid = peer.context.query_gid(peer.port, peer.gid_index)
        route = GlobalRoute(dgid=gid, sgid_index=self.gid_index, hop_limit=64)
        attributes = QPAttr(port_num=self.port)
        defaults = {
            "ah_attr": AHAttr(port_num=self.port, is_global=1, gr=route, sl=priority),
            "dest_qp_num": peer.qp.qp_num,
            "qp_access_flags": ACCESS,
            "path_mtu": e.IBV_MTU_4096,
            "max_rd_atomic": 16,
            "max_dest_rd_atomic": 16,
            "min_rnr_timer": 12,
            "timeout": 14,
            "retry_cnt": 7,
            "rnr_retry": 7,
        }
        for name, value in (defaults | changes).items():
            setattr(attributes, name, value)
        self.qp.to_rts(attributes)
        self.peer = peer

    def reconnect(self, peer):
        self.qp.modify(QPAttr(qp_state=e.IBV_QPS_RESET), e.IBV_QP_STATE)
        self.connect(peer)

    def sges(self, pieces):
        return [SGE(self.mr.buf + offset, size, self.mr.lkey) for offset, size in pieces]

    def post_receive(self, pieces):
        """`pieces` are (offset, size) in the endpoint's region."""
        self.qp.post_recv(RecvWR(num_sge=len(pieces), sg=self.sges(pieces)))

    def post(self, opcode, pieces, remote_offset=0, flags=0, rkey=None):
        request = SendWR(
            opcode=opcode,
            num_sge=len(pieces),
            sg=self.sges(pieces),
            send_flags=e.IBV_SEND_SIGNALED | flags,
        )
        request.set_wr_rdma(rkey or self.peer.mr.rkey, self.peer.mr.buf + remote_offset)
        self.qp.post_send(request)

    def completion(self, status=e.IBV_WC_SUCCESS):
        completion = wait_for(lambda: self.cq.poll(1)[1], "a completion")[0]
        assert completion.status == status, f"{completion}"
        return completion

    def atomic(self, opcode, *operands):
        """Acts on the first word of the peer's region, and returns what that held."""
        request = SendWR(opcode=opcode, num_sge=1, sg=self.sges([(0, 8)]))
        request.set_wr_atomic(self.peer.mr.rkey, self.peer.mr.buf, *operands)
        self.qp.post_send(request)
        self.completion()
        return int.from_bytes(self.mr.read(8, 0), "little")

    def write(self, count, size=64):
        """Sends WRITEs and waits for them."""
        for done in range(0, count, 64):
            batch = range(min(64, count - done))
            for _ in batch:
                self.post(e.IBV_WR_RDMA_WRITE, [(0, size)])
            for _ in batch:
                self.completion()


@contextlib.contextmanager
def connected(server_card, client_card, size=4096, addresses=(None, None), **changes):
    """A server and a client that are connected to each other."""
    server = Endpoint(server_card, size, addresses[0])
    client = Endpoint(client_card, size, addresses[1])
    try:
        server.connect(client, **changes)
        client.connect(server, **changes)
        yield server, client
    finally:
        client.context.close()
        server.context.close()
