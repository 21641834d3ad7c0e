#include "seen.h"

#include <string.h>

enum { PLACES = 1 << 16 };

static uint64_t keys[PLACES];
static size_t key_count;

uint64_t scrambled(uint64_t number) {
    number += 0x9E3779B97F4A7C15;
    number = (number ^ number >> 30) * 0xBF58476D1CE4E5B9;
    number = (number ^ number >> 27) * 0x94D049BB133111EB;
    return number ^ number >> 31;
}

uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size) {
    for (size_t at = 0; at < size; at += sizeof hash) {
        uint64_t word = 0;
        if (size - at >= sizeof word) memcpy(&word, (const char *)bytes + at, sizeof word);
        else memcpy(&word, (const char *)bytes + at, size - at);
        hash = scrambled(hash ^ word);
    }
    return hash;
}

uint64_t hash_text(uint64_t hash, const char *text) {
    return hash_bytes(hash, text, strlen(text) + 1);
}

// That of the key, or the free one where it belongs. No key that is kept is 0.
static uint64_t *place_of(uint64_t key) {
    size_t place = (key >> 1) % PLACES;
    while (keys[place] && keys[place] != (key | 1)) place = (place + 1) % PLACES;
    return &keys[place];
}

bool has_been_seen(uint64_t key) {
    return *place_of(key);
}

bool is_first_sight(uint64_t key) {
    if (has_been_seen(key)) return false;
    if (key_count == PLACES / 2) forget_what_was_seen();
    *place_of(key) = key | 1;
    key_count++;
    return true;
}

void forget_what_was_seen(void) {
    if (key_count > 0) memset(keys, 0, sizeof keys);
    key_count = 0;
}
