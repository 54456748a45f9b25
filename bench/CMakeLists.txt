add_executable(tenure_bench allocation_bench.cpp)
target_link_libraries(tenure_bench PRIVATE tenure benchmark::benchmark Threads::Threads)
tenure_warnings(tenure_bench)

add_executable(tenure_storage_bench storage_bench.cpp)
target_link_libraries(tenure_storage_bench PRIVATE tenure)
tenure_warnings(tenure_storage_bench)
