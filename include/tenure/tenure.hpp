// The whole C++ interface.
#pragma once

#include "tenure/allocator.hpp"
#include "tenure/buffer.hpp"
#include "tenure/error.hpp"
#include "tenure/host.hpp"
#include "tenure/place.hpp"
#include "tenure/pool.hpp"
#include "tenure/sim.hpp"
#include "tenure/size.hpp"
#include "tenure/source.hpp"
#include "tenure/spec.hpp"
#include "tenure/storage.hpp"
#include "tenure/stream.hpp"
