// The interface of libtenure_uring.so, which holds liburing so that libtenure need not link it.
// One thread at a time uses a ring. A failure is a negated errno.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// The module's one symbol, a `tenure_uring_calls`. Its number changes whenever this file does.
#define TENURE_URING_SYMBOL "tenure_uring_1"

struct io_uring;

struct tenure_uring_calls {
  int (*open)(unsigned depth, struct io_uring** ring);
  void (*close)(struct io_uring* ring);

  // The caller has fewer than `depth` requests queued or in flight.
  void (*queue)(struct io_uring* ring, bool write, int file, void* bytes, unsigned size,
                uint64_t offset, uint64_t tag);

  // Returns how many queued requests it started, the oldest first.
  int (*submit)(struct io_uring* ring);

  // Takes one completion, and waits for it if `wait`.
  int (*reap)(struct io_uring* ring, bool wait, uint64_t* tag, int* result);
};
