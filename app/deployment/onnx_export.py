"""Serializes a policy as an ONNX model, and runs the result for validation."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from inferl.app.deployment.export_validation import ExportError, ModelFunction
from inferl.app.deployment.torch_policy import TRACED_BATCH_SIZE, TorchPolicy, UnbatchedPolicy

if TYPE_CHECKING:  # imported on use, since an export for torch does not need it
    import onnx


def serialize_batched(policy: TorchPolicy, metadata: dict[str, str]) -> bytes:
    batch = torch.export.Dim("batch")
    proto = _trace_model(
        policy,
        policy.make_examples((TRACED_BATCH_SIZE,)),
        input_names=list(policy.leaves),
        output_names=policy.output_names,
        dynamic_shapes=(tuple({0: batch} for _ in policy.leaves),),
    )
    for value in (*proto.graph.input, *proto.graph.output):
        if size := value.type.tensor_type.shape.dim[0].dim_value:
            raise ExportError(f"the batch size of {value.name} is fixed at {size}.")
    return _serialize_model(proto, metadata)


def serialize_sample_loop(policy: TorchPolicy, metadata: dict[str, str]) -> bytes:
    """Export a model of one sample, inside an ONNX Scan over the batch."""
    import onnx

    input_names = list(policy.leaves)
    proto = _trace_model(UnbatchedPolicy(policy), policy.make_examples(()))
    body = onnx.compose.add_prefix_graph(proto.graph, "row/")

    def add_batch_axis(name: str, sample: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
        tensor_type = sample.type.tensor_type
        shape = ["batch", *(axis.dim_value for axis in tensor_type.shape.dim)]
        return onnx.helper.make_tensor_value_info(name, tensor_type.elem_type, shape)

    scan = onnx.helper.make_node(
        "Scan", input_names, policy.output_names, body=body, num_scan_inputs=len(input_names)
    )
    inputs = list(map(add_batch_axis, input_names, body.input))
    outputs = list(map(add_batch_axis, policy.output_names, body.output))
    proto.graph.CopyFrom(onnx.helper.make_graph([scan], "policy", inputs, outputs))
    return _serialize_model(proto, metadata)


def load_model(data: bytes, policy: TorchPolicy) -> ModelFunction:
    """Use the onnx package's evaluator, or ONNX Runtime for an operator that it lacks."""
    from onnx.reference import ReferenceEvaluator

    def run_model(batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        outputs: Any
        try:
            outputs = ReferenceEvaluator(data).run(policy.output_names, batch)
        except NotImplementedError:
            outputs = _create_runtime_session(data).run(policy.output_names, batch)
        return dict(zip(policy.output_names, outputs, strict=True))

    return run_model


def _create_runtime_session(data: bytes) -> Any:
    try:
        import onnxruntime
    except ImportError:
        raise ExportError(
            "checking one of its operators needs ONNX Runtime. Run `pip install onnxruntime`."
        ) from None
    return onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])


def _trace_model(
    model: nn.Module, examples: tuple[torch.Tensor, ...], **options: Any
) -> "onnx.ModelProto":
    try:
        program = torch.onnx.export(model, examples, verbose=False, **options)
    except torch.onnx.OnnxExporterError as error:
        raise ExportError(error.__cause__ or error) from error
    assert program is not None
    proto: onnx.ModelProto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    return proto


def _serialize_model(proto: "onnx.ModelProto", metadata: dict[str, str]) -> bytes:
    for key, value in metadata.items():
        proto.metadata_props.add(key=key, value=value)
    return bytes(proto.SerializeToString())
