/* Linked into every program that is built with ThreadSanitizer.
 *
 * To learn of mappings, UCX writes a jump over the first mmap and munmap that it finds, which here
 * are the sanitizer's. The sanitizer then misses that a range was unmapped, and reports a race
 * between two threads that were given the same address in turn. */
#include <stdlib.h>

__attribute__((constructor)) static void keep_ucx_from_hooking(void) {
  setenv("UCX_MEM_EVENTS", "no", 1);
}
