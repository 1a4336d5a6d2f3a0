"""A GPU that does nothing, so that the CUDA path runs on any Linux machine with a CUDA build of torch.

    python -m tests.null_gpu --card a100 --gpus 2 mi-fast train model=scratch:nano data=rows.jsonl

A preloaded library answers for the CUDA runtime, the driver, cuBLAS and NCCL. torch's allocator, graph capture,
autograd's device thread, DeepSpeed, Inductor and Triton's compiler then run for real. Launches are counted and dropped,
memory is only addresses, reads give zeros, every timing is the same, and a call that a capture forbids aborts.

It shows crashes, host waits, recompiles, launches and memory. It shows no values, races or times, and nothing of cuDNN,
DALI or NCCL's exchanges.
"""
