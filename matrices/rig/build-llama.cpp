#!/usr/bin/env bash
# Builds llama.cpp 1.0.0 for the CPU beside the servers of `prepare`, in about five minutes on two cores. It needs
# micromamba and g++.
set -euo pipefail
cd "$(dirname "$0")"
fetched=$(./fetch-llama.cpp)
prefix="${fetched%-source}"
if ! cmp -s ../../tests/gpu/build_server.py "$prefix/made-by.py"; then
  rm -rf "$prefix"
  PATH="$fetched/tools/bin:$PATH" python ../../tests/gpu/build_server.py "$fetched/llama.cpp" "$prefix" \
    --only ggml-cpu llama-server llama-mtmd-cli >/dev/null
  cp ../../tests/gpu/build_server.py "$prefix/made-by.py"
fi
