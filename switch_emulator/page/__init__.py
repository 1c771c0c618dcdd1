"""The switch's live page, for reading only."""

from switch_emulator.page.routes import page_routes

__all__ = ["page_routes"]
