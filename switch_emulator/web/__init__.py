"""What the switch serves over HTTP. Only a switch that is asked to imports this."""

from switch_emulator.web.application import serve_web

__all__ = ["serve_web"]
