#!/usr/bin/env bash
# Runs the tests of the C++ code under AddressSanitizer and UndefinedBehaviorSanitizer, in a copy of the project.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-$root/.venv/bin/python}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$root"
git ls-files -z | xargs -0 cp --parents --no-dereference --target-directory "$work"
cd "$work"

compile() {
    # shellcheck disable=SC2046
    g++ -std=c++20 -O1 -g1 -shared -fPIC -fvisibility=hidden \
        -fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS \
        $("$python" -m pybind11 --includes) "$@"
}
compile csrc/*.cpp -o mi_fast/_native.so
# The narrowest build, in which the sanitizer sees every access: the others read partial registers through masks.
compile -mavx2 -mfma -fopenmp -DMODULE_NAME=_cpu_avx2 csrc/cpu/*.cpp -o kernels/_cpu_avx2.so

# Python itself leaks by design, and the sanitizer must be loaded before anything that throws.
export ASAN_OPTIONS=detect_leaks=0 ATEN_CPU_CAPABILITY=avx2
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
    "$python" -m pytest --quiet --capture=sys --hypothesis-profile fuzz tests/tokens/test_native.py tests/kernels/test_native_ops.py
