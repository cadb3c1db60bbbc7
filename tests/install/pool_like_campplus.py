"""Averages 150 ones in windows of 100, as CosyVoice3's speaker encoder does, and prints the two means."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import parser

from talkwire_engine.models.cosyvoice3.cloning.cloner import _run, _session

GRAPH = """<ir_version: 8, opset_import: ["": 14]> pool (float[1, 1, T] input) => (float[1, 1, N] output)
    <int64[6] pads = {0, 0, 0, 0, 0, 0}> {
    padded = Pad<mode = "constant">(input, pads)
    output = AveragePool<ceil_mode = 1, kernel_shape = [100], strides = [100], pads = [0, 0]>(padded)
}"""
path = Path(sys.argv[1], "pool.onnx")
onnx.save(parser.parse_model(GRAPH), path)
print(*_run(_session(path), np.ones((1, 1, 150), np.float32)))
