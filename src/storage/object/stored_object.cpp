#include "storage/object/stored_object.hpp"

#include <algorithm>
#include <vector>

namespace tenure::s3 {
namespace {

std::atomic<std::uint64_t> objects_made{0};

}  // namespace

StoredObject::StoredObject(std::shared_ptr<Client> client, std::string_view key, std::size_t size,
                           Role role)
    : client_(std::move(client)),
      key_(client_->checked_key(key)),
      size_(size),
      role_(role),
      id_(++objects_made) {}

StoredObject::~StoredObject() {
  if (role_ == Role::temporary && sent_ && fork_depth_ == fork_depth()) {
    client_->try_remove(key_);
  }
}

void StoredObject::read(std::uint64_t offset, std::span<std::byte> to) {
  if (is_blank()) {
    std::fill(to.begin(), to.end(), std::byte{0});
  } else {
    check_size(client_->get(key_, offset, Pieces(to)));
  }
}

void StoredObject::read_in_steps(std::uint64_t offset, std::size_t size, const Step& take) {
  if (!is_blank()) {
    check_size(client_->get_in_steps(key_, offset, size, take));
    return;
  }
  std::vector<std::byte> zeros(std::min(size, 16 * MiB));
  for (std::size_t done = 0; done < size; done += zeros.size()) {
    take(done, std::span(zeros).first(std::min(zeros.size(), size - done)));
  }
}

void StoredObject::write(std::uint64_t offset, std::span<const std::byte> from) {
  begin_write(offset, from.size());
  client_->put(key_, Pieces(from));
  written_ = true;
}

void StoredObject::write_in_steps(std::uint64_t offset, std::size_t size, const Step& give) {
  begin_write(offset, size);
  client_->put_in_steps(key_, size, give);
  written_ = true;
}

void StoredObject::begin_write(std::uint64_t offset, std::size_t size) {
  if (size != size_) {
    throw Error(ErrorCode::invalid_argument,
                "an object is written whole, and " + std::to_string(size) + " bytes at offset " +
                    std::to_string(offset) + " are a part of the " + std::to_string(size_) +
                    " of " + client_->service().url(key_));
  }
  if (role_ == Role::temporary && fork_depth_ != fork_depth()) {
    throw Error(ErrorCode::not_accessible,
                client_->service().url(key_) + " belongs to the parent process");
  }
  sent_ = true;
}

void StoredObject::check_size(const Version& version) const {
  if (role_ != Role::range && version.size.value_or(size_) != size_) {
    throw Error(ErrorCode::operation_failed, client_->service().url(key_) + " has " +
                                                 std::to_string(*version.size) + " bytes, not " +
                                                 std::to_string(size_));
  }
}

}  // namespace tenure::s3
