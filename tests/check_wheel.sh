#!/usr/bin/env bash
# Installs a wheel into a new environment outside the checkout, and uses it with no compiler on PATH.
# The dependencies are borrowed from .venv, which saves downloading torch again.
set -euo pipefail
wheel=$(realpath "$1")
tools=$(cd "$(dirname "$0")/../.venv/bin" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

libraries='import sysconfig; print(sysconfig.get_path("purelib"))'
"$tools/python" -m venv --without-pip env
"$tools/python" -m pip --python env/bin/python install --quiet --no-deps "$wheel"
"$tools/python" -c "$libraries" > "$(env/bin/python -c "$libraries")/dependencies.pth"

bare() {
    PATH="$work/env/bin" CUDA_VISIBLE_DEVICES="" "$@" > log 2>&1 || { cat log; echo "failed from the wheel: $*"; exit 1; }
}
bare python -c "import mi_fast._native as n, mi_fast.kernels.backend as k; assert all(m.__file__.startswith('$work') for m in (n, k))"
bare python -c "from mi_fast.kernels import native; assert not native.is_available() or native.extension().__file__.startswith('$work')"
if ldd env/lib/*/site-packages/mi_fast/{_native,kernels/_cpu_}*.so | grep -i torch; then
    echo "the extension links against torch"
    exit 1
fi
bare mi-fast demo --output demo --scenes 40 steps=2
test -s demo/report.html
port=$(env/bin/python -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
bare python "$tools/deepspeed" --master_port "$port" --module mi_fast.train --ds_config zero2.json \
    --config demo data=demo/data steps=2 valid_rows_per_task=0
test -s runs/demo/model/model.safetensors
echo "The wheel works: $(basename "$wheel")"
