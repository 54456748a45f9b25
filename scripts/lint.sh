#!/usr/bin/env bash
# Run through `./dev lint`, which installs the tools and configures the build that this reads.
set -euo pipefail

mapfile -t code < <(find include src tests bench examples -regex '.*\.\(c\|h\|cpp\|hpp\)' | sort)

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

# clang cannot read the precompiled header that g++ makes, so it gets the commands without it.
mkdir -p build/tidy
sed -E 's/ -Winvalid-pch -include [^ ]+//; s/ -Wno-restrict//' build/release/compile_commands.json \
  >build/tidy/compile_commands.json
printf '%s\n' "${code[@]}" | grep -E '\.(c|cpp)$' |
  xargs -P "$(nproc)" -n 1 clang-tidy --quiet -p build/tidy 2>&1 |
  { grep -v 'warnings\? generated\.$' || true; }
echo "lint: clean"
