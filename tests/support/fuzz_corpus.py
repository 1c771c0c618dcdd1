"""Writes the fuzzers' first inputs into two folders: valid conversations, and sockets' stories."""

import struct
import sys
from pathlib import Path

import wire

from ccp_agent.native import forecast_message, grant_message, join_message, plan_message
from ccp_agent.shaping.datapaths import Seat
from mlcc.model import Rule

machine, tcp = map(Path, sys.argv[1:])
for opcode in range(15):
    conversation = [
        wire.install(7, opcode),
        wire.change_program(1, 7, (wire.RATE, 1000)),
        wire.message(wire.UPDATE, 1, wire.updates(((wire.CONTROL, 3), 5))),
        wire.lease(0),
        wire.ATTACH,
    ]
    (machine / f"seed-{opcode}").write_bytes(b"".join(conversation))

for mode in range(4):
    story = [wire.ATTACH, wire.lease(10**9), wire.install(7), wire.change_program(3, 7)]
    for job in range(2):
        rule = Rule(1, 0.1, classes=(16, 8, 0), level=1)
        rule = rule if mode % 2 else Rule(1, 0.1)
        seat = Seat(
            0.001, job + 1, 3, mode > 1, [(1.0, [(2 - job, 0.5, 2, True), (4, 1, 1, False)])]
        )
        story += [join_message(job + 1, job, job), plan_message(job, 1e7, rule, seat)]
        story += [wire.claim(3 + job, 10**6, 64, 10**7)]
        story += [forecast_message(job, 0, [(9000, 10**4, 10**5)] * 3)]
        story += [grant_message(job, 1e6 * job, True, 0.02, True)]
    for verb, amount in enumerate([200_000, 5, 1, 1000, 3000, 0, 0, 0, 32, 0]):
        for socket in range(3):
            story += [
                struct.pack("<BBHI", 128 + v, socket, 8, a) for v, a in [(verb, amount), (1, 9)]
            ]
    (tcp / f"seed-{mode}").write_bytes(b"".join(story))
