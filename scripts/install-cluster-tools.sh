#!/bin/sh
# Puts an S3 server (SeaweedFS) and a proxy (Caddy) in build/tools, for the cluster's tests and `make cluster`.
# It does nothing when both are there or on PATH.
set -eu

tools="$(cd "$(dirname "$0")/.." && pwd)/build/tools"
PATH="$tools/bin:$PATH"

if command -v weed >/dev/null && command -v caddy >/dev/null; then
    exit 0
fi
command -v micromamba >/dev/null || {
    echo "SeaweedFS and Caddy come from conda-forge, and micromamba, which would fetch them, is not installed." >&2
    echo "Install micromamba, or put weed (SeaweedFS 4.18 or later) and caddy on PATH yourself." >&2
    exit 1
}
micromamba create --yes --quiet --prefix "$tools" --override-channels --channel conda-forge 'seaweedfs>=4.18' caddy
