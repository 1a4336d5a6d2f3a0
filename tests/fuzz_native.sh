#!/usr/bin/env bash
# Fuzzes the C++ entry points under AddressSanitizer and UndefinedBehaviorSanitizer, in a copy of the package.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=$root/.venv/bin/python
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/mi_fast"
touch "$work/mi_fast/__init__.py"
cp "$root/tests/tokens/test_native.py" "$work"
cat > "$work/conftest.py" <<'PYTHON'
from hypothesis import settings

settings.register_profile("fuzz", max_examples=2000, deadline=None, database=None)
settings.load_profile("fuzz")
PYTHON
# shellcheck disable=SC2046
g++ -std=c++17 -O1 -g -shared -fPIC -fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS \
    $("$python" -m pybind11 --includes) "$root"/csrc/*.cpp -o "$work/mi_fast/_native.so"
cd "$work"
# Python itself leaks by design, and the sanitizer must be loaded before anything that throws.
ASAN_OPTIONS=detect_leaks=0 LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
    "$python" -m pytest --quiet -p no:cacheprovider test_native.py
