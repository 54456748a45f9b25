/* The C interface to the block store. tiers.hpp has the rules, and the manuals are docs/tiers.md
 * and, for saving and loading whole requests, docs/engine-calls.md.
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

/* Up to 16 bytes are the key itself, little-endian. From 17 to 64, such as a SHA-256, are digested.
 * Hexadecimal digits give the key of the bytes that they spell. */
TENURE_API int tenure_key_from_bytes(const void* bytes, size_t size, tenure_key* key);
TENURE_API int tenure_key_from_hex(const char* digits, tenure_key* key);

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

/* One layer of an engine's cache, as a strided tensor whose first dimension counts the blocks. */
typedef struct tenure_strided_layer {
  void* data;
  size_t size; /* in bytes, from `data` to the end of the last element */
  size_t dimensions;
  const size_t* shape;
  const size_t* strides; /* in bytes */
  size_t element_size;
  const char* dtype; /* it may be NULL */
} tenure_strided_layer;

/* Where the blocks lie in the caller's memory. That memory must last until every store on it is
 * closed, every hold on it released and every transfer on it done; the layout itself may be closed
 * sooner. As a tier, it serves one store at a time. */
typedef struct tenure_layout tenure_layout;

/* `options_size` is `sizeof *options`. Fields that this version lacks must be zero. */
TENURE_API tenure_layout* tenure_layout_open(const tenure_layout_options* options,
                                             size_t options_size);
TENURE_API tenure_layout* tenure_layout_open_strided(const tenure_strided_layer* layers,
                                                     size_t count, const char* place);

/* These two return -1 on failure. */
TENURE_API int64_t tenure_layout_blocks(const tenure_layout* layout);
TENURE_API int64_t tenure_layout_block_size(const tenure_layout* layout);

TENURE_API void* tenure_layout_part(const tenure_layout* layout, size_t block, size_t layer,
                                    size_t part);
TENURE_API void tenure_layout_close(tenure_layout* layout);

typedef struct tenure_store tenure_store;

/* Opens "tiers(...)" or "server(socket=PATH)". With a block size of 0 it takes blocks of any size,
 * and gives no drafts. With a layout, that is the first tier, and the spec has those after it. */
TENURE_API tenure_store* tenure_store_open(const char* spec, size_t block_size);
TENURE_API tenure_store* tenure_store_open_on(const tenure_layout* layout, const char* spec);

/* Another handle on the same tiers, under the same budgets, for blocks of this size. */
TENURE_API tenure_store* tenure_store_with_block_size(tenure_store* store, size_t block_size);

/* Flushes, and frees the handle whatever comes of that. Returns what `tenure_store_flush` would.
 * The tiers close with their last handle, and holds stay valid. A store that is still open at
 * `exit` is flushed then. */
TENURE_API int tenure_store_close(tenure_store* store);

/* As a tier to lend from or prefetch to: the first one in memory. */
#define TENURE_DEFAULT_TIER (-1)

/* What became of one block of a put, a save or a load. */
enum tenure_block_status {
  TENURE_BLOCK_PENDING = 0,
  TENURE_BLOCK_DONE = 1, /* it was stored, or loaded */
  TENURE_BLOCK_ALREADY_STORED = 2,
  TENURE_BLOCK_NO_ROOM = 3,
  TENURE_BLOCK_MISSING = 4, /* no tier has an intact copy in this layout */
  TENURE_BLOCK_FAILED = 5,  /* a copy failed, or the server is away */
  TENURE_BLOCK_CANCELLED = 6
};

/* From here on, the functions that return `int64_t` return -1 on failure.
 * `parent` is the key before this one, or NULL for the first. */

/* 1 if the store took the block; 0 if it had it, or had no room but that of the blocks before. */
TENURE_API int64_t tenure_store_put(tenure_store* store, tenure_namespace space, tenure_key key,
                                    const tenure_key* parent, const void* bytes, size_t size,
                                    const char* place, void* stream);

/* The same, but it returns a tenure_block_status, which says why the store did not take it. */
TENURE_API int64_t tenure_store_put_with_status(tenure_store* store, tenure_namespace space,
                                                tenure_key key, const tenure_key* parent,
                                                const void* bytes, size_t size, const char* place,
                                                void* stream);

/* How many of the leading keys are stored. A peek does not count as a use of them. */
TENURE_API int64_t tenure_store_lookup(tenure_store* store, tenure_namespace space,
                                       const tenure_key* keys, size_t count);
TENURE_API int64_t tenure_store_peek(tenure_store* store, tenure_namespace space,
                                     const tenure_key* keys, size_t count);

/* Sets `stored[i]` to 1 or 0 for each key, and returns how many are stored. It is not a use, and
 * asks no shared tier. */
TENURE_API int64_t tenure_store_contains(tenure_store* store, tenure_namespace space,
                                         const tenure_key* keys, size_t count, uint8_t* stored);

/* How many of the leading keys are in the tier or on their way. */
TENURE_API int64_t tenure_store_prefetch(tenure_store* store, tenure_namespace space,
                                         const tenure_key* keys, size_t count, int tier);

/* 1 if a tier that is not shared had the block, and else 0. */
TENURE_API int64_t tenure_store_erase(tenure_store* store, tenure_namespace space, tenure_key key);

/* Erases the namespace's blocks of every size, and returns how many there were. */
TENURE_API int64_t tenure_store_clear(tenure_store* store, tenure_namespace space);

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

/* The block's number in its tier. */
TENURE_API int64_t tenure_hold_slot(const tenure_hold* hold);

/* The block's address. It fails if the block is in pieces; then use `tenure_layout_part`. */
TENURE_API void* tenure_hold_pointer(const tenure_hold* hold);

/* Out of a lease, and into a draft: the whole block, on the hold's stream. */
TENURE_API int tenure_hold_copy_to(const tenure_hold* lease, void* bytes, size_t size,
                                   const char* place);
TENURE_API int tenure_hold_copy_from(const tenure_hold* draft, const void* bytes, size_t size,
                                     const char* place);

TENURE_API void tenure_hold_release(tenure_hold* hold);

/* A save or a load. Until it is done, the caller must not write the blocks of a save, or touch
 * those of a load. */
typedef struct tenure_block_transfer tenure_block_transfer;

/* For blocks that are of use without those before them, as a sliding window's are. */
#define TENURE_UNCHAINED 1u

/* Between `keys[i]` and block `blocks[i]` of the layout, whose block size counts, after the work
 * that is now on the stream. They copy the lists, and return at once. */
TENURE_API tenure_block_transfer* tenure_store_save(tenure_store* store, tenure_namespace space,
                                                    const tenure_key* keys, size_t count,
                                                    const tenure_key* parent,
                                                    const tenure_layout* from, const size_t* blocks,
                                                    unsigned flags, void* stream);
TENURE_API tenure_block_transfer* tenure_store_load(tenure_store* store, tenure_namespace space,
                                                    const tenure_key* keys, size_t count,
                                                    const tenure_layout* to, const size_t* blocks,
                                                    void* stream);

#define TENURE_NO_TIMEOUT (-1)

/* 1 if it is done, well or badly, and 0 if it is not by then. A timeout of 0 polls. */
TENURE_API int64_t tenure_block_transfer_wait(const tenure_block_transfer* transfer,
                                              int64_t timeout_ms);

/* For a load: makes this layer of every block ready for work on the stream. */
TENURE_API int tenure_block_transfer_wait_for_layer(const tenure_block_transfer* transfer,
                                                    size_t layer, void* stream);

/* Once it returns, the transfer is done, and touches the caller's memory no more. */
TENURE_API int tenure_block_transfer_cancel(tenure_block_transfer* transfer);

/* A tenure_block_status for each key; and the block ids that are neither pending, done nor already
 * stored. Both write as many as fit, and return how many there are. */
TENURE_API int64_t tenure_block_transfer_statuses(const tenure_block_transfer* transfer,
                                                  int* statuses, size_t capacity);
TENURE_API int64_t tenure_block_transfer_failed(const tenure_block_transfer* transfer,
                                                size_t* blocks, size_t capacity);

/* The bytes of the blocks that are done; and the time from the call until it was done, or until
 * now. */
TENURE_API int64_t tenure_block_transfer_bytes(const tenure_block_transfer* transfer);
TENURE_API int64_t tenure_block_transfer_nanoseconds(const tenure_block_transfer* transfer);

/* The cause of the first TENURE_BLOCK_FAILED, or "". It writes and returns as snprintf does. */
TENURE_API size_t tenure_block_transfer_error(const tenure_block_transfer* transfer, char* text,
                                              size_t capacity);

/* Waits until it is done, and frees it. */
TENURE_API void tenure_block_transfer_close(tenure_block_transfer* transfer);

enum tenure_block_event_kind {
  TENURE_EVENT_STORED = 0,
  TENURE_EVENT_EVICTED = 1,
  TENURE_EVENT_LOST = 2 /* it names no block: events are missing here */
};

typedef struct tenure_block_event {
  int kind; /* a tenure_block_event_kind */
  int has_parent;
  tenure_namespace space;
  tenure_key key;
  tenure_key parent;
  size_t block_size;
} tenure_block_event;

/* A bounded queue of the events of all block sizes, from the moment that it is made. */
typedef struct tenure_block_events tenure_block_events;

TENURE_API tenure_block_events* tenure_store_subscribe(tenure_store* store);

/* Takes the oldest events, as many as fit, and returns their number. It does not wait for any. */
TENURE_API int64_t tenure_block_events_take(tenure_block_events* queue, tenure_block_event* events,
                                            size_t capacity);
TENURE_API void tenure_block_events_close(tenure_block_events* queue);

/* "capacity", "blocks", "size_bytes", "used_bytes", "held", "hits", "misses", "written_bytes",
 * "read_bytes", "evictions", "errors" or "lost_writes". A capacity or size that it lacks is 0. */
TENURE_API int64_t tenure_store_stat(tenure_store* store, int tier, const char* name);

/* A JSON list with an object for each tier, which also has "name", "last_error" and "notes", and
 * null for a capacity or size that it lacks. It writes and returns as `tenure_stats_json` does. */
TENURE_API size_t tenure_store_stats_json(tenure_store* store, char* text, size_t capacity);

#ifdef __cplusplus
}
#endif

#endif
