// Marks the functions that the adapters call through ctypes. They are private to this package.
#pragma once

#define TENURE_ADAPTERS_API extern "C" __attribute__((visibility("default")))
