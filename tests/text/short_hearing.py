"""Whisper for clips of a few seconds. It pads all audio to 30 s, and most of its time goes on that padding."""

import copy
from functools import cache

import numpy as np
import soxr
import torch

from talkwire.check.hearing import WHISPER_RATE, load_whisper

WINDOW_SECONDS = 12  # about twice the longest clip
POSITIONS_PER_SECOND = 50


@cache
def short_whisper():
    processor, model = load_whisper()
    model, positions = copy.deepcopy(model), WINDOW_SECONDS * POSITIONS_PER_SECOND
    encoder = model.get_encoder()
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(encoder.embed_positions.weight[:positions])
    model.config.max_source_positions = encoder.config.max_source_positions = positions
    return processor, model


def transcribe(pcm, sample_rate=24_000):
    processor, model = short_whisper()
    audio = soxr.resample(np.frombuffer(pcm, "<i2").astype(np.float32) / 32768, sample_rate, WHISPER_RATE)
    audio = np.pad(audio, (WHISPER_RATE // 2, 0))  # it skips words that begin at the very first sample
    assert len(audio) <= WINDOW_SECONDS * WHISPER_RATE
    inputs = processor(audio, sampling_rate=WHISPER_RATE, max_length=WINDOW_SECONDS * WHISPER_RATE, return_tensors="pt")
    tokens = model.generate(inputs.input_features, language="english", max_new_tokens=60)
    return processor.batch_decode(tokens, skip_special_tokens=True)[0].strip()
