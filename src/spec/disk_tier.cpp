#include "spec/disk_tier.hpp"

#include "spec/fields.hpp"

namespace tenure {

Tier open_disk_tier(const Spec& spec) {
  const Fields fields(spec, {.keys = {"dir", "size", "io_uring"}});
  fields.text("size");  // refuses a spec without it
  return disk_tier({.dir = fields.text("dir"),
                    .size = *fields.size("size"),
                    .io_uring = fields.flag("io_uring").value_or(true)});
}

}  // namespace tenure
