// Tells what kind of device a trace is of. No format has a field for that, so it goes by signs.
#pragma once

#include <optional>
#include <string_view>

#include "trace/trace.hpp"

namespace tenure::trace {

// As in the JSON and in an export.
std::string_view name_of(DeviceKind kind);
std::optional<DeviceKind> device_kind_named(std::string_view name);

// From the spec in a recording's header.
DeviceKind device_kind_of_spec(std::string_view spec);

// From the number of a c10::DeviceType.
DeviceKind device_kind_of_type(std::size_t type);

// Of a PyTorch trace: refines `device_kind` by the device's name, the stacks and the segments.
void recognise_device(Trace& trace);

}  // namespace tenure::trace
