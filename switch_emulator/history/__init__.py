"""What outlasts the switch: the operator's orders, what steering has saved, and jobs' pace."""

from switch_emulator.history.database import Orders
from switch_emulator.history.runs import Run, answer
from switch_emulator.history.savings import Entry, summarise
from switch_emulator.history.store import Store, default_folder

__all__ = ["Entry", "Orders", "Run", "Store", "answer", "default_folder", "summarise"]
