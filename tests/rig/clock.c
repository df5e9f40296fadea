/* Preloaded, this lets a test move a program's clocks. The file that STANDIN_CLOCK names holds two
 * 64-bit counts of seconds: how wrong the time of day is, and how much time has been skipped.
 * Skipped time passes on every clock, and ends the waits that it reaches the end of. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
#define SLICE_MS 50 /* how soon a wait notices a skip */

static volatile struct offsets { int64_t wrong_s, skipped_s; } unmoved, *offsets = &unmoved;

__attribute__((constructor)) static void map_offsets(void) {
  int file = open(getenv("STANDIN_CLOCK"), O_RDONLY | O_CLOEXEC);
  if (file < 0) return;
  offsets = mmap(NULL, sizeof *offsets, PROT_READ, MAP_SHARED, file, 0);
  close(file);
}

static int64_t ahead_s(clockid_t clock) {
  if (clock == CLOCK_REALTIME) return offsets->skipped_s + offsets->wrong_s;
  return clock == CLOCK_MONOTONIC || clock == CLOCK_BOOTTIME ? offsets->skipped_s : 0;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
  int result = syscall(SYS_clock_gettime, clock, now);
  now->tv_sec += ahead_s(clock);
  return result;
}

static int64_t in_ms(const struct timespec *time) { return time->tv_sec * 1000 + time->tv_nsec / 1000000; }

static int64_t now_ms(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return in_ms(&now);
}

/* Repeats `call`, which waits for `ms` and gives 0 if nothing came, until `total_ms` have passed. */
#define IN_SLICES(total_ms, call)                                  \
  int64_t end = now_ms(CLOCK_MONOTONIC) + (total_ms);              \
  for (;;) {                                                       \
    int64_t left = end - now_ms(CLOCK_MONOTONIC);                  \
    int ms = left > SLICE_MS ? SLICE_MS : left > 0 ? left : 0;     \
    int result = (call);                                           \
    if (result || left <= SLICE_MS) return result;                 \
  }

int poll(struct pollfd *files, nfds_t count, int timeout_ms) {
  if (timeout_ms <= SLICE_MS) return REAL(poll)(files, count, timeout_ms);
  IN_SLICES(timeout_ms, REAL(poll)(files, count, ms))
}

int epoll_pwait(int epoll, struct epoll_event *events, int most, int timeout_ms, const sigset_t *mask) {
  if (timeout_ms <= SLICE_MS) return REAL(epoll_pwait)(epoll, events, most, timeout_ms, mask);
  IN_SLICES(timeout_ms, REAL(epoll_pwait)(epoll, events, most, ms, mask))
}

int select(int count, fd_set *readers, fd_set *writers, fd_set *failed, struct timeval *timeout) {
  if (!timeout || !timeout->tv_sec || !readers || !writers || !failed)
    return REAL(select)(count, readers, writers, failed, timeout);
  fd_set asked[] = {*readers, *writers, *failed};
  IN_SLICES(timeout->tv_sec * 1000 + timeout->tv_usec / 1000,
            (*readers = asked[0], *writers = asked[1], *failed = asked[2],
             REAL(select)(count, readers, writers, failed, &(struct timeval){0, ms * 1000})))
}

/* The rest take a moment by our clocks, and the kernel knows only its own. */
static struct timespec for_kernel(clockid_t clock, struct timespec moment) {
  moment.tv_sec -= ahead_s(clock);
  return moment;
}

int sem_clockwait(sem_t *semaphore, clockid_t clock, const struct timespec *end) {
  for (;;) {
    int64_t next = now_ms(clock) + SLICE_MS;
    struct timespec slice = {next / 1000, next % 1000 * 1000000};
    struct timespec until = for_kernel(clock, next < in_ms(end) ? slice : *end);
    int result = REAL(sem_clockwait)(semaphore, clock, &until);
    if (!result || errno != ETIMEDOUT || next >= in_ms(end)) return result;
  }
}

int sem_timedwait(sem_t *semaphore, const struct timespec *end) {
  return sem_clockwait(semaphore, CLOCK_REALTIME, end);
}

/* Python's conditions are on the monotonic clock. */
int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex, const struct timespec *end) {
  struct timespec until = for_kernel(CLOCK_MONOTONIC, *end);
  return pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &until);
}

int clock_nanosleep(clockid_t clock, int flags, const struct timespec *end, struct timespec *left) {
  struct timespec until = flags & TIMER_ABSTIME ? for_kernel(clock, *end) : *end;
  return REAL(clock_nanosleep)(clock, flags, &until, left);
}
