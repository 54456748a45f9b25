/* The C interface to what only a pool can do. Each function fails with TENURE_INVALID_CONFIGURATION
 * on another allocator. pool.hpp, graph_memory.hpp and growing_buffer.hpp have the rules. */
#ifndef TENURE_POOL_H
#define TENURE_POOL_H

#include "tenure/tenure.h"

#ifdef __cplusplus
extern "C" {
#endif

TENURE_API int tenure_set_limit(tenure_allocator* pool, size_t limit);
TENURE_API int tenure_reserve(tenure_allocator* pool, size_t size);
TENURE_API int tenure_freeze(tenure_allocator* pool);
TENURE_API int tenure_thaw(tenure_allocator* pool);
TENURE_API int tenure_reset_peaks(tenure_allocator* pool);
TENURE_API int tenure_confine_to_streams(tenure_allocator* pool);

/* Returns non-zero to have the request for `size` bytes tried again. NULL removes the callback. */
typedef int (*tenure_pressure_callback)(void* context, size_t size);
TENURE_API int tenure_on_pressure(tenure_allocator* pool, tenure_pressure_callback callback,
                                  void* context);

/* With `save`, the contents wait in host memory; without, they are lost. */
TENURE_API int tenure_pause(tenure_allocator* pool, const char* tag, int save);
TENURE_API int tenure_resume(tenure_allocator* pool, const char* tag);

enum tenure_backing_kind {
  TENURE_BACKING_STORAGE = 0,
  TENURE_BACKING_PAGES = 1,
  TENURE_BACKING_STITCHED_PAGES = 2
};

typedef struct tenure_backing {
  int kind; /* a tenure_backing_kind */
  size_t allocations;
  void* address;
  size_t size;
} tenure_backing;

/* `backing_size` is `sizeof *backing`. Fields that this version lacks are zeroed. */
TENURE_API int tenure_backing_of(tenure_allocator* pool, const void* pointer,
                                 tenure_backing* backing, size_t backing_size);

/* A graph memory and a growing buffer keep their pool's memory alive after `tenure_close`. The
 * functions that open them return NULL on failure, and closing NULL does nothing. */
typedef struct tenure_graph_memory tenure_graph_memory;

TENURE_API tenure_graph_memory* tenure_graph_memory_open(tenure_allocator* pool);
TENURE_API int tenure_graph_memory_release(tenure_graph_memory* memory, void* stream);
TENURE_API void tenure_graph_memory_close(tenure_graph_memory* memory);

/* One thread at a time may call these on one graph memory. */
TENURE_API int tenure_capture_begin(tenure_graph_memory* memory);
TENURE_API int tenure_capture_add_stream(tenure_graph_memory* memory, void* stream);
TENURE_API int tenure_capture_end(tenure_graph_memory* memory);
TENURE_API int tenure_capture_abort(tenure_graph_memory* memory);

typedef struct tenure_growing_buffer tenure_growing_buffer;

TENURE_API tenure_growing_buffer* tenure_growing_buffer_open(tenure_allocator* pool,
                                                             size_t max_size);
TENURE_API void* tenure_growing_buffer_pointer(const tenure_growing_buffer* buffer);
TENURE_API int tenure_growing_buffer_resize(tenure_growing_buffer* buffer, size_t size,
                                            void* stream);
TENURE_API void tenure_growing_buffer_close(tenure_growing_buffer* buffer);

#ifdef __cplusplus
}
#endif

#endif
