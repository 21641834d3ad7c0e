// What the stand-ins for the CUDA driver and cuBLAS share. They run on the host, and exist only for tests.
//
// Environment variables choose what they pretend to be:
//   STAND_IN_CARDS       compute capabilities, as in "7.5,9.0" (default "8.6")
//   STAND_IN_DRIVER      the driver's version (default 13000)
//   STAND_IN_MEMORY      bytes on each card (default 8 GB)
//   STAND_IN_NO_POOLS    the card has no stream-ordered allocator
//   STAND_IN_FAULT       "stub", "13-refuses", "zero-gemm", "tf32-always", "wide-sums" or "split-k"
//   STAND_IN_SKIP_WORK   once a buffer of this many bytes is asked for, only the memory is accounted for
//   STAND_IN_LOG         a file that gets each GEMM's arguments, the bytes copied back and the peak memory
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

inline std::string setting(const char* name, const char* otherwise = "") {
    const char* value = getenv((std::string("STAND_IN_") + name).c_str());
    return value ? value : otherwise;
}

// A real library would give wrong results or crash here, without a word.
inline void require(bool holds, const char* rule) {
    if (holds) return;
    fprintf(stderr, "stand-in: broken contract: %s\n", rule);
    _Exit(70);
}

template <typename... Values>
void log_line(const char* format, Values... values) {
    static FILE* file = setting("LOG").empty() ? nullptr : fopen(setting("LOG").c_str(), "a");
    if (file) fprintf(file, format, values...), fflush(file);
}

extern "C" {
// The host memory behind device addresses, which must lie within one live buffer.
void* stand_in_memory(uint64_t address, size_t bytes);
// Of the current card, as in 86.
int stand_in_capability();
bool stand_in_skips_work();
}
