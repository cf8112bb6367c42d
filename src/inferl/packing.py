"""Packs several arrays into one buffer of bytes, so that one copy sends them all to a device."""

import math
from collections.abc import Sequence

import numpy as np
import torch


class RecordLayout:
    """The layout of a record that has one field for each of `examples`.

    Args:
        examples: Arrays with the shape and the dtype of each field.
        device: The device that records are sent to.
        alignment: Each field starts at a multiple of this many bytes.

    Attributes:
        size: The bytes of one record.
    """

    def __init__(
        self, examples: Sequence[np.ndarray], device: torch.device, alignment: int = 8
    ) -> None:
        self._is_pinned = device.type == "cuda"
        self._fields = []
        self.size = 0
        for example in examples:
            dtype = torch.from_numpy(np.empty(0, example.dtype)).dtype
            self._fields.append(
                (slice(self.size, self.size + example.nbytes), dtype, example.shape)
            )
            self.size += math.ceil(example.nbytes / alignment) * alignment
        self._names = [f"field_{index}" for index in range(len(examples))]
        self._dtype = np.dtype(
            {
                "names": self._names,
                "formats": [(example.dtype, example.shape) for example in examples],
                "offsets": [columns.start for columns, _, _ in self._fields],
                "itemsize": self.size,
            }
        )

    def pack_records(self, fields: Sequence[np.ndarray], record_count: int) -> torch.Tensor:
        """Return host bytes [record_count, size]. `fields` broadcast to [record_count, ...].

        For a GPU they are pinned. torch reuses pinned memory only after the copies from it have
        run, so a non-blocking copy is safe however far the host is ahead of the device.
        """
        data = torch.empty(record_count, self.size, dtype=torch.uint8, pin_memory=self._is_pinned)
        records = data.numpy().view(self._dtype)[:, 0]
        for name, field in zip(self._names, fields, strict=True):
            records[name] = field
        return data

    def view_fields(self, data: torch.Tensor) -> list[torch.Tensor]:
        """Return each field of the bytes `data` [..., size] as a view, with the leading axes."""
        return [
            data[..., columns].view(dtype).reshape(data.shape[:-1] + shape)
            for columns, dtype, shape in self._fields
        ]
