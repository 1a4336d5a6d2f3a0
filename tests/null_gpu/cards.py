"""The cards that the null GPU can answer as."""

from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Card:
    name: str
    major: int
    minor: int
    memory_gib: float  # What CUDA reports, which is less than the name promises.
    multiprocessors: int
    threads_per_multiprocessor: int
    shared_bytes_per_block: int

    def variables(self):
        """As native/device.cpp reads them."""
        return {f"NULL_GPU_{field.upper()}": str(value) for field, value in asdict(self).items()}


CARDS = {
    "t4": Card("Null Tesla T4", 7, 5, 14.5, 40, 1024, 64 << 10),
    "a10": Card("Null NVIDIA A10", 8, 6, 22.0, 72, 1536, 99 << 10),
    "a100": Card("Null NVIDIA A100-SXM4-40GB", 8, 0, 39.4, 108, 2048, 163 << 10),
    "h100": Card("Null NVIDIA H100 80GB HBM3", 9, 0, 79.1, 132, 2048, 227 << 10),
}
