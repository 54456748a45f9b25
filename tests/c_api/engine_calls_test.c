/* What an inference engine calls, through the C interface, from C. */
#include <string.h>

#include <tenure/tiers.h>

#include "expect.h"

enum { layers = 2, blocks = 4, width = 3, block_size = layers * 2 * width };

typedef char Cache[2][blocks][layers][width]; /* [K or V][block][layer][byte] */

static const tenure_key keys[] = {{1, 0}, {2, 0}, {3, 0}};
static tenure_namespace space;

static int same_key(tenure_key a, tenure_key b) {
  return a.low == b.low && a.high == b.high;
}

static tenure_layout* layout_of(Cache cache) {
  const size_t shape[] = {blocks, 2, width};
  const size_t strides[] = {sizeof cache[0][0], sizeof cache[0], 1};
  const size_t size = sizeof(Cache) - width;
  const tenure_strided_layer both[] = {{cache[0][0][0], size, 3, shape, strides, 1, "uint8"},
                                       {cache[0][0][1], size, 3, shape, strides, 1, "uint8"}};
  return tenure_layout_open_strided(both, layers, NULL);
}

static void keys_come_from_bytes_and_digits(void) {
  const unsigned char bytes[65] = {0xab, 0x01};
  char digits[65] = "ab01";
  tenure_key key;
  tenure_key same;
  EXPECT(tenure_key_from_hex(digits, &key) == TENURE_OK && same_key(key, (tenure_key){0x1ab, 0}));
  memset(digits + 4, '0', 60);
  EXPECT(tenure_key_from_bytes(bytes, 32, &key) == TENURE_OK && key.high != 0);
  EXPECT(tenure_key_from_hex(digits, &same) == TENURE_OK && same_key(key, same));
  EXPECT(tenure_key_from_bytes(bytes, 65, &key) == TENURE_INVALID_ARGUMENT && same_key(key, same));
  EXPECT(tenure_key_from_hex("0x", &key) == TENURE_INVALID_ARGUMENT);
  EXPECT(tenure_key_from_hex(NULL, &key) != TENURE_OK &&
         tenure_key_from_hex("00", NULL) != TENURE_OK);
}

static void a_request_moves_between_two_engines(void) {
  Cache first;
  Cache second = {0};
  const size_t size = sizeof first;
  for (size_t i = 0; i < size; ++i) {
    ((char*)first)[i] = (char)(i + 1);
  }
  tenure_store* store = tenure_store_open("tiers(host(size=64KiB))", 0);
  tenure_layout* from = layout_of(first);
  tenure_layout* to = layout_of(second);
  EXPECT(tenure_layout_blocks(from) == blocks && tenure_layout_block_size(from) == block_size);

  tenure_block_transfer* save =
      tenure_store_save(store, space, keys, 2, NULL, from, (size_t[]){3, 1}, 0, NULL);
  tenure_layout_close(from);
  EXPECT(tenure_block_transfer_wait(save, TENURE_NO_TIMEOUT) == 1);
  EXPECT(tenure_block_transfer_bytes(save) == 2 * block_size);
  EXPECT(tenure_block_transfer_failed(save, NULL, 0) == 0);
  tenure_block_transfer_close(save);

  tenure_block_transfer* load =
      tenure_store_load(store, space, keys, 3, to, (size_t[]){0, 2, 1}, NULL);
  EXPECT(tenure_block_transfer_wait_for_layer(load, 0, NULL) == TENURE_OK);
  EXPECT(memcmp(second[1][2][0], first[1][1][0], width) == 0);
  EXPECT(tenure_block_transfer_wait_for_layer(load, layers, NULL) == TENURE_OUT_OF_BOUNDS);
  EXPECT(tenure_block_transfer_wait(load, INT64_MAX) == 1);
  EXPECT(tenure_block_transfer_cancel(load) == TENURE_OK);
  EXPECT(tenure_block_transfer_wait(load, 0) == 1 && tenure_block_transfer_nanoseconds(load) > 0);
  EXPECT(memcmp(second[0][0], first[0][3], sizeof first[0][3]) == 0 && second[0][1][0][0] == 0);
  int statuses[] = {-1, -1, -1};
  size_t failed = 0;
  char error[8] = "unset";
  EXPECT(tenure_block_transfer_statuses(load, statuses, 2) == 3 && statuses[2] == -1);
  EXPECT(tenure_block_transfer_statuses(load, statuses, 3) == 3);
  EXPECT(statuses[1] == TENURE_BLOCK_DONE && statuses[2] == TENURE_BLOCK_MISSING);
  EXPECT(tenure_block_transfer_failed(load, &failed, 1) == 1 && failed == 1);
  EXPECT(tenure_block_transfer_error(load, error, sizeof error) == 0 && error[0] == '\0');
  tenure_block_transfer_close(load);

  EXPECT(!tenure_store_load(store, space, keys, 1, to, (size_t[]){blocks}, NULL));
  EXPECT(tenure_last_status() == TENURE_OUT_OF_BOUNDS);
  EXPECT(!tenure_store_load(store, space, keys, 1, to, NULL, NULL));
  EXPECT(said(TENURE_INVALID_ARGUMENT, "the list of blocks is NULL"));
  EXPECT(!tenure_store_save(store, space, keys, 1, NULL, to, &failed, 2, NULL));
  EXPECT(said(TENURE_INVALID_ARGUMENT, "a flag"));
  EXPECT(!tenure_store_save(store, space, keys, 1, NULL, NULL, &failed, 0, NULL));
  EXPECT(tenure_block_transfer_wait(NULL, 0) == -1 && !tenure_layout_open_strided(NULL, 1, NULL));
  tenure_block_transfer_close(NULL);
  tenure_layout_close(to);
  EXPECT(tenure_store_close(store) == TENURE_OK);
}

static int64_t put(tenure_store* store, size_t i, size_t size) {
  const tenure_key* parent = i != 0 ? &keys[i - 1] : NULL;
  return tenure_store_put_with_status(store, space, keys[i], parent, "12345678", size, NULL, NULL);
}

static void a_put_says_why_it_stored_nothing(void) {
  tenure_store* store = tenure_store_open("tiers(host(size=16))", 8);
  EXPECT(put(store, 0, 8) == TENURE_BLOCK_DONE && put(store, 1, 8) == TENURE_BLOCK_DONE);
  EXPECT(put(store, 1, 8) == TENURE_BLOCK_ALREADY_STORED);
  EXPECT(put(store, 2, 8) == TENURE_BLOCK_NO_ROOM && put(store, 2, 7) == -1);

  uint8_t stored[3] = {9, 9, 9};
  EXPECT(tenure_store_erase(store, space, keys[0]) == 1);
  EXPECT(tenure_store_contains(store, space, keys, 3, stored) == 1);
  EXPECT(memcmp(stored, "\0\1\0", 3) == 0);
  EXPECT(tenure_store_contains(store, space, keys, 3, NULL) == -1);
  EXPECT(tenure_store_peek(store, space, keys + 1, 2) == 1);
  EXPECT(tenure_store_stat(store, 0, "hits") == 0);
  tenure_store_close(store);
}

static void sizes_share_the_tiers_until_the_last_is_closed(void) {
  tenure_store* eight = tenure_store_open("tiers(host(size=64KiB))", 8);
  tenure_store* four = tenure_store_with_block_size(eight, 4);
  tenure_block_events* queue = tenure_store_subscribe(four);
  EXPECT(put(eight, 0, 8) == TENURE_BLOCK_DONE && put(eight, 1, 8) == TENURE_BLOCK_DONE);
  EXPECT(tenure_store_lookup(four, space, keys, 2) == 0);
  EXPECT(tenure_store_close(eight) == TENURE_OK && put(four, 0, 4) == TENURE_BLOCK_DONE);
  EXPECT(tenure_store_stat(four, 0, "used_bytes") == 20 && tenure_store_clear(four, space) == 3);

  tenure_block_event events[8];
  EXPECT(tenure_block_events_take(queue, events, 2) == 2);
  EXPECT(events[0].kind == TENURE_EVENT_STORED && !events[0].has_parent);
  EXPECT(events[1].has_parent && same_key(events[1].parent, keys[0]));
  EXPECT(same_key(events[1].key, keys[1]) && same_key(events[1].space.digest, space.digest));
  EXPECT(tenure_block_events_take(queue, events, 8) == 4);
  EXPECT(events[0].block_size == 4 && events[3].kind == TENURE_EVENT_EVICTED);
  EXPECT(tenure_store_close(four) == TENURE_OK && tenure_block_events_take(queue, events, 8) == 0);
  EXPECT(tenure_block_events_take(NULL, events, 8) == -1 && !tenure_store_with_block_size(NULL, 4));
  tenure_block_events_close(queue);
}

int main(void) {
  space = tenure_namespace_of("gpt2", "uint8", NULL, 0);
  keys_come_from_bytes_and_digits();
  a_request_moves_between_two_engines();
  a_put_says_why_it_stored_nothing();
  sizes_share_the_tiers_until_the_last_is_closed();
  return failures != 0;
}
