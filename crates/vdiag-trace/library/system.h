// All that the library does in one way on Unix and in another on Windows: system_unix.c and system_windows.c.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

typedef intptr_t connection;
enum { NO_CONNECTION = -1 };

connection connect_to_vdiag(void);

// Both give how many bytes have passed, and 0 once vdiag has gone.
size_t send_some(connection, const void *bytes, size_t size);
size_t receive_some(connection, void *bytes, size_t size);

void disconnect(connection);

int64_t process_id(void);

// The one lock that keeps a second graph out of the tracer.
void lock(void);
void unlock(void);

// Calls `visit` with the address of `symbol` in each loaded library that has one, until it returns true.
void for_each_definition(const char *symbol, const void *ours, bool (*visit)(void *library, void *address));

void *symbol_in(void *library, const char *name);

// Has the loaded libraries call `wrapper` in place of `symbol`. Only Windows can; on Linux, LD_PRELOAD has done it.
void redirect_imports(const char *symbol, void *wrapper);

// The very text that the program's own getenv gives.
char *variable_of_the_program(const char *name);

#ifdef __x86_64__
// With FMA and F16C.
bool has_avx2(void);
#endif
