"""Cuts a Piper voice's ONNX graph in two at the vocoder's input, and turns its randomness into inputs."""

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

LATENTS = "latents"
DURATION_NOISE = "duration_noise"
LATENT_NOISE = "latent_noise"


def split(model: ModelProto) -> tuple[ModelProto, ModelProto]:
    """Phoneme ids to latents, and latents to samples. Raises ValueError for a graph of another shape."""
    graph = model.graph
    cut = _vocoder_input(graph)
    nodes = _with_noise_as_inputs(list(graph.node))
    to_latents = [*nodes, helper.make_node("Identity", [cut], [LATENTS])]
    from_latents = [helper.make_node("Identity", [LATENTS], [cut]), *(node for node in nodes if cut not in node.output)]
    return (
        _extract(model, to_latents, [DURATION_NOISE, LATENT_NOISE], LATENTS),
        _extract(model, from_latents, [LATENTS], graph.output[0].name),
    )


def _vocoder_input(graph: GraphProto) -> str:
    """Names differ between exports, so find it by shape: it feeds the last convolution before any upsampling."""
    makers = {output: node for node in graph.node for output in node.output}
    node = next((node for node in graph.node if node.op_type == "ConvTranspose"), None)
    while node and node.op_type != "Conv":
        node = makers.get(node.input[0])
    if not node:
        raise ValueError("it has no vocoder")
    return str(node.input[0])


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


def _extract(model: ModelProto, nodes: list[NodeProto], new_inputs: list[str], output: str) -> ModelProto:
    """A model of only the nodes, weights and inputs that `output` depends on."""
    needed, kept = {output}, []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(node)
    inputs = [value for value in model.graph.input if value.name in needed]
    inputs += [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, None, None]) for name in new_inputs]
    outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
    weights = [tensor for tensor in model.graph.initializer if tensor.name in needed]
    graph = helper.make_graph(kept[::-1], output, inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
