"""Traces a module into an ONNX graph, and runs one in ONNX Runtime."""

import warnings
from collections.abc import Callable, Mapping
from io import BytesIO

import numpy as np
import torch
from torch import Tensor, nn

from reploss.errors import UserError, needs_extra

with needs_extra("export"):
    import onnx
    import onnxruntime

OPSET = 17

Shapes = Mapping[str, tuple[int | str, ...]]
"""Tensors by name. A word stands for a size that is left open."""


def trace(
    module: nn.Module, example: Tensor, inputs: Shapes, outputs: Shapes, notes: Mapping[str, str]
) -> bytes:
    """The content of an .onnx file, with `notes` as its metadata."""
    shapes, file = {**inputs, **outputs}, BytesIO()
    open_sizes = {
        name: {axis: size for axis, size in enumerate(shape) if isinstance(size, str)}
        for name, shape in shapes.items()
    }
    # The tracer warns of whatever might be fixed in the graph; running it at other sizes shows what is.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        try:
            torch.onnx.export(
                module,
                (example,),
                file,  # type: ignore[arg-type]
                input_names=list(inputs),
                output_names=list(outputs),
                dynamic_axes=open_sizes,
                opset_version=OPSET,
                dynamo=False,  # torch.export takes no loop, nor Detectron2's structures.
            )
        except RuntimeError as error:
            raise UserError(f"cannot export this model: {_first_line(error)}") from None
    model = onnx.load_from_string(file.getvalue())
    for output in model.graph.output:  # The exporter loses track of sizes such as a box's 4.
        kind = output.type.tensor_type.elem_type
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, kind, shapes[output.name]))
    onnx.helper.set_model_props(model, dict(notes))
    return model.SerializeToString()


def open_graph(content: bytes) -> Callable[[np.ndarray], list[np.ndarray]]:
    """A function of the graph's one input, on the CPU."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    session: onnxruntime.InferenceSession | None = None

    def run(values: np.ndarray) -> list[np.ndarray]:
        nonlocal session
        try:
            session = session or onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
            return session.run(None, {session.get_inputs()[0].name: values})
        except Exception as error:  # Its errors share no other base.
            raise UserError(f"ONNX Runtime cannot run the exported model: {_first_line(error)}") from None

    return run


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300]
