"""The topology's file, which is read again when it changes."""

import logging
from pathlib import Path

from mlcc.model import Topology, UserError
from mlcc.schema import load_topology

log = logging.getLogger(__name__)


class TopologyFile:
    def __init__(self, path: Path | None) -> None:
        self._path, self.problem = path, ""
        self._stamp = self._read_stamp()
        self.topology = load_topology(path) if path else Topology()

    def reread(self) -> bool:
        """Returns whether it has read a new topology. A bad one leaves the old one in force."""
        if self._path is None or (stamp := self._read_stamp()) == self._stamp:
            return False
        self._stamp = stamp
        try:
            self.topology, self.problem = load_topology(self._path), ""
        except UserError as error:
            self.problem = f"the old topology stays in force, since {error}"
            log.warning("%s", self.problem)
            return False
        log.info("read the topology in %s again", self._path)
        return True

    def _read_stamp(self) -> object:
        try:
            status = self._path.stat() if self._path else None
        except OSError:
            return None
        return status and (status.st_ino, status.st_mtime_ns, status.st_size)
