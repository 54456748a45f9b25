#include "storage/object/upload.hpp"

#include "base/arithmetic.hpp"
#include "base/undo.hpp"
#include "storage/object/parallel.hpp"
#include "storage/object/xml.hpp"

namespace tenure::s3 {
namespace {

constexpr std::size_t most_parts = 10'000;
constexpr const char* mark_header = "x-amz-meta-tenure-upload";

}  // namespace

void Upload::run(Service& service, std::string key, std::size_t size,
                 const std::function<void(Upload&)>& send_all) {
  Upload upload(service, std::move(key), size);
  try {
    send_all(upload);
    upload.complete();
  } catch (const Interrupted&) {
    upload.interrupted_ = true;
    throw;
  }
}

Upload::Upload(Service& service, std::string key, std::size_t size)
    : service_(service),
      key_(std::move(key)),
      part_size_(
          std::max(service.options().part_size, align_up(divide_up(size, most_parts), MiB))) {
  const Response response = service_.send({.method = "POST",
                                           .verb = "put",
                                           .key = key_,
                                           .query = {{"uploads", ""}},
                                           .headers = {mark_header + (": " + mark_)},
                                           .body = Pieces(),
                                           .document = "UploadId"});
  id_ = text_of(response.text, "UploadId");
  if (id_.empty()) {  // a part that names no upload could be taken for the whole object
    throw Error(ErrorCode::transport, "the server gave no upload id for " + service_.url(key_));
  }
}

Upload::~Upload() {
  if (!id_.empty()) {
    succeeds([&] {
      Request abort = request("DELETE");
      abort.cleans_up = true;
      abort.hurried = interrupted_;
      service_.try_send(abort);
    });
  }
}

Request Upload::request(const char* method) const {
  return {.method = method, .verb = "put", .key = key_, .query = {{"uploadId", id_}}};
}

void Upload::send(const Pieces& bytes) {
  const std::size_t first = tags_.size();
  tags_.resize(first + divide_up(bytes.size(), part_size_));
  in_parallel(tags_.size() - first, service_.options().connections, [&](std::size_t index) {
    Request part = request("PUT");
    part.query["partNumber"] = std::to_string(first + index + 1);
    part.body = bytes.part(index * part_size_, part_size_);
    tags_[first + index] = service_.send(part).header("etag");
  });
}

void Upload::complete() {
  std::string parts = "<CompleteMultipartUpload>";
  for (std::size_t index = 0; index < tags_.size(); ++index) {
    parts += "<Part>" + make_element("PartNumber", std::to_string(index + 1)) +
             make_element("ETag", tags_[index]) + "</Part>";
  }
  parts += "</CompleteMultipartUpload>";
  Request last = request("POST");
  last.headers = {"Content-Type: application/xml"};
  last.body = Pieces(parts);
  last.document = "CompleteMultipartUploadResult";  // a late failure comes with the status 200
  last.slowness = 1 + static_cast<int>(tags_.size() * part_size_ / (256 * MiB));
  const Response response = service_.try_send(last);

  // An attempt whose answer was lost may have worked, and then the upload is unknown to the next.
  if (!response.succeeded() &&
      (response.status != 404 ||
       service_.try_send({.method = "HEAD", .key = key_}).header(mark_header) != mark_)) {
    service_.fail(last, response);
  }
  id_.clear();
}

}  // namespace tenure::s3
