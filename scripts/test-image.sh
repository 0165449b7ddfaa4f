#!/bin/sh
# Builds the Dockerfile, starts the image as its own user, and gets a gradient from it. Run it as root, on Debian.
# It needs no daemon and no image registry: Debian 12, whose Python is 3.11, stands in for python:3.11-slim.
set -eu

cd "$(dirname "$0")/.."
work="$PWD/build/image"
base=docker.io/library/python:3.11-slim
bundle=/etc/ssl/certs/ca-certificates.crt

command -v buildah >/dev/null && command -v debootstrap >/dev/null && command -v curl >/dev/null || {
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends buildah debootstrap curl
}
export BUILDAH_ISOLATION=chroot
images="buildah --storage-driver vfs --root $work/storage --runroot $work/run"

if [ ! -d "$work/base-root" ]; then
    rm -rf "$work/draft"
    debootstrap --variant=minbase --include=python3,python3-venv,python-is-python3,ca-certificates bookworm "$work/draft"
    mv "$work/draft" "$work/base-root"
fi
rm -rf "$work/storage" "$work/run"
container=$($images from scratch)
$images add --quiet "$container" "$work/base-root" / >/dev/null
$images add --quiet "$container" $bundle $bundle >/dev/null # It trusts whom this machine trusts, such as a proxy.
$images config --env PATH=/usr/sbin:/usr/bin --env PIP_CERT=$bundle "$container"
$images commit --quiet --rm "$container" $base >/dev/null

$images build --pull-never --format docker --tag gradpipe .
container=$($images from --pull-never gradpipe)
config() { $images inspect --type image --format "$1" gradpipe; }

port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
url="http://127.0.0.1:$port"
inside="$images run --env GRADPIPE_HOST=127.0.0.1 --env GRADPIPE_PORT=$port $container --"
$inside $(config '{{range .Docker.Config.Entrypoint}}{{.}} {{end}}{{range .Docker.Config.Cmd}}{{.}} {{end}}') \
    >"$work/server.log" 2>&1 &
runner=$!
server() { sed -n 's/.*Started server process \[\([0-9]*\)\].*/\1/p' "$work/server.log"; }
trap 'cat "$work/server.log"; kill $(server) $runner' EXIT

curl --silent --fail --retry 120 --retry-delay 1 --retry-all-errors --output /dev/null "$url/health/ready"
[ "$(stat --format %u "/proc/$(server)")" = 10001 ]
$inside sh -c "$(config '{{index .Docker.Config.Healthcheck.Test 1}}')"
post() { curl --silent --show-error --fail-with-body "$url$1" --json "$2"; }
id=$(post /v1/pipelines '{"inputs": [{"name": "x", "shape": ["N"]}], "stages": [{"name": "y", "expr": "sum(x * x)"}],
    "outputs": ["y"]}' | python3 -c 'import json, sys; print(json.load(sys.stdin)["id"])')
post "/v1/pipelines/$id/gradient" '{"inputs": {"x": [1, 2, 3]}}' | grep --fixed-strings '"data":[2.0,4.0,6.0]'
curl --silent --fail --output /dev/null "$url/static/pipelines/$(ls examples/pipelines | head -n 1)"

kill "$(server)"
wait $runner
trap - EXIT
rm -rf "$work/storage" "$work/run"
echo "The image builds, runs as user 10001, passes its health check, gives a gradient and stops cleanly."
