"""Saves, which run in the background whether or not their caller waits."""

from __future__ import annotations

import functools
import multiprocessing.util
import os
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

from heter_ps import _native
from heter_ps._options import as_count, as_flag


class SaveOptions(NamedTuple):
    delta: bool
    keep: int
    overwrite: bool
    wait: bool

    @classmethod
    def checked(cls, delta: bool, keep: int, overwrite: bool, wait: bool) -> SaveOptions:
        count, waits = as_count("keep", keep, least=1), as_flag("wait", wait)
        return cls(as_flag("delta", delta), count, as_flag("overwrite", overwrite), waits)


class PendingSave:
    """A save that goes on while the model trains. It holds the moment of the call that started it.

    It is committed without another call. The next save waits for it, and so do a load, a fork
    and the interpreter's exit, whose status is 1 if the save has failed unheard.
    """

    def __init__(self, native: _native.Pending) -> None:
        self._native = native

    def done(self) -> bool:
        """Whether this process has written its part, or failed to."""
        return self._native.is_done()

    def wait(self) -> Path:
        """Waits for the commit, and gives the checkpoint's own folder. All ranks call it, or none.

        Raises:
            OSError: If the save has failed, which otherwise the next one reports. The last
                checkpoint is still whole.
        """
        return _path(self._native, stacklevel=3)


def _path(pending: _native.Pending, stacklevel: int) -> Path:
    path, notes = pending.wait()
    for note in notes:
        warnings.warn(note, RuntimeWarning, stacklevel=stacklevel)
    return path


#: The saves that are running, or have failed unheard.
_OPEN: set[_native.Pending] = set()


def conclude(pending: _native.Pending, options: SaveOptions) -> Path | PendingSave:
    """What a call to save returns."""
    if options.wait:
        return _path(pending, stacklevel=4)
    _OPEN.difference_update(
        [own for own in list(_OPEN) if own.is_done() and not own.unreported_failure()]
    )
    _OPEN.add(pending)
    _finish_at_exit(os.getpid())
    return PendingSave(pending)


@functools.cache
def _finish_at_exit(process: int) -> None:
    # Unlike `atexit`, this also runs where a child of `multiprocessing` ends.
    multiprocessing.util.Finalize(None, _finish, exitpriority=-1000)


def _finish() -> None:
    if failures := list(filter(None, [own.unreported_failure() for own in list(_OPEN)])):
        message = "OSError: a save failed in the background, and nothing waited for it"
        print(f"{message}: {failures[0]}", file=sys.stderr, flush=True)
        sys.stdout.flush()
        # An exception here would leave the status at 0.
        os._exit(1)


os.register_at_fork(after_in_child=_OPEN.clear)
