# The Debian packages that the scripts need, and the way to install them. Sourced, not run.

build_packages=(
  ca-certificates ccache cmake g++ ninja-build pkg-config python3-pip
  libboost1.81-dev libcereal-dev libcurl4-openssl-dev libedit-dev libeigen3-dev libfmt-dev libhwloc-dev
  libpcre2-dev libprotozero-dev libsentencepiece-dev libspdlog-dev libssl-dev libutf8proc-dev libxxhash-dev
  libyaml-cpp-dev libzip-dev libopenmpi-dev nlohmann-json3-dev prometheus-cpp-dev
  libexif-dev libgif-dev libjpeg-dev libjs-markdown-it libspng-dev libwebp-dev
)
test_packages=(
  chromium chromium-driver googletest iproute2 libboost-context1.81-dev libgmock-dev libgtest-dev openssl prometheus
  python3-dev python3-venv qemu-user
)
[[ $(uname -m) != x86_64 ]] || test_packages+=(g++-aarch64-linux-gnu)
sanitizer_packages=(clang-19 libclang-rt-19-dev llvm-19)
lint_packages=(clang-format-19 clang-tidy-19)

install_missing() {
  # On another system the libraries are the user's to install, and CMake names any that is missing.
  command -v apt-get >/dev/null || return 0
  local package missing=() sudo=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || { echo "Run this as root first: apt-get install ${missing[*]}" >&2 && return 1; }
    sudo=(sudo)
  fi
  echo "Installing ${missing[*]}" >&2
  "${sudo[@]}" apt-get update -qq >&2
  # Later releases than Debian 12 have a recent enough Boost under its plain name.
  apt-cache show libboost1.81-dev &>/dev/null || missing=("${missing[@]/1.81-dev/-dev}")
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Makes .venv, with the oracles and linters, and puts it on the PATH.
enter_test_environment() {
  if ! cmp -s requirements-test.txt .venv/requirements-test.txt; then
    [[ -x .venv/bin/pip ]] || python3 -m venv .venv
    .venv/bin/pip install -q uv
    local install=(env UV_NATIVE_TLS=1 UV_HTTP_TIMEOUT=300 .venv/bin/uv pip install -q --python .venv/bin/python)
    "${install[@]}" -r requirements-test.txt
    # Its models are oracles. Its trainer's requirements would hold Transformers back.
    "${install[@]}" --no-deps speculators==0.9.0
    cp requirements-test.txt .venv/
  fi
  PATH=$PWD/.venv/bin:$PATH
}
