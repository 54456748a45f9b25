#include <chrono>

#include "c_api/tiers_handles.hpp"

using namespace tenure;
using namespace tenure::c_api;

static_assert(TENURE_BLOCK_PENDING == static_cast<int>(BlockStatus::pending));
static_assert(TENURE_BLOCK_DONE == static_cast<int>(BlockStatus::done));
static_assert(TENURE_BLOCK_ALREADY_STORED == static_cast<int>(BlockStatus::already_stored));
static_assert(TENURE_BLOCK_NO_ROOM == static_cast<int>(BlockStatus::no_room));
static_assert(TENURE_BLOCK_MISSING == static_cast<int>(BlockStatus::missing));
static_assert(TENURE_BLOCK_FAILED == static_cast<int>(BlockStatus::failed));
static_assert(TENURE_BLOCK_CANCELLED == static_cast<int>(BlockStatus::cancelled));

struct tenure_block_transfer {
  BlockTransfer transfer;
};

namespace {

template <typename Handle>
auto& transfer_of(Handle* handle) {
  return required(handle, "the transfer")->transfer;
}

// Writes as many as fit, and returns how many there are.
template <typename From, typename To>
std::size_t copy_list_out(const std::vector<From>& all, To* items, std::size_t capacity) {
  const std::span<To> room = list_of(items, capacity, "the list");
  for (std::size_t i = 0; i < std::min(all.size(), room.size()); ++i) {
    room[i] = static_cast<To>(all[i]);
  }
  return all.size();
}

}  // namespace

tenure_block_transfer* tenure_store_save(tenure_store* store, tenure_namespace space,
                                         const tenure_key* keys, size_t count,
                                         const tenure_key* parent, const tenure_layout* from,
                                         const size_t* blocks, unsigned flags, void* stream) {
  return pointer_from([&] {
    if ((flags & ~TENURE_UNCHAINED) != 0) {
      throw Error(ErrorCode::invalid_argument,
                  std::string("the save has a flag that is newer than Tenure ") + tenure_version());
    }
    const SaveOptions options{.parent = parent_of(parent),
                              .chained = (flags & TENURE_UNCHAINED) == 0,
                              .stream = Stream::from_pointer(stream)};
    return new tenure_block_transfer{
        store_of(store).save(space_of(space), keys_of(keys, count), layout_of(from),
                             list_of(blocks, count, "the list of blocks"), options)};
  });
}

tenure_block_transfer* tenure_store_load(tenure_store* store, tenure_namespace space,
                                         const tenure_key* keys, size_t count,
                                         const tenure_layout* to, const size_t* blocks,
                                         void* stream) {
  return pointer_from([&] {
    return new tenure_block_transfer{store_of(store).load(
        space_of(space), keys_of(keys, count), layout_of(to),
        list_of(blocks, count, "the list of blocks"), {Stream::from_pointer(stream)})};
  });
}

int64_t tenure_block_transfer_wait(const tenure_block_transfer* transfer, int64_t timeout_ms) {
  constexpr std::int64_t longest = 1'000'000'000'000;  // more would overflow a clock
  const bool bounded = timeout_ms >= 0 && timeout_ms < longest;
  return count_from([&] {
    return transfer_of(transfer).wait(bounded ? std::optional(std::chrono::milliseconds(timeout_ms))
                                              : std::nullopt);
  });
}

int tenure_block_transfer_wait_for_layer(const tenure_block_transfer* transfer, size_t layer,
                                         void* stream) {
  return guarded(
      [&] { transfer_of(transfer).wait_for_layer(layer, Stream::from_pointer(stream)); });
}

int tenure_block_transfer_cancel(tenure_block_transfer* transfer) {
  return guarded([&] { transfer_of(transfer).cancel(); });
}

int64_t tenure_block_transfer_statuses(const tenure_block_transfer* transfer, int* statuses,
                                       size_t capacity) {
  return count_from(
      [&] { return copy_list_out(transfer_of(transfer).statuses(), statuses, capacity); });
}

int64_t tenure_block_transfer_failed(const tenure_block_transfer* transfer, size_t* blocks,
                                     size_t capacity) {
  return count_from(
      [&] { return copy_list_out(transfer_of(transfer).failed(), blocks, capacity); });
}

int64_t tenure_block_transfer_bytes(const tenure_block_transfer* transfer) {
  return count_from([&] { return transfer_of(transfer).bytes(); });
}

int64_t tenure_block_transfer_nanoseconds(const tenure_block_transfer* transfer) {
  return count_from([&] { return transfer_of(transfer).elapsed().count(); });
}

size_t tenure_block_transfer_error(const tenure_block_transfer* transfer, char* text,
                                   size_t capacity) {
  return result_or(std::size_t{0},
                   [&] { return copy_out(transfer_of(transfer).error(), text, capacity); });
}

void tenure_block_transfer_close(tenure_block_transfer* transfer) {
  delete transfer;
}
