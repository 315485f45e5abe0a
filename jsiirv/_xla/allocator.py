"""Keeping XLA's scratch memory mapped from one call to the next."""

import functools

import numpy as np

# Just under the largest block to which the GNU C library adapts.
_BLOCK_BYTES = 2**25 - 2**16


@functools.cache
def keep_scratch_mapped() -> None:
    """XLA allocates a program's scratch memory in every call, and faulting its pages in can double the call's time.

    The GNU C library keeps freed blocks as large as the largest that it has seen freed; see M_MMAP_THRESHOLD in
    mallopt(3). So one array is made and dropped, as most programs do sooner or later. None of its pages is touched.
    """
    np.empty(_BLOCK_BYTES, np.uint8)
