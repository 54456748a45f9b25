#include "plan/skyline.hpp"

#include <numeric>

namespace tenure::plan {

Skyline::Skyline(const Part& part)
    : items_(part.items),
      covering_(part.sections),
      starts_(part.sections + 1),
      floors_(part.sections),
      tops_(part.sections),
      loads_(part.loads),
      crossing_(part.sections + 1),
      witnesses_(part.sections),
      lowest_(part.items.size()),
      banned_(part.items.size(), nowhere) {
  for (Index i = 0; i < items_.size(); ++i) {
    ++starts_[items_[i].first + 1];
    for (Index section = items_[i].first; section < items_[i].end; ++section) {
      covering_[section].push_back(i);
      witnesses_[section] = i;
      crossing_[section] += section > items_[i].first ? 1 : 0;
    }
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
}

void Skyline::reset(Offsets highest) {
  undo(0);
  highest_ = std::move(highest);
}

void Skyline::undo(std::size_t mark) noexcept {
  steps_ += 3 * (trail_.size() - mark);
  for (; trail_.size() > mark; trail_.pop_back()) {
    *trail_.back().first = trail_.back().second;
  }
}

void Skyline::remove(Index item) {
  const Item& it = items_[item];
  set(lowest_[item], nowhere);
  set(loads_[it.first], loads_[it.first] - it.size);
  for (Index section = it.first + 1; section < it.end; ++section) {
    set(loads_[section], loads_[section] - it.size);
    set(crossing_[section], crossing_[section] - 1);
  }
}

bool Skyline::place(Index item, Level level, Units ceiling) {
  const Item& it = items_[item];
  const Level top = level + level_of(it.size);
  remove(item);
  for (Index section = it.first; section < it.end; ++section) {
    set(tops_[section], top);
  }
  return raise({it.first, it.end}, top, ceiling);
}

bool Skyline::raise(Sections sections, Level level, Units ceiling) {
  for (Index section = sections.first; section < sections.end; ++section) {
    set(floors_[section], level);
  }
  Sections changed = sections;
  bool all_fit = true;
  const auto lift = [&](Index item) {
    if (lowest_[item] < level) {
      set(lowest_[item], level);
      changed.include({items_[item].first, items_[item].end});
      all_fit = all_fit && level <= level_of(highest_[item]);
    }
  };
  std::for_each(covering_[sections.first].begin(), covering_[sections.first].end(), lift);
  for (Index item = starts_[sections.first + 1]; item < starts_[sections.end]; ++item) {
    lift(item);
  }
  steps_ += 2 * (covering_[sections.first].size() + changed.end - changed.first);
  for (Index section = changed.first; section < changed.end; ++section) {
    if (loads_[section] != 0 && !has_room(section, ceiling)) {
      return false;
    }
  }
  conflict_ = {sections.first, sections};
  return all_fit;
}

// The items that are left stack up from the lowest of them.
bool Skyline::has_room(Index section, Units ceiling) {
  const Level bound = level_of(ceiling - loads_[section]);
  Index& witness = witnesses_[section];
  if (lowest_[witness] <= bound) {
    return true;
  }
  steps_ += 2 * covering_[section].size();
  witness = *std::min_element(covering_[section].begin(), covering_[section].end(),
                              [&](Index a, Index b) { return lowest_[a] < lowest_[b]; });
  if (lowest_[witness] <= bound) {
    return true;
  }
  explain(section, bound);
  return false;
}

// Each of its items reaches the nearest floor above `bound` on the one side or on the other.
void Skyline::explain(Index section, Level bound) {
  Index after_left = section + 1;
  while (after_left > 0 && floors_[after_left - 1] <= bound) {
    --after_left;
  }
  Index right = section;
  while (right < floors_.size() && floors_[right] <= bound) {
    ++right;
  }
  bool all_reach_left = true;
  bool all_reach_right = true;
  for (const Index item : covering_[section]) {
    all_reach_left = all_reach_left && (!is_left(item) || items_[item].first < after_left);
    all_reach_right = all_reach_right && (!is_left(item) || items_[item].end > right);
  }
  conflict_ = {section,
               {all_reach_right && !all_reach_left ? section : after_left - 1,
                all_reach_left ? section + 1 : right + 1}};
}

bool Skyline::may_start(Index item, Level level) const noexcept {
  if (lowest_[item] != level || banned_[item] == level) {
    return false;
  }
  const Item& it = items_[item];
  if (!it.unconstrained()) {
    return it.lowest_from(level / 2) == level / 2;
  }
  // One that would rest on nothing has been tried further down.
  return std::find(tops_.begin() + it.first, tops_.begin() + it.end, level) !=
         tops_.begin() + it.end;
}

}  // namespace tenure::plan
