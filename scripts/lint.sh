#!/usr/bin/env bash
# Run through `./dev lint`, which installs the tools and configures the build that this reads.
set -euo pipefail

mapfile -t code < <(find include src tests bench examples -regex '.*\.\(c\|h\|cpp\|hpp\|cu\)' | sort)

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

grep -Po '"file": "\K[^"]+\.(c|cxx|cpp)(?=")' build/lint/compile_commands.json | sort -ur |
  xargs -d '\n' -P "$(nproc)" -n 1 clang-tidy --quiet -p build/lint 2>&1 |
  { grep -v 'warnings\? generated\.$' || true; }
echo "lint: clean"
