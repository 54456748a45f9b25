/* Puts a loaded library's thread-local block where it crashed LeakSanitizer (see options.c), and
 * checks that leaks are still told from memory which only that block points to. */
#include <dlfcn.h>
#include <pthread.h>
#include <sanitizer/lsan_interface.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static void* library;
static int status = -1;

static void* check_if_placed(void* unused) {
  void** slots = (void**)dlsym(library, "slots");
  if ((uintptr_t)slots % 4096 == 16) {
    slots[0] = malloc(100);
    status = __lsan_do_recoverable_leak_check();
    free(slots[0]);
  }
  return unused;
}

static void* leak(void* unused) {
  for (int count = 0; count < 10; ++count) {
    void* volatile lost = malloc(100);
    (void)lost;
  }
  return unused;
}

static void run_thread(void* (*work)(void*)) {
  pthread_t thread;
  if (pthread_create(&thread, NULL, work, NULL) != 0 || pthread_join(thread, NULL) != 0) {
    abort();
  }
}

int main(int argc, char** argv) {
  library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
  for (int tries = 0; library != NULL && status == -1 && tries < 5000; ++tries) {
    run_thread(check_if_placed);
  }
  if (status != 0) {
    puts(status < 0 ? "no block lay 16 bytes into a page" : "reachable memory counted as leaked");
    return 1;
  }
  run_thread(leak);
  _Exit(__lsan_do_recoverable_leak_check() != 0 ? 0 : 1);
}
