// What the AWS variables and files say, in the order in which Amazon's own tools ask them.
// Nothing here runs a program or contacts anything, and no error quotes a line of a file.
#pragma once

#include <map>
#include <string>

#include "storage/object/endpoint.hpp"
#include "tenure/s3.hpp"

namespace tenure::s3 {

struct Credentials {
  std::string key_id;  // empty if requests are not signed
  std::string secret;
  std::string token;

  friend bool operator==(const Credentials&, const Credentials&) = default;
};

// One profile of the credentials file and the config file.
struct Profile {
  std::string name;
  std::string credentials_file;
  std::string config_file;

  // Both read the files again, and throw `invalid_configuration`.
  std::map<std::string, std::string> values() const;
  Credentials credentials() const;
};

struct Settings {
  Endpoint endpoint;
  std::string region;
  std::string ca_file;
  Credentials credentials;
  std::optional<Profile> renewed_from;  // if the credentials came from a file
};

// Also checks the numbers in the options. Throws `invalid_configuration`.
Settings resolve_settings(const S3Options& options);

}  // namespace tenure::s3
