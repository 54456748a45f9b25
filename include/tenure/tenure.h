/* The C interface. Every function is thread-safe, and no exception leaves one.
 *
 * A call that fails leaves its reason in `tenure_last_error`; one that succeeds leaves that alone.
 * A stream is a `cudaStream_t`, or NULL for the default stream.
 *
 * Later versions keep these functions and the values of the enums. A struct that may gain fields at
 * its end is passed with its size, so a program need not be built again. */
#ifndef TENURE_TENURE_H
#define TENURE_TENURE_H

#include <stddef.h>
#include <stdint.h>

#include "tenure/export.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tenure_allocator tenure_allocator;

/* What the functions that return `int` return. */
enum tenure_status {
  TENURE_OK = 0,
  TENURE_ALLOCATION_FAILED = 1,
  TENURE_OUT_OF_MEMORY = 2,
  TENURE_TOO_LARGE = 3,
  TENURE_NOT_ACCESSIBLE = 4,
  TENURE_INVALID_CONFIGURATION = 5,
  TENURE_INVALID_ARGUMENT = 6,
  TENURE_OUT_OF_BOUNDS = 7,
  TENURE_READ_ONLY = 8,
  TENURE_ALREADY_REGISTERED = 9,
  TENURE_NOT_REGISTERED = 10,
  TENURE_NOT_FOUND = 11,
  TENURE_OPERATION_FAILED = 12,
  TENURE_DRIVER = 13,
  TENURE_TRANSPORT = 14,
  TENURE_IO = 15
};

/* Of the library that is loaded, as in "0.1.0". */
TENURE_API const char* tenure_version(void);

/* Opens an allocator such as "pool(host, limit=8GiB)". NULL on failure. */
TENURE_API tenure_allocator* tenure_open(const char* spec);

/* NULL on failure, and for size 0. */
TENURE_API void* tenure_allocate(tenure_allocator* allocator, size_t size, void* stream);

/* Freeing NULL succeeds. A pointer that is not live gives TENURE_NOT_FOUND and changes nothing. */
TENURE_API int tenure_free(tenure_allocator* allocator, void* pointer, void* stream);

/* The size that was requested; 0 for a pointer that is not live. */
TENURE_API size_t tenure_size_of(tenure_allocator* allocator, const void* pointer);

/* Work on `stream` uses the block too, so once freed it is not reused before that work is done. The
 * stream must last until then, or be a registered one. */
TENURE_API int tenure_mark_used(tenure_allocator* allocator, const void* pointer, void* stream);

/* Tags what this thread allocates from now on; NULL or "" is no tag. Returns the earlier tag, which
 * lasts as long as the process, or NULL on failure. */
TENURE_API const char* tenure_set_tag(const char* tag);

/* Registering is optional, and a promise to retire the stream before destroying it. */
TENURE_API int tenure_stream_register(tenure_allocator* allocator, void* stream);
TENURE_API int tenure_stream_retire(tenure_allocator* allocator, void* stream);

/* Gives free memory back, down to `keep` reserved bytes. Returns the bytes given back. */
TENURE_API size_t tenure_trim(tenure_allocator* allocator, size_t keep);

/* Every allocator knows "live_bytes", "reserved_bytes", "peak_live_bytes", "peak_reserved_bytes"
 * and "driver_calls". -1 for an unknown name. */
TENURE_API int64_t tenure_stat(tenure_allocator* allocator, const char* name);

/* All statistics as one JSON object. Like snprintf, it writes what fits, ends that with a NUL, and
 * returns the length of the whole. 0 on failure. */
TENURE_API size_t tenure_stats_json(tenure_allocator* allocator, char* text, size_t capacity);

/* Of this thread, and valid until its next failing call. Never NULL. */
TENURE_API const char* tenure_last_error(void);
TENURE_API int tenure_last_status(void);

/* Releases all of the allocator's memory, live blocks included. Closing NULL does nothing. */
TENURE_API void tenure_close(tenure_allocator* allocator);

#ifdef __cplusplus
}
#endif

#endif
