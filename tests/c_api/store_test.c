/* The block store through its C interface, from C. */
#include <string.h>

#include <tenure/tiers.h>

#include "expect.h"

static const tenure_key keys[] = {{1, 0}, {2, 0}, {2, 1}, {4, 0}};
static const char blocks[][8] = {"first..", "second.", "third.."};
static tenure_namespace space;

static void blocks_come_back_from_a_lower_tier(void) {
  tenure_store* store = tenure_store_open("tiers(host(size=8), host(size=64))", 8);
  for (size_t i = 0; i < 3; ++i) {
    const tenure_key* parent = i != 0 ? &keys[i - 1] : NULL;
    EXPECT(tenure_store_put(store, space, keys[i], parent, blocks[i], 8, NULL, NULL) == 1);
  }
  EXPECT(tenure_store_put(store, space, keys[0], NULL, blocks[1], 8, "cpu", NULL) == 0);
  EXPECT(tenure_store_lookup(store, space, keys, 4) == 3);
  EXPECT(tenure_store_lookup(store, space, NULL, 0) == 0);
  EXPECT(tenure_store_lookup(store, tenure_namespace_of("gpt2", "f16", NULL, 0), keys, 4) == 0);
  EXPECT(tenure_store_prefetch(store, space, keys, 4, TENURE_DEFAULT_TIER) == 1);
  EXPECT(tenure_store_prefetch(store, space, keys, 4, 1) == 3);
  EXPECT(tenure_store_flush(store) == TENURE_OK);
  EXPECT(tenure_store_stat(store, 1, "hits") == 2);

  char json[1024];
  const size_t length = tenure_store_stats_json(store, json, sizeof json);
  EXPECT(length == strlen(json) && length == tenure_store_stats_json(store, NULL, 0));
  EXPECT(strstr(json, "\"notes\": []}, {\"name\": \"host\", \"capacity\": 8, ") != NULL);

  tenure_hold* lease = tenure_store_lease(store, space, keys[1], 0, NULL);
  EXPECT(tenure_store_erase(store, space, keys[1]) == 1);
  EXPECT(tenure_store_erase(store, space, keys[1]) == 0);
  EXPECT(tenure_store_lease(store, space, keys[1], 1, NULL) == NULL);
  EXPECT(said(TENURE_NOT_FOUND, "is not stored"));
  tenure_store_close(store);
  EXPECT(strcmp(tenure_hold_pointer(lease), blocks[1]) == 0);
  tenure_hold_release(lease);
}

static void an_engine_writes_into_its_own_tensors(void) {
  char tensors[2][2][3][2] = {0}; /* [layer][K or V][block][byte] */
  void* const layers[] = {tensors[0], tensors[1]};
  tenure_layout_options options = {.arrangement = TENURE_PARTS_FIRST,
                                   .layers = 2,
                                   .parts = 2,
                                   .part_size = 2,
                                   .tensors = layers,
                                   .tensor_count = 2,
                                   .tensor_size = sizeof tensors[0]};
  tenure_layout* layout = tenure_layout_open(&options, sizeof options);
  EXPECT(tenure_layout_part(layout, 2, 1, 0) == tensors[1][0][2]);
  EXPECT(!tenure_layout_part(layout, 3, 0, 0) && said(TENURE_OUT_OF_BOUNDS, "block 3"));
  tenure_store* store = tenure_store_open_on(layout, "tiers");
  tenure_layout_close(layout);

  char bytes[8] = "";
  tenure_hold* hold = tenure_store_draft(store, TENURE_DEFAULT_TIER, NULL);
  EXPECT(tenure_hold_copy_from(hold, blocks[0], 8, NULL) == TENURE_OK);
  tensors[1][0][tenure_hold_slot(hold)][1] = '!';
  EXPECT(tenure_hold_copy_to(hold, bytes, 8, NULL) == TENURE_INVALID_ARGUMENT);
  EXPECT(tenure_store_publish(store, hold, space, keys[0], NULL) == TENURE_OK);
  EXPECT(tenure_hold_copy_to(hold, bytes, 8, NULL) == TENURE_OK && strcmp(bytes, "first!.") == 0);
  EXPECT(tenure_hold_copy_from(hold, bytes, 8, NULL) == TENURE_INVALID_ARGUMENT);
  EXPECT(tenure_store_publish(store, hold, space, keys[1], NULL) == TENURE_INVALID_ARGUMENT);
  EXPECT(tenure_hold_pointer(hold) == NULL);
  tenure_hold_release(hold);
  EXPECT(tenure_store_stat(store, 0, "held") == 0);
  const tenure_namespace plain = tenure_namespace_of("m", NULL, NULL, 0);
  EXPECT(tenure_namespace_of_engine("m", NULL, NULL, 0, "").digest.low == plain.digest.low);
  EXPECT(tenure_namespace_of_engine("m", NULL, NULL, 0, "flash").digest.low != plain.digest.low);
  EXPECT(tenure_store_close(store) == TENURE_OK && tenure_store_close(NULL) == TENURE_OK);

  options.arrangement = TENURE_BLOCKS_FIRST;
  layout = tenure_layout_open(&options, sizeof options);
  EXPECT(tenure_layout_part(layout, 2, 1, 0) == tensors[1][1][1]);
  tenure_layout_close(layout);
  options.arrangement = TENURE_CONTIGUOUS;
  EXPECT(!tenure_layout_open(&options, sizeof options) &&
         said(TENURE_INVALID_ARGUMENT, "one tensor, not 2"));
  options.tensor_count = 1;
  options.tensor_size = sizeof tensors;
  layout = tenure_layout_open(&options, sizeof options);
  EXPECT(tenure_layout_part(layout, 1, 0, 1) == tensors[0][1][2]);
  tenure_layout_close(layout);
  options.arrangement = 7;
  EXPECT(!tenure_layout_open(&options, sizeof options) &&
         said(TENURE_INVALID_ARGUMENT, "no arrangement 7"));
}

static void a_newer_program_may_pass_a_longer_struct(void) {
  char tensor[8];
  void* tensors[] = {tensor};
  struct {
    tenure_layout_options known;
    size_t added;
  } newer = {{TENURE_CONTIGUOUS, 1, 2, 2, NULL, tensors, 1, sizeof tensor, NULL, 0, NULL}, 0};
  tenure_layout* layout = tenure_layout_open(&newer.known, sizeof newer);
  EXPECT(tenure_layout_part(layout, 1, 0, 0) == tensor + 4);
  tenure_layout_close(layout);
  newer.added = 1;
  EXPECT(!tenure_layout_open(&newer.known, sizeof newer));
  EXPECT(said(TENURE_INVALID_ARGUMENT, tenure_version()));
  newer.known.part_dimensions = 1; /* past the end of an older program's struct */
  layout = tenure_layout_open(&newer.known, offsetof(tenure_layout_options, part_shape));
  EXPECT(layout != NULL);
  tenure_layout_close(layout);
  const size_t three = 3;
  newer.known.part_shape = &three;
  EXPECT(!tenure_layout_open(&newer.known, sizeof newer.known) &&
         said(TENURE_INVALID_ARGUMENT, "dimensions"));
  EXPECT(!tenure_layout_open(&newer.known, 8) && said(TENURE_INVALID_ARGUMENT, "not the size"));
}

static void mistakes_are_named(void) {
  EXPECT(!tenure_store_open("tiers(hots(size=8))", 8));
  EXPECT(said(TENURE_INVALID_CONFIGURATION, "did you mean 'host'"));
  EXPECT(!tenure_store_open(NULL, 8) && !tenure_store_open_on(NULL, "tiers"));
  EXPECT(tenure_store_lookup(NULL, space, keys, 1) == -1 && tenure_hold_slot(NULL) == -1);

  tenure_store* store = tenure_store_open("tiers(host(size=8), timeout_ms=0)", 8);
  EXPECT(tenure_store_put(store, space, keys[0], NULL, blocks[0], 7, NULL, NULL) == -1);
  EXPECT(said(TENURE_INVALID_ARGUMENT, "blocks of 8"));
  EXPECT(tenure_store_put(store, space, keys[0], NULL, NULL, 8, NULL, NULL) == -1);
  EXPECT(tenure_store_put(store, space, keys[0], NULL, blocks[0], 8, "disk", NULL) == -1);
  EXPECT(tenure_store_lookup(store, space, NULL, 1) == -1);
  EXPECT(tenure_store_publish(store, NULL, space, keys[0], NULL) == TENURE_INVALID_ARGUMENT);
  EXPECT(!tenure_store_draft(store, -2, NULL) && said(TENURE_OUT_OF_BOUNDS, "tier -2"));
  EXPECT(tenure_store_stat(store, 1, "hits") == -1 && said(TENURE_OUT_OF_BOUNDS, "tier 1"));
  EXPECT(tenure_store_stat(store, 0, "hit") == -1 && said(TENURE_NOT_FOUND, "'hits'"));
  tenure_hold* draft = tenure_store_draft(store, 0, NULL);
  EXPECT(!tenure_store_draft(store, 0, NULL) && said(TENURE_OUT_OF_MEMORY, "1 are drafts"));
  tenure_hold_release(draft);
  tenure_hold_release(NULL);
  tenure_store_close(store);
  tenure_store_close(NULL);
}

int main(void) {
  space = tenure_namespace_of("gpt2", "f16", NULL, 1);
  EXPECT(space.digest.high == 0xf8d06f9aed6b1cef && space.digest.low == 0x56548c7f61ce6969);
  blocks_come_back_from_a_lower_tier();
  an_engine_writes_into_its_own_tensors();
  a_newer_program_may_pass_a_longer_struct();
  mistakes_are_named();
  return failures != 0;
}
