"""Decodes xz blocks in parallel while they arrive, and each distinct block of zeros only once.

Most of a fresh disk is zeros, and equal blocks compress to equal bytes. Once liblzma has verified
that some bytes are a block of zeros, a repeat of them needs no decoding, and has passed the same
check.

A block goes to a worker if its header gives its sizes and it fits the memory that all imports
share. Any other is decoded as it streams past, so no import ever waits for another's memory.
"""

import lzma
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain

from nodesmith.images.importer.output import Output
from nodesmith.images.importer.sparse import is_zero
from nodesmith.images.importer.stream import BadPacking, Damaged, Stream
from nodesmith.images.importer.xzframing import Block, read_blocks
from nodesmith.threads import usable_processors

MAX_DICTIONARY = 1 << 30

_OUTPUT_STEP = 32 << 10  # Python's lzma returns up to this much without a copy
_DECODER_OVERHEAD = 512 << 10
_MAX_ZERO_BLOCK = 64 << 10  # compressed; 192 MiB of zeros, the block of `xz -9`, take 28 KiB
_MAX_ZERO_BLOCKS = 16


class _MemoryBudget:
    def __init__(self, size: int) -> None:
        self._free = size
        self._lock = threading.Lock()

    def take(self, size: int) -> bool:
        with self._lock:
            if size > self._free:
                return False
            self._free -= size
            return True

    def give_back(self, size: int) -> None:
        with self._lock:
            self._free += size


_MEMORY = _MemoryBudget(40 << 20)


def decode_xz(stream: Stream, output: Output) -> None:
    workers = usable_processors()
    with ThreadPoolExecutor(workers, thread_name_prefix="xz") as pool:
        blocks = _Blocks(stream, output, pool, backlog=4 * workers)
        try:
            for block in read_blocks(stream):
                blocks.decode(block)
            blocks.finish()
        finally:
            pool.shutdown(cancel_futures=True)


class _Blocks:
    def __init__(
        self, stream: Stream, output: Output, pool: ThreadPoolExecutor, backlog: int
    ) -> None:
        self._stream = stream
        self._output = output
        self._pool = pool
        self._backlog = backlog
        self._pending: deque[Future[None]] = deque()
        self._zero_blocks: set[bytes] = set()

    def decode(self, block: Block) -> None:
        if block.dictionary_size > MAX_DICTIONARY:
            seen = f"it needs a dictionary of more than {MAX_DICTIONARY >> 20} MiB"
            raise BadPacking(seen, "compress it again with one of xz's presets, such as -6")
        body: Iterable[bytes] = block.body(self._stream)
        if block.size is None or block.compressed_size is None or not self._output.inspected:
            self._decode_here(block, body)
            return
        whole = None
        if block.compressed_size <= _MAX_ZERO_BLOCK:
            body = list(body)
            whole = b"".join([block.stream_header, block.header, *body])
            if whole in self._zero_blocks:
                block.copies += self._stream.skip_repeats(whole.removeprefix(block.stream_header))
                self._output.reserve(block.size * block.copies)
                return
        cost = block.compressed_size + min(block.dictionary_size, block.size) + _DECODER_OVERHEAD
        if not self._take_memory(cost):
            self._learn(whole, self._decode_here(block, body))
            return
        try:
            offset = self._output.reserve(block.size)
            future = self._pool.submit(self._decode_at, offset, block, deque(body), whole)
        except BaseException:
            _MEMORY.give_back(cost)
            raise
        future.add_done_callback(lambda _: _MEMORY.give_back(cost))
        self._pending.append(future)

    def finish(self) -> None:
        while self._pending:
            self._pending.popleft().result()

    def _take_memory(self, cost: int) -> bool:
        while len(self._pending) >= self._backlog or not _MEMORY.take(cost):
            if not self._pending:
                return False
            self._pending.popleft().result()
        return True

    def _decode_here(self, block: Block, body: Iterable[bytes]) -> bool:
        all_zero = True
        for data in _decompress(block, body):
            all_zero = all_zero and is_zero(data)
            self._output.append(data)
        return all_zero

    def _decode_at(
        self, offset: int, block: Block, body: deque[bytes], whole: bytes | None
    ) -> None:
        all_zero = True
        for data in _decompress(block, (body.popleft() for _ in range(len(body)))):
            all_zero = all_zero and is_zero(data)
            self._output.write(offset, data)
            offset += len(data)
        self._learn(whole, all_zero)

    def _learn(self, whole: bytes | None, all_zero: bool) -> None:
        if whole is not None and all_zero and len(self._zero_blocks) < _MAX_ZERO_BLOCKS:
            self._zero_blocks.add(whole)


def _decompress(block: Block, body: Iterable[bytes]) -> Iterator[bytes]:
    """Gives liblzma the block as a stream of its own, so that it makes every check on it."""

    def closing() -> Iterator[bytes]:
        yield block.closing()  # lazily: only the body tells some blocks' sizes

    decoder = lzma.LZMADecompressor(lzma.FORMAT_XZ)
    try:
        for piece in chain([block.stream_header + block.header], body, closing()):
            yield decoder.decompress(piece, _OUTPUT_STEP)
            while not (decoder.needs_input or decoder.eof):
                yield decoder.decompress(b"", _OUTPUT_STEP)
    except (lzma.LZMAError, EOFError) as error:
        raise Damaged("a block does not decode, or fails its check") from error
    if not decoder.eof or decoder.unused_data:
        raise Damaged("a block has another size than its header says")
