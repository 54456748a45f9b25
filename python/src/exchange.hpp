// The three protocols by which memory passes between Tenure and a framework, in both directions.
// All need the interpreter's lock.
#pragma once

#include <optional>
#include <utility>

#include "memory.hpp"
#include "tenure/borrow.hpp"

namespace tenure::python {

// A framework's tensor, as one of the protocols describes it.
struct Foreign {
  Tensor tensor;
  const DataType* type = nullptr;  // null: it is taken as plain bytes
  bool read_only = false;

  // For the protocols that count strides in bytes, which need not be whole elements.
  void set_byte_strides(const std::vector<std::int64_t>& strides);
};

// Throws `invalid_argument` unless the tensor is contiguous, and on the place if one is given.
// With no stream, it takes the one that the tensor names, or else the default one.
StorageObject borrow_object(nb::handle tensor, std::optional<Place> place,
                            const std::optional<OwnedStream>& stream);

struct StridedTensor {
  const DataType* type = nullptr;  // null if Tenure has no name for it
  std::size_t element_size = 1;
  std::vector<std::size_t> shape;
  std::vector<std::size_t> strides;  // in bytes
  StorageObject memory;              // from its first element to its last
};

// A tensor with any strides that are not negative, for the stream that it names.
StridedTensor borrow_strided(nb::handle tensor);

// The bytes of a view, or of a tensor that is borrowed for that stream. Here 0 counts as none.
Access reach(nb::handle object, const OwnedStream& stream);

// The buffer protocol.
int export_buffer(PyObject* exporter, Py_buffer* buffer, int flags) noexcept;
Foreign import_buffer(nb::handle tensor);

// DLPack.
using IntPair = std::pair<int, int>;

struct DlpackRequest {
  std::optional<std::int64_t> stream;
  std::optional<IntPair> max_version;
  std::optional<IntPair> device;
  std::optional<bool> copy;
};

IntPair dlpack_device(Place place);
nb::capsule export_dlpack(const ViewObject& view, const DlpackRequest& request);
Foreign import_dlpack(nb::handle tensor, Stream stream);  // or a capsule; ready for the stream
std::optional<int> cuda_device_of(nb::handle producer);   // none if it says that it is on the host

// `__cuda_array_interface__`.
nb::dict export_cuda_array(ViewObject& view);
Foreign import_cuda_array(nb::handle tensor, std::optional<Place> place);

}  // namespace tenure::python
