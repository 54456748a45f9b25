/* A program that never closes its allocator. Its argument says how it ends. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tenure/record.h"

static tenure_allocator* allocator;
static void* weights;

static const char* site(void* context) {
  return context;
}

static void churn(size_t size, int times) {
  while (times-- > 0) {
    tenure_free(allocator, tenure_allocate(allocator, size, NULL), NULL);
  }
}

/* The library ends the file later than this, as it does after static destructors. */
static void free_weights(void) {
  tenure_free(allocator, weights, NULL);
}

int main(int argc, char** argv) {
  const char* ending = argc > 1 ? argv[1] : "return";
  allocator = tenure_open("pool(host)");
  if (allocator == NULL || atexit(free_weights) != 0) {
    return 1;
  }
  tenure_record_sites(site, "my model.c:7");
  tenure_set_tag("weights");
  weights = tenure_allocate(allocator, 4096, NULL);
  tenure_record_sites(NULL, NULL);
  tenure_set_tag(NULL);
  churn(100, 99);

  if (strcmp(ending, "kill") == 0) {
    tenure_allocate(allocator, (size_t)1 << 60, NULL);
    raise(SIGKILL);
  } else if (strcmp(ending, "_exit") == 0) {
    _exit(0);
  } else if (strcmp(ending, "children") == 0) {
    churn(100, 9900);
    if (fork() == 0) {
      churn(5, 3);
      exit(0);
    }
    if (fork() == 0) {
      execl(argv[0], argv[0], (char*)NULL);
      _exit(1);
    }
    for (int status = 0; wait(&status) > 0;) {
      if (status != 0) {
        return 1;
      }
    }
  }
  return 0;
}
