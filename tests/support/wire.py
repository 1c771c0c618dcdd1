"""Standard CCP messages, built by hand from the protocol's description."""

import struct

CREATE, MEASURE, INSTALL, UPDATE, CHANGE_PROGRAM, READY = range(6)
CLAIM = 74
BIND, DEF = 1, 2
CONTROL, IMMEDIATE, IMPLICIT, LOCAL, PRIMITIVE, VOLATILE_REPORT, REPORT, TEMPORARY = range(8)
EVENT, SHOULD_REPORT, RATE = (IMPLICIT, 0), (IMPLICIT, 2), (IMPLICIT, 5)
BYTES_ACKED = (PRIMITIVE, 0)


def message(kind, sid, body=b""):
    return struct.pack("<HHI", kind, 8 + len(body), sid) + body


def instruction(opcode, result, left, right):
    return struct.pack("<BBIBIBI", opcode, *result, *left, *right)


def updates(*fields):
    packed = [struct.pack("<BIQ", *register, value) for register, value in fields]
    return struct.pack("<I", len(packed)) + b"".join(packed)


def install(uid, opcode=0):
    """On every ACK, combines the bytes acknowledged into a report by `opcode`, and reports."""
    total, true = (VOLATILE_REPORT, 0), (IMMEDIATE, 1)
    code = [
        instruction(DEF, total, total, (IMMEDIATE, 0)),
        instruction(BIND, EVENT, EVENT, true),
        instruction(opcode, total, total, BYTES_ACKED),
        instruction(BIND, SHOULD_REPORT, SHOULD_REPORT, true),
    ]
    return message(INSTALL, 0, struct.pack("<7I", uid, 1, len(code), 1, 1, 2, 2) + b"".join(code))


def change_program(sid, uid, *fields):
    return message(CHANGE_PROGRAM, sid, struct.pack("<I", uid) + updates(*fields))


def lease(micros):
    return message(65, 0, struct.pack("<I", micros))


def claim(number, priority_ns, fall, lasts_ns, speed=4096):
    return message(CLAIM, number, struct.pack("<qIhH", priority_ns, lasts_ns, fall, speed))


ATTACH = message(64, 0)
