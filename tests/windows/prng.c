// Wine 8 lacks bcryptprimitives.dll, from which Rust's standard library takes its random numbers.

#include <windows.h>
// It needs the types of the one above.
#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE bytes, SIZE_T count) {
    return RtlGenRandom(bytes, (ULONG)count);
}
