#include "work.hpp"

#include <algorithm>
#include <tuple>

#include "call.hpp"

namespace stand_in {
namespace {

// The part of an operand that lies in one region.
struct Piece {
  std::shared_ptr<Memory> memory;
  uint64_t address = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
};
using Pieces = std::vector<Piece>;

bool allows(const Region& region, int device, bool writes) {
  if (region.kind == Kind::mapping) {
    const auto grant = region.grants.find(device);
    return grant != region.grants.end() &&
           grant->second >=
               (writes ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_READ);
  }
  if (region.kind == Kind::device) {
    const int owner = region.memory->device;
    return device == owner || device_at(device).enabled_peers.contains(owner);
  }
  return !(writes && region.read_only);
}

bool is_pageable(uint64_t address) {
  return address != 0 && !is_device_address(address) && region_at(address) == nullptr;
}

Pieces resolve(const Operand& operand, uint64_t size, bool writes) {
  if (is_pageable(operand.address)) {
    require(!overlaps_region(operand.address, size), "bounds",
            "a range of host memory is pinned only in part");
    const Memory pageable{.size = size, .host_address = operand.address};
    return {{std::make_shared<Memory>(pageable), operand.address, 0, size}};
  }
  Pieces pieces;
  for (uint64_t done = 0; done < size; done += pieces.back().size) {
    const uint64_t address = operand.address + done;
    const Region* const region = region_at(address);
    if (region == nullptr || (done > 0 && region->kind != Kind::mapping)) {
      refuse(CUDA_ERROR_INVALID_VALUE, "bounds",
             range_text(operand.address, size) + " are not all mapped, or in one allocation");
    }
    if (!allows(*region, operand.device, writes) &&
        !(operand.owner_will_do && allows(*region, region->memory->device, writes))) {
      refuse(CUDA_ERROR_INVALID_VALUE, "access",
             "device " + std::to_string(operand.device) + " may not " +
                 (writes ? "write " : "read ") + range_text(operand.address, size));
    }
    pieces.push_back({region->memory, address, address - region->start,
                      std::min(size - done, region->end() - address)});
  }
  return pieces;
}

// Notes an access by the next task of `queue`, which follows `after`. True if it is in a race.
bool note_access(const Piece& piece, bool writes, const std::shared_ptr<Queue>& queue,
                 const Clock& after) {
  const Access access{piece.offset, piece.offset + piece.size, writes, queue,
                      queue->submitted() + 1};
  bool races = false;
  std::erase_if(piece.memory->accesses, [&](const Access& earlier) {
    if (earlier.queue->completed >= earlier.count) {
      return true;
    }
    if (earlier.end <= access.begin || access.end <= earlier.begin) {
      return false;
    }
    if (!after.includes(earlier.queue, earlier.count)) {
      races = races || writes || earlier.writes;
      return false;
    }
    // Whatever would race with the earlier access now races with this one.
    return (writes || !earlier.writes) && access.begin <= earlier.begin &&
           earlier.end <= access.end;
  });
  piece.memory->accesses.push_back(access);
  if (Region* const region = region_at(piece.address)) {
    region->users.add(queue, access.count);
  }
  return races;
}

void note_accesses(const Pieces& pieces, bool writes, const std::shared_ptr<Queue>& queue,
                   const Clock& after) {
  bool reported = false;
  for (const Piece& piece : pieces) {
    if (note_access(piece, writes, queue, after) && !reported) {
      reported = true;
      report("race", std::string(writes ? "writing " : "reading ") +
                         range_text(piece.address, piece.size) +
                         " is not ordered after another access to those bytes");
    }
  }
}

std::vector<Run> read(const Pieces& pieces) {
  std::vector<Run> runs;
  for (const auto& [memory, address, offset, size] : pieces) {
    if (memory->gone) {
      runs.push_back({.size = size});
    } else if (memory->host_address != 0) {
      runs.push_back(read_host(address, size));
    } else {
      const std::vector<Run> parts = memory->contents.read(offset, size);
      runs.insert(runs.end(), parts.begin(), parts.end());
    }
  }
  return runs;
}

void write(const Pieces& pieces, const std::vector<Run>& runs) {
  auto run = runs.begin();
  uint64_t used = 0;
  for (const auto& [memory, address, offset, size] : pieces) {
    for (uint64_t done = 0; done < size;) {
      const Run part = part_of(*run, used, std::min(size - done, run->size - used));
      if (memory->host_address == 0) {
        memory->contents.write(offset + done, part);
      } else if (!memory->gone) {
        write_host(address + done, part);
      }
      done += part.size;
      used += part.size;
      if (used == run->size) {
        ++run;
        used = 0;
      }
    }
  }
}

std::pair<Pieces, Pieces> resolve(const Work& work) {
  if (work.size == 0) {
    return {};
  }
  require(work.from || !is_pageable(work.to.address), "bounds", "pageable memory cannot be filled");
  return {resolve(work.to, work.size, true),
          work.from ? resolve(*work.from, work.size, false) : Pieces{}};
}

}  // namespace

void check(const Work& work) {
  resolve(work);
}

void check_batch(const std::vector<Work>& copies) {
  std::vector<std::tuple<uint64_t, uint64_t, bool>> ranges;  // start, end, and whether written
  for (const Work& copy : copies) {
    check(copy);
    ranges.emplace_back(copy.to.address, copy.to.address + copy.size, true);
    ranges.emplace_back(copy.from->address, copy.from->address + copy.size, false);
  }
  std::sort(ranges.begin(), ranges.end());
  uint64_t written_end = 0;
  uint64_t used_end = 0;
  for (const auto& [start, end, writes] : ranges) {
    if (start < (writes ? used_end : written_end)) {
      report("race", "the copies of a batch have no order, and two use " + range_text(start, 1));
      return;
    }
    used_end = std::max(used_end, end);
    written_end = writes ? std::max(written_end, end) : written_end;
  }
}

void submit(const Work& work, const std::shared_ptr<Queue>& queue, Clock& position, bool stage) {
  if (work.function != nullptr) {
    enqueue(queue, position, [work] {
      this_thread().in_host_function = true;
      call_unlocked(work.function, work.argument);
      this_thread().in_host_function = false;
    });
    return;
  }
  auto [to, from] = resolve(work);
  note_accesses(from, false, queue, position);
  note_accesses(to, true, queue, position);
  if (work.from && !(stage && is_pageable(work.from->address))) {
    enqueue(queue, position,
            [to = std::move(to), from = std::move(from)] { write(to, read(from)); });
    return;
  }
  auto runs = work.from ? read(from) : std::vector<Run>{{.size = work.size, .fill = work.fill}};
  enqueue(queue, position, [to = std::move(to), runs = std::move(runs)] { write(to, runs); });
}

}  // namespace stand_in
