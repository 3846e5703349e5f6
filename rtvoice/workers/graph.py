"""Builds ONNX graphs straight from safetensors weights.

The usual exporters need torch and transformers, which would add gigabytes to the install.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  # teaches numpy bfloat16, which most checkpoints use
import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper
from onnx.external_data_helper import save_external_data, set_external_data
from safetensors import safe_open

from rtvoice.errors import UserError

CONTRIB = "com.microsoft"


class Weights:
    """A checkpoint's tensors as float32, read one at a time."""

    def __init__(self, folder: Path) -> None:
        files: list[Any] = [safe_open(path, "numpy") for path in sorted(folder.glob("*.safetensors"))]
        if not files:
            raise UserError(f"{folder} has no .safetensors file; choose a model that is saved in that format")
        self._files = {name: file for file in files for name in file.keys()}  # noqa: SIM118

    def __getitem__(self, name: str) -> NDArray[np.float32]:
        return np.asarray(self._files[name].get_tensor(name), np.float32)

    def get(self, name: str) -> NDArray[np.float32] | None:
        return self[name] if name in self._files else None


class Graph:
    """Collects nodes. Tensors are named by strings; an array among a node's inputs becomes a constant."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._graph = onnx.GraphProto(name="model")

    def input(self, name: str, shape: Sequence[int | str], dtype: DTypeLike = np.float32) -> str:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.input.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def output(self, name: str, tensor: str) -> None:
        if tensor != name:
            self.node("Identity", [tensor], [name])
        self._graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))

    def constant(self, array: NDArray[Any]) -> str:
        name = f"c{len(self._graph.initializer)}"
        tensor = numpy_helper.from_array(array, name)
        if array.nbytes > 1024:  # to disk at once: a protobuf message holds 2 GB at most
            data_path = self._path.with_name(f"{self._path.name}.data")
            data_path.touch()  # onnx would create it with mode 0600, whatever the umask
            set_external_data(tensor, data_path.name)
            save_external_data(tensor, str(self._path.parent))
            tensor.ClearField("raw_data")
        self._graph.initializer.append(tensor)
        return name

    def node(self, kind: str, inputs: Sequence[Any], outputs: Sequence[str], **attributes: Any) -> None:
        names = [self.constant(x) if isinstance(x, np.ndarray) else x or "" for x in inputs]
        self._graph.node.append(helper.make_node(kind, names, outputs, **attributes))

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node with one output, and return that output."""
        name = f"t{len(self._graph.node)}"
        self.node(kind, inputs, [name], **attributes)
        return name

    def linear(self, x: str, weight: NDArray[np.float32], bias: NDArray[np.float32] | None = None) -> str:
        """`x @ weight.T + bias` in 8 bits, with a scale per block so that outliers spoil only their block."""
        rows, columns = weight.shape
        block = next(size for size in (128, 64, 32, 16) if columns % size == 0)
        blocks = weight.reshape(rows, -1, block)
        scales = np.maximum(np.abs(blocks).max(axis=2), 1e-12) / 127
        packed = (np.rint(blocks / scales[..., None]) + 128).astype(np.uint8)
        shape = {"K": columns, "N": rows, "bits": 8, "block_size": block}
        inputs = (x, packed, scales, None, None, bias)
        return self.op("MatMulNBits", *inputs, domain=CONTRIB, accuracy_level=4, **shape)

    def embedding(self, tokens: str, table: NDArray[np.float32]) -> str:
        rows = self.op("Gather", table.astype(np.float16), tokens)
        return self.op("Cast", rows, to=onnx.TensorProto.FLOAT)

    def cached_attention(self, layer: int, qkv: str, rotary: Sequence[str] = (), **heads: int) -> str:
        """Causal attention over packed q, k and v, with the cache inputs that `Decoder` binds."""
        names = [f"key{layer}", f"value{layer}"]
        shape = [1, heads["kv_num_heads"], "context", heads.pop("head_size")]
        past = [self.input(f"past_{name}", shape) for name in names]  # type: ignore[arg-type]
        attended = f"attended{layer}"
        inputs = [qkv, None, None, *past, "last_position", "length", *rotary]
        outputs = [attended, *names]
        self.node("GroupQueryAttention", inputs, outputs, domain=CONTRIB, do_rotary=int(bool(rotary)), **heads)
        for name in names:
            self.output(name, name)
        return attended

    def decoder_inputs(self) -> str:
        """Declare the inputs that `Decoder` feeds at each step, and return the tokens."""
        self.input("last_position", [1], np.int32)
        self.input("length", [], np.int32)
        self.input("wanted", ["wanted"], np.int64)
        return self.input("tokens", [1, "tokens"], np.int64)

    def save(self) -> None:
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(CONTRIB, 1)]
        model = helper.make_model(self._graph, opset_imports=opsets, ir_version=10)
        onnx.save(model, self._path)
