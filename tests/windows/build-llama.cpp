#!/usr/bin/env bash
# Builds llama-server 1.0.0 for Windows beside the rig's other servers, in about ten minutes on two cores. It needs
# micromamba and MinGW.
set -euo pipefail
script=$(realpath "$0")
fetched=$("$(dirname "$script")/../../matrices/rig/fetch-llama.cpp")
prefix="${fetched%-source}-windows"
cmp -s "$script" "$prefix/made-by" && exit
export PATH="$fetched/tools/bin:$PATH"

rm -rf "$prefix"
mkdir -p "$prefix"
# Only the kernels need to be optimised. GCC does not align the stack for AVX on Windows.
echo 'add_compile_options(-O2 -Wa,-muse-unaligned-vector-move)' >"$prefix/optimised.cmake"
flags="-DNDEBUG -Wa,-mbig-obj"
settings=(
  CMAKE_SYSTEM_NAME=Windows CMAKE_SYSTEM_PROCESSOR=AMD64 CMAKE_BUILD_TYPE=None
  CMAKE_C_COMPILER=x86_64-w64-mingw32-gcc-posix CMAKE_CXX_COMPILER=x86_64-w64-mingw32-g++-posix
  # Debian's headers lack what ggml's C code uses of a later Windows.
  "CMAKE_C_FLAGS=$flags -D_WIN32_WINNT=0x0601" "CMAKE_CXX_FLAGS=$flags -D_WIN32_WINNT=0x0A00"
  "CMAKE_PROJECT_ggml_INCLUDE=$prefix/optimised.cmake"
  BUILD_SHARED_LIBS=ON GGML_BACKEND_DL=ON GGML_AVX=ON GGML_AVX2=ON GGML_FMA=ON GGML_F16C=ON
  GGML_LLAMAFILE=OFF GGML_NATIVE=OFF GGML_OPENMP=OFF GGML_CCACHE=OFF LLAMA_OPENSSL=OFF LLAMA_USE_PREBUILT_UI=OFF LLAMA_ALL_WARNINGS=OFF
  LLAMA_BUILD_TESTS=OFF LLAMA_BUILD_EXAMPLES=OFF LLAMA_BUILD_APP=OFF
)
cmake -S "$fetched/llama.cpp" -B "$prefix" -G Ninja --log-level ERROR "${settings[@]/#/-D}"
ninja -C "$prefix" -j "$(nproc)" --quiet ggml-cpu llama-server
for library in libstdc++-6.dll libgcc_s_seh-1.dll libwinpthread-1.dll; do
  cp "$(x86_64-w64-mingw32-g++-posix -print-file-name=$library)" "$prefix/bin"
done
cp "$script" "$prefix/made-by"
