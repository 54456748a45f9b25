/* The C examples. It prints a trace, which test_commands.py replays. */
#include <stdio.h>
#include <string.h>

#include "tenure/offload.h"
#include "tenure/tiers.h"

static char block[4096] = "the keys and values";
static int uses = 0;

static void use(const void* bytes) {
  uses += bytes != block && memcmp(bytes, block, sizeof block) == 0;
}

static void store_a_block(void) {
#include "tiers/from-c.c"
}

static void save_and_load_a_request(void) {
  static char kv[64][sizeof block];
  const unsigned char sha256[32] = {1};
  memcpy(kv[7], block, sizeof block);
#include "engine-calls/from-c.c"
}

static void move_a_block(void) {
#include "offloader/from-c.c"
}

static void write_a_trace(FILE* out, void* pointer, size_t size, void* stream) {
#include "traces/tenures-format-version-1.c"
}

int main(void) {
  store_a_block();
  save_and_load_a_request();
  move_a_block();
  write_a_trace(stdout, block, 1000, NULL);
  return uses == 3 ? 0 : 1;
}
