#!/bin/sh
# Installs what the browser and SDK tests need beside Python packages. It does nothing when all is there.
set -eu

typescript="$(dirname "$0")/../openapi/typescript"

missing=""
command -v chromium >/dev/null || missing="chromium"
command -v npm >/dev/null || missing="$missing npm"
command -v curl >/dev/null || missing="$missing curl"
if [ -n "$missing" ]; then
    command -v apt-get >/dev/null || {
        echo "The tests need these on PATH: $missing" >&2
        exit 1
    }
    [ "$(id -u)" = 0 ] && as_root="" || as_root=sudo
    $as_root apt-get update -qq
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
fi

[ "$typescript/node_modules/.package-lock.json" -nt "$typescript/package-lock.json" ] ||
    npm ci --prefix "$typescript" --no-audit --no-fund
