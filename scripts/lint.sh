#!/usr/bin/env bash
# Run through `./dev lint`, which installs the tools and configures the build that this reads.
set -euo pipefail

mapfile -t code < <(find include src python tests bench examples -type f \
  -regex '.*\.\(c\|h\|cpp\|hpp\|cu\)' | sort)

if [[ ${1:-} == --fix ]]; then
  clang-format -i "${code[@]}"
  ruff check -q --fix-only .
  ruff format -q .
  exit
fi

clang-format --dry-run -Werror "${code[@]}"
ruff check -q .
ruff format -q --check .
mypy

# From version 21 on it skips the system headers, where older ones spend two thirds of their time.
tidy=$(command -v clang-tidy-22 || echo clang-tidy)

# libstdc++ 12's own std::stable_sort sets off that warning there. Every build has it on.
flag=--extra-arg=-Wno-deprecated-declarations

grep -Po '"file": "\K[^"]+\.(c|cxx|cpp)(?=")' build/lint/compile_commands.json | sort -ur |
  xargs -d '\n' -P "$(nproc)" -n 1 "$tidy" --quiet $flag -p build/lint 2>&1 |
  { grep -v 'warnings\? generated\.$' || true; }
echo "lint: clean"
