#!/usr/bin/env bash
# run.sh PROGRAM TARGET RUNS SEEDS
# By default it makes a few runs from a fixed seed. With TENURE_FUZZ_SECONDS it runs that long, and
# keeps its corpus for the next time. An input that fails is left in fuzz/ of the build folder.
set -euo pipefail
program=$1 target=$2 runs=$3 seeds=$4
folder=$(dirname "$program")/../fuzz
dictionary=$(dirname "$0")/$target.dict
mkdir -p "$folder/$target"

flags=(-seed=1 "-runs=$runs" -verbosity=0)
if [[ -n ${TENURE_FUZZ_SECONDS:-} ]]; then
  flags=("-max_total_time=$TENURE_FUZZ_SECONDS" -print_final_stats=1 "$folder/$target")
fi
[[ ! -e $dictionary ]] || flags+=("-dict=$dictionary")
exec "$program" "--target=$target" "-seed_inputs=$seeds" "-artifact_prefix=$folder/$target-" \
  -print_funcs=0 -timeout=120 "${flags[@]}"
