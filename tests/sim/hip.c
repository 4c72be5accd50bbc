/* A stand-in libamdhip64.so, with the signatures of AMD's own header. */
#include "cuda_devices.h"
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

const char *hipGetErrorName(hipError_t code) {
    return code == hipErrorECCNotCorrectable ? "hipErrorECCNotCorrectable" : "hipErrorUnknown";
}

hipError_t hipInit(unsigned flags) {
    REQUIRE(!flags && !count);
    list_gpus();
    ENTER(NULL);
    if (open("/dev/kfd", O_RDWR) < 0) return hipErrorNoDevice;
    narrow(getenv("ROCR_VISIBLE_DEVICES"));
    narrow(getenv("HIP_VISIBLE_DEVICES") ?: getenv("CUDA_VISIBLE_DEVICES"));
    return open_gpus(__func__);
}

hipError_t hipGetDeviceCount(int *out) { ENTER(NULL); *out = count; return 0; }

hipError_t hipDeviceGetPCIBusId(char *out, int size, int ordinal) {
    ENTER(device(ordinal));
    snprintf(out, size, "%s", device(ordinal)->address);
    return 0;
}

hipError_t hipSetDevice(int ordinal) { ENTER(device(ordinal)); make_context(current = device(ordinal)); return 0; }
hipError_t hipDeviceReset(void) { ENTER(current); end_context(current); return 0; }
hipError_t hipDeviceSynchronize(void) { ENTER(current); return 0; }

hipError_t hipMemGetInfo(size_t *available, size_t *total) {
    ENTER(current);
    *available = MEMORY - current->used, *total = MEMORY;
    return 0;
}

hipError_t hipMalloc(void **out, size_t size) { ENTER(current); return allocate((uint64_t *)out, size); }

hipError_t hipHostMalloc(void **out, size_t size, unsigned flags) {
    ENTER(current);
    REQUIRE(flags == hipHostMallocDefault);
    *out = allocate_on_host(size);
    return 0;
}

hipError_t hipMemsetD32(hipDeviceptr_t target, int value, size_t words) {
    ENTER(current);
    if (planted("idle-kernel", current)) return 0;
    while (words--) store(current, (uint64_t)target + 4 * words, value);
    return 0;
}

hipError_t hipMemcpyHtoD(hipDeviceptr_t target, void *source, size_t size) {
    ENTER(current);
    return copy(current, (uint64_t)target, NULL, (uint64_t)source, size);
}

hipError_t hipMemcpyDtoH(void *target, hipDeviceptr_t source, size_t size) {
    ENTER(current);
    return copy(NULL, (uint64_t)target, current, (uint64_t)source, size);
}

hipError_t hipMemcpyPeer(void *target, int to, const void *source, int from, size_t size) {
    ENTER(device(from));
    return copy(device(to), (uint64_t)target, device(from), (uint64_t)source, size);
}

hipError_t hipDeviceCanAccessPeer(int *out, int one, int other) {
    ENTER(device(one));
    *out = can_reach(device(one), device(other));
    return 0;
}

hipError_t hipDeviceEnablePeerAccess(int peer, unsigned flags) {
    ENTER(current);
    REQUIRE(!flags);
    return connect_to(device(peer));
}

hipError_t hipDeviceGetP2PAttribute(int *out, hipDeviceP2PAttr attribute, int one, int other) {
    ENTER(device(one));
    REQUIRE(attribute == hipDevP2PAttrPerformanceRank && can_reach(device(one), device(other)));
    *out = 1;
    return 0;
}
