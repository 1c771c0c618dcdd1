"""What outlasts the switch: the operator's orders, and the record of what steering has saved."""

from switch_emulator.history.database import Orders
from switch_emulator.history.savings import Entry, summarise
from switch_emulator.history.store import Store, default_folder

__all__ = ["Entry", "Orders", "Store", "default_folder", "summarise"]
