/* Serves the trace on standard input from a pool, and prints its live and reserved peaks. */
#include <inttypes.h>
#include <stdio.h>

#include <tenure/tenure.h>

enum { most_blocks = 1 << 16 };

int main(void) {
  static void* blocks[most_blocks];
  tenure_allocator* pool = tenure_open("pool(sim)");
  int ok = pool != NULL;
  char line[256];
  while (ok && fgets(line, sizeof line, stdin) != NULL) {
    size_t id = 0;
    size_t size = 0;
    if (sscanf(line, "alloc %zu %zu", &id, &size) == 2) {
      ok = id < most_blocks && (blocks[id] = tenure_allocate(pool, size, NULL)) != NULL;
    } else if (sscanf(line, "free %zu", &id) == 1) {
      ok = id < most_blocks && tenure_free(pool, blocks[id], NULL) == 0;
    }
  }
  if (!ok) {
    fprintf(stderr, "%s\n", tenure_last_error());
    return 1;
  }
  printf("%" PRId64 " %" PRId64 "\n", tenure_stat(pool, "peak_live_bytes"),
         tenure_stat(pool, "peak_reserved_bytes"));
  tenure_close(pool);
  return 0;
}
