#include "doctor/doctor.hpp"

#include <fstream>
#include <functional>

#include <fmt/format.h>

#include "tenure/tenure.hpp"

namespace tenure::doctor {
namespace {

Finding probe(std::string backend, const std::function<std::string()>& attempt) {
  try {
    return {backend, true, attempt()};
  } catch (const std::exception& error) {
    return {std::move(backend), false, error.what()};
  }
}

// Writes and reads a storage, and returns `detail` with whatever it fell back on.
std::string round_trip(const Storage& storage, std::string detail) {
  char last = 0;
  fill(storage, 't');
  copy(Region{{}, reinterpret_cast<Address>(&last), 1}, storage.view(4096, 1));
  if (last != 't') {
    throw Error(ErrorCode::operation_failed, "it did not return the bytes that were written");
  }
  for (const std::string& note : storage.notes()) {
    detail += "; " + note;
  }
  return detail;
}

std::string round_trip(Source& source, std::string detail) {
  return round_trip(source.allocate(4097), std::move(detail));
}

std::string huge_pages() {
  std::string modes;
  std::getline(std::ifstream("/sys/kernel/mm/transparent_hugepage/enabled"), modes);
  return modes.empty() || modes.find("[never]") != std::string::npos
             ? "no huge pages; write madvise to /sys/kernel/mm/transparent_hugepage/enabled"
             : "with huge pages";
}

void examine_cuda(std::vector<Finding>& findings) {
  std::vector<CudaDeviceInfo> devices;
  const Finding driver = probe("cuda", [&] {
    devices = cuda_devices();
    if (devices.empty()) {
      throw Error(ErrorCode::driver, "the CUDA driver sees no device");
    }
    return "";
  });
  if (!driver.usable) {
    findings.insert(
        findings.end(),
        {driver, {"unified", false, "it needs cuda"}, {"pinned", false, "it needs cuda"}});
    return;
  }
  for (int index = 0; const CudaDeviceInfo& device : devices) {
    const CudaOptions options{.device = index++};
    findings.push_back(probe(fmt::format("cuda:{}", options.device), [&] {
      return round_trip(*cuda_source(options),
                        fmt::format("{}, {}, {}", device.name, format_size(device.memory),
                                    device.virtual_memory ? "can stitch" : "no virtual memory"));
    }));
    findings.push_back(probe(fmt::format("unified:{}", options.device),
                             [&] { return round_trip(*unified_source(options), device.name); }));
  }
  findings.push_back(probe("pinned", [&] {
    const std::optional<int> node = devices.front().numa_node;
    return round_trip(*pinned_source(), node ? fmt::format("on NUMA node {}", *node)
                                             : "the device's NUMA node is unknown");
  }));
}

Finding examine_s3(const std::string& url) {
  if (url.empty()) {
    const std::optional<std::string> problem = s3_problem();
    return {"s3", !problem, problem.value_or("libcurl works; to try a bucket, give --s3 URL")};
  }
  return probe("s3", [&] {
    const S3Options options{.url = url, .retries = 2};
    return round_trip(*s3_source(options), "tried in " + Bucket(options).url());
  });
}

// Between two agents of this process, through shared memory, so that nothing listens.
std::string try_engine(TransferEngine engine) {
  const AgentOptions options{.engine = engine, .timeout = std::chrono::seconds(10)};
  TransferAgent owner("owner", options);
  TransferAgent peer("peer", options);
  const Storage storage = host_source()->allocate(4097);
  storage.register_with(owner);
  peer.add_peer(owner.metadata());
  return round_trip(peer.open(storage.descriptor()), "tried over shared memory");
}

}  // namespace

std::vector<Finding> examine(const std::string& dir, const std::string& s3_url) {
  std::vector<Finding> findings{
      probe("host", [] { return round_trip(*host_source(), huge_pages()); }),
      probe("numa",
            [] { return round_trip(*host_source({.numa_node = 0}), "host(numa_node=N) works"); }),
      probe("shm", [] { return round_trip(*shm_source(), "can stitch"); }),
  };
  examine_cuda(findings);
  const std::optional<std::string> ring = io_uring_problem();
  findings.insert(
      findings.end(),
      {probe("file", [] { return map_file({.path = "/proc/self/exe", .size = 1}), "read-only"; }),
       probe("disk", [&] { return round_trip(*disk_source({.dir = dir}), "tried in " + dir); }),
       {"io_uring", !ring, ring.value_or("queues disk I/O")},
       examine_s3(s3_url),
       probe("ucx", [] { return try_engine(TransferEngine::ucx); }),
       probe("nixl", [] { return try_engine(TransferEngine::nixl); }),
       probe("null", [] { return null_source()->allocate(1), "has no bytes"; }),
       probe("sim", [] { return sim_source()->allocate(1), "a simulated device"; })});
  return findings;
}

}  // namespace tenure::doctor
