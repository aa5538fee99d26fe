# shellcheck shell=bash
# What the scripts beside this file share: Debian's packages, and the build. Source it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=${TUTTI_BUILD_DIR:-$root/build}
venv=$build/venv
# shellcheck disable=SC2034  # The scripts that build the Python package read it.
with_python=(-DTUTTI_BUILD_PYTHON=ON "-DPython_EXECUTABLE=$venv/bin/python")

build_packages=(
  cmake g++ ninja-build pkg-config
  doctest-dev libboost-dev libcli11-dev libdnnl-dev libedit-dev libeigen3-dev libhwy-dev
  libhwloc-dev libisal-dev libopenmpi-dev libzip-dev nlohmann-json3-dev openmpi-bin zlib1g-dev
  dataset-fashion-mnist dpkg-dev file procps
)
# Ubuntu 22.04 is older than Highway 1, which CMake then fetches.
if grep -qsx 'VERSION_CODENAME=jammy' /etc/os-release; then
  build_packages=("${build_packages[@]/libhwy-dev/git}")
fi
# shellcheck disable=SC2034  # scripts/lint and .ci/run read it.
lint_packages=(clang-format-19 clang-tidy-22 git mypy shellcheck)
python_packages=(python3-dev python3-venv)
# shellcheck disable=SC2034  # scripts/sanitize and .ci/run read it.
sanitize_packages=(clang-22 libclang-rt-22-dev)

# Installs those of the given packages that are missing, or prints the command and exits.
install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This system has no dpkg. Going on as if it had the equivalents of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package; do
    dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  if ((EUID != 0)); then
    as_root=(sudo)
    [[ -t 0 ]] || as_root+=(--non-interactive)
  fi
  local install=(apt-get install -y --no-install-recommends "${missing[@]}")
  echo "Missing packages: ${missing[*]}" >&2
  if "${as_root[@]}" true 2>/dev/null; then
    # One unreachable source fails the update, though the others may have all that is needed.
    "${as_root[@]}" apt-get update -qq >&2 || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive "${install[@]}" </dev/null >&2 && return
  fi
  printf 'Could not install them. Run this as root, then try again:\n  apt-get update && %s\n' \
    "${install[*]}" >&2
  exit 1
}

# Installs what the build needs and prepares the folder $build. Arguments go to CMake.
configure() {
  install_packages "${build_packages[@]}"
  if [[ ! -f $build/CMakeCache.txt ]]; then
    cmake -S "$root" -B "$build" -G Ninja "$@" >&2
  elif (($#)) || [[ ! -f $build/cmake_install.cmake ]]; then # The last attempt may have failed.
    cmake -S "$root" -B "$build" "$@" >&2
  fi
}

# Makes the virtual environment $venv, with these files of requirements installed in it.
prepare_python() {
  install_packages "${python_packages[@]}"
  [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
  local file
  for file; do
    cmp -s "$file" "$venv/${file##*/}" && continue
    "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$file" >&2
    cp "$file" "$venv"
  done
}

# Builds the given target.
compile() {
  cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "$1" >&2
}
