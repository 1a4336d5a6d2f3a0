"""A rank of two. Rank 1 ends in the way that the argument names, while rank 0 is still at work."""

import os
import signal
import sys
import time

import torch
import torch.distributed as dist

from mi_fast.runtime import lifeline
from mi_fast.runtime.launch import noting_failure
from mi_fast.runtime.ranks import join_ranks


@noting_failure()
def main(ending):
    lifeline._GRACE_S = 0.1
    ranks = join_ranks()
    dist.all_reduce(torch.ones(1, device=ranks.device))  # NCCL sets itself up at its first collective.
    ranks.gather(None)
    if ranks.rank == 0:
        time.sleep(3 if ending == "well" else 3600)  # As a wait inside NCCL, this notices nothing.
    elif ending == "exception":
        raise ValueError("planted")
    elif ending == "exit":
        sys.exit(3)
    elif ending == "kill":
        os.kill(os.getpid(), signal.SIGKILL)


main(sys.argv[1])
