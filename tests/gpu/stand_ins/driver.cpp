// A stand-in for libcuda: devices, contexts and memory. launch.cpp runs the kernels.

#include <algorithm>
#include <cstring>
#include <map>
#include <sstream>
#include <vector>

#include "contract.h"

namespace {

enum Status { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, STUB_LIBRARY = 34, NO_DEVICE = 100, INVALID_DEVICE = 101 };

// Fresh memory and the margins around it read as NaN in every float type.
const int POISON = 0xFF;
const size_t MARGIN = 4096;

struct Buffer {
    size_t bytes;
    char* host;
};

struct Copy {
    void* to;
    std::vector<char> bytes;
};

struct Driver {
    bool initialised = false, skipping = false;
    std::vector<int> cards;
    // 1 + the card's index.
    uintptr_t context = 0;
    // Device addresses are not host addresses, so that mixing them up crashes.
    std::map<uint64_t, Buffer> buffers;
    uint64_t next_address = 1ull << 56;
    // `held` is what other programs cannot have: the buffers, and what the pool has kept of freed ones.
    size_t used = 0, held = 0, peak = 0, copied_back = 0, uploaded = 0;
    // An asynchronous copy to the host arrives only with the next wait.
    std::vector<Copy> on_the_way;

    ~Driver() {
        if (initialised) log_line("peak %zu\ncopied-back %zu\nuploaded %zu\nleaked %zu\n", peak, copied_back, uploaded, used);
    }
} driver;

size_t capacity() { return std::stoull(setting("MEMORY", "8000000000")); }

bool has_pools() { return setting("NO_POOLS").empty(); }

void require_context() { require(driver.context != 0, "a context must be current"); }

Status allocate(uint64_t* address, size_t bytes) {
    require_context();
    if (bytes == 0) return INVALID_VALUE;
    if (driver.used + bytes > capacity()) return OUT_OF_MEMORY;
    driver.skipping |= !setting("SKIP_WORK").empty() && bytes >= std::stoull(setting("SKIP_WORK"));
    char* host = static_cast<char*>(calloc(bytes + 2 * MARGIN, 1)) + MARGIN;
    memset(host - MARGIN, POISON, MARGIN);
    memset(host + bytes, POISON, MARGIN);
    if (!driver.skipping) memset(host, POISON, bytes);
    *address = driver.next_address;
    driver.buffers[*address] = {bytes, host};
    driver.next_address += (bytes / 256 + 2) * 256;
    driver.peak = std::max(driver.peak, driver.used += bytes);
    driver.held = std::max(driver.held, driver.used);
    return SUCCESS;
}

Status release(uint64_t address) {
    require(driver.buffers.count(address), "only a live buffer can be freed");
    const auto [bytes, host] = driver.buffers[address];
    const auto is_untouched = [](char* margin) { return std::count(margin, margin + MARGIN, char(POISON)) == MARGIN; };
    require(is_untouched(host - MARGIN) && is_untouched(host + bytes), "a kernel must not write outside its buffers");
    free(host - MARGIN);
    driver.buffers.erase(address);
    driver.used -= bytes;
    if (!has_pools()) driver.held = driver.used;
    return SUCCESS;
}

}  // namespace

extern "C" {

void* stand_in_memory(uint64_t address, size_t bytes) {
    auto after = driver.buffers.upper_bound(address);
    require(after != driver.buffers.begin(), "a pointer must be to device memory");
    const auto& [start, buffer] = *--after;
    require(address - start + bytes <= buffer.bytes, "an access must lie within one live buffer");
    return buffer.host + (address - start);
}

int stand_in_capability() {
    require_context();
    return driver.cards[driver.context - 1];
}

bool stand_in_skips_work() { return driver.skipping; }

Status cuDriverGetVersion(int* version) {
    *version = std::stoi(setting("DRIVER", "13000"));
    return setting("FAULT") == "stub" ? STUB_LIBRARY : SUCCESS;
}

Status cuGetErrorString(int, const char** text) { return *text = "an error of the stand-in", SUCCESS; }

Status cuInit(unsigned flags) {
    std::istringstream list(setting("CARDS", "8.6"));
    driver.cards.clear();
    for (std::string card; getline(list, card, ',');) driver.cards.push_back(std::stod(card) * 10 + 0.5);
    driver.initialised = !driver.cards.empty();
    return flags ? INVALID_VALUE : driver.initialised ? SUCCESS : NO_DEVICE;
}

Status cuDeviceGetCount(int* count) {
    require(driver.initialised, "cuInit must come first");
    return *count = driver.cards.size(), SUCCESS;
}

Status cuDeviceGet(int* device, int index) {
    return *device = index, size_t(index) < driver.cards.size() ? SUCCESS : INVALID_DEVICE;
}

Status cuDeviceGetName(char* name, int length, int) { return snprintf(name, length, "Stand-in, not a GPU"), SUCCESS; }

Status cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = capacity(), SUCCESS; }

Status cuDeviceGetAttribute(int* value, int attribute, int device) {
    const int card = driver.cards.at(device);
    const std::map<int, int> known = {{75, card / 10}, {76, card % 10}, {115, has_pools()}};
    require(known.count(attribute), "the stand-in must know the attribute");
    return *value = known.at(attribute), SUCCESS;
}

Status cuDevicePrimaryCtxRetain(uintptr_t* context, int device) { return *context = device + 1, SUCCESS; }

Status cuDevicePrimaryCtxRelease_v2(int) { return driver.context = 0, SUCCESS; }

Status cuCtxGetCurrent(uintptr_t* context) { return *context = driver.context, SUCCESS; }

Status cuCtxSetCurrent(uintptr_t context) { return driver.context = context, SUCCESS; }

Status cuDeviceGetDefaultMemPool(void** pool, int) {
    require(has_pools(), "only a card with pools has a default one");
    return *pool = &driver, SUCCESS;
}

Status cuMemPoolSetAttribute(void* pool, int attribute, uint64_t*) {
    return pool == &driver && attribute == 4 ? SUCCESS : INVALID_VALUE;
}

Status cuMemPoolTrimTo(void* pool, size_t bytes_to_keep) {
    log_line("trimmed-from %zu\n", driver.held);
    driver.held = std::max(driver.used, std::min(driver.held, bytes_to_keep));
    log_line("trimmed-to %zu\n", driver.held);
    return pool == &driver ? SUCCESS : INVALID_VALUE;
}

Status cuMemGetInfo_v2(size_t* free, size_t* total) {
    require_context();
    return *free = capacity() - driver.held, *total = capacity(), SUCCESS;
}

Status cuMemAlloc_v2(uint64_t* address, size_t bytes) { return allocate(address, bytes); }

Status cuMemFree_v2(uint64_t address) { return release(address); }

Status cuMemAllocAsync(uint64_t* address, size_t bytes, void* stream) {
    require(has_pools() && !stream, "the stream-ordered allocator needs pools, and there is one stream");
    return allocate(address, bytes);
}

Status cuMemFreeAsync(uint64_t address, void*) { return release(address); }

Status cuMemsetD8Async(uint64_t address, unsigned char value, size_t bytes, void*) {
    return memset(stand_in_memory(address, bytes), value, bytes), SUCCESS;
}

Status cuMemcpyHtoDAsync_v2(uint64_t to, const void* from, size_t bytes, void*) {
    driver.uploaded += bytes;
    return memcpy(stand_in_memory(to, bytes), from, bytes), SUCCESS;
}

Status cuMemcpyDtoHAsync_v2(void* to, uint64_t from, size_t bytes, void*) {
    const char* source = static_cast<char*>(stand_in_memory(from, bytes));
    memset(to, POISON, bytes);
    driver.on_the_way.push_back({to, {source, source + bytes}});
    driver.copied_back += bytes;
    return SUCCESS;
}

Status cuStreamSynchronize(void*) {
    require_context();
    for (const Copy& copy : driver.on_the_way) memcpy(copy.to, copy.bytes.data(), copy.bytes.size());
    driver.on_the_way.clear();
    return SUCCESS;
}
}
