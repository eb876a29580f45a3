"""Writes, flushes and reads files with no computation: python -m … N_FILES FILE_BYTES cached|direct"""

import mmap
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

n_files, size = int(sys.argv[1]), int(sys.argv[2]) // 4096 * 4096
flags = os.O_DIRECT if sys.argv[3] == "direct" else 0
content, local = os.urandom(size), threading.local()
Path("floor").mkdir()


def allocate():
    local.buffer = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    local.buffer.madvise(mmap.MADV_HUGEPAGE)
    local.buffer.write(content)


def write(number):
    file = os.open(f"floor/{number}", os.O_WRONLY | os.O_CREAT | flags)
    os.write(file, local.buffer)
    os.fsync(file)
    os.close(file)


def read(number):
    file = os.open(f"floor/{number}", os.O_RDONLY | flags)
    os.readv(file, [local.buffer])
    os.close(file)


with ThreadPoolExecutor(6, initializer=allocate) as threads:
    for transfer in (write, read):
        list(threads.map(transfer, range(n_files)))
