#include "storage/object/settings.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "base/home.hpp"
#include "base/text.hpp"
#include "base/whole_file.hpp"
#include "os/file.hpp"

namespace tenure::s3 {
namespace {

using Values = std::map<std::string, std::string>;

std::string variable(const char* name) {
  const char* value = ::secure_getenv(name);
  return std::string(strip(value != nullptr ? value : ""));
}

std::string first_given(std::initializer_list<std::string> choices) {
  const auto* const found = std::find_if(choices.begin(), choices.end(),
                                         [](const std::string& text) { return !text.empty(); });
  return found != choices.end() ? *found : "";
}

std::string path_from(const char* name, const char* usual) {
  const std::string path = first_given({variable(name), usual});
  return home_of("").empty() ? path : expand_home(path);  // credentials need no home folder
}

// Empty if there is no such file.
std::string read_settings_file(const std::string& path) {
  std::string text;
  const int error = try_read_file(path, 4 * MiB, text);
  if (error == EFBIG || text.find('\0') != text.npos) {
    refuse_configuration(quote(path) + " is not a short file of UTF-8 text");
  }
  if (error != 0 && error != ENOENT && error != ENOTDIR) {
    throw system_error(ErrorCode::invalid_configuration, "S3: cannot read " + quote(path), error);
  }
  return text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0);
}

// Without a comment at its end, or quotes around it.
std::string_view plain_value(std::string_view text) {
  for (const std::string_view mark : {" #", "\t#", " ;", "\t;"}) {
    text = text.substr(0, text.find(mark));
  }
  text = strip(text);
  const bool quoted = text.size() >= 2 && text.front() == text.back() &&
                      (text.front() == '"' || text.front() == '\'');
  return quoted ? text.substr(1, text.size() - 2) : text;
}

bool is_section_of(std::string_view line, std::string_view profile) {
  const std::string_view title = strip(line.substr(1, line.find(']') - 1));
  return title == profile ||
         (title.starts_with("profile ") && plain_value(title.substr(8)) == profile);
}

Values read_profile(const std::string& path, const std::string& profile) {
  const std::string text = read_settings_file(path);
  Values values;
  bool inside = false;
  std::size_t nested_beyond = text.npos;  // the indent of a key with no value, such as "s3 ="
  for (std::size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::min(text.find_first_of("\r\n", start), text.size());
    const std::string_view line = strip(std::string_view(text).substr(start, end - start));
    const std::size_t mark = line.find_first_of("=:");
    const auto indent = static_cast<std::size_t>(line.data() - &text[start]);
    if (line.starts_with('[')) {
      inside = is_section_of(line, profile);
      nested_beyond = text.npos;
    } else if (inside && mark != line.npos && line[0] != '#' && line[0] != ';' &&
               indent <= nested_beyond) {
      const std::string_view value = plain_value(line.substr(mark + 1));
      values[to_lower(strip(line.substr(0, mark)))] = value;
      nested_beyond = value.empty() ? indent : text.npos;
    }
  }
  return values;
}

// They go into the headers of requests.
Credentials checked_credentials(Credentials credentials, const std::string& origin) {
  for (const std::string* text : {&credentials.key_id, &credentials.secret, &credentials.token}) {
    if (std::any_of(text->begin(), text->end(), [](char c) { return c < ' ' || c > '~'; })) {
      refuse_configuration("the credentials in " + origin + " are not printable ASCII");
    }
  }
  return credentials;
}

std::optional<Credentials> credentials_from_variables() {
  Credentials found{variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY"),
                    variable("AWS_SESSION_TOKEN")};
  if (found.key_id.empty() != found.secret.empty()) {
    refuse_configuration("only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set");
  }
  if (found.key_id.empty()) {
    return std::nullopt;
  }
  return checked_credentials(std::move(found), "the AWS variables");
}

void check_numbers(const S3Options& options) {
  if (options.timeout.count() <= 0 || options.timeout > std::chrono::hours(24)) {
    refuse_configuration("`timeout` must be from a millisecond to a day");
  }
  if (options.retries < 0 || options.retries > 100) {
    refuse_configuration("`retries` must be from 0 to 100");
  }
  if (options.part_size < 5 * MiB || options.part_size > 5 * GiB) {
    refuse_configuration("`part_size` must be from 5 MiB to 5 GiB");
  }
  if (options.connections < 1 || options.connections > 256) {
    refuse_configuration("`connections` must be from 1 to 256");
  }
}

}  // namespace

Values Profile::values() const {
  Values values = read_profile(credentials_file, name);
  Values config = read_profile(config_file, name);
  if (values.contains("aws_access_key_id")) {
    config.erase("aws_session_token");  // it belongs to another key
  }
  values.merge(config);
  return values;
}

Credentials Profile::credentials() const {
  Values found = values();
  const std::string origin = "the profile " + quote(name) + " of " + quote(credentials_file);
  const bool has_key = !found["aws_access_key_id"].empty();
  for (const std::string key : {"role_arn", "credential_process", "sso_session", "sso_start_url"}) {
    if (found.contains(key) && (!has_key || key == "role_arn")) {
      refuse_configuration("the profile " + quote(name) + " has " + key +
                           ", which Tenure does not follow; set the variables that "
                           "`aws configure export-credentials --format env` prints");
    }
  }
  if (!has_key || found["aws_secret_access_key"].empty()) {
    refuse_configuration("there are no credentials: " + origin + " has no " +
                         (has_key ? "aws_secret_access_key" : "aws_access_key_id") +
                         "; add it, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or turn "
                         "`anonymous` on");
  }
  return checked_credentials(
      {found["aws_access_key_id"], found["aws_secret_access_key"], found["aws_session_token"]},
      origin);
}

Settings resolve_settings(const S3Options& options) {
  check_numbers(options);
  const Profile profile{first_given({options.profile, variable("AWS_PROFILE"), "default"}),
                        path_from("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
                        path_from("AWS_CONFIG_FILE", "~/.aws/config")};
  // Files that cannot be read matter only if the credentials are to come from them.
  Values values;
  try {
    values = profile.values();
  } catch (const Error&) {
  }

  Settings settings;
  settings.endpoint =
      parse_endpoint(options, first_given({variable("AWS_ENDPOINT_URL_S3"),
                                           variable("AWS_ENDPOINT_URL"), values["endpoint_url"]}));
  settings.region = first_given({options.region, settings.endpoint.region, variable("AWS_REGION"),
                                 variable("AWS_DEFAULT_REGION"), values["region"], "us-east-1"});
  if (percent_encode(settings.region, Slashes::encode) != settings.region ||
      settings.region.size() > 63) {
    refuse_configuration(quote(settings.region) + " is not a region");
  }
  settings.ca_file =
      expand_home(first_given({options.ca_file, variable("AWS_CA_BUNDLE"), values["ca_bundle"]}));
  if (options.anonymous) {
    return settings;
  }
  if (auto given = options.profile.empty() ? credentials_from_variables() : std::nullopt) {
    settings.credentials = std::move(*given);
  } else {
    settings.credentials = profile.credentials();
    settings.renewed_from = profile;
  }
  return settings;
}

}  // namespace tenure::s3
