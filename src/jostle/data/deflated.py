"""A compressed entry of a zip file, of which only the blocks in use are unpacked to disk."""

import zlib
from typing import Any
from zipfile import ZipInfo

from jostle.data.scratch import ScratchFile
from jostle.data.stored import OpenFile
from jostle.errors import InputError

_LEAST_BLOCK = 1 << 20
_MOST_BLOCKS = 1024  # each keeps a decompressor of some 50 kB
_CHUNK = 1 << 14


class Deflated:
    """Deflate can be read forwards only, so the decompressor's state is kept at every block."""

    def __init__(self, source: OpenFile, start: int, entry: ZipInfo) -> None:
        self._source, self._entry = source, entry
        self._block = max(_LEAST_BLOCK, -(-entry.file_size // _MOST_BLOCKS))
        self._starts: list[tuple[Any, int]] = [(zlib.decompressobj(-zlib.MAX_WBITS), start)]
        self._checksum = 0
        self._scratch, self._kept = ScratchFile(), dict[int, int]()

    def read(self, offset: int, size: int) -> bytes:
        parts, end = [], offset + size
        while offset < end:
            block, within = divmod(offset, self._block)
            if block not in self._kept:
                while len(self._starts) <= block:
                    self._unpack(len(self._starts) - 1)
                self._kept[block] = self._scratch.append(self._unpack(block))
            length = min(end - offset, self._block - within)
            parts.append(self._scratch.read(self._kept[block] + within, length))
            offset += length
        return b"".join(parts)

    def _unpack(self, block: int) -> bytearray:
        size = min(self._block, self._entry.file_size - block * self._block)
        start, position = self._starts[block]
        decompressor, content = start.copy(), bytearray()
        while len(content) < size:
            chunk = self._source.read(position, _CHUNK)
            try:
                part = decompressor.decompress(chunk, size - len(content))
            except zlib.error as error:
                raise self._damaged(error) from None
            content += part
            position += len(chunk) - len(decompressor.unconsumed_tail)
            if not part and (decompressor.eof or not chunk):
                raise self._damaged("it ends early")
        if block == len(self._starts) - 1:
            checksum = zlib.crc32(content, self._checksum)
            if block * self._block + size == self._entry.file_size and checksum != self._entry.CRC:
                raise self._damaged("its checksum is wrong")
            self._checksum = checksum
            self._starts.append((decompressor, position))
        return content

    def _damaged(self, reason: object) -> InputError:
        return InputError(
            f"{self._source.stamp.path} is damaged ({reason}). Download or save it again."
        )
