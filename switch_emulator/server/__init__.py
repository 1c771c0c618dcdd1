"""The gRPC service. It does the switch's I/O and keeps its time, and decides nothing."""

from switch_emulator.server.access import Access, Caller, Right
from switch_emulator.server.evidence import evidence_from_wire
from switch_emulator.server.examiner import finding_to_wire
from switch_emulator.server.messages import MAX_MESSAGE_SIZE
from switch_emulator.server.service import SwitchService
from switch_emulator.server.streams import Rules
from switch_emulator.server.topology_file import TopologyFile

__all__ = [
    "MAX_MESSAGE_SIZE",
    "Access",
    "Caller",
    "Right",
    "Rules",
    "SwitchService",
    "TopologyFile",
    "evidence_from_wire",
    "finding_to_wire",
]
