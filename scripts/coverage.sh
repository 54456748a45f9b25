#!/usr/bin/env bash
# Run through `./dev coverage`, after the tests. Prints the share of the lines of src/ that they ran,
# by folder, and leaves each line's count in build/coverage/html.
set -euo pipefail

build=build/coverage
llvm-profdata merge -sparse "$build"/counts/*.profraw -o "$build/counts.profdata"
inputs=("-instr-profile=$build/counts.profdata" "$build/bin/tenure_tests" "-object=$build/bin/tenure")
for library in "$build"/lib/libtenure*.so; do
  inputs+=("-object=$library")
done

llvm-cov show -format=html "-output-dir=$build/html" "${inputs[@]}" src
llvm-cov export -format=lcov -skip-functions "${inputs[@]}" src | awk -F: -v root="$PWD/" '
  $1 == "SF" { folder = substr($2, length(root) + 1); sub("/[^/]*$", "", folder) }
  $1 == "LF" { lines[folder] += $2; lines["total"] += $2 }
  $1 == "LH" { ran[folder] += $2; ran["total"] += $2 }
  END { for (f in lines) printf "%-28s %5.1f%% of %d lines\n", f, 100 * ran[f] / lines[f], lines[f] }
' | sort
