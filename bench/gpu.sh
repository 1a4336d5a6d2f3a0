#!/usr/bin/env bash
# Runs the GPU checks and benchmarks; `bench/gpu.sh --help` says which. PYTHON names the interpreter.
root=$(cd "$(dirname "$0")/.." && pwd)
python=python3
[[ -x $root/.venv/bin/python ]] && python=$root/.venv/bin/python
exec "${PYTHON:-$python}" "$root/bench/gpu_plan.py" "$@"
