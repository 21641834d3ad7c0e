#include <windows.h>
// It needs the types of the one above.
#include <psapi.h>
#include <stdlib.h>
#include <string.h>

#include "system.h"

enum { MOST_MODULES = 4096, MOST_AT_ONCE = 1 << 20, WAIT_MILLISECONDS = 5000, FEATURE_AVX2 = 40 };

connection connect_to_vdiag(void) {
    const char *name = getenv("VDIAG_TRACE_SOCKET");
    while (name) {
        DWORD anonymously = SECURITY_SQOS_PRESENT | SECURITY_ANONYMOUS;
        HANDLE pipe = CreateFileA(name, GENERIC_READ | GENERIC_WRITE, 0, NULL, OPEN_EXISTING, anonymously, NULL);
        if (pipe != INVALID_HANDLE_VALUE) return (connection)pipe;
        // It is busy between one client and the next.
        if (GetLastError() != ERROR_PIPE_BUSY || !WaitNamedPipeA(name, WAIT_MILLISECONDS)) break;
    }
    return NO_CONNECTION;
}

size_t send_some(connection to, const void *bytes, size_t size) {
    DWORD sent;
    return WriteFile((HANDLE)to, bytes, (DWORD)min(size, MOST_AT_ONCE), &sent, NULL) ? sent : 0;
}

size_t receive_some(connection from, void *bytes, size_t size) {
    DWORD received;
    return ReadFile((HANDLE)from, bytes, (DWORD)min(size, MOST_AT_ONCE), &received, NULL) ? received : 0;
}

void disconnect(connection from) {
    CloseHandle((HANDLE)from);
}

int64_t process_id(void) {
    return GetCurrentProcessId();
}

static SRWLOCK mutex = SRWLOCK_INIT;

void lock(void) {
    AcquireSRWLockExclusive(&mutex);
}

void unlock(void) {
    ReleaseSRWLockExclusive(&mutex);
}

// Calls `visit` for each, until it returns true. That module then stays loaded.
static void for_each_module(bool (*visit)(HMODULE, void *), void *data) {
    HMODULE modules[MOST_MODULES];
    DWORD bytes;
    if (!K32EnumProcessModules(GetCurrentProcess(), modules, sizeof modules, &bytes)) return;
    for (size_t index = 0; index < min(bytes, sizeof modules) / sizeof *modules; index++) {
        // Another thread may unload it.
        HMODULE held;
        if (!GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, (const char *)modules[index], &held)) continue;
        if (visit(held, data)) return;
        FreeLibrary(held);
    }
}

typedef struct {
    const char *symbol;
    const void *ours;
    bool (*visit)(void *library, void *address);
} search;

static bool visit_its_definition(HMODULE module, void *data) {
    const search *sought = data;
    void *address = symbol_in(module, sought->symbol);
    return address && address != sought->ours && sought->visit(module, address);
}

void for_each_definition(const char *symbol, const void *ours, bool (*visit)(void *library, void *address)) {
    for_each_module(visit_its_definition, &(search){symbol, ours, visit});
}

void *symbol_in(void *library, const char *name) {
    return (void *)GetProcAddress(library, name);
}

static bool redirect_its_import(HMODULE module, void *data) {
    const search *sought = data;
    char *base = (char *)module;
    const IMAGE_NT_HEADERS *headers = (void *)(base + ((IMAGE_DOS_HEADER *)base)->e_lfanew);
    DWORD imports = headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_IMPORT].VirtualAddress;
    if (!imports || headers->OptionalHeader.Magic != IMAGE_NT_OPTIONAL_HDR64_MAGIC) return false;
    for (const IMAGE_IMPORT_DESCRIPTOR *from = (void *)(base + imports); from->Name; from++) {
        if (!from->OriginalFirstThunk) continue;
        const void **address = (void *)(base + from->FirstThunk);
        for (const ULONGLONG *name = (void *)(base + from->OriginalFirstThunk); *name; name++, address++) {
            if (IMAGE_SNAP_BY_ORDINAL(*name)) continue;
            if (strcmp((const char *)((IMAGE_IMPORT_BY_NAME *)(base + *name))->Name, sought->symbol) != 0) continue;
            // The page may hold code too.
            DWORD protection;
            if (!VirtualProtect(address, sizeof *address, PAGE_EXECUTE_READWRITE, &protection)) continue;
            *address = sought->ours;
            VirtualProtect(address, sizeof *address, protection, &protection);
        }
    }
    return false;
}

void redirect_imports(const char *symbol, void *wrapper) {
    for_each_module(redirect_its_import, &(search){symbol, wrapper, NULL});
}

char *variable_of_the_program(const char *name) {
    // Each C runtime has a copy of the variables, and the official builds use this one.
    HMODULE runtime = GetModuleHandleA("ucrtbase.dll");
    char *(*its_getenv)(const char *) = runtime ? symbol_in(runtime, "getenv") : NULL;
    return its_getenv ? its_getenv(name) : getenv(name);
}

// Other libraries keep pointers to its functions, so it must never be unloaded.
__attribute__((constructor)) static void stay_loaded(void) {
    HMODULE own;
    GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN, (char *)&mutex, &own);
}

#ifdef __x86_64__
bool has_avx2(void) {
    return IsProcessorFeaturePresent(FEATURE_AVX2);
}
#endif
