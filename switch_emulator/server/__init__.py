"""The gRPC service: agents' streams, what is checked and steered, status and certificates."""

from switch_emulator.server.advice_server import serve_advice
from switch_emulator.server.links import Links
from switch_emulator.server.messages import MAX_MESSAGE_SIZE
from switch_emulator.server.service import SwitchService
from switch_emulator.server.streams import Rules

__all__ = ["MAX_MESSAGE_SIZE", "Links", "Rules", "SwitchService", "serve_advice"]
