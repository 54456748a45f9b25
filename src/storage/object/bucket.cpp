// `Bucket`, and the source of temporary objects.
#include <ostream>

#include "base/arithmetic.hpp"
#include "base/text.hpp"
#include "core/charge.hpp"
#include "storage/object/stored_object.hpp"
#include "tenure/copy.hpp"
#include "tenure/s3.hpp"

namespace tenure {
namespace {

using s3::StoredObject;

constexpr std::size_t largest_object = 50'000 * GiB;  // 10,000 parts of 5 GiB

Storage object_storage(const std::shared_ptr<s3::Client>& client, std::string_view key,
                       std::size_t size, StoredObject::Role role) {
  if (size > largest_object) {
    throw Error(
        role == StoredObject::Role::range ? ErrorCode::out_of_bounds : ErrorCode::invalid_argument,
        "no object has " + std::to_string(size) + " bytes: the most is 50,000 GiB");
  }
  std::optional<Storage> storage = try_make_storage(
      {Kind::object}, size, nullptr, std::make_shared<StoredObject>(client, key, size, role));
  if (!storage) {
    throw OutOfMemory(ErrorCode::out_of_memory, "too many objects are open");
  }
  return std::move(*storage);
}

class ObjectSource final : public Source {
 public:
  ObjectSource(const S3Options& options, std::size_t capacity)
      : Source({.place = {Kind::object}}, capacity),
        client_(std::make_shared<s3::Client>(options)) {
    client_->check_access();
  }

  std::string name() const override { return "s3(url='" + client_->service().url() + "')"; }

  std::size_t largest_request() const noexcept override {
    return std::min(largest_object, Source::largest_request());
  }

  std::optional<Storage> try_allocate(std::size_t size) override {
    auto charge = std::make_shared<Charge>(shared_meter());
    if (size > largest_object || !charge->try_add(size)) {
      return std::nullopt;
    }
    auto object = std::make_shared<StoredObject>(client_, "tenure-temporary/" + s3::unique_name(),
                                                 size, StoredObject::Role::temporary);
    return try_make_storage(place(), size, std::move(charge), std::move(object));
  }

 private:
  std::shared_ptr<s3::Client> client_;
};

}  // namespace

Bucket::Bucket(const S3Options& options) : client_(std::make_shared<s3::Client>(options)) {}

std::string Bucket::url() const {
  return client_->service().url();
}

void Bucket::create() const {
  client_->create_bucket();
}

void Bucket::put(std::string_view key, const View& from, Stream stream) const {
  if (from.size() == 0) {  // which `copy` would take as nothing to do
    client_->put(key, {});
  } else {
    copy(open(key, from.size()), from, stream);
  }
}

void Bucket::get(std::string_view key, const View& to, std::size_t offset, Stream stream) const {
  const Storage object = to.size() == 0
                             ? open(key)
                             : object_storage(client_, key, saturating_add(offset, to.size()),
                                              StoredObject::Role::range);
  copy(to, object.view(offset, to.size()), stream);
}

std::optional<std::size_t> Bucket::size_of(std::string_view key) const {
  return client_->size_of(key);
}

void Bucket::remove(std::string_view key) const {
  client_->remove(key);
}

std::vector<ObjectInfo> Bucket::list(std::string_view prefix) const {
  return client_->list(prefix);
}

Storage Bucket::open(std::string_view key, std::optional<std::size_t> size) const {
  if (!size && !(size = size_of(key))) {
    throw Error(ErrorCode::not_found, "there is no object " + client_->service().url(key));
  }
  return object_storage(client_, key, *size, StoredObject::Role::named);
}

std::shared_ptr<Source> s3_source(const S3Options& options, std::size_t capacity) {
  return std::make_shared<ObjectSource>(options, capacity);
}

std::ostream& operator<<(std::ostream& out, const Bucket& bucket) {
  return out << "bucket at " << bucket.url();
}

std::ostream& operator<<(std::ostream& out, const ObjectInfo& object) {
  return out << quote(object.key) << " of " << object.size << " bytes";
}

}  // namespace tenure
