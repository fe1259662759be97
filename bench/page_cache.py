"""What the page cache holds of a file, and a process's peak together with that."""

import ctypes
import mmap
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

LIBC = ctypes.CDLL(None, use_errno=True)


def cached_pages(path: Path) -> np.ndarray:
    """A flag for each page, from mincore. The mapping is never touched, so asking changes nothing."""
    size = path.stat().st_size
    flags = np.zeros(-(-size // mmap.PAGESIZE), np.uint8)
    with path.open("rb") as file, mmap.mmap(file.fileno(), size, prot=mmap.PROT_READ) as mapping:
        address = np.frombuffer(mapping, np.uint8).ctypes.data
        if LIBC.mincore(ctypes.c_void_p(address), ctypes.c_size_t(size), ctypes.c_void_p(flags.ctypes.data)) != 0:
            raise OSError(ctypes.get_errno(), f"mincore of {path}")
    return (flags & 1).astype(bool)


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class Watch:
    most_bytes = 0


@contextmanager
def watching(path: Path, period_s: float) -> Iterator[Watch]:
    """Evicts the file, and then samples how much of it is cached until the block has ended."""
    evict(path)
    watch, ended = Watch(), threading.Event()

    def sample() -> None:
        watch.most_bytes = max(watch.most_bytes, int(cached_pages(path).sum()) * mmap.PAGESIZE)

    def keep_sampling() -> None:
        while not ended.wait(period_s):
            sample()

    sampler = threading.Thread(target=keep_sampling)
    sampler.start()
    try:
        yield watch
    finally:
        ended.set()
        sampler.join()
        sample()
