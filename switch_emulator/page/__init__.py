"""The switch's live page, for reading only."""

from switch_emulator.page.server import serve_page

__all__ = ["serve_page"]
