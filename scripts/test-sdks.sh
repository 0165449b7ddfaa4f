#!/bin/sh
# Generates all four clients, and has each publish and call a model on a real server.
set -eu

cd "$(dirname "$0")/.."
scripts/install-test-tools.sh
missing=""
command -v javac >/dev/null || missing="default-jdk-headless"
command -v go >/dev/null || missing="$missing golang-go"
[ -e /usr/share/java/geronimo-annotation-1.3-spec.jar ] || missing="$missing libgeronimo-annotation-1.3-spec-java"
if [ -n "$missing" ]; then
    [ "$(id -u)" = 0 ] && as_root="" || as_root=sudo
    $as_root apt-get update -qq
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
fi
SDKS="python typescript java go" "${PYTHON:-.venv/bin/python}" -m pytest tests/clients/test_sdks.py "$@"
