#!/usr/bin/env bash
# Lints the API, and compares it and the stored records with those of every release.
# Run it in the root of the tree to check.
set -euo pipefail

command -v buf >/dev/null || { echo "there is no buf; ./dev setup installs it with micromamba" >&2; exit 1; }
status=0
buf lint proto || status=1
for release in tests/releases/*/; do
  buf breaking proto --exclude-imports --against "${release}api.binpb" || status=1
  buf breaking server --exclude-imports --against "${release}records.binpb" || status=1
done
exit $status
