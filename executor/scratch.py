"""An executor's private temporary folder."""

import os
import tempfile
import threading
from pathlib import Path


class Scratch:
    def __init__(self) -> None:
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._making = threading.Lock()

    def path(self) -> Path:
        """Made on first use, and again if a cleaner of temporary files has taken it."""
        with self._making:
            if not (self._folder and os.path.exists(self._folder.name)):
                self.remove()
                self._folder = tempfile.TemporaryDirectory(prefix="turnfsm-")
            return Path(self._folder.name)

    def remove(self) -> None:
        if self._folder:
            self._folder.cleanup()
