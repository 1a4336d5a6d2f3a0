"""The names of the back ends, and of the modes that users choose from. Importing this does not import torch."""

from typing import Literal

Mode = Literal["auto", "triton", "reference"]
Backend = Literal["reference", "compiled", "triton", "native"]
