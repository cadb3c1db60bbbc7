"""Turns chunks of speech tokens into samples: the flow solves the blocks that they need, and the vocoder follows."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate

import numpy as np
from torch import Tensor

from talkwire_engine.interface import Chunk, Code2Wav, Samples, Segment
from talkwire_engine.models.cosyvoice3 import layout
from talkwire_engine.models.cosyvoice3.cloning.cloner import EncodedClips, Voice, voice_of
from talkwire_engine.models.cosyvoice3.code2wav.block_cache import BlockCache
from talkwire_engine.models.cosyvoice3.code2wav.flow import Flow
from talkwire_engine.models.cosyvoice3.code2wav.vocoder import Vocoder
from talkwire_engine.models.cosyvoice3.config import (
    MEL_BINS,
    MELS_PER_TOKEN,
    SAMPLE_RATE,
    SPEAKER_SIZE,
    TOKEN_SAMPLES,
    FlowSizes,
)
from talkwire_engine.models.cosyvoice3.layout import BLOCK_TOKENS, FLOW_LOOKAHEAD, VOCODER_LOOKAHEAD
from talkwire_engine.runtime.graphs import DeviceStream, GraphRunner, Table, capture_sizes

NO_VOICE = Voice([], np.zeros((0, MEL_BINS), np.float32), np.zeros(SPEAKER_SIZE, np.float32))


class CosyCode2Wav(Code2Wav):
    """CosyVoice3's second stage. It solves the flow a block at a time, and keeps solved blocks for later ones."""

    sample_rate = SAMPLE_RATE
    frame_seconds = TOKEN_SAMPLES / SAMPLE_RATE
    lookahead_frames = FLOW_LOOKAHEAD + VOCODER_LOOKAHEAD
    chunk_multiple = BLOCK_TOKENS

    def __init__(
        self, flow: Flow, vocoder: Vocoder, stream: DeviceStream, sizes: FlowSizes, clips: EncodedClips
    ) -> None:
        self._flow, self._stream, self._sizes, self._clips = flow, stream, sizes, clips
        self.max_batch, self.max_frames = sizes.batch_blocks, sizes.batch_blocks * BLOCK_TOKENS
        spare_slot, spare_page = sizes.turns, sizes.pages  # they take what padding writes
        mels = vocoder.allocate(spare_slot + 1, sizes.stream_blocks * BLOCK_TOKENS * MELS_PER_TOKEN)
        flow.allocate(spare_page + 1, sizes.stream_blocks, mels)
        idle_block = flow.row(spare_slot, NO_VOICE, [0], 0, [spare_page]).tolist()
        self._capacity = 2 * sizes.batch_blocks  # a short first chunk can take two
        self._solve = GraphRunner(flow.solve, stream, capture_sizes(self._capacity), idle_block)
        self._vocode = GraphRunner(vocoder.decode, stream, capture_sizes(self._capacity), idle=(spare_slot, 0, 1))
        self._cache = BlockCache(sizes.pages)
        self._cache_is_true = True  # false from when blocks are promised until they are solved

    def warm_ups(self) -> list[Callable[[], None]]:
        return self._solve.warm_ups() + self._vocode.warm_ups()

    def release(self, segment: Segment) -> None:
        self._cache.release(segment.slot)

    def shortest_chunk(self, segment: Segment) -> int:
        return layout.shortest_chunk(len(voice_of(segment, self._clips).tokens), segment.decoded)

    def decode(self, chunks: Sequence[Chunk]) -> Callable[[], list[Samples]]:
        if not self._cache_is_true:
            self._cache = BlockCache(self._sizes.pages)
        self._cache_is_true = False
        batches: list[list[Table]] = [[]]
        windows, counts = [], []
        for chunk in chunks:
            known = self._add_blocks(chunk, batches)
            firsts = range(chunk.start, chunk.start + chunk.frames, BLOCK_TOKENS)
            windows += [(chunk.segment.slot, first * MELS_PER_TOKEN, known * MELS_PER_TOKEN) for first in firsts]
            counts.append(len(firsts))

        # Usually there is one batch. A graph's table cannot be filled again until its last replay is over.
        for batch in batches[:-1]:
            self._stream.submit(partial(self._run, batch, []))()
        wait = self._stream.submit(partial(self._run, batches[-1], windows))

        def collect() -> list[Samples]:
            by_chunk = np.split(wait(), list(accumulate(counts))[:-1])
            self._cache_is_true = True
            return [
                samples.ravel()[: chunk.frames * TOKEN_SAMPLES] for chunk, samples in zip(chunks, by_chunk, strict=True)
            ]

        return collect

    def _run(self, blocks: list[Table], windows: list[tuple[int, int, int]]) -> Tensor:
        if blocks:
            result = self._solve(np.array(blocks).T)
        return self._vocode(np.array(windows).T) if windows else result

    def _add_blocks(self, chunk: Chunk, batches: list[list[Table]]) -> int:
        """Add the blocks that the chunk needs and the cache lacks. Returns how many new tokens will then have a mel."""
        segment, cache = chunk.segment, self._cache
        voice = voice_of(segment, self._clips)
        tokens = voice.tokens + segment.frames
        end = min(len(voice.tokens) + chunk.start + chunk.frames + VOCODER_LOOKAHEAD, len(tokens))
        # Blocks that see only the clip are the same for all who use the voice.
        shared = max(len(voice.tokens) - FLOW_LOOKAHEAD, 0) // BLOCK_TOKENS
        voice_pages, own_pages = cache.pages_of(voice), cache.pages_of(segment.slot)
        for index in [*range(len(voice_pages), shared), *range(shared + len(own_pages), -(-end // BLOCK_TOKENS))]:
            # A page that is taken over may still be read by a block of the batch so far.
            if batches[-1] and (cache.is_full or len(batches[-1]) == self._capacity):
                batches.append([])
            cache.grow(voice if index < shared else segment.slot, keep=(voice, segment.slot))
            batches[-1].append(self._flow.row(segment.slot, voice, tokens, index, voice_pages + own_pages))
        return end - len(voice.tokens)
