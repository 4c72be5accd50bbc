/* The GPUs behind the stand-ins for CUDA and HIP: their memory, faults and log. cuda.py writes and reads the files.
 * A call that the real library would refuse or crash on is logged as MISUSE, which fails the test. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define FOLDER "/sim/runtime"
enum { MEMORY = 16 << 20, MOST = 128, HANG = -1, CRASH = -2 };
enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, UNKNOWN = 999 }; /* the same in both runtimes */

typedef struct { uint64_t start, size; } Span;
typedef struct Gpu {
    int key, number, context, blocks;
    char uuid[64], address[32], file[64], *memory;
    long stuck_at, stuck_bit, ignored_bit;
    uint64_t used, peers;
    Span block[MOST];
} Gpu;
static Gpu all[MOST], *shown[MOST], *current;
static int count;
static Span pinned[MOST];
static int pinned_count;

static void note(const char *what, Gpu *gpu) {
    int log = open(FOLDER "/log", O_WRONLY | O_APPEND);
    dprintf(log, "%d %d %s\n", getpid(), gpu ? gpu->key : -1, what);
    close(log);
}

static _Noreturn void misuse(const char *what) {
    char line[200];
    snprintf(line, sizeof line, "MISUSE: %s", what);
    note(line, current);
    abort();
}
#define REQUIRE(condition) ((condition) ? (void)0 : misuse(#condition))

/* The number that a test has planted under this name, for a GPU or else for the host. */
static long planted(const char *name, Gpu *gpu) {
    for (int choice = gpu ? 0 : 2; choice < 4; choice++) {
        char path[200];
        long value = 0;
        int once = choice % 2;
        sprintf(path, FOLDER "/faults/%s.%d%s", name, choice < 2 ? gpu->key : -1, once ? ".once" : "");
        FILE *file = fopen(path, "r");
        if (!file) continue;
        int found = fscanf(file, "%ld", &value);
        fclose(file);
        if (found == 1 && !(once && unlink(path))) return value;
    }
    return 0;
}

static int fault(const char *function, Gpu *gpu) {
    int code;
    while ((code = planted(function, gpu)) == HANG) usleep(5000);
    if (code == CRASH) raise(SIGSEGV);
    return code;
}
#define ENTER(gpu) do { note(__func__, gpu); int code = fault(__func__, gpu); if (code) return code; } while (0)

static Gpu *device(int ordinal) {
    REQUIRE(0 <= ordinal && ordinal < count);
    return shown[ordinal];
}

/* Keeps those of the shown GPUs that a mask names. The list ends at the first item that names none. */
static void narrow(const char *mask) {
    Gpu *kept[MOST];
    int size = 0;
    if (!mask) return;
    for (char *item = strtok(strdup(mask), ","); item; item = strtok(NULL, ",")) {
        int n = 0, is_number = '0' <= *item && *item <= '9';
        while (n < count && (is_number ? shown[n]->number != atoi(item) : strncmp(shown[n]->uuid, item, strlen(item)))) n++;
        if (n == count) break;
        kept[size++] = shown[n];
    }
    memcpy(shown, kept, size * sizeof *kept);
    for (count = 0; count < size; count++) shown[count]->number = count;
}

static void list_gpus(void) {
    char path[64];
    sprintf(path, FOLDER "/environ/%d", getpid());
    FILE *file = fopen(path, "w");
    for (char **each = environ; *each; each++) fprintf(file, "%s%c", *each, 0);
    fclose(file);
    file = fopen(FOLDER "/gpus", "r");
    for (Gpu *gpu = all; fscanf(file, "%d %d %s %s %s", &gpu->key, &gpu->number, gpu->uuid, gpu->address, gpu->file) == 5;)
        shown[count++] = gpu++;
    fclose(file);
}

/* Opens the shown GPUs. A fault of any one of them fails the start. */
static int open_gpus(const char *function) {
    int found = count, code = 0;
    for (int n = count = 0; n < found; n++) {
        if (planted("hidden", shown[n]) || open(shown[n]->file, O_RDWR) < 0) continue;
        note("open", shown[count++] = shown[n]);
        code = code ?: fault(function, shown[n]);
    }
    return code ?: count ? 0 : NO_DEVICE;
}

static uint64_t base(Gpu *gpu) { return (uint64_t)(gpu->key + 1) << 40; }

/* The driver lists a context for as long as its file is locked. cuda.py writes to the file once it has done so. */
static void make_context(Gpu *gpu) {
    char path[64];
    if (gpu->context) return;
    note("context", gpu);
    sprintf(path, FOLDER "/contexts/%d.%d", getpid(), gpu->key);
    gpu->context = open(path, O_RDWR | O_CREAT, 0666);
    flock(gpu->context, LOCK_EX);
    REQUIRE(write(gpu->context, "?", 1) == 1);
    while (lseek(gpu->context, 0, SEEK_END) == 1) usleep(1000);
    mmap(NULL, 4096, PROT_READ, MAP_SHARED, open(gpu->file, O_RDWR), 0);
    gpu->memory = calloc(MEMORY, 1);
    gpu->stuck_at = planted("stuck-at", gpu), gpu->stuck_bit = planted("stuck-bit", gpu);
    gpu->ignored_bit = planted("ignored-bit", gpu);
}

static void end_context(Gpu *gpu) {
    REQUIRE(gpu->context);
    close(gpu->context);
    gpu->context = gpu->blocks = gpu->used = 0;
}

static int allocate(uint64_t *address, size_t size) {
    REQUIRE(current && current->context && size && current->blocks < MOST);
    if (size > MEMORY - current->used) return OUT_OF_MEMORY;
    *address = base(current) + current->used;
    current->block[current->blocks++] = (Span){*address, size};
    current->used += (size + 511) / 256 * 256; /* with a gap, so that an overrun reaches no other block */
    return 0;
}

static void *allocate_on_host(size_t size) {
    REQUIRE(current && pinned_count < MOST);
    pinned[pinned_count] = (Span){(uint64_t)malloc(size), size};
    return (void *)pinned[pinned_count++].start;
}

static inline int is_within(Span *spans, int n, uint64_t address, size_t size) {
    while (n--)
        if (address >= spans[n].start && address + size <= spans[n].start + spans[n].size) return 1;
    return 0;
}

static inline uint32_t *cell(Gpu *gpu, uint64_t address, size_t size) {
    if (address % 4 || !is_within(gpu->block, gpu->blocks, address, size)) misuse("an access out of bounds");
    return (uint32_t *)(gpu->memory + ((address - base(gpu)) & ~gpu->ignored_bit));
}

static inline uint32_t load(Gpu *gpu, uint64_t address) { return *cell(gpu, address, 4); }

static inline void store(Gpu *gpu, uint64_t address, uint32_t value) {
    *cell(gpu, address, 4) = address - base(gpu) == gpu->stuck_at ? value | gpu->stuck_bit : value;
}

/* A null GPU is the host. A copy between GPUs or with page-locked memory takes as long as its slower end says. */
static int copy(Gpu *to, uint64_t target, Gpu *from, uint64_t source, size_t size) {
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    REQUIRE((to || from) && size && size % 4 == 0);
    void *out = to ? cell(to, target, size) : (void *)target, *in = from ? cell(from, source, size) : (void *)source;
    if ((to && (to->ignored_bit || to->stuck_bit)) || (from && from->ignored_bit))
        for (size_t at = 0; at < size; at += 4) {
            uint32_t word = from ? load(from, source + at) : *(uint32_t *)(source + at);
            to ? store(to, target + at, word) : (void)(*(uint32_t *)(target + at) = word);
        }
    else
        memcpy(out, in, size);
    int is_measured = (to && from) || is_within(pinned, pinned_count, to ? source : target, size);
    if (size > 4 && planted(to && from ? "corrupt-peer" : is_measured ? "corrupt-pinned" : "corrupt-host", from ?: to))
        ((char *)out)[size / 2] += 1;
    if (!is_measured) return 0;
    long one = planted("copy-ms", to), other = planted("copy-ms", from);
    long ns = end.tv_nsec + 1000000 * (one > other ? one : other);
    end = (struct timespec){end.tv_sec + ns / 1000000000, ns % 1000000000};
    return clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL);
}

static int can_reach(Gpu *one, Gpu *other) { return one != other && planted("island", one) == planted("island", other); }

static int connect_to(Gpu *peer) {
    REQUIRE(current && peer->context && can_reach(current, peer) && !(current->peers >> peer->key & 1));
    current->peers |= 1UL << peer->key;
    return 0;
}
