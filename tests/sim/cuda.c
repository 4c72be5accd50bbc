/* A stand-in libcuda.so.1. NVIDIA's cuda.h fixes each signature, and adds the _v2 to the names that need one.
 * kernel.h is the shipped PTX, which cuda_ptx.py has translated. */
#include "cuda_devices.h"
#include <cuda.h>
#include "kernel.h"

static pid_t started_by;
static Gpu *of(CUcontext context) {
    Gpu *gpu = (Gpu *)context;
    REQUIRE(all <= gpu && gpu < all + MOST && gpu->context);
    return gpu;
}

CUresult cuGetErrorName(CUresult code, const char **name) {
#define NAME(each) code == each ? #each:
    *name = NAME(CUDA_ERROR_UNKNOWN) NAME(CUDA_ERROR_SYSTEM_NOT_READY) NAME(CUDA_ERROR_NO_DEVICE) NULL;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuInit(unsigned flags) {
    REQUIRE(!flags && (!started_by || started_by == getpid())); /* the real one crashes in a fork */
    if (started_by) return CUDA_SUCCESS;
    started_by = getpid();
    list_gpus();
    ENTER(NULL);
    if (open("/dev/nvidiactl", O_RDWR) < 0) return CUDA_ERROR_NO_DEVICE;
    if (open("/dev/nvidia-uvm", O_RDWR) < 0) return CUDA_ERROR_UNKNOWN;
    narrow(getenv("CUDA_VISIBLE_DEVICES"));
    for (int n = 0; n < count; n++) /* a process that sees a MIG instance sees nothing else */
        if (*shown[n]->uuid == 'M') shown[0] = shown[n], count = 1;
    return open_gpus(__func__);
}

CUresult cuDeviceGetCount(int *out) { ENTER(NULL); *out = count; return 0; }
CUresult cuDeviceGet(CUdevice *out, int ordinal) { ENTER(device(ordinal)); *out = ordinal; return 0; }

CUresult cuDeviceGetUuid(CUuuid *out, CUdevice ordinal) {
    ENTER(device(ordinal));
    char *text = device(ordinal)->uuid + 3;
    for (int n = 0; n < 16; n++, text += 2) sscanf(text += *text == '-', "%2hhx", &out->bytes[n]);
    return 0;
}

CUresult cuDeviceGetAttribute(int *out, CUdevice_attribute attribute, CUdevice ordinal) {
    ENTER(device(ordinal));
    REQUIRE(attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_MODE);
    *out = planted("prohibited", device(ordinal)) ? CU_COMPUTEMODE_PROHIBITED
         : planted("exclusive", device(ordinal))  ? CU_COMPUTEMODE_EXCLUSIVE_PROCESS
                                                  : CU_COMPUTEMODE_DEFAULT;
    return 0;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice ordinal) {
    ENTER(device(ordinal));
    if (planted("prohibited", device(ordinal))) return CUDA_ERROR_UNKNOWN;
    make_context(device(ordinal));
    *out = (CUcontext)device(ordinal);
    return 0;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal) { ENTER(device(ordinal)); end_context(device(ordinal)); return 0; }
CUresult cuCtxSetCurrent(CUcontext context) { ENTER(of(context)); current = of(context); return 0; }
CUresult cuCtxSynchronize(void) { ENTER(of((CUcontext)current)); return 0; }

CUresult cuMemGetInfo(size_t *available, size_t *total) {
    ENTER(of((CUcontext)current));
    *available = MEMORY - current->used, *total = MEMORY;
    return 0;
}

CUresult cuMemAlloc(CUdeviceptr *out, size_t size) { ENTER(current); return allocate((uint64_t *)out, size); }
CUresult cuMemAllocHost(void **out, size_t size) { ENTER(current); *out = allocate_on_host(size); return 0; }

CUresult cuMemcpyHtoD(CUdeviceptr target, const void *source, size_t size) {
    ENTER(current);
    return copy(current, target, NULL, (uint64_t)source, size);
}

CUresult cuMemcpyDtoH(void *target, CUdeviceptr source, size_t size) {
    ENTER(current);
    return copy(NULL, (uint64_t)target, current, source, size);
}

CUresult cuMemcpyPeer(CUdeviceptr target, CUcontext to, CUdeviceptr source, CUcontext from, size_t size) {
    ENTER(of(from));
    REQUIRE(of(from)->peers >> of(to)->key & 1); /* or it would go through the host */
    return copy(of(to), target, of(from), source, size);
}

CUresult cuDeviceCanAccessPeer(int *out, CUdevice one, CUdevice other) {
    ENTER(device(one));
    *out = can_reach(device(one), device(other));
    return 0;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    ENTER(current);
    REQUIRE(!flags);
    return connect_to(of(peer));
}

CUresult cuDeviceGetP2PAttribute(int *out, CUdevice_P2PAttribute attribute, CUdevice one, CUdevice other) {
    ENTER(device(one));
    REQUIRE(can_reach(device(one), device(other)));
    REQUIRE(attribute == CU_DEVICE_P2P_ATTRIBUTE_PERFORMANCE_RANK || attribute == CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED);
    *out = 1;
    return 0;
}

/* A module and its function are their context's address plus one and two, so that each works only in its own. */
CUresult cuModuleLoadDataEx(CUmodule *out, const void *text, unsigned options, CUjit_option *names, void **values) {
    ENTER(of((CUcontext)current));
    if (getenv("CUDA_DISABLE_PTX_JIT")) return CUDA_ERROR_JIT_COMPILATION_DISABLED;
    REQUIRE(!options && !strcmp(text, SHIPPED_PTX));
    *out = (CUmodule)((char *)current + 1);
    return 0;
}

CUresult cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name) {
    ENTER(current);
    REQUIRE((char *)module == (char *)current + 1 && !strcmp(name, ENTRY));
    *out = (CUfunction)((char *)current + 2);
    return 0;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void **parameters, void **extra) {
    ENTER(current);
    REQUIRE((char *)function == (char *)current + 2 && blocks && threads && threads <= 1024);
    REQUIRE(grid_y * grid_z * block_y * block_z == 1 && !shared && !stream && !extra);
    if (planted("idle-kernel", current)) return 0;
    for (unsigned block = 0; block < blocks; block++)
        for (unsigned thread = 0; thread < threads; thread++) run_thread(current, parameters, block, threads, thread);
    return 0;
}
