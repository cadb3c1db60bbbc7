"""Cuts a Piper voice's ONNX graph into its three networks, and turns its randomness into inputs.

Names differ between exports, so the cuts are found by the graph's shape.
"""

from typing import NamedTuple

from onnx import ModelProto, NodeProto, TensorProto, helper

FRAMES, MASK = "frames", "mask"
DURATION_NOISE, LATENT_NOISE = "duration_noise", "latent_noise"


class Parts(NamedTuple):
    """A voice's three networks."""

    prior: ModelProto  # phoneme ids to frames and durations
    flow: ModelProto  # frames to latents
    vocoder: ModelProto  # latents to samples
    channels: int


def split(model: ModelProto) -> Parts:
    """Raises ValueError for a graph of another shape."""
    graph = model.graph
    producers = {output: node for node in graph.node for output in node.output}

    def first(op_type: str, after: int = 0) -> int:
        return [node.op_type for node in graph.node].index(op_type, after)

    # The prior is its mean plus the second noise, and the vocoder begins at the last convolution before any upsampling.
    prior = graph.node[first("Add", first("RandomNormalLike", first("RandomNormalLike") + 1))].output[0]
    conv = graph.node[first("ConvTranspose")]
    while conv.op_type != "Conv":
        conv = producers[conv.input[0]]
    latents = conv.input[0]
    _, mask = producers[latents].input
    durations = graph.node[first("Ceil")].output[0]
    nodes = _with_noise_as_inputs(list(graph.node))
    return Parts(
        _extract(model, nodes, {DURATION_NOISE: None, LATENT_NOISE: None}, [prior, durations]),
        _extract(model, nodes, {FRAMES: prior, MASK: mask}, [latents]),
        _extract(model, nodes, {FRAMES: latents}, [graph.output[0].name]),
        next(tensor.dims[1] for tensor in graph.initializer if tensor.name == conv.input[1]),
    )


def _with_noise_as_inputs(nodes: list[NodeProto]) -> list[NodeProto]:
    """onnxruntime can seed only a whole session, so each request brings its own noise."""
    noise_inputs = [DURATION_NOISE, LATENT_NOISE]
    if sum(node.op_type == "RandomNormalLike" for node in nodes) != len(noise_inputs):
        raise ValueError("it does not draw noise in the two places where a VITS model does")
    replaced = []
    for node in nodes:
        if node.op_type == "RandomNormalLike":
            replaced += _repeat_to_length(noise_inputs.pop(0), like=node.input[0], output=node.output[0])
        else:
            replaced.append(node)
    return replaced


def _repeat_to_length(noise: str, like: str, output: str) -> list[NodeProto]:
    """The number of frames is not known beforehand, so noise that is too short starts over."""

    def step(op: str, inputs: list[str], name: str, **attributes: int) -> NodeProto:
        return helper.make_node(op, [f"{noise}/{each}" for each in inputs], [f"{noise}/{name}"], None, **attributes)  # type: ignore[arg-type]

    return [
        *(step("Constant", [], str(number), value_int=number) for number in range(3)),
        helper.make_node("Shape", [like], [f"{noise}/wanted_shape"]),
        helper.make_node("Shape", [noise], [f"{noise}/given_shape"]),
        step("Gather", ["wanted_shape", "2"], "wanted"),
        step("Gather", ["given_shape", "2"], "given"),
        step("Range", ["0", "wanted", "1"], "steps"),
        step("Mod", ["steps", "given"], "index"),
        helper.make_node("Gather", [noise, f"{noise}/index"], [output], axis=2),
    ]


def _extract(
    model: ModelProto, nodes: list[NodeProto], new_inputs: dict[str, str | None], wanted: list[str]
) -> ModelProto:
    """A model of only the nodes, weights and inputs that the `wanted` outputs depend on.

    Each of `new_inputs` may name a value of the graph, whose place it takes.
    """
    replacing = [helper.make_node("Identity", [name], [old]) for name, old in new_inputs.items() if old]
    nodes = replacing + [node for node in nodes if not set(node.output).intersection(new_inputs.values())]
    needed, kept = set(wanted), []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(node)
    inputs = [value for value in model.graph.input if value.name in needed]
    inputs += [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, None, None]) for name in new_inputs]
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in wanted]
    weights = [tensor for tensor in model.graph.initializer if tensor.name in needed]
    graph = helper.make_graph(kept[::-1], wanted[0], inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
