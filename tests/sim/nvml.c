/* A stand-in libnvidia-ml.so.1 that knows only each call's shape. The answers are files that nvidia.py writes:
 * /sim/nvml/HANDLE/FUNCTION[.ARGUMENT][@PID_NAMESPACE] holds a status, then the bytes to hand back.
 * Over ssh, a file that ends in @ADDRESS comes first, so that each of a fleet's hosts can have its own answers.
 * To add a call, add a line at the bottom, and give it an answer with `gpu.answer()`. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7, HANG = -1, SYSTEM = 0, NO_ARGUMENT = -1 };
typedef unsigned long Handle;
typedef struct { int status; char data[1 << 16]; } Reply;
static __thread Reply reply;
static __thread size_t size;

static int load(const char *path) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return 0;
    size = read(fd, &reply, sizeof reply) - sizeof reply.status;
    close(fd);
    return 1;
}

static int ask(Handle handle, const char *function, long argument) {
    char plain[200], local[240], fault[240], any_fault[200], remote[280], address[64] = "";
    struct stat namespace = {0};
    stat("/proc/self/ns/pid", &namespace);
    sprintf(plain, argument < 0 ? "/sim/nvml/%lu/%s" : "/sim/nvml/%lu/%s.%ld", handle, function, argument);
    sprintf(local, "%s@%lu", plain, (unsigned long)namespace.st_ino);
    if (getenv("SSH_CONNECTION")) sscanf(getenv("SSH_CONNECTION"), "%*s %*s %63s", address);
    sprintf(remote, "%s@%s", plain, address);
    sprintf(fault, "%s!", plain);
    sprintf(any_fault, "/sim/nvml/%lu/!", handle);
    if (!(load(fault) || load(any_fault) || load(remote) || load(local) || load(plain))) return NOT_SUPPORTED;
    if (reply.status != HANG) return reply.status;
    open("/sim/nvml/lock", O_RDWR); /* state D, where a test has jammed it */
    for (;;) pause();
}

static int copy(int status, void *out) {
    if (!status) memcpy(out, reply.data, size);
    return status;
}

static int spread(int status, unsigned **outs) {
    for (size_t n = 0; !status && n < size / 4; n++) memcpy(outs[n], reply.data + 4 * n, 4);
    return status;
}

static int list(int status, size_t each, unsigned *count, void *out) {
    if (status) return status;
    unsigned room = *count;
    *count = size / each;
    return *count > room ? INSUFFICIENT_SIZE : copy(0, out);
}

#define ASK(handle, f) ask(handle, #f, NO_ARGUMENT)
#define ACTION(f) int nvml##f(void) { return ASK(SYSTEM, f); }
#define GLOBAL(f) int nvml##f(void *out) { return copy(ASK(SYSTEM, f), out); }
#define VALUE(f) int nvml##f(Handle h, void *out) { return copy(ASK(h, f), out); }
#define VALUE_OF(f) int nvml##f(Handle h, unsigned which, void *out) { return copy(ask(h, #f, which), out); }
#define INTEGERS(f) /* up to four, each through a pointer of its own */ \
    int nvml##f(Handle h, unsigned *a, unsigned *b, unsigned *c, unsigned *d) { \
        return spread(ASK(h, f), (unsigned *[]){a, b, c, d}); \
    }
#define LIST(f, each) int nvml##f(Handle h, unsigned *count, void *out) { return list(ASK(h, f), each, count, out); }
#define PROCESSES(kind) \
    LIST(DeviceGet##kind##RunningProcesses, 16) \
    LIST(DeviceGet##kind##RunningProcesses_v2, 24) \
    LIST(DeviceGet##kind##RunningProcesses_v3, 24)

const char *nvmlErrorString(int status) { return "Simulated error"; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle *out) {
    return copy(ASK(index + 1, DeviceGetHandleByIndex_v2), out);
}

ACTION(Init_v2)
ACTION(InitWithFlags)
ACTION(Shutdown)
GLOBAL(SystemGetDriverVersion)
GLOBAL(DeviceGetCount_v2)
VALUE(DeviceGetName)
VALUE(DeviceGetUUID)
VALUE(DeviceGetSerial)
VALUE(DeviceGetIndex)
VALUE(DeviceGetMinorNumber)
VALUE(DeviceGetPciInfo_v3)
VALUE(DeviceGetMemoryInfo)
VALUE(DeviceGetMemoryInfo_v2)
INTEGERS(DeviceGetMigMode)
VALUE(DeviceGetMaxMigDeviceCount)
VALUE_OF(DeviceGetMigDeviceHandleByIndex)
VALUE(DeviceGetGpuInstanceId)
VALUE(DeviceGetComputeInstanceId)
PROCESSES(Compute)
PROCESSES(Graphics)
PROCESSES(MPSCompute)

typedef struct { unsigned id, scope; long long time, latency; unsigned type, status; unsigned long long value; } Field;
int nvmlDeviceGetFieldValues(Handle h, int count, Field *fields) {
    for (Field *each = fields; count--; each++) each->status = copy(ask(h, "DeviceGetFieldValues", each->id), &each->value);
    return 0;
}
int nvmlDeviceGetTotalEccErrors(Handle h, unsigned uncorrected, unsigned lifetime, void *out) {
    return copy(ask(h, "DeviceGetTotalEccErrors", 10 * uncorrected + lifetime), out);
}
INTEGERS(DeviceGetRemappedRows)
VALUE(DeviceGetRetiredPagesPendingStatus)
VALUE(DeviceGetUnrepairableMemoryFlag_v1)
VALUE(DeviceGetGpuFabricInfo)
VALUE(DeviceGetCurrentClocksThrottleReasons)
VALUE_OF(DeviceGetTemperature)
VALUE_OF(DeviceGetTemperatureThreshold)
VALUE(DeviceGetCurrPcieLinkWidth)
VALUE(DeviceGetMaxPcieLinkWidth)
VALUE_OF(DeviceGetNvLinkState)
VALUE_OF(DeviceGetNvLinkRemotePciInfo_v2)
VALUE_OF(DeviceGetViolationStatus)
VALUE(DeviceGetPersistenceMode)
VALUE(DeviceGetPowerUsage)
VALUE(DeviceGetUtilizationRates)
VALUE(DeviceGetPowerManagementLimit)
VALUE(DeviceGetPowerManagementDefaultLimit)
VALUE(DeviceGetComputeMode)
INTEGERS(DeviceGetCudaComputeCapability)
