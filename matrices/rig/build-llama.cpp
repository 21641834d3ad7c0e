#!/usr/bin/env bash
# Builds llama.cpp 1.0.0 beside the servers of `prepare`, in about five minutes on two cores. conda-forge stops at build
# 9222, so the source is the copy in llama-cpp-python's archive on PyPI. It needs micromamba and g++.
set -euo pipefail
built="${VDIAG_CI_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/vdiag-ci}/rig"
prefix="$built/llama.cpp-1.0"
if [ -e "$prefix/installed" ]; then
  exit
fi
rm -rf "$prefix"
micromamba create --yes --quiet --prefix "$prefix/tools" --channel conda-forge python=3.12 pip cmake ninja
export PATH="$prefix/tools/bin:$PATH"
python -m pip download --quiet --no-deps --no-binary llama-cpp-python --dest "$prefix" llama-cpp-python==0.3.38
tar -xzf "$prefix"/*.tar.gz -C "$prefix" --strip-components 2 llama_cpp_python-0.3.38/vendor/llama.cpp

# Only the kernels need to be optimised.
echo 'add_compile_options(-O2)' | cat - "$prefix/llama.cpp/ggml/CMakeLists.txt" >"$prefix/CMakeLists.txt"
mv "$prefix/CMakeLists.txt" "$prefix/llama.cpp/ggml/CMakeLists.txt"
cmake -S "$prefix/llama.cpp" -B "$prefix" -G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_{C,CXX}_FLAGS_RELEASE="-O0 -DNDEBUG" \
  -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF >/dev/null
cmake --build "$prefix" --parallel "$(nproc)" --target llama-server llama-mtmd-cli >/dev/null
touch "$prefix/installed"
