"""`torch.utils`."""

from typing import TYPE_CHECKING

from tinyrnn import missing
from tinyrnn.utils import data

__all__ = ["data"]

if not TYPE_CHECKING:
    __getattr__ = missing.make_module_getattr(__name__)
