"""The replayer's other transport: RDMA sends, on a queue pair beside each of its sockets.

It needs pyverbs, which distributions package for their own Python. The bytes are not checked.
"""

import json
import socket
from collections import Counter
from collections.abc import Mapping
from ipaddress import IPv6Address, ip_address
from typing import Any

from pyverbs import enums
from pyverbs.addr import GID, AHAttr, GlobalRoute
from pyverbs.cq import CQ, CompChannel
from pyverbs.device import Context, get_device_list
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR

MESSAGE = 1 << 17
"""NCCL's least for a large collective."""
DEPTH = 64
CARD = 128
"""Bytes in which each end tells the other of its queue pair."""
ROCE_V2 = 1

Sockets = Mapping[str, list[socket.socket]]


class QueuePairs:
    def __init__(self, out: Sockets, into: Sockets) -> None:
        sockets = [each for pool in (out, into) for own in pool.values() for each in own]
        context, self._gid_index = _port_of(sockets[0].getsockname()[0])
        self._channel = CompChannel(context)
        self._cq = CQ(context, 2 * DEPTH * len(sockets), None, self._channel)
        self._pd = PD(context)
        self._memory = MR(self._pd, MESSAGE, enums.IBV_ACCESS_LOCAL_WRITE)
        cap = QPCap(max_send_wr=DEPTH, max_recv_wr=DEPTH)
        made = QPInitAttr(enums.IBV_QPT_RC, scq=self._cq, rcq=self._cq, cap=cap)
        qps = {each: QP(self._pd, made) for each in sockets}
        for each, qp in qps.items():
            card = [qp.qp_num, context.query_gid(1, self._gid_index).gid]
            each.sendall(json.dumps(card).encode().ljust(CARD))
        for each, qp in qps.items():
            mtu = context.query_port(1).active_mtu
            self._connect(qp, mtu, *json.loads(each.recv(CARD, socket.MSG_WAITALL)))
        self._out = {peer: [qps[each] for each in own] for peer, own in out.items()}
        self._in = {qps[s].qp_num: (qps[s], peer) for peer, own in into.items() for s in own}
        self._awaited = Counter[str]()  # below 0 if the next step's bytes are early
        for qp, _ in [*self._in.values()] * DEPTH:
            self._receive(qp)

    def exchange(self, sends: Mapping[str, int], receives: Mapping[str, int]) -> None:
        self._awaited.update(receives)
        left = {
            qp: (size + i) // len(self._out[peer])
            for peer, size in sends.items()
            for i, qp in enumerate(self._out[peer])
        }
        posted = Counter[int]()
        while any(left.values()) or posted.total() or +self._awaited:
            for qp in left:
                while left[qp] and posted[qp.qp_num] < DEPTH:
                    sge = SGE(self._memory.buf, size := min(left[qp], MESSAGE), self._memory.lkey)
                    qp.post_send(SendWR(opcode=enums.IBV_WR_SEND, num_sge=1, sg=[sge]))
                    left[qp] -= size
                    posted[qp.qp_num] += 1
            for completion in self._await_completions():
                if completion.status:
                    raise OSError(f"an RDMA request has failed with status {completion.status}")
                if completion.qp_num in self._in:
                    qp, peer = self._in[completion.qp_num]
                    self._awaited[peer] -= completion.byte_len
                    self._receive(qp)
                else:
                    posted[completion.qp_num] -= 1

    def _await_completions(self) -> list[Any]:
        self._cq.req_notify()
        if not (completions := self._cq.poll(DEPTH)[1]):
            self._channel.get_cq_event(self._cq)
            self._cq.ack_events(1)
        return list(completions)

    def _receive(self, qp: Any) -> None:
        qp.post_recv(RecvWR(num_sge=1, sg=[SGE(self._memory.buf, MESSAGE, self._memory.lkey)]))

    def _connect(self, qp: Any, mtu: int, number: int, gid: str) -> None:
        route = GlobalRoute(GID(gid), sgid_index=self._gid_index, hop_limit=64)
        attr = QPAttr(path_mtu=mtu)
        attr.ah_attr, attr.dest_qp_num = AHAttr(is_global=1, gr=route), number
        attr.min_rnr_timer, attr.timeout, attr.retry_cnt, attr.rnr_retry = 12, 18, 7, 7
        qp.to_rts(attr)


def _port_of(address: str) -> tuple[Any, int]:
    """The device that has the address, and its index there."""
    for device in get_device_list():
        context = Context(name=device.name.decode())
        for index in range(context.query_port(1).gid_tbl_len):
            gid = IPv6Address(context.query_gid(1, index).gid)
            is_ours = (gid.ipv4_mapped or gid) == ip_address(address)
            if is_ours and context.query_gid_type(1, index) == ROCE_V2:
                return context, index
    raise OSError(f"no RDMA device has the address {address}")
