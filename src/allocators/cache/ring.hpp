// A circular list through its members, in order of arrival. A ring that stands alone is the head;
// the tag lets one object be in several. Every operation takes constant time, and none allocates.
// Not thread-safe.
#pragma once

namespace tenure::cache {

template <typename Member, typename Tag>
class Ring {
 public:
  Ring() = default;
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;

  // Null if it is empty.
  Member* newest() const noexcept { return member(older_); }
  Member* oldest() const noexcept { return member(newer_); }

  // Null at the end.
  Member* older_than(const Ring& link) const noexcept { return member(link.older_); }
  Member* newer_than(const Ring& link) const noexcept { return member(link.newer_); }

  void push(Ring& link) noexcept {
    Ring* const last = older_;
    link.older_ = last;
    link.newer_ = this;
    last->newer_ = &link;
    older_ = &link;
  }

  static void remove(Ring& link) noexcept {
    link.older_->newer_ = link.newer_;
    link.newer_->older_ = link.older_;
  }

 private:
  Member* member(Ring* link) const noexcept {
    return link != this ? &static_cast<Member&>(*link) : nullptr;
  }

  Ring* older_ = this;
  Ring* newer_ = this;
};

}  // namespace tenure::cache
