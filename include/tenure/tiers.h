/* The C interface to the block store. tiers.hpp has the rules, and docs/tiers.md is the manual.
 *
 * A `place` says where some bytes are, such as "pinned" or "cuda:0"; NULL is host memory. A `tier`
 * is a position in the store's list, from 0. Functions that return a handle give NULL on failure,
 * and closing or releasing NULL does nothing. */
#ifndef TENURE_TIERS_H
#define TENURE_TIERS_H

#include "tenure/tenure.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A 64-bit key has 0 in `high`. */
typedef struct tenure_key {
  uint64_t low;
  uint64_t high;
} tenure_key;

typedef struct tenure_namespace {
  tenure_key digest;
} tenure_namespace;

/* The same as in C++ and Python. NULL is "". */
TENURE_API tenure_namespace tenure_namespace_of(const char* model, const char* dtype,
                                                const char* adapter, uint32_t rank);

/* With what only the engine knows of how it packs a block, such as its attention kernel. */
TENURE_API tenure_namespace tenure_namespace_of_engine(const char* model, const char* dtype,
                                                       const char* adapter, uint32_t rank,
                                                       const char* engine);

enum tenure_arrangement {
  TENURE_CONTIGUOUS = 0,  /* [block][layer][part] */
  TENURE_PARTS_FIRST = 1, /* for each layer, [part][block] */
  TENURE_BLOCKS_FIRST = 2 /* for each layer, [block][part] */
};

typedef struct tenure_layout_options {
  int arrangement; /* a tenure_arrangement */
  size_t layers;
  size_t parts;     /* in each layer: 2 for K and V */
  size_t part_size; /* in bytes */
  const char* place;
  void* const* tensors; /* one; or, unless it is contiguous, one for each layer */
  size_t tensor_count;
  size_t tensor_size; /* of each, in bytes */

  /* Of one part, such as {tokens, heads, width} and "float16". They may be left zero. A block that
   * was stored with others, or with other numbers of layers or parts, is never a hit. */
  const size_t* part_shape;
  size_t part_dimensions;
  const char* dtype;
} tenure_layout_options;

/* Where the blocks lie in the caller's memory. That memory must last until every store on it is
 * closed and every hold on it released; the layout itself may be closed sooner. It serves one
 * store at a time. */
typedef struct tenure_layout tenure_layout;

/* `options_size` is `sizeof *options`. Fields that this version lacks must be zero. */
TENURE_API tenure_layout* tenure_layout_open(const tenure_layout_options* options,
                                             size_t options_size);
TENURE_API void* tenure_layout_part(const tenure_layout* layout, size_t block, size_t layer,
                                    size_t part);
TENURE_API void tenure_layout_close(tenure_layout* layout);

typedef struct tenure_store tenure_store;

/* Opens "tiers(...)". With a layout, that is the first tier, and the spec has those after it. */
TENURE_API tenure_store* tenure_store_open(const char* spec, size_t block_size);
TENURE_API tenure_store* tenure_store_open_on(const tenure_layout* layout, const char* spec);

/* Flushes, and frees the store whatever comes of that. Returns what `tenure_store_flush` would.
 * Holds stay valid. A store that is still open at `exit` is flushed then. */
TENURE_API int tenure_store_close(tenure_store* store);

/* As a tier to lend from or prefetch to: the first one in memory. */
#define TENURE_DEFAULT_TIER (-1)

/* These four return -1 on failure. `parent` is the key before this one, or NULL for the first. */

/* 1 if the store took the block; 0 if it had it, or had no room but that of the blocks before. */
TENURE_API int64_t tenure_store_put(tenure_store* store, tenure_namespace space, tenure_key key,
                                    const tenure_key* parent, const void* bytes, size_t size,
                                    const char* place, void* stream);

/* How many of the leading keys are stored. */
TENURE_API int64_t tenure_store_lookup(tenure_store* store, tenure_namespace space,
                                       const tenure_key* keys, size_t count);

/* How many of the leading keys are in the tier or on their way. */
TENURE_API int64_t tenure_store_prefetch(tenure_store* store, tenure_namespace space,
                                         const tenure_key* keys, size_t count, int tier);

/* 1 if a tier that is not shared had the block, and else 0. */
TENURE_API int64_t tenure_store_erase(tenure_store* store, tenure_namespace space, tenure_key key);

TENURE_API int tenure_store_flush(tenure_store* store);

/* A lease or a draft. One thread at a time may use it. */
typedef struct tenure_hold tenure_hold;

/* For a miss it is NULL, and `tenure_last_status` is TENURE_NOT_FOUND. */
TENURE_API tenure_hold* tenure_store_lease(tenure_store* store, tenure_namespace space,
                                           tenure_key key, int tier, void* stream);
TENURE_API tenure_hold* tenure_store_draft(tenure_store* store, int tier, void* stream);

/* Turns a draft into a lease, which is on another slot if the tier had the key already. After a
 * failure it is still a draft. */
TENURE_API int tenure_store_publish(tenure_store* store, tenure_hold* draft, tenure_namespace space,
                                    tenure_key key, const tenure_key* parent);

/* The block's number in its tier, or -1 on failure. */
TENURE_API int64_t tenure_hold_slot(const tenure_hold* hold);

/* The block's address. It fails if the block is in pieces; then use `tenure_layout_part`. */
TENURE_API void* tenure_hold_pointer(const tenure_hold* hold);

/* Out of a lease, and into a draft: the whole block, on the hold's stream. */
TENURE_API int tenure_hold_copy_to(const tenure_hold* lease, void* bytes, size_t size,
                                   const char* place);
TENURE_API int tenure_hold_copy_from(const tenure_hold* draft, const void* bytes, size_t size,
                                     const char* place);

TENURE_API void tenure_hold_release(tenure_hold* hold);

/* "capacity" (0 for a shared tier), "blocks", "held", "hits", "misses", "written_bytes",
 * "read_bytes", "evictions", "errors" or "lost_writes". -1 for an unknown name or tier. */
TENURE_API int64_t tenure_store_stat(tenure_store* store, int tier, const char* name);

/* A JSON list with an object for each tier, which also has "name", "last_error" and "notes", and
 * null as a shared tier's capacity. It writes and returns as `tenure_stats_json` does. */
TENURE_API size_t tenure_store_stats_json(tenure_store* store, char* text, size_t capacity);

#ifdef __cplusplus
}
#endif

#endif
