import torch

from mi_fast.training.internals import import_deepspeed


def allow_fp16(set_attribute=setattr):
    """DeepSpeed refuses fp16 on processors without instructions for it, though torch can emulate them."""
    accelerator = import_deepspeed(torch.device("cpu")).get_accelerator()
    set_attribute(accelerator, "is_fp16_supported", lambda: True)
    set_attribute(accelerator, "supported_dtypes", lambda: [torch.float32, torch.bfloat16, torch.float16])
