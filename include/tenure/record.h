/* Recording, for C. The key `record=PATH` of a spec, or the variable TENURE_RECORD, makes an
 * allocator write a trace. Every function is thread-safe. */
#ifndef TENURE_RECORD_H
#define TENURE_RECORD_H

#include "tenure/tenure.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Sets, for the whole process, the callback that gives the "file:line" of each recorded allocation,
 * or NULL for none. The text is copied at once. The callback runs on the allocating thread, under
 * no lock of the allocator's, and may allocate. A NULL callback turns sites off, though a call that
 * has begun may still be running. */
TENURE_API void tenure_record_sites(const char* (*site)(void* context), void* context);

/* The absolute path of the file that this process writes, or wrote. Like snprintf, it writes what
 * fits, ends that with a NUL, and returns the length of the whole: 0 if there is no file. */
TENURE_API size_t tenure_record_path(tenure_allocator* allocator, char* text, size_t capacity);

/* From now on, the data files that this process maps, such as a model's weights, count as live in
 * the trace. Use it on one allocator of host memory. Does nothing to one that is not recorded. */
TENURE_API int tenure_record_mapped_files(tenure_allocator* allocator);

/* Ends the file, as `tenure_close` or `exit` would; the allocator goes on working. TENURE_IO if
 * records were lost. Does nothing to an allocator that is not recorded. */
TENURE_API int tenure_record_finish(tenure_allocator* allocator);

#ifdef __cplusplus
}
#endif

#endif
