"""CRC-32C, the checksum of checkpoints, at hundreds of megabytes a second in NumPy.

A CRC is linear over GF(2), so the words of a message can be dealt into many lanes that advance
together, by Horner's rule, and are then folded in halves. Each step is "append 2**k zero bytes",
a linear map on 32 bits that four tables of 256 entries hold.
"""

from functools import cache

import numpy as np

_POLYNOMIAL = 0x82F63B78
_WORD = np.dtype("<u4")
_MOST_LANES_LOG2 = 14  # enough to hide NumPy's overhead, and few enough to stay in the cache


@cache
def _tables(log2_bytes: int) -> np.ndarray:
    """For each byte of a CRC and each value of that byte, its effect after the zeros."""
    if log2_bytes:
        half = _tables(log2_bytes - 1)
        return _append_zeros(half.ravel(), log2_bytes - 1).reshape(4, 256)
    states = np.arange(256, dtype=_WORD) << np.array([[0], [8], [16], [24]], _WORD)
    for _ in range(8):
        states = (states >> 1) ^ ((states & 1) * _POLYNOMIAL)
    return states


def _append_zeros(states: np.ndarray, log2_bytes: int) -> np.ndarray:
    tables = _tables(log2_bytes)
    parts = states.astype(_WORD, copy=False).view(np.uint8)
    result: np.ndarray = tables[0].take(parts[0::4])
    for byte in (1, 2, 3):
        result ^= tables[byte].take(parts[byte::4])
    return result


def crc32c(content: bytes) -> int:
    log2_lanes = min(_MOST_LANES_LOG2, (len(content) // 4).bit_length())
    row_bytes = 4 << log2_lanes
    # Leading zeros do not change a CRC that starts from zero.
    head = len(content) % row_bytes
    lanes = np.frombuffer(content[:head].rjust(row_bytes, b"\0"), _WORD)
    for row in np.frombuffer(content, _WORD, offset=head).reshape(-1, len(lanes)):
        lanes = _append_zeros(lanes, log2_lanes + 2) ^ row
    for level in reversed(range(log2_lanes)):
        lanes = _append_zeros(lanes[: 1 << level], level + 2) ^ lanes[1 << level :]

    # The standard starts from all ones, whose effect depends on the length alone.
    start = np.array([0xFFFFFFFF], _WORD)
    for bit in range(len(content).bit_length()):
        if len(content) >> bit & 1:
            start = _append_zeros(start, bit)
    return int(_append_zeros(lanes, 2)[0] ^ start[0]) ^ 0xFFFFFFFF


def masked_crc32c(content: bytes) -> int:
    """The rotated form that checkpoints store."""
    crc = crc32c(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
