#include "storage/cuda/host_pinning.hpp"

#include <atomic>
#include <mutex>
#include <vector>

#include "base/arithmetic.hpp"
#include "base/process_wide.hpp"
#include "os/lock.hpp"
#include "os/mapping.hpp"
#include "storage/cuda/gpu.hpp"

namespace tenure::cuda {
namespace {

struct ChunkedMemories {
  Lock lock;
  std::vector<ChunkBorders> all;
  std::atomic<bool> any{false};
};

class HostPinning final : public Pinning {
 public:
  HostPinning(const Gpu& gpu, const ChunkBorders& borders)
      : gpu_(gpu), borders_(borders), chunks_(divide_up(borders.size, borders.chunk_size)) {
    ChunkedMemories& memories = ProcessWide<ChunkedMemories>::get();
    const std::lock_guard guard(memories.lock);
    memories.all.push_back(borders);
    memories.any = true;
  }

  ~HostPinning() override {
    for (std::size_t index = 0; index < chunks_.size(); ++index) {
      if (chunks_[index] == Chunk::pinned) {
        gpu_.undo(gpu_.driver().cuMemHostUnregister, chunk(index).pointer());
        wipe_in_children(index, false);
      }
    }
    ChunkedMemories& memories = ProcessWide<ChunkedMemories>::get();
    const std::lock_guard guard(memories.lock);
    std::erase_if(memories.all,
                  [&](const ChunkBorders& one) { return one.start == borders_.start; });
    memories.any = !memories.all.empty();
  }

  bool try_pin(Address address, std::size_t size) override {
    const std::size_t offset = address - borders_.start;
    bool has_all = true;
    for (std::size_t index = offset / borders_.chunk_size;
         index * borders_.chunk_size < offset + size; ++index) {
      if (chunks_[index] == Chunk::untried) {
        const std::lock_guard guard(mutex_);
        if (chunks_[index] == Chunk::untried) {
          chunks_[index] = try_register(index) ? Chunk::pinned : Chunk::refused;
        }
      }
      has_all = has_all && chunks_[index] == Chunk::pinned;
    }
    return has_all;
  }

 private:
  enum class Chunk : std::uint8_t { untried, pinned, refused };

  Region chunk(std::size_t index) const noexcept {
    const std::size_t offset = index * borders_.chunk_size;
    return {{}, borders_.start + offset, std::min(borders_.chunk_size, borders_.size - offset)};
  }

  // After a fork, copy-on-write would part the host's private pages from the device's. Kernels that
  // prevent that do so by copying every pinned page in the fork.
  void wipe_in_children(std::size_t index, bool wanted) const noexcept {
    Mapping pages(chunk(index).address, align_down(chunk(index).size, system_page_size()));
    pages.wipe_in_children(wanted);
    pages.release();
  }

  // The page faults come first, so that the driver's lock is not held for them.
  bool try_register(std::size_t index) const {
    const Region region = chunk(index);
    const Scope scope = gpu_.enter();
    wipe_in_children(index, true);
    Mapping::unowned(region.address).populate(0, region.size);
    if (gpu_.driver().result_of(gpu_.driver().cuMemHostRegister_v2, region.pointer(), region.size,
                                host_portable) != success) {
      wipe_in_children(index, false);
      return false;
    }
    return true;
  }

  const Gpu& gpu_;
  ChunkBorders borders_;
  std::mutex mutex_;  // only for a chunk's first use, so that copies of the others go on
  std::vector<std::atomic<Chunk>> chunks_;
};

}  // namespace

ChunkBorders ChunkBorders::around(Address to, Address from) noexcept {
  ChunkedMemories& memories = ProcessWide<ChunkedMemories>::get();
  if (memories.any) {
    const std::lock_guard guard(memories.lock);
    for (const ChunkBorders& borders : memories.all) {
      if (borders.contains(to) || borders.contains(from)) {
        return borders;
      }
    }
  }
  return {};
}

std::unique_ptr<Pinning> Gpu::pin_on_demand(const Region& memory, std::size_t chunk_size) {
  return std::make_unique<HostPinning>(*this,
                                       ChunkBorders{memory.address, memory.size, chunk_size});
}

}  // namespace tenure::cuda
