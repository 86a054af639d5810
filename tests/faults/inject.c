/* An LD_PRELOAD library that counts a command's writes, syncs, renames and links on paths that start with
 * FAULT_PATH_PREFIX, and injects the fault FAULT_KIND at operation number FAULT_OPERATION:
 *
 *   kill      SIGKILL
 *   error     one EIO
 *   full      a short write, then ENOSPC for every later operation that allocates space
 *   readonly  EROFS for this and every later operation
 *   nolocks   ENOLCK for every flock, whatever its number and path
 *
 * The count is in the file FAULT_COUNTER, so that child processes share it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

static long *operation_count;
static long fault_operation;
static char *path_prefix;
static char *fault_kind;

/* A process that sets the variables after it has started calls this again. */
__attribute__((constructor)) void load_fault_config(void) {
    if (!getenv("FAULT_COUNTER")) return;
    int descriptor = open(getenv("FAULT_COUNTER"), O_RDWR);
    operation_count = mmap(NULL, sizeof *operation_count, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    close(descriptor);
    path_prefix = strdup(getenv("FAULT_PATH_PREFIX"));
    fault_kind = strdup(getenv("FAULT_KIND"));
    fault_operation = atol(getenv("FAULT_OPERATION"));
}

enum action { PROCEED, FAIL, SHORT_WRITE };

static int is_fault_kind(const char *kind) { return fault_kind && strcmp(fault_kind, kind) == 0; }

/* Count one operation on `path`, and return what to do with it. Set errno if it is to fail. */
static enum action get_path_action(const char *path, int allocates_space) {
    if (!operation_count || strncmp(path, path_prefix, strlen(path_prefix)) != 0) return PROCEED;
    long operation = __atomic_add_fetch(operation_count, 1, __ATOMIC_SEQ_CST);
    if (operation < fault_operation) return PROCEED;
    if (is_fault_kind("full")) {
        if (!allocates_space) return PROCEED;
        errno = ENOSPC;
        return operation == fault_operation ? SHORT_WRITE : FAIL;
    }
    if (is_fault_kind("readonly")) {
        errno = EROFS;
        return FAIL;
    }
    if (operation > fault_operation) return PROCEED;
    if (is_fault_kind("kill")) raise(SIGKILL);
    errno = EIO;
    return FAIL;
}

static enum action get_descriptor_action(int descriptor, int allocates_space) {
    char link_path[64];
    char path[4096] = "";
    snprintf(link_path, sizeof link_path, "/proc/self/fd/%d", descriptor);
    if (readlink(link_path, path, sizeof path - 1) < 0) return PROCEED;
    return get_path_action(path, allocates_space);
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

ssize_t write(int descriptor, const void *buffer, size_t byte_count) {
    enum action action = get_descriptor_action(descriptor, 1);
    if (action == FAIL || (action == SHORT_WRITE && byte_count < 2)) return -1;
    return REAL(write)(descriptor, buffer, action == SHORT_WRITE ? byte_count / 2 : byte_count);
}

ssize_t sendfile64(int output_descriptor, int input_descriptor, off64_t *offset, size_t byte_count) {
    if (get_descriptor_action(output_descriptor, 1) != PROCEED) return -1;
    return REAL(sendfile64)(output_descriptor, input_descriptor, offset, byte_count);
}

int flock(int descriptor, int operation) {
    if (!is_fault_kind("nolocks")) return REAL(flock)(descriptor, operation);
    errno = ENOLCK;
    return -1;
}

int fsync(int descriptor) { return get_descriptor_action(descriptor, 0) == PROCEED ? REAL(fsync)(descriptor) : -1; }

int syncfs(int descriptor) { return get_descriptor_action(descriptor, 0) == PROCEED ? REAL(syncfs)(descriptor) : -1; }

int rename(const char *old_path, const char *new_path) {
    return get_path_action(new_path, 0) == PROCEED ? REAL(rename)(old_path, new_path) : -1;
}

int link(const char *old_path, const char *new_path) {
    return get_path_action(new_path, 1) == PROCEED ? REAL(link)(old_path, new_path) : -1;
}
