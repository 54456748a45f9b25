// The pages' handles can be exported, as IPC and NCCL's buffer registration need.
#include "storage/cuda/api.hpp"
#include "support/cuda.hpp"

namespace tenure::test {
namespace {

int handle_types_of_a_new_pool() {
  Pool pool(cuda_source());
  const Buffer buffer(pool, 4 * MiB);
  const int first = STAND_IN(handle_types)(buffer.address());
  EXPECT_EQ(STAND_IN(handle_types)(buffer.address() + 2 * MiB), first);
  return first;
}

TEST(CudaHandles, AreOfEachKindThatTheDriverAllows) {
  NEEDS_STAND_IN();
  EXPECT_EQ(handle_types_of_a_new_pool(), cuda::handle_type_descriptor);
  STAND_IN(set_attribute)(0, cuda::attribute_fabric_handles, 1);
  EXPECT_EQ(handle_types_of_a_new_pool(), cuda::handle_type_descriptor | cuda::handle_type_fabric);
  STAND_IN(fail_nth)(1, cuda::error_not_permitted, "cuMemCreate", 0);
  EXPECT_EQ(handle_types_of_a_new_pool(), cuda::handle_type_descriptor);
  STAND_IN(reset_settings)();
  STAND_IN(fail_nth)(1, cuda::error_not_supported, "cuMemCreate", 0);
  EXPECT_EQ(handle_types_of_a_new_pool(), 0);
  STAND_IN(set_attribute)(0, cuda::attribute_descriptor_handles, 0);
  EXPECT_EQ(handle_types_of_a_new_pool(), 0);
  STAND_IN(reset_settings)();
}

}  // namespace
}  // namespace tenure::test
