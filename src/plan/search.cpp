#include "plan/search.hpp"

#include <functional>

namespace tenure::plan {

Search::Search(const Part& part, std::uint64_t seed)
    : part_(part),
      skyline_(part),
      preferences_(part, seed),
      offsets_(part.items.size()),
      candidates_(part.sections + 1),
      inside_(part.sections + 1) {}

Search::Result Search::run(std::size_t height_bytes, std::uint64_t patience, Effort& effort) {
  effort.spend(30 * part_.items.size());
  if (!begin(height_bytes)) {
    return Result::impossible;
  }
  preferences_.redraw();
  for (std::uint64_t left = patience * part_.items.size(); left > 0 && !effort.cancelled();
       --left) {
    if (!narrow_zone()) {
      return Result::found;
    }
    effort.spend(100 + 4 * (zone_.sections.end - zone_.sections.first) + skyline_.take_steps());
    if (!step() && !backtrack()) {
      return Result::impossible;
    }
  }
  return Result::gave_up;
}

bool Search::begin(std::size_t height_bytes) {
  const std::size_t room = saturating_subtract(height_bytes, part_.base * part_.grain);
  Offsets highest;
  Units ceiling = 0;
  for (const Item& item : part_.items) {
    const Units limit = saturating_subtract(room, item.bytes) / part_.grain;
    if (item.bytes > room || item.lowest_from(0) > limit) {
      return false;
    }
    highest.push_back(std::min(limit - limit % item.alignment, item.fixed));
    ceiling = std::max(ceiling, highest.back() + item.size);
  }
  interchangeable_ = true;
  for (std::size_t i = 0; i < highest.size(); ++i) {
    const Item& item = part_.items[i];
    interchangeable_ &= item.unconstrained() && highest[i] + item.size == ceiling;
  }
  skyline_.reset(std::move(highest));
  zone_ = {{0, part_.sections}, ceiling};
  later_zones_.clear();
  choices_.clear();
  options_.clear();
  return *std::max_element(part_.loads.begin(), part_.loads.end()) <= ceiling;
}

// Moves on to sections that have items left and cannot be divided. False if there are none.
bool Search::narrow_zone() {
  auto& [first, end] = zone_.sections;
  while (first == end || skyline_.load(first) == 0) {
    if (first != end) {
      ++first;
    } else if (zone_.next == no_zone) {
      return false;
    } else {
      zone_ = later_zones_[zone_.next];
    }
  }
  for (Index cut = first + 1; cut < end; ++cut) {
    if (skyline_.joins_previous(cut)) {
      continue;
    }
    Zone later = zone_;
    later.sections.first = cut;
    end = cut;
    // The side that has failed more goes first, since the other's work is lost if it fails again.
    if (preferences_.blame_of(later.sections) > preferences_.blame_of(zone_.sections)) {
      std::swap(later.sections, zone_.sections);
    }
    zone_.next = static_cast<Index>(later_zones_.size());
    later_zones_.push_back(later);
    return narrow_zone();
  }
  return true;
}

// False if it ends in a conflict.
bool Search::step() {
  if (interchangeable_ && hang_from_ceiling()) {
    return true;
  }
  const auto [first, end] = zone_.sections;
  Spot best;
  for (Sections run{first, first}; run.end < end;) {
    run.first = run.end;
    const Level level = skyline_.floor(run.first);
    while (run.end < end && skyline_.floor(run.end) == level) {
      ++run.end;
    }
    const Level wall = std::min(run.first > first ? skyline_.floor(run.first - 1) : nowhere,
                                run.end < end ? skyline_.floor(run.end) : nowhere);
    if (wall < level) {
      continue;
    }
    if (level % 2 != 0) {
      return leave_closed(run, wall);
    }
    if (const std::optional<bool> forced = examine(run, wall, best)) {
      return *forced;
    }
  }
  return branch(best);
}

// An item that spans the zone can change places with all that lie above it.
bool Search::hang_from_ceiling() {
  const auto [first, end] = zone_.sections;
  for (Index i = skyline_.first_item_from(first); i < skyline_.first_item_from(first + 1); ++i) {
    if (skyline_.is_left(i) && part_.items[i].end == end) {
      push_choice(zone_.sections, zone_.sections);
      skyline_.remove(i);
      zone_.ceiling -= part_.items[i].size;
      offsets_[i] = zone_.ceiling;
      return true;
    }
  }
  return false;
}

// Nothing starts on this valley's floor. So the next item here rests on a wall, unless its
// alignment or its fixed offset holds it up.
bool Search::leave_closed(Sections valley, Level wall) {
  const Units floor = skyline_.floor(valley.first) / 2;
  Level next = wall;
  Level lowest_top = nowhere;
  for (Index i = skyline_.first_item_from(valley.first); i < skyline_.first_item_from(valley.end);
       ++i) {
    const Item& item = part_.items[i];
    if (!skyline_.is_left(i) || item.end > valley.end) {
      continue;
    }
    if (const Units lowest = item.lowest_from(floor); lowest != floor) {
      next = std::min(next, level_of(lowest));
    } else {
      lowest_top = std::min(lowest_top, level_of(floor + item.size));
    }
  }
  if (lowest_top <= next) {  // that item could move into the room that would be given up
    cause_ = with_walls(valley);
    return false;
  }
  push_choice(valley, with_walls(valley));
  return survives(skyline_.raise(valley, next, zone_.ceiling));
}

void Search::count_in(Sections valley) {
  const Level level = skyline_.floor(valley.first);
  for (Index section = valley.first; section <= valley.end; ++section) {
    candidates_[section] = 0;
    inside_[section] = 0;
  }
  for (Index i = skyline_.first_item_from(valley.first); i < skyline_.first_item_from(valley.end);
       ++i) {
    const Item& item = part_.items[i];
    if (!skyline_.is_left(i) || item.end > valley.end) {
      continue;
    }
    inside_[item.first] += item.size;
    inside_[item.end] -= item.size;
    if (skyline_.may_start(i, level)) {
      ++candidates_[item.first];
      --candidates_[item.end];
    }
  }
}

// Offers the valley's sections to `best`, unless it leaves no choice: then that is the step.
std::optional<bool> Search::examine(Sections valley, Level wall, Spot& best) {
  count_in(valley);
  const Level level = skyline_.floor(valley.first);
  std::uint64_t candidates = 0;
  Units inside = 0;
  for (Index section = valley.first; section < valley.end; ++section) {
    candidates += candidates_[section];
    inside += inside_[section];
    const Units load = skyline_.load(section);
    // The items that reach out of the valley all lie above its lower wall.
    if (load > inside && wall > level_of(zone_.ceiling - (load - inside))) {
      return fail(section, valley);
    }
    if (candidates == 0) {
      Sections empty{section, section + 1};
      while (empty.end < valley.end && candidates_[empty.end] == 0) {
        ++empty.end;
      }
      push_choice(empty, with_walls(valley));
      return survives(skyline_.raise(empty, level + 1, zone_.ceiling));
    }
    const double order = preferences_.order_of(section, level / 2, zone_.ceiling - load - level / 2,
                                               zone_.ceiling, candidates);
    if (order < best.order) {
      best = {order, section, valley};
    }
  }
  return std::nullopt;
}

bool Search::branch(const Spot& spot) {
  Choice& choice = push_choice(spot.valley, with_walls(spot.valley));
  const Level level = skyline_.floor(spot.section);
  for (const Index i : skyline_.items_in(spot.section)) {
    if (!skyline_.may_start(i, level)) {
      continue;
    }
    const Item& item = part_.items[i];
    const auto flush = [&](Index section) {
      return skyline_.floor(section) / 2 == level / 2 + item.size ? 1 : 0;
    };
    options_.emplace_back(
        preferences_.merit_of(
            i, level / 2,
            (item.first == spot.valley.first ? 1 : 0) + (item.end == spot.valley.end ? 1 : 0),
            (item.first > zone_.sections.first ? flush(item.first - 1) : 0) +
                (item.end < zone_.sections.end ? flush(item.end) : 0)),
        i);
  }
  std::sort(options_.begin() + static_cast<std::ptrdiff_t>(choice.first_option), options_.end(),
            std::greater());
  choice.next_option = choice.first_option;
  choice.end_option = options_.size();
  choice.section = spot.section;
  return try_next_option();
}

bool Search::try_next_option() {
  Choice& choice = choices_.back();
  const Level level = skyline_.floor(choice.section);
  const std::size_t option = choice.next_option++;
  if (option == choice.end_option) {
    choice.changed = {choice.section, choice.section + 1};
    return survives(skyline_.raise(choice.changed, level + 1, zone_.ceiling));
  }
  const Index i = options_[option].second;
  const Item& item = part_.items[i];
  choice.changed = {item.first, item.end};
  for (std::size_t tried = choice.first_option; interchangeable_ && tried < option; ++tried) {
    const Item& other = part_.items[options_[tried].second];
    if (other.first != item.first || other.end != item.end) {
      continue;
    }
    if (other.size == item.size) {  // its twin has failed here
      cause_ = choice.changed;
      return false;
    }
    // These two have failed in the other order.
    skyline_.ban(options_[tried].second, level + level_of(item.size));
  }
  offsets_[i] = level / 2;
  const bool fits = skyline_.place(i, level, zone_.ceiling);
  if (fits) {
    preferences_.remember(i, offsets_[i]);
  }
  return survives(fits);
}

// False if no choice is left.
bool Search::backtrack() {
  while (!choices_.empty()) {
    Choice& choice = choices_.back();
    if (cause_.meets(choice.changed)) {
      choice.cause.include(cause_);
      cause_ = choice.cause;
      if (choice.next_option <= choice.end_option) {
        skyline_.undo(choice.mark);
        zone_ = choice.zone;
        later_zones_.resize(choice.later_zones);
        if (try_next_option()) {
          return true;
        }
        continue;
      }
    }
    options_.resize(choice.first_option);
    choices_.pop_back();
  }
  return false;
}

// It has no option left, unless the caller gives it some.
Search::Choice& Search::push_choice(Sections changed, Sections cause) {
  return choices_.emplace_back(Choice{.zone = zone_,
                                      .mark = skyline_.mark(),
                                      .later_zones = later_zones_.size(),
                                      .changed = changed,
                                      .cause = cause,
                                      .first_option = options_.size(),
                                      .next_option = options_.size() + 1,
                                      .end_option = options_.size()});
}

Sections Search::with_walls(Sections valley) const noexcept {
  return {valley.first - (valley.first > zone_.sections.first ? 1 : 0),
          valley.end + (valley.end < zone_.sections.end ? 1 : 0)};
}

bool Search::survives(bool fits) {
  if (!fits) {
    cause_ = skyline_.conflict().cause;
    preferences_.blame(skyline_.conflict().section, skyline_);
  }
  return fits;
}

bool Search::fail(Index section, Sections valley) {
  cause_ = with_walls(valley);
  preferences_.blame(section, skyline_);
  return false;
}

}  // namespace tenure::plan
