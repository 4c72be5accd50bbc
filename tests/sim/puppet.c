/* Every simulated process is this program under another name. It has no plan of its own: it makes the
 * system calls that process.py asks for over a socket, and answers each with a number (or minus errno). */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LINE = 200 }; /* the socket, out of the way of any descriptor that a test opens */
extern char **environ;
static char packet[1 << 18], *word[1 << 12];
static int wait_status[1 << 22]; /* by PID; untouched pages cost nothing */
static volatile sig_atomic_t terms;

static void answer(int result) {
    if (result < 0) result = -errno;
    send(LINE, &result, sizeof result, MSG_NOSIGNAL);
}

static void reap(int signo) {
    int saved = errno, status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) wait_status[pid] = status;
    errno = saved;
}

static void count_term(int signo) { terms++; }

/* Fills `word`, and returns the descriptor that came along. No process outlives its test. */
static int receive(void) {
    union { struct cmsghdr header; char room[CMSG_SPACE(sizeof(int))]; } extra = {0};
    struct iovec body = {packet, sizeof packet};
    struct msghdr message = {.msg_iov = &body, .msg_iovlen = 1, .msg_control = &extra, .msg_controllen = sizeof extra};
    ssize_t size = recvmsg(LINE, &message, 0);
    if (size <= 0) _exit(0);
    char **next = word;
    for (char *at = packet; at < packet + size; at += strlen(at) + 1) *next++ = at;
    *next = NULL;
    return *(int *)CMSG_DATA(&extra.header);
}

/* splice() keeps the FIFO's mutex while it waits for room in a socket that nobody reads. That mutex is not
 * killable: whoever opens or closes the FIFO is in state D until this process ends. */
static int jam(const char *fifo) {
    int pair[2], fd = open(fifo, O_RDWR);
    if (fd < 0 || socketpair(AF_UNIX, SOCK_STREAM, 0, pair) || write(fd, "x", 1) < 0) return -1;
    while (send(pair[0], packet, 4096, MSG_DONTWAIT) > 0) {}
    return splice(fd, NULL, pair[0], NULL, 1, 0);
}

/* As a container's seccomp profile does, for this process and all that it starts. */
static int refuse(int call, int error) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ? -1 : prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

static void *park(void *unused) {
    for (;;) pause();
}

static void *obey(void *unused);

#define IS(name) (!strcmp(word[0], name))
#define NUMBER(n) atoi(word[n])

static int perform(int passed) {
    pthread_t thread;
    if (IS("fork")) {
        pid_t pid = fork();
        if (!pid) dup2(passed, LINE);
        close(passed);
        return pid;
    }
    if (IS("exec")) { /* keep the socket?, path, argc, argv..., a spare word, environment... */
        char **argv = word + 4, **spare = argv + NUMBER(3);
        *spare = NULL;
        fcntl(LINE, F_SETFD, NUMBER(1) ? 0 : FD_CLOEXEC);
        return execve(word[2], argv, spare + 1);
    }
    if (IS("exit")) _exit(0);
    if (IS("status")) return reap(0), wait_status[NUMBER(1)];
    if (IS("user")) return setgroups(0, NULL) || setgid(NUMBER(1)) ? -1 : setuid(NUMBER(1));
    if (IS("setsid")) return setsid();
    if (IS("chdir")) return chdir(word[1]);
    if (IS("open")) return open(word[1], NUMBER(2) | O_CLOEXEC, 0644);
    if (IS("close")) return close(NUMBER(1));
    if (IS("dup2")) return dup2(NUMBER(1), NUMBER(2));
    if (IS("write")) return write(NUMBER(1), word[2], strlen(word[2]));
    if (IS("mmap")) return -(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, NUMBER(1), 0) == MAP_FAILED);
    if (IS("ignore")) return -(signal(NUMBER(1), SIG_IGN) == SIG_ERR);
    if (IS("default")) return -(signal(NUMBER(1), SIG_DFL) == SIG_ERR);
    if (IS("catch-term")) return -(signal(SIGTERM, count_term) == SIG_ERR);
    if (IS("terms")) return terms;
    if (IS("unshare")) return unshare(NUMBER(1));
    if (IS("mount")) return mount(word[1], word[2], word[3], NUMBER(4), word[5]);
    if (IS("pivot")) return syscall(SYS_pivot_root, ".", ".") ? -1 : umount2(".", MNT_DETACH);
    if (IS("jam")) return jam(word[1]);
    if (IS("take")) return passed;
    if (IS("refuse")) return refuse(NUMBER(1), NUMBER(2));
    if (IS("thread")) return pthread_create(&thread, NULL, park, NULL);
    if (IS("behead")) {
        pthread_create(&thread, NULL, obey, NULL);
        pthread_exit(NULL);
    }
    if (IS("wipe")) {
        for (char **entry = environ; *entry; entry++) explicit_bzero(*entry, strlen(*entry));
        return 0;
    }
    if (IS("loopback")) {
        struct ifreq lo = {.ifr_name = "lo", .ifr_flags = IFF_UP};
        return ioctl(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), SIOCSIFFLAGS, &lo);
    }
    if (IS("terminal")) {
        int master = posix_openpt(O_RDWR); /* outlives exec, or the terminal would hang up */
        return unlockpt(master) ? -1 : dup2(open(ptsname(master), O_RDWR | O_CLOEXEC), 0);
    }
    return errno = ENOSYS, -1;
}

static void *obey(void *unused) {
    for (int result = 0;; result = perform(receive())) answer(result);
}

/* A puppet that a real program started inherits no socket, so it calls the test: see stand_in.py. */
static void call_test(const char *path) {
    struct sockaddr_un address = {AF_UNIX};
    strncpy(address.sun_path, path, sizeof address.sun_path - 1);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (connect(fd, (struct sockaddr *)&address, sizeof address)) _exit(1);
    dup2(fd, LINE);
    close(fd);
}

int main(int argc, char **argv) {
    if (getenv("PUPPET_SOCKET")) call_test(getenv("PUPPET_SOCKET"));
    if (fcntl(LINE, F_GETFD) < 0) dup2(0, LINE), dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), 0); /* the first one */
    for (int signo = 1; signo < 32; signo++) signal(signo, SIG_DFL);
    signal(SIGCHLD, reap);
    obey(NULL);
}
