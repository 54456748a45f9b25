#include "storage/file/uring_module.h"

#include <errno.h>
#include <stdlib.h>

#include <liburing.h>

static void close_ring(struct io_uring* ring) {
  io_uring_queue_exit(ring);
  free(ring);
}

static int open_ring(unsigned depth, struct io_uring** ring) {
  struct io_uring* fresh = malloc(sizeof *fresh);
  if (fresh == NULL) {
    return -ENOMEM;
  }
  const int status = io_uring_queue_init(depth, fresh, 0);
  if (status < 0) {
    free(fresh);
    return status;
  }
  // Plain reads and writes came with this feature, in Linux 5.6.
  if ((fresh->features & IORING_FEAT_RW_CUR_POS) == 0) {
    close_ring(fresh);
    return -EOPNOTSUPP;
  }
  *ring = fresh;
  return 0;
}

static void queue(struct io_uring* ring, bool write, int file, void* bytes, unsigned size,
                  uint64_t offset, uint64_t tag) {
  struct io_uring_sqe* request = io_uring_get_sqe(ring);
  io_uring_prep_rw(write ? IORING_OP_WRITE : IORING_OP_READ, request, file, bytes, size, offset);
  request->user_data = tag;
}

static int reap(struct io_uring* ring, bool wait, uint64_t* tag, int* result) {
  struct io_uring_cqe* completion = NULL;
  const int status =
      wait ? io_uring_wait_cqe(ring, &completion) : io_uring_peek_cqe(ring, &completion);
  if (status < 0) {
    return status;
  }
  *tag = completion->user_data;
  *result = completion->res;
  io_uring_cqe_seen(ring, completion);
  return 0;
}

const struct tenure_uring_calls tenure_uring_1 = {
    .open = open_ring,
    .close = close_ring,
    .queue = queue,
    .submit = io_uring_submit,
    .reap = reap,
};
