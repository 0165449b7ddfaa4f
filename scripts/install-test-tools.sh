#!/bin/sh
# Installs what the browser and SDK tests need beside Python packages. It does nothing when all is there.
set -eu

root="$(cd "$(dirname "$0")/.." && pwd)"

missing=""
command -v chromium-headless-shell >/dev/null || command -v chromium >/dev/null || missing="chromium-headless-shell"
command -v firefox-esr >/dev/null || command -v firefox >/dev/null || missing="$missing firefox-esr"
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

# Debian has no driver for its Firefox, and Playwright drives only a build of its own.
[ -x "$root/build/geckodriver/bin/geckodriver" ] ||
    micromamba create --yes --quiet --prefix "$root/build/geckodriver" --override-channels --channel conda-forge geckodriver

for project in "$root/openapi/typescript" "$root/tools/playground"; do
    [ "$project/node_modules/.package-lock.json" -nt "$project/package-lock.json" ] ||
        npm ci --prefix "$project" --no-audit --no-fund
done
