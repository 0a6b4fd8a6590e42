"""A policy that follows its file."""

import logging
import os
from pathlib import Path

from trimtab.config.policy import Policy, load_policy
from trimtab.errors import InputError
from trimtab.objects.sources import STANDARD_INPUT

log = logging.getLogger(__name__)


class PolicyFile:
    def __init__(self, path: str) -> None:
        """Raises InputError: at the start there is no good policy to fall back on."""
        self._path = path
        self._stamp = self._current_stamp()
        self.policy = self._load()

    def reload(self) -> None:
        """A broken file is reported once, and the last good policy stays."""
        stamp = self._current_stamp()
        if stamp == self._stamp:
            return
        self._stamp = stamp
        try:
            self.policy = self._load()
        except InputError as error:
            log.error("keeping the last good policy: %s", error)
        else:
            log.info("reloaded the policy from %s", self._path)

    def _load(self) -> Policy:
        policy = load_policy(self._path)
        for warning in policy.warnings:
            log.warning("%s", warning)
        return policy

    def _current_stamp(self) -> tuple[int, ...] | None:
        """It follows links, since a kubelet updates a mounted ConfigMap by swapping one. A pipe never changes."""
        try:
            if self._path == STANDARD_INPUT or Path(self._path).is_fifo():
                return ()
            status = os.stat(self._path)
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
