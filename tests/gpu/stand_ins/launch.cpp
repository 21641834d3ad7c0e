// The stand-in driver's modules and launches. It runs the real kernel source, with a fibre for each thread of a block.

#include <setjmp.h>
#include <ucontext.h>

#include <cmath>
#include <cstring>
#include <functional>
#include <map>
#include <utility>

#include "contract.h"

// CUDA C++, as far as the kernels use it.

#define __global__
#define __device__ inline
#define __shared__ static

static struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;
static void __syncthreads();
static unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
static float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
static unsigned min(unsigned a, unsigned b) { return a < b ? a : b; }
static unsigned max(unsigned a, unsigned b) { return a > b ? a : b; }
static void atomicMax(unsigned* at, unsigned value) { *at = max(*at, value); }

#include "kernels.cu"

namespace {

const unsigned MOST_THREADS = 1024;

struct Fibre {
    jmp_buf resume;
    bool has_started = false, is_waiting = false;
    char stack[1 << 16];
} fibres[MOST_THREADS];

jmp_buf scheduler;
std::function<void()> body;
bool in_fibre = false;

void yield() {
    if (!_setjmp(fibres[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

void run_fibre() {
    for (;; yield()) {
        body();
        fibres[threadIdx.x].is_waiting = false;
    }
}

// Runs a thread to its next barrier or its end, and says whether it waits at a barrier.
bool advance(unsigned thread) {
    threadIdx.x = thread;
    if (_setjmp(scheduler)) return fibres[threadIdx.x].is_waiting;
    Fibre& fibre = fibres[threadIdx.x];
    if (fibre.has_started) _longjmp(fibre.resume, 1);
    fibre.has_started = true;
    ucontext_t start;
    getcontext(&start);
    start.uc_stack = {fibre.stack, 0, sizeof fibre.stack};
    makecontext(&start, run_fibre, 0);
    return setcontext(&start);
}

void run_block() {
    // Threads have no order between barriers, so every other block runs them backwards.
    const auto thread = [](unsigned turn) { return blockIdx.x % 2 ? blockDim.x - 1 - turn : turn; };
    in_fibre = true;
    if (!advance(thread(0))) {
        // A kernel without barriers needs no fibres.
        in_fibre = false;
        for (unsigned turn = 1; turn < blockDim.x; turn++) threadIdx.x = thread(turn), body();
        return;
    }
    for (bool waits = true;; waits = advance(thread(0))) {
        for (unsigned turn = 1; turn < blockDim.x; turn++) {
            require(advance(thread(turn)) == waits, "all threads of a block must reach the same barriers");
        }
        if (!waits) return;
    }
}

template <typename T>
T argument(void* slot) {
    if constexpr (std::is_pointer_v<T>) return static_cast<T>(stand_in_memory(*static_cast<uint64_t*>(slot), 1));
    else return *static_cast<T*>(slot);
}

using Binder = std::function<std::function<void()>(void**)>;

template <typename... Parameters, size_t... Index>
std::function<void()> bound(void (*kernel)(Parameters...), void** slots, std::index_sequence<Index...>) {
    return std::bind(kernel, argument<Parameters>(slots[Index])...);
}

template <typename... Parameters>
Binder binder(void (*kernel)(Parameters...)) {
    return [kernel](void** slots) { return bound(kernel, slots, std::index_sequence_for<Parameters...>()); };
}

#define ENTRY(name) {#name, binder(name)}
std::map<std::string, Binder> kernels = {
    ENTRY(pack), ENTRY(unpack_f16), ENTRY(unary), ENTRY(binary), ENTRY(rotate), ENTRY(gather_rows),
    ENTRY(gather_heads), ENTRY(scatter_heads), ENTRY(normalise), ENTRY(softmax), ENTRY(row_peaks),
    ENTRY(column_peaks), ENTRY(row_norms), ENTRY(row_errors),
};

}  // namespace

static void __syncthreads() {
    require(in_fibre, "all threads of a block must reach the same barriers");
    fibres[threadIdx.x].is_waiting = true;
    yield();
}

extern "C" {

enum Status { SUCCESS = 0, INVALID_VALUE = 1, NO_BINARY_FOR_GPU = 209, UNSUPPORTED_PTX_VERSION = 222, NOT_FOUND = 500 };

Status cuModuleLoadData(std::string** module, const char* ptx) {
    int major = 0, minor = 0, target = 0;
    const char* start = strstr(ptx, ".version");
    require(start && sscanf(start, ".version %d.%d .target sm_%d", &major, &minor, &target) == 3, "a module is PTX");
    // PTX 8.0 came with CUDA 12.0, and both have counted alike since.
    if ((major + 4) * 1000 + minor * 10 > std::stoi(setting("DRIVER", "13000"))) return UNSUPPORTED_PTX_VERSION;
    if (target > stand_in_capability()) return NO_BINARY_FOR_GPU;
    return *module = new std::string(ptx), SUCCESS;
}

Status cuModuleUnload(std::string* module) { return delete module, SUCCESS; }

Status cuModuleGetFunction(Binder** function, std::string* module, const char* name) {
    if (module->find(".entry " + std::string(name) + "(") == std::string::npos) return NOT_FOUND;
    require(kernels.count(name), "each kernel must be listed in launch.cpp");
    return *function = &kernels[name], SUCCESS;
}

Status cuLaunchKernel(Binder* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                      unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream, void** slots, void**) {
    if (grid_x < 1 || grid_x > 0x7FFFFFFF || block_x < 1 || block_x > MOST_THREADS) return INVALID_VALUE;
    require(grid_y * grid_z * block_y * block_z == 1 && !shared_bytes && !stream, "launches are one-dimensional");
    require(block_x <= MAX_THREADS, "a block must fit the kernels' shared memory");
    body = (*function)(slots);
    gridDim.x = grid_x, blockDim.x = block_x;
    for (blockIdx.x = 0; blockIdx.x < grid_x && !stand_in_skips_work(); blockIdx.x++) run_block();
    return SUCCESS;
}
}
