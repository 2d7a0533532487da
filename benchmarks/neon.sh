#!/bin/bash
# Runs tests on the NEON kernels: an Arm Python, NumPy and llvmlite under qemu-aarch64.
# Needs Debian or Ubuntu with qemu-user. Arguments go to pytest. Nothing is installed system-wide.
set -euo pipefail
cd "$(dirname "$0")/.."
home=${PULLBACK_ARM_DIR:-$PWD/build/arm}
root=$home/root

command -v qemu-aarch64 >/dev/null || { echo "neon.sh: install qemu-user first" >&2; exit 1; }

arm_python() { qemu-aarch64 -cpu cortex-a72 -L "$root" "$root/usr/bin/python3" "$@"; }

if [ ! -e "$home/ready" ]; then
    mkdir -p "$home"/{state/lists/partial,cache/archives/partial} "$root"
    touch "$home/state/status"
    options=(-qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::Cache="$home/cache"
        -o Dir::State="$home/state" -o Dir::State::status="$home/state/status")
    apt-get "${options[@]}" update
    apt-get "${options[@]}" install --download-only --no-install-recommends python3 libstdc++6
    for package in "$home"/cache/archives/*.deb; do dpkg-deb -x "$package" "$root"; done
    [ -e "$root/lib" ] || ln -s usr/lib "$root/lib"
    version=$(arm_python -c "import sysconfig; print(sysconfig.get_python_version())")
    python3 -m pip install -q --target "$home/packages" --python-version "$version" \
        --only-binary :all: --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
        numpy llvmlite ml_dtypes scipy pytest hypothesis
    touch "$home/ready"
fi

[ $# -gt 0 ] || set -- tests/ops/test_table.py::test_kernels tests/codegen/formulas
export PYTHONPATH=$PWD/src:$home/packages PULLBACK_KERNELS=native
arm_python -m pytest -q "$@"
