"""`torch.nn.utils.rnn`."""

from typing import TYPE_CHECKING

from tinyrnn import missing
from tinyrnn.compat.nn.packing import (
    pack_padded_sequence,
    pack_sequence,
    pad_packed_sequence,
    pad_sequence,
    unpack_sequence,
    unpad_sequence,
)
from tinyrnn.nn.support.packed import PackedSequence

__all__ = [
    "PackedSequence",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]

if not TYPE_CHECKING:
    __getattr__ = missing.make_module_getattr(__name__)
