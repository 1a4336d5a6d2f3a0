#!/usr/bin/env bash
# Runs the GPU tests and benchmarks, going on after a failure. Logs, JSON and plots go into FOLDER.
#
#   bench/gpu.sh FOLDER [PART ...]
#
# With no part, it runs all. Each part is stopped after PART_LIMIT_S (570), and keeps the rows that it has by then.
# `report` joins the results in FOLDER and judges the targets. PYTHON names the interpreter.
set -uo pipefail

TRAIN_GRIDS=(quick batch8 ragged variants systems base long sizes)
DECODE_GRIDS=(evaluation ranking latency)
PARTS=(tests attention ops "${TRAIN_GRIDS[@]/#/train-}" profile fp8 "${DECODE_GRIDS[@]/#/decode-}" data report)

usage() {
    echo "usage: $0 FOLDER [PART ...]; the parts are ${PARTS[*]}" >&2
    exit 2
}

(($#)) && [[ $1 != -* ]] || usage
folder=$1
shift
(($#)) || set -- "${PARTS[@]}"
for part; do
    [[ " ${PARTS[*]} " == *" $part "* ]] || usage
done
mkdir -p "$folder" && folder=$(cd "$folder" && pwd) && cd "$(dirname "$0")/.." || exit 1
python=${PYTHON:-$([[ -x .venv/bin/python ]] && echo .venv/bin/python || echo python3)}

if [[ $* != report ]] && ! "$python" -c "import sys, torch; sys.exit(not torch.cuda.is_available())"; then
    echo "$python finds no CUDA device" >&2
    exit 1
fi

limited() {
    timeout --kill-after 10 "${PART_LIMIT_S:-570}" "$python" -u "$@"
}

report() {
    shopt -s nullglob
    local status=0 train=("$folder"/train-*.json) decode=("$folder"/decode-*.json) attention=()
    [[ -f $folder/attention.json ]] && attention=(--attention "$folder/attention.json")
    ((${#train[@]} == 0)) || limited bench/train.py --load "${train[@]}" "${attention[@]}" || status=1
    ((${#decode[@]} == 0)) || limited bench/decode.py --load "${decode[@]}" || status=1
    return $status
}

run_part() {
    local json=(--json "$folder/$1.json")
    case $1 in
        tests) limited -m pytest -m gpu -v --junitxml "$folder/tests.xml" ;;
        attention | ops | data) limited "bench/$1.py" "${json[@]}" ;;
        train-* | decode-*) limited "bench/${1%%-*}.py" --grid "${1#*-}" "${json[@]}" ;;
        profile) limited bench/train.py --case "large/384/32 baselines=off" --profile "${json[@]}" ;;
        fp8) limited bench/train.py --fp8-curve "${json[@]}" ;;
        report) report ;;
    esac
}

failures=0
for part; do
    SECONDS=0
    run_part "$part" 2>&1 | tee "$folder/$part.log"
    status=${PIPESTATUS[0]}
    failures=$((failures + (status != 0)))
    echo "$part: exit status $status after $SECONDS s" >>"$folder/summary.txt"
done
cat "$folder/summary.txt"
((failures == 0))
