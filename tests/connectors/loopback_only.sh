#!/usr/bin/env bash
# Runs a command in a network namespace with only `lo`, since PyTorch listens on every interface.
set -euo pipefail
isolate=(unshare --net)
((EUID == 0)) || isolate+=(--map-root-user)
exec "${isolate[@]}" sh -c 'ip link set lo up && exec "$@"' sh "$@"
