/* A pool of host memory with a limit, from C. */
#include <inttypes.h>
#include <stdio.h>

#include <tenure/tenure.h>

static int fail(void) {
  fprintf(stderr, "%s\n", tenure_last_error());
  return 1;
}

int main(void) {
  tenure_allocator* pool = tenure_open("pool(host, limit=1GiB)");
  if (pool == NULL) {
    return fail();
  }
  float* weights = tenure_allocate(pool, 1000 * sizeof(float), NULL);
  if (weights == NULL) {
    return fail();
  }
  weights[999] = 1;
  printf("%" PRId64 " bytes are live\n", tenure_stat(pool, "live_bytes"));

  /* A request that cannot be served says why, and changes nothing. */
  if (tenure_allocate(pool, (size_t)2 << 30, NULL) != NULL) {
    return 1;
  }
  puts(tenure_last_error());

  const int status = tenure_free(pool, weights, NULL);
  tenure_close(pool);
  return status;
}
