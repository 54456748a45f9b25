#include "storage/cuda/gather_kernel.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>

#include "storage/cuda/gpu.hpp"

namespace tenure::cuda {
namespace {

// All that one launch needs is in its argument, which may have 4 KiB.
struct GatherArgument {
  std::array<CopyRun, 48> runs{};
  std::array<std::array<std::uint32_t, 2>, 256> blocks{};  // to, and from
  std::uint32_t run_count = 0;
  std::uint32_t block_count = 0;
};

static_assert(sizeof(CopyRun) == 40 && offsetof(GatherArgument, blocks) == 1920 &&
              offsetof(GatherArgument, run_count) == 3968 && sizeof(GatherArgument) == 3976);

// Each warp copies whole pieces, and each of its threads 16 bytes at a time.
constexpr const char* gather_source = R"(
.version 7.0
.target sm_52
.address_size 64
.visible .entry gather(.param .align 8 .b8 argument[3976]) .maxntid 1024, 1, 1
{
  .reg .pred %done;
  .reg .u32 %piece, %pieces, %warps, %runs, %index, %lane, %x, %y, %z, %w;
  .reg .u64 %base, %run, %pair, %to, %from, %stride, %block, %size, %offset, %at;

  mov.u64 %base, argument;
  ld.param.u32 %runs, [argument+3968];
  ld.param.u32 %pieces, [argument+3972];
  mul.lo.u32 %pieces, %pieces, %runs;
  mov.u32 %x, %tid.x;
  mov.u32 %y, %ntid.x;
  mov.u32 %z, %ctaid.x;
  mov.u32 %w, %nctaid.x;
  and.b32 %lane, %x, 31;
  mad.lo.u32 %piece, %z, %y, %x;
  shr.u32 %piece, %piece, 5;
  mul.lo.u32 %warps, %w, %y;
  shr.u32 %warps, %warps, 5;

next_piece:
  setp.ge.u32 %done, %piece, %pieces;
  @%done ret;
  rem.u32 %index, %piece, %runs;
  mad.wide.u32 %run, %index, 40, %base;
  div.u32 %index, %piece, %runs;
  mad.wide.u32 %pair, %index, 8, %base;
  add.u32 %piece, %piece, %warps;

  ld.param.u64 %to, [%run];
  ld.param.u64 %stride, [%run+8];
  ld.param.u32 %index, [%pair+1920];
  cvt.u64.u32 %block, %index;
  mad.lo.u64 %to, %block, %stride, %to;
  ld.param.u64 %from, [%run+16];
  ld.param.u64 %stride, [%run+24];
  ld.param.u32 %index, [%pair+1924];
  cvt.u64.u32 %block, %index;
  mad.lo.u64 %from, %block, %stride, %from;
  ld.param.u64 %size, [%run+32];
  mul.wide.u32 %offset, %lane, 16;

next_bytes:
  setp.ge.u64 %done, %offset, %size;
  @%done bra next_piece;
  add.u64 %at, %from, %offset;
  ld.global.cs.v4.u32 {%x, %y, %z, %w}, [%at];
  add.u64 %at, %to, %offset;
  st.global.cs.v4.u32 [%at], {%x, %y, %z, %w};
  add.u64 %offset, %offset, 512;
  bra next_bytes;
}
)";

// These keep 256 KiB in flight, which covers the latency of the bus, and leave most of the device
// to the engine.
constexpr unsigned gather_grid = 16;
constexpr unsigned gather_threads = 1024;

std::size_t largest_gathered_piece() noexcept {
  const char* bytes = std::getenv("TENURE_GATHER_UP_TO");
  return bytes != nullptr ? std::strtoull(bytes, nullptr, 10) : 0;
}

}  // namespace

bool GatherKernel::suits(const CopyBatch& batch) noexcept {
  const std::size_t largest = largest_gathered_piece();
  const auto suits_run = [&](const CopyRun& run) {
    return run.size <= largest &&
           (run.to | run.to_stride | run.from | run.from_stride | run.size) % 16 == 0;
  };
  const auto suits_block = [](const BlockPair& block) {
    return std::max(block.to, block.from) <= std::numeric_limits<std::uint32_t>::max();
  };
  return batch.runs.size() * batch.blocks.size() >= 64 &&
         std::ranges::all_of(batch.runs, suits_run) &&
         std::ranges::all_of(batch.blocks, suits_block);
}

// Two threads may both load it, which wastes only a module. Modules go with their context.
Kernel GatherKernel::load(const Gpu& gpu) {
  Kernel kernel = kernel_;
  if (kernel != nullptr || is_refused_) {
    return kernel;
  }
  const Driver& driver = gpu.driver();
  Module module = nullptr;
  if (!gpu.has(attribute_host_pointer_for_registered) ||
      driver.result_of(driver.cuModuleLoadData, &module, gather_source) != success ||
      driver.result_of(driver.cuModuleGetFunction, &kernel, module, "gather") != success) {
    is_refused_ = true;
    return nullptr;
  }
  return kernel_ = kernel;
}

bool GatherKernel::try_launch(const Gpu& gpu, const CopyBatch& batch, Stream stream) {
  Kernel kernel = load(gpu);
  if (kernel == nullptr) {
    return false;
  }
  GatherArgument argument;
  void* arguments = &argument;
  for (auto runs = batch.runs; !runs.empty(); runs = runs.subspan(argument.run_count)) {
    argument.run_count = static_cast<std::uint32_t>(std::min(runs.size(), argument.runs.size()));
    std::ranges::copy(runs.first(argument.run_count), argument.runs.begin());
    for (auto blocks = batch.blocks; !blocks.empty();
         blocks = blocks.subspan(argument.block_count)) {
      argument.block_count =
          static_cast<std::uint32_t>(std::min(blocks.size(), argument.blocks.size()));
      for (std::size_t i = 0; i < argument.block_count; ++i) {
        argument.blocks[i] = {static_cast<std::uint32_t>(blocks[i].to),
                              static_cast<std::uint32_t>(blocks[i].from)};
      }
      gpu.driver().call(gpu.driver().cuLaunchKernel, kernel, gather_grid, 1U, 1U, gather_threads,
                        1U, 1U, 0U, raw(stream), &arguments, nullptr);
    }
  }
  return true;
}

}  // namespace tenure::cuda
