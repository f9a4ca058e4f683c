# What the other scripts share: the lists of what Heddle needs, and how to install and build it. Sourced by bash.
# Nothing is installed twice, and nothing but system packages goes outside the checkout.
# When pip builds a wheel, HEDDLE_PIP_PYTHON names its Python, and no system package is installed.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
deps=$root/.deps

# Each line is a Debian 12 package, then what to look for on another system.
product_packages='
binutils            GNU Binutils
clang-22            Clang 22
lld-22              LLD 22
llvm-22-dev         LLVM 22: headers, static libraries and CMake files
cmake               CMake 3.25 or later
ninja-build         Ninja
libcli11-dev        CLI11 2.1 or later
libfmt-dev          fmt 9 or later
libprotozero-dev    protozero
libxxhash-dev       xxHash 0.8
libzstd-dev         Zstandard, with its static library
nlohmann-json3-dev  nlohmann/json 3.11
zlib1g-dev          zlib, with its static library'
build_packages="$product_packages
ccache              ccache (optional)
doctest-dev         doctest 2.4
python3-dev         the headers of Python 3.11 or later"
python_packages='
ca-certificates     root certificates, for pip
python3-venv        Python 3.11 or later, with venv'
test_packages='
graphviz            Graphviz
groff-base          groff
libopenmpi-dev      Open MPI: mpi.h
make                GNU Make
openmpi-bin         Open MPI: mpirun
pkgconf             pkg-config
qemu-user           QEMU in user mode: qemu-x86_64'
package_packages='
dpkg-dev            dpkg-shlibdeps (only for the .deb)
file                file'
bundle_packages='
binutils            GNU Binutils
xz-utils            XZ Utils'
sanitize_packages='
libclang-rt-22-dev  the sanitizer and libFuzzer runtimes of Clang 22'
lint_packages='
clang-format-22     clang-format 22
clang-tidy-22       clang-tidy 22
git                 Git'

# These hold cuda.h, libdevice and ptxas.
cuda_wheels=(nvidia-cuda-runtime==13.0.96 nvidia-nvvm==13.0.88 nvidia-cuda-nvcc==13.0.88)

say() { printf '==> %s\n' "$*" >&2; }

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

apt_install() {
  [[ -z ${HEDDLE_PIP_PYTHON:-} ]] || return
  command -v apt-get >/dev/null && { ((EUID == 0)) || command -v sudo >/dev/null; } || return
  say "installing $*"
  # One unreachable source fails the update, but rarely the install.
  as_root apt-get -qq update >&2 || true
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -y --no-install-recommends install "$@" >&2
}

# Takes lists from above. Installs what is missing, or says what to install.
need_packages() {
  [[ -z ${HEDDLE_OWN_PACKAGES:-} ]] || return 0
  local package description missing=() descriptions=()
  while read -r package description; do
    if [[ -n $package && $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
      missing+=("$package")
      descriptions+=("$description")
    fi
  done < <(printf '%s\n' "$@")
  ((${#missing[@]} > 0)) || return 0
  apt_install "${missing[@]}" && return
  cat >&2 <<END
Building Heddle needs packages that are not installed. On Debian 12, run this as root:

  apt-get install ${missing[*]}

On another system, install the following. Then run your command again with HEDDLE_OWN_PACKAGES=1, and with CC, CXX and
CMAKE_PREFIX_PATH set if they are not in the usual places.

$(printf '  %s\n' "${descriptions[@]}")
END
  exit 1
}

need_venv() {
  "$deps/venv/bin/python" -c 'import pip' 2>/dev/null && return
  [[ -n ${HEDDLE_PIP_PYTHON:-} ]] || need_packages "$python_packages"
  local python=/usr/bin/python3
  [[ -z ${HEDDLE_OWN_PACKAGES:-} ]] || python=python3
  "${HEDDLE_PIP_PYTHON:-$python}" -m venv --clear "$deps/venv"
}

pip_install() { "$deps/venv/bin/python" -m pip install --quiet --disable-pip-version-check --only-binary :all: "$@" >&2; }

# The Python that tests, benchmarks and linters use, in .deps/venv. It takes a list of packages in scripts/, and then
# options for pip.
need_python() {
  local list=${1:-requirements.txt}
  need_venv
  cmp -s "$root/scripts/$list" "$deps/venv/$list" && return
  say "installing scripts/$list in .deps/venv"
  pip_install -c "$root/scripts/requirements.txt" -r "$root/scripts/$list" "${@:2}"
  cp "$root/scripts/$list" "$deps/venv/"
}

is_toolkit() {
  [[ -x $1/bin/ptxas && -r $1/nvvm/libdevice/libdevice.10.bc ]] &&
    grep -Eqs '^#define CUDA_VERSION 1[3-9][0-9]{3}' "$1/include/cuda.h"
}

# Sets cuda_root to the machine's CUDA Toolkit if that is version 13 or later, else to NVIDIA's wheels in .deps/cuda.
need_cuda() {
  cuda_root=${CUDA_HOME:-${CUDA_PATH:-/usr/local/cuda}}
  is_toolkit "$cuda_root" && return
  cuda_root=$deps/cuda/nvidia/cu13
  [[ $(cat "$deps/cuda/wheels.txt" 2>/dev/null) == "${cuda_wheels[*]}" ]] && return
  need_venv
  say "found no CUDA Toolkit 13; installing NVIDIA's wheels in .deps/cuda"
  rm -rf "$deps/cuda"
  pip_install --no-deps --target "$deps/cuda" "${cuda_wheels[@]}"
  echo "${cuda_wheels[*]}" >"$deps/cuda/wheels.txt"
}

# configure FOLDER [CMAKE-OPTION...]
configure() {
  if [[ -n ${HEDDLE_PIP_PYTHON:-} ]]; then need_packages "$product_packages"; else need_packages "$build_packages"; fi
  need_cuda
  if command -v clang++-22 >/dev/null; then export CC=${CC:-clang-22} CXX=${CXX:-clang++-22}; fi
  cmake -S "$root" -B "$1" -G Ninja --log-level=WARNING -DHEDDLE_CUDA_ROOT="$cuda_root" "${@:2}" >&2
}

# Builds the command, the library and the Python module. It takes what `configure` does.
build_product() {
  configure "$@"
  local targets=(heddle heddle_c_api)
  # Someone who brings their own packages may have no headers for Python, and then there is no module.
  if grep -q '^build heddle_python:' "$1/build.ninja"; then targets+=(heddle_python); fi
  cmake --build "$1" --target "${targets[@]}" >&2
}
