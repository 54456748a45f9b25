#include "allocators/pool/pause.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "base/undo.hpp"
#include "core/registered_regions.hpp"

namespace tenure::pool {

TagGroup::TagGroup(Space& space, Ledger& ledger, Tenants& tenants, std::string_view tag,
                   bool paused)
    : space_(space), ledger_(ledger), tenants_(tenants), tag_(tag) {
  ledger.visit([&](Note& note) {
    if (note.tag == tag && note.paused == paused) {
      notes_.push_back(&note);
      bytes_ += note.freed ? 0 : note.block.size();
    }
  });
  tenants.visit([&](Tenant& tenant) {
    if (tenant.tag == tag && tenant.paused() == paused && tenant.annex) {
      members_.push_back(&tenant);
      bytes_ += tenant.live();
    }
  });
}

std::vector<PageRun> TagGroup::pages_of_blocks() const {
  std::vector<PageRun> runs;
  for (const Note* note : notes_) {
    space_.visit_ranges(note->block.lot, [&](Range range) {
      runs.push_back(supply().table().pages_touching(range));
    });
  }
  return runs;
}

// A registration pins the pages that were there, and would go on using them.
void TagGroup::refuse_registered() const {
  for (const Region& region : RegisteredRegion::all()) {
    const auto overlaps = [&](Range range) {
      return range.offset < region.address + region.size && region.address < range.end();
    };
    bool found = std::any_of(notes_.begin(), notes_.end(),
                             [&](const Note* note) { return overlaps(note->block.lot.range); });
    for (const Tenant* tenant : members_) {
      const std::vector<Range> addresses = tenant->annex->addresses();
      found = found || std::any_of(addresses.begin(), addresses.end(), overlaps);
    }
    if (found && !region.place.remote()) {
      throw Error(ErrorCode::already_registered, "cannot pause " + quote(tag_) + ": " +
                                                     to_string(region) +
                                                     " are registered, so their pages must stay");
    }
  }
}

void TagGroup::save() {
  for (Note* note : notes_) {
    note->saved.emplace(Region{space_.place(), note->block.lot.range.offset, note->block.size()});
  }
  const PageTable& table = supply().table();
  for (Tenant* tenant : members_) {
    for (const PageRun run : tenant->paused_runs) {
      tenant->saved.emplace_back(Region{
          space_.place(), tenant->annex->base() + table.bytes(run.first), table.bytes(run.count)});
    }
  }
}

void TagGroup::forget_saved() noexcept {
  for (Note* note : notes_) {
    note->saved.reset();
    space_.visit_ranges(note->block.lot, [&](Range range) { supply().unvacate(range); });
  }
  for (Tenant* tenant : members_) {
    tenant->saved.clear();
    tenant->paused_runs.clear();
  }
}

void TagGroup::unmap() noexcept {
  for (const Note* note : notes_) {
    if (KeptView* view = space_.view_of(note->block.lot)) {
      supply().views().unmap(*view);
    }
  }
  std::size_t returned = 0;
  for (Tenant* tenant : members_) {
    returned += space_.source.traits().can_stitch ? tenant->annex->filled_pages() : 0;
    tenant->annex->drop({0, tenant->annex->page_count()});
  }
  // Should this fail, the pages are free all the same, and go with the next trim.
  succeeds([&] {
    supply().release_among(pages_of_blocks());
    supply().release(returned);
  });
}

void TagGroup::pause(PauseMode mode) {
  if (empty()) {
    return;
  }
  refuse_registered();
  Undo undo([&] { forget_saved(); });
  for (Tenant* tenant : members_) {
    tenant->paused_runs = tenant->annex->filled_runs();
  }
  if (mode == PauseMode::save && space_.place().has_bytes()) {
    save();
  }
  for (const Note* note : notes_) {
    space_.visit_ranges(note->block.lot, [&](Range range) { supply().vacate(range); });
  }
  undo.dismiss();
  for (Note* note : notes_) {
    ledger_.set_paused(*note, true);
  }
  for (Tenant* tenant : members_) {
    tenant->set_paused(true);
  }
  unmap();
}

// The tenants come first: until the end, the blocks' pages count as free.
bool TagGroup::try_map(const std::vector<PageRun>& pages) {
  for (Tenant* tenant : members_) {
    for (const PageRun run : tenant->paused_runs) {
      if (!tenant->annex->try_fill(run, {})) {
        return false;
      }
    }
  }
  supply().release(supply().count_missing(pages), pages);  // rather than grow beside free pages
  return supply().try_supply(pages, true) &&
         std::all_of(notes_.begin(), notes_.end(), [&](const Note* note) {
           KeptView* view = space_.view_of(note->block.lot);
           return view == nullptr || supply().views().try_remap(*view);
         });
}

bool TagGroup::try_resume() {
  Undo undo([&] { unmap(); });
  if (!try_map(pages_of_blocks())) {
    return false;
  }
  for (const Note* note : notes_) {
    if (note->saved) {
      note->saved->restore();
    }
  }
  for (const Tenant* tenant : members_) {
    for (const SavedBytes& saved : tenant->saved) {
      saved.restore();
    }
  }
  undo.dismiss();
  forget_saved();
  for (Note* note : notes_) {
    ledger_.set_paused(*note, false);
  }
  for (Tenant* tenant : members_) {
    tenant->set_paused(false);
    tenant->has_surplus = true;
  }
  tenants_.note_surplus();
  space_.start_afresh();
  return true;
}

}  // namespace tenure::pool
