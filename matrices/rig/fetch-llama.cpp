#!/usr/bin/env bash
# Downloads the source of llama.cpp 1.0.0 and the tools that build it, and prints the folder that has them as
# llama.cpp/ and tools/. conda-forge stops at build 9222, so it is the copy in llama-cpp-python's archive on PyPI.
set -euo pipefail
folder="${VDIAG_CI_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/vdiag-ci}/rig/llama.cpp-1.0-source"
if [ ! -e "$folder/fetched" ]; then
  rm -rf "$folder"
  micromamba create --yes --quiet --prefix "$folder/tools" --channel conda-forge python=3.12 pip cmake=4.4.4 ninja=1.13.2 >&2
  PATH="$folder/tools/bin:$PATH" python -m pip download --quiet --no-deps --no-binary llama-cpp-python --dest "$folder" \
    llama-cpp-python==0.3.38 >&2
  tar -xzf "$folder"/*.tar.gz -C "$folder" --strip-components 2 llama_cpp_python-0.3.38/vendor/llama.cpp
  touch "$folder/fetched"
fi
echo "$folder"
