// Remembers what a request has had already, by a hash of it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// SplitMix64's finaliser.
uint64_t scrambled(uint64_t number);

uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size);
uint64_t hash_text(uint64_t hash, const char *text);

// Whether `key` is new since `forget_what_was_seen`. A very long request forgets too, so that memory stays flat.
bool is_first_sight(uint64_t key);

// The same question, without remembering the key.
bool has_been_seen(uint64_t key);

void forget_what_was_seen(void);
