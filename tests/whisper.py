"""What Whisper hears."""

import re
from functools import cache

import numpy as np
import soxr
import torch


@cache
def _model():
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    name = "openai/whisper-base"
    return WhisperProcessor.from_pretrained(name), WhisperForConditionalGeneration.from_pretrained(name)


def words_heard(pcm, sample_rate=24_000):
    processor, model = _model()
    audio = soxr.resample(np.frombuffer(pcm, "<i2").astype(np.float32) / 32768, sample_rate, 16_000)
    features = processor(audio, sampling_rate=16_000, return_tensors="pt").input_features
    with torch.inference_mode():
        text = processor.batch_decode(model.generate(features, language="en"), skip_special_tokens=True)[0]
    return re.findall(r"[a-z0-9']+", text.lower())
