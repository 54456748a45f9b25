// `tenure.Bucket`.
#include <string>

#include "bindings.hpp"
#include "exchange.hpp"
#include "tenure/s3.hpp"

namespace tenure::python {
namespace {

using OptionalText = std::optional<std::string>;

void construct_bucket(Bucket* self, const std::string& url, const OptionalText& endpoint,
                      const OptionalText& region, const OptionalText& profile,
                      const PathArgument& ca_file, bool anonymous, bool virtual_host,
                      double timeout, int retries, const SizeArgument& part_size, int connections) {
  const S3Options options{.url = url,
                          .endpoint = endpoint.value_or(""),
                          .region = region.value_or(""),
                          .profile = profile.value_or(""),
                          .ca_file = ca_file.is_none() ? "" : to_path(ca_file),
                          .anonymous = anonymous,
                          .virtual_host = virtual_host,
                          .timeout = to_timeout(timeout),
                          .retries = retries,
                          .part_size = to_size(part_size),
                          .connections = connections};
  new (self) Bucket(unlocked([&] { return Bucket(options); }));
}

void put_object(const Bucket& self, const std::string& key, nb::handle source) {
  const Access from = reach(source, {});
  unlocked([&] { self.put(key, from.bytes, from.stream); });
}

void get_object_into(const Bucket& self, const std::string& key, nb::handle target,
                     const SizeArgument& offset) {
  const Access to = reach(target, {});
  const std::size_t start = to_size(offset);
  require_writable(to);
  unlocked([&] { self.get(key, to.bytes, start, to.stream); });
}

StorageObject open_object(const Bucket& self, const std::string& key, const SizeArgument& size) {
  const auto bytes = to_optional_size(size);
  return StorageObject(unlocked([&] { return self.open(key, bytes); }));
}

nb::bytes get_object(const Bucket& self, const std::string& key, const SizeArgument& offset,
                     const SizeArgument& size) {
  if (size.is_none() || to_size(size) == 0) {
    const nb::object range = nb::cast(open_object(self, key, nb::borrow<SizeArgument>(nb::none())))
                                 .attr("view")(offset, size);
    return nb::cast<nb::bytes>(range.attr("tobytes")());
  }
  const std::size_t start = to_size(offset);
  const auto length = static_cast<Py_ssize_t>(std::min<std::size_t>(to_size(size), PY_SSIZE_T_MAX));
  auto bytes = nb::steal<nb::bytes>(
      result_of([&] { return PyBytes_FromStringAndSize(nullptr, length); }).release());
  const Region to{{}, reinterpret_cast<Address>(bytes.c_str()), bytes.size()};
  unlocked([&] { self.get(key, to, start); });
  return bytes;
}

DictOf<int> list_objects(const Bucket& self, const std::string& prefix) {
  nb::dict sizes;
  for (const ObjectInfo& object : unlocked([&] { return self.list(prefix); })) {
    sizes[to_text(object.key)] = object.size;
  }
  return sizes;
}

}  // namespace

void bind_bucket(nb::module_& module) {
  using Self = const Bucket&;
  const S3Options usual{};
  nb::class_<Bucket>(module, "Bucket", "The objects under a URL in an S3 store.")
      .def("__init__", construct_bucket, "url"_a, nb::kw_only(), "endpoint"_a = nb::none(),
           "region"_a = nb::none(), "profile"_a = nb::none(), "ca_file"_a = nb::none(),
           "anonymous"_a = false, "virtual_host"_a = false,
           "timeout"_a = std::chrono::duration<double>(usual.timeout).count(),
           "retries"_a = usual.retries, "part_size"_a = usual.part_size,
           "connections"_a = usual.connections,
           "Contacts nothing. Credentials are AWS's variables or files. The timeout is in seconds.")
      .def_prop_ro("url", [](Self self) { return to_text(self.url()); })
      .def(
          "create", [](Self self) { unlocked([&] { self.create(); }); },
          "Makes the bucket, unless it is there and is the caller's.")
      .def("put", put_object, "key"_a, "source"_a, "From a view, or anything that can be borrowed.")
      .def("get", get_object, "key"_a, "offset"_a = 0, "size"_a = nb::none(),
           "By default, all that follows the offset.")
      .def("get_into", get_object_into, "key"_a, "target"_a, "offset"_a = 0,
           "Fills a view, or anything writable that can be borrowed.")
      .def(
          "size_of",
          [](Self self, const std::string& key) {
            return unlocked([&] { return self.size_of(key); });
          },
          "key"_a, "None if there is no such object.")
      .def(
          "remove", [](Self self, const std::string& key) { unlocked([&] { self.remove(key); }); },
          "key"_a, "A missing object is no error.")
      .def("list", list_objects, "prefix"_a = "", "The size of each object, in the keys' order.")
      .def("open", open_object, "key"_a, "size"_a = nb::none(),
           "A storage for an object. With a size, a copy to all of it makes the object.")
      .def("__repr__",
           [](Self self) { return nb::str("<tenure.Bucket {}>").format(to_text(self.url())); });
}

}  // namespace tenure::python
