#include "staging.h"

#include <stdlib.h>
#include <string.h>

#include "tensors.h"

enum { SLOTS = 4, SLOT_BYTES = 4 << 20 };

// Locking pages is slow, so it is done once.
static char *locked;
static bool is_taken[SLOTS];

static char *lock_pages(void *buffer) {
    void *(*type_of)(void *) = ggml_symbol("ggml_backend_buffer_get_type");
    void *(*device_of)(void *) = ggml_symbol("ggml_backend_buft_get_device");
    void *(*host_type_of)(void *) = ggml_symbol("ggml_backend_dev_host_buffer_type");
    void *(*allocate)(void *, size_t) = ggml_symbol("ggml_backend_buft_alloc_buffer");
    void *(*base_of)(void *) = ggml_symbol("ggml_backend_buffer_get_base");
    if (!type_of || !device_of || !host_type_of || !allocate || !base_of) return NULL;
    void *device = device_of(type_of(buffer));
    void *type = device ? host_type_of(device) : NULL;
    void *pages = type ? allocate(type, SLOTS * SLOT_BYTES) : NULL;
    return pages ? base_of(pages) : NULL;
}

void *take_staging(const tensor *values, size_t bytes) {
    static bool has_tried;
    void *buffer = root_of(values)->buffer;
    if (!has_tried && strncmp(ggml.backend_buffer_name(buffer), "CUDA", 4) == 0) {
        has_tried = true;
        locked = lock_pages(buffer);
    }
    for (int slot = 0; locked && bytes <= SLOT_BYTES && slot < SLOTS; slot++) {
        if (is_taken[slot]) continue;
        is_taken[slot] = true;
        return locked + slot * SLOT_BYTES;
    }
    return malloc(bytes);
}

void release_staging(void *memory) {
    size_t slot = ((uintptr_t)memory - (uintptr_t)locked) / SLOT_BYTES;
    if (locked && slot < SLOTS) is_taken[slot] = false;
    else free(memory);
}
