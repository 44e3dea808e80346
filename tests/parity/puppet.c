// puppet FOLDER NAME: the command of a scenario. It starts in a millisecond and, unlike an
// interpreter, leaves its signals and descriptors as it found them.
//
// It takes orders, one to a line, from the FIFO FOLDER/NAME. It appends "NAME done RESULT" to
// FOLDER/log for each, and also notes there each signal that it traps and how it exits.
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { FIRST_OWN_DESCRIPTOR = 100 };
enum { NOTE = -1, IGNORE = -2 };  // Any other trap is the code to exit with.
enum { PLAIN, DETACHED, NOHUP, DAEMON, JOB };

static const char *folder;
static char name[16];
static int orders, log_file, traps[NSIG];
static char buffer[1 << 16];

static void say(const char *what, long number) {
    char line[64];
    int saved = errno, length = snprintf(line, sizeof line, "%s %s %ld\n", name, what, number);
    if (write(log_file, line, length) != length) abort();
    errno = saved;
}

static int open_own(const char *file, int flags) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, file);
    int low = open(path, flags), high = fcntl(low, F_DUPFD_CLOEXEC, FIRST_OWN_DESCRIPTOR);
    if (high < 0) abort();
    close(low);
    return high;
}

static void take_name(const char *new_name) {
    snprintf(name, sizeof name, "%s", new_name);
    prctl(PR_SET_NAME, name);
    orders = open_own(name, O_RDWR);
}

static void leave(int code) {
    say("exit", code);
    _exit(code);
}

static void on_signal(int number) {
    say("signal", number);
    if (traps[number] != NOTE) leave(traps[number]);
}

// The judge must tell a death by PIPE from one by any other signal.
static void on_broken_pipe(int number) {
    say("dies_of", number);
    signal(number, SIG_DFL);
    raise(number);
}

// The command writes digits, whose order is checked. The others write their initial.
static long write_bytes(int fd, long count) {
    for (long i = 0; i < count && i < (long)sizeof buffer; i++)
        buffer[i] = strcmp(name, "command") ? name[0] : '0' + i % 7;
    for (long done = 0; done < count;) {
        long offset = done % sizeof buffer, room = sizeof buffer - offset;
        long written = write(fd, buffer + offset, count - done < room ? count - done : room);
        if (written < 0) return -errno;
        done += written;
    }
    return count;
}

// Stops early at EOF. Returns the number of bytes, and notes their checksum.
static long read_bytes(long count) {
    long done = 0, sum = 0;
    while (done < count) {
        long room = sizeof buffer, got = read(0, buffer, count - done < room ? count - done : room);
        if (got < 0) return -errno;
        if (got == 0) break;
        for (long i = 0; i < got; i++) sum = (sum * 31 + buffer[i]) % 1000003;
        done += got;
    }
    say("checksum", sum);
    return done;
}

static void redirect(int fd) {
    int null = open("/dev/null", O_RDWR);
    if (null == fd) return;
    dup2(null, fd);
    close(null);
}

// Returns in the parent once the child is what `kind` says. The child has done no order yet.
static int fork_member(const char *new_name, int kind) {
    int ready[2];
    if (pipe(ready)) abort();
    int child = fork();
    if (child == 0) {
        close(orders);
        take_name(new_name);
        if (kind == DETACHED || kind == DAEMON) setsid();
        if (kind == NOHUP) signal(SIGHUP, SIG_IGN);
        if (kind == JOB) setpgid(0, 0);
    }
    close(ready[1]);
    if (child && read(ready[0], buffer, 1)) abort();
    close(ready[0]);
    if (child == 0 && kind == DAEMON)
        for (int fd = 0; fd < 3; fd++) redirect(fd);
    return child;
}

static long result_of(int returned) { return returned < 0 ? -errno : 0; }

static long obey(const char *verb, long first, long second) {
    if (!strcmp(verb, "write")) return write_bytes(first, second);
    if (!strcmp(verb, "read")) return read_bytes(first);
    if (!strcmp(verb, "close")) return result_of(close(first));
    if (!strcmp(verb, "detach")) return result_of(setsid());
    if (!strcmp(verb, "lead_group")) return result_of(setpgid(0, 0));
    if (!strcmp(verb, "chdir")) return result_of(chdir("/"));
    if (!strcmp(verb, "signal_group")) return result_of(kill(0, first));
    if (!strcmp(verb, "signal_parent")) return result_of(kill(getppid(), first));
    if (!strcmp(verb, "raise")) return result_of(raise(first));
    if (!strcmp(verb, "exit")) leave(first);
    if (!strcmp(verb, "redirect")) {
        redirect(first);
    } else if (!strcmp(verb, "trap")) {
        traps[first] = second;
        signal(first, second == IGNORE ? SIG_IGN : on_signal);
    } else {
        abort();
    }
    return 0;
}

int main(int count, char **words) {
    if (count < 3) return 2;
    folder = words[1];
    log_file = open_own("log", O_WRONLY | O_APPEND);
    take_name(words[2]);
    if (signal(SIGPIPE, on_broken_pipe) == SIG_IGN) signal(SIGPIPE, SIG_IGN);
    for (;;) {
        // Orders have a fixed length, so that one read is one order.
        char line[33] = {0}, verb[33] = {0}, first[33] = {0};
        long second = 0;
        if (read(orders, line, 32) != 32) abort();
        sscanf(line, "%s %s %ld", verb, first, &second);
        if (strcmp(verb, "fork")) {
            say("done", obey(verb, atol(first), second));
        } else if (fork_member(first, second)) {
            say("done", 0);
        }
    }
}
