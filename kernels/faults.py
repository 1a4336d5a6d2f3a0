"""What to make of an exception from a fast path."""

import torch

_LONGEST_CAUSE = 160


def cause_of(error: Exception) -> str:
    """Short enough for one line."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:_LONGEST_CAUSE]}"


def is_usable(device: torch.device) -> bool:
    """After a wild memory access, CUDA refuses all further work of the process."""
    if device.type != "cuda":
        return True
    try:
        torch.cuda.synchronize(device)
    except RuntimeError:
        return False
    return True
