#!/bin/sh
# Runs the engine's tests on an emulated aarch64 Linux, from a Debian host. Arguments go to pytest.
# The first run fills build/arm with Debian's arm64 Python and the aarch64 wheels of the pinned packages.
set -eu

cd "$(dirname "$0")/.."
arm="$PWD/build/arm"
root="$arm/root"

command -v qemu-aarch64-static >/dev/null || {
    [ "$(id -u)" = 0 ] && as_root="" || as_root=sudo
    $as_root apt-get update -qq
    $as_root apt-get install -qq --no-install-recommends qemu-user-static
}

if [ ! -e "$arm/python" ]; then
    # apt keeps its state here, so the host's own packages are left alone.
    mkdir -p "$arm/apt/lists/partial" "$arm/apt/archives/partial" "$root/proc"
    touch "$arm/apt/status"
    apt="apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=$(id -un)"
    apt="$apt -o Dir::State=$arm/apt -o Dir::State::status=$arm/apt/status -o Dir::Cache=$arm/apt"
    $apt update
    $apt install --download-only --no-install-recommends python3 libgomp1 libstdc++6
    for package in "$arm"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
    [ -e "$root/lib" ] || ln -s usr/lib "$root/lib"

    # LLVM learns the processor from this file, and would otherwise read the host's.
    printf 'processor\t: 0\nFeatures\t: fp asimd atomics\nCPU implementer\t: 0x41\nCPU part\t: 0xd0c\n' >"$root/proc/cpuinfo"

    # It names itself as the interpreter, so that subprocesses are emulated too.
    cat >"$arm/python" <<END
#!/bin/sh
export PYTHONHOME="$root/usr" PYTHONPATH="$PWD/engine:$PWD/service:$arm/packages"
exec qemu-aarch64-static -cpu neoverse-n1 -L "$root" -0 "$arm/python" "$root/usr/bin/python3" "\$@"
END
    chmod +x "$arm/python"
fi

if [ ! "$arm/packages" -nt requirements.lock ]; then
    version=$("$arm/python" -c 'import platform; print(platform.python_version())')
    rm -rf "$arm/packages"
    "${PYTHON:-python3}" -m pip install --quiet --constraint requirements.lock --target "$arm/packages" \
        --python-version "$version" --only-binary :all: \
        --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
        . hypothesis mpmath pytest
fi

[ $# -gt 0 ] || set -- tests/cpu tests/engine/test_operators.py tests/engine/test_exactness.py \
    tests/engine/test_threads.py tests/pipelines/test_derivative_rules.py
exec "$arm/python" -m pytest "$@"
