// The interface of libtenure_curl.so, which holds libcurl and OpenSSL's digests so that libtenure
// need not link them. A session keeps its connection between requests, and one thread at a time
// uses it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The module's one symbol, a `tenure_curl_calls`. Its number changes whenever this file does.
#define TENURE_CURL_SYMBOL "tenure_curl_2"
#define TENURE_CURL_MESSAGE_SIZE 256
#define TENURE_CURL_SHA256_SIZE 32
#define TENURE_CURL_MD5_TEXT_SIZE 25

#define TENURE_CURL_DONE 0
#define TENURE_CURL_BROKEN 1    // another attempt may work
#define TENURE_CURL_HOPELESS 2  // none will, as with a certificate that is not trusted
#define TENURE_CURL_STOPPED 3   // by a callback

struct sockaddr;
struct tenure_curl_session;

struct tenure_curl_request {
  const char* method;
  const char* url;
  const char* const* headers;  // up to a null
  const char* ca_file;         // or null for the system's authorities
  bool no_proxy;
  int64_t body_size;  // negative if there is no body

  // A callback that returns false stops the request.
  void* context;
  bool (*may_connect)(void* context, const struct sockaddr* address);
  size_t (*give_body)(void* context, uint64_t offset, char* bytes, size_t size);
  bool (*take_header)(void* context, const char* line, size_t size);
  bool (*take_body)(void* context, const char* bytes, size_t size);
  bool (*go_on)(void* context, uint64_t bytes_moved);  // at least every 50 ms
};

struct tenure_curl_calls {
  // Once, before the others. Returns null, or why this libcurl cannot be used.
  const char* (*start)(void);

  struct tenure_curl_session* (*open)(void);  // null if there is no memory or no descriptor
  void (*close)(struct tenure_curl_session* session);

  // Returns one of the results above, and writes what went wrong to `message`.
  int (*perform)(struct tenure_curl_session* session, const struct tenure_curl_request* request,
                 char* message);

  void (*sha256)(const char* bytes, size_t size, char* digest);

  // Writes the MD5 of the request's body in base 64, unless `go_on` stops it. It uses no URL.
  bool (*md5)(const struct tenure_curl_request* request, char* text);
};
