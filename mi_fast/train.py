"""`mi-fast train` as a script, for the deepspeed launcher and torchrun."""

import sys
from pathlib import Path

if __name__ == "__main__":
    if not __package__:  # This folder's own `kernels` and `data` would shadow other libraries' modules.
        sys.path[0] = str(Path(__file__).absolute().parents[1])

    from mi_fast.cli.main import main

    main(["train", *sys.argv[1:]])
