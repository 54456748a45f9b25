#include "storage/object/curl_module.h"

// The digests of OpenSSL 1.1 have no global state. Later ones stop working at exit, when static
// objects still delete their temporary objects, and have no MD5 in FIPS mode.
#define OPENSSL_API_COMPAT 0x10100000L

#include <curl/curl.h>
#include <openssl/evp.h>
#include <openssl/md5.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

struct tenure_curl_session {
  CURLM* multi;  // holds the connection, and lets a request be stopped at any time
  CURL* easy;
  const struct tenure_curl_request* request;
  uint64_t body_offset;
  bool stopped;
};

static const char* start(void) {
  // Earlier versions cannot stop while a name server is silent.
  if (curl_version_info(CURLVERSION_NOW)->version_num < 0x075700) {
    return "libcurl is older than 7.87";
  }
  const CURLcode code = curl_global_init(CURL_GLOBAL_DEFAULT);
  return code == CURLE_OK ? NULL : curl_easy_strerror(code);
}

static void close_session(struct tenure_curl_session* session) {
  curl_easy_cleanup(session->easy);
  curl_multi_cleanup(session->multi);
  free(session);
}

static struct tenure_curl_session* open_session(void) {
  struct tenure_curl_session* session = calloc(1, sizeof *session);
  if (session == NULL) {
    return NULL;
  }
  session->multi = curl_multi_init();
  session->easy = curl_easy_init();
  if (session->multi == NULL || session->easy == NULL) {
    close_session(session);
    return NULL;
  }
  return session;
}

static bool stop_unless(struct tenure_curl_session* session, bool wanted) {
  session->stopped = session->stopped || !wanted;
  return wanted;
}

static curl_socket_t on_socket(void* data, curlsocktype purpose, struct curl_sockaddr* to) {
  struct tenure_curl_session* session = data;
  (void)purpose;
  if (!stop_unless(session, session->request->may_connect(session->request->context, &to->addr))) {
    return CURL_SOCKET_BAD;
  }
  return socket(to->family, to->socktype | SOCK_CLOEXEC, to->protocol);
}

static size_t on_read(char* bytes, size_t size, size_t count, void* data) {
  struct tenure_curl_session* session = data;
  const struct tenure_curl_request* request = session->request;
  const size_t given =
      request->give_body(request->context, session->body_offset, bytes, size * count);
  session->body_offset += given;
  return given;
}

// libcurl starts again by itself when a kept connection turns out to be closed.
static int on_seek(void* data, curl_off_t offset, int origin) {
  struct tenure_curl_session* session = data;
  session->body_offset = (uint64_t)offset;
  return origin == SEEK_SET ? CURL_SEEKFUNC_OK : CURL_SEEKFUNC_FAIL;
}

static size_t on_header(char* line, size_t size, size_t count, void* data) {
  struct tenure_curl_session* session = data;
  const bool taken = session->request->take_header(session->request->context, line, size * count);
  return stop_unless(session, taken) ? size * count : 0;
}

static size_t on_write(char* bytes, size_t size, size_t count, void* data) {
  struct tenure_curl_session* session = data;
  const bool taken = session->request->take_body(session->request->context, bytes, size * count);
  return stop_unless(session, taken) ? size * count : 0;
}

// Keeps the first failure in `code`.
#define SET(option, value) code = code ? code : curl_easy_setopt(session->easy, option, value)

static CURLcode set_transport(struct tenure_curl_session* session, char* message) {
  const struct tenure_curl_request* request = session->request;
  CURLcode code = CURLE_OK;
  SET(CURLOPT_ERRORBUFFER, message);
  SET(CURLOPT_NOSIGNAL, 1L);
  SET(CURLOPT_QUICK_EXIT, 1L);  // a stop does not wait for a name server that is silent
  SET(CURLOPT_TCP_KEEPALIVE, 1L);
  SET(CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
  SET(CURLOPT_PROTOCOLS_STR, "http,https");
  SET(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  SET(CURLOPT_BUFFERSIZE, 256L * 1024);  // stays in the cache until it is copied out
  SET(CURLOPT_UPLOAD_BUFFERSIZE, 512L * 1024);
  SET(CURLOPT_OPENSOCKETFUNCTION, on_socket);
  SET(CURLOPT_OPENSOCKETDATA, session);
  if (request->ca_file != NULL) {
    SET(CURLOPT_CAINFO, request->ca_file);
    curl_easy_setopt(session->easy, CURLOPT_CAPATH, NULL);  // not every TLS library has one
  }
  if (request->no_proxy) {
    curl_easy_setopt(session->easy, CURLOPT_PROXY, "");  // nor every build any proxy
  }
  return code;
}

static CURLcode set_request(struct tenure_curl_session* session, struct curl_slist* headers) {
  const struct tenure_curl_request* request = session->request;
  CURLcode code = CURLE_OK;
  SET(CURLOPT_URL, request->url);
  SET(CURLOPT_HTTPHEADER, headers);
  SET(CURLOPT_CUSTOMREQUEST, request->method);
  SET(CURLOPT_NOBODY, (long)(strcmp(request->method, "HEAD") == 0));
  SET(CURLOPT_HEADERFUNCTION, on_header);
  SET(CURLOPT_HEADERDATA, session);
  SET(CURLOPT_WRITEFUNCTION, on_write);
  SET(CURLOPT_WRITEDATA, session);
  if (request->body_size >= 0) {
    SET(CURLOPT_UPLOAD, 1L);
    SET(CURLOPT_EXPECT_100_TIMEOUT_MS, 0L);  // saves a round trip
    SET(CURLOPT_INFILESIZE_LARGE, (curl_off_t)request->body_size);
    SET(CURLOPT_READFUNCTION, on_read);
    SET(CURLOPT_READDATA, session);
    SET(CURLOPT_SEEKFUNCTION, on_seek);
    SET(CURLOPT_SEEKDATA, session);
  }
  return code;
}

static uint64_t bytes_moved(CURL* easy) {
  curl_off_t up = 0;
  curl_off_t down = 0;
  curl_easy_getinfo(easy, CURLINFO_SIZE_UPLOAD_T, &up);
  curl_easy_getinfo(easy, CURLINFO_SIZE_DOWNLOAD_T, &down);
  return (uint64_t)(up + down);
}

static CURLcode drive(struct tenure_curl_session* session) {
  const struct tenure_curl_request* request = session->request;
  for (int running = 0; curl_multi_perform(session->multi, &running) == CURLM_OK;) {
    if (running == 0) {
      const CURLMsg* end = curl_multi_info_read(session->multi, &running);
      return end != NULL ? end->data.result : CURLE_FAILED_INIT;
    }
    if (!stop_unless(session, request->go_on(request->context, bytes_moved(session->easy)))) {
      return CURLE_ABORTED_BY_CALLBACK;
    }
    if (curl_multi_poll(session->multi, NULL, 0, 50, NULL) != CURLM_OK) {
      break;
    }
  }
  return CURLE_OUT_OF_MEMORY;
}

static bool is_hopeless(CURLcode code) {
  return code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE ||
         code == CURLE_URL_MALFORMAT || code == CURLE_UNSUPPORTED_PROTOCOL ||
         code == CURLE_NOT_BUILT_IN || code == CURLE_UNKNOWN_OPTION ||
         code == CURLE_BAD_FUNCTION_ARGUMENT;
}

static int perform(struct tenure_curl_session* session, const struct tenure_curl_request* request,
                   char* message) {
  session->request = request;
  session->body_offset = 0;
  session->stopped = false;
  message[0] = '\0';

  CURLcode code = CURLE_OK;
  struct curl_slist* headers = NULL;
  for (const char* const* line = request->headers; *line != NULL && code == CURLE_OK; ++line) {
    struct curl_slist* longer = curl_slist_append(headers, *line);
    headers = longer != NULL ? longer : headers;
    code = longer != NULL ? CURLE_OK : CURLE_OUT_OF_MEMORY;
  }
  code = code ? code : set_transport(session, message);
  code = code ? code : set_request(session, headers);
  if (code == CURLE_OK) {
    const bool added = curl_multi_add_handle(session->multi, session->easy) == CURLM_OK;
    code = added ? drive(session) : CURLE_OUT_OF_MEMORY;
    curl_multi_remove_handle(session->multi, session->easy);
  }
  curl_easy_reset(session->easy);
  curl_slist_free_all(headers);

  if (code == CURLE_OK) {
    return TENURE_CURL_DONE;
  }
  if (message[0] == '\0') {
    snprintf(message, TENURE_CURL_MESSAGE_SIZE, "%s", curl_easy_strerror(code));
  }
  if (session->stopped) {
    return TENURE_CURL_STOPPED;
  }
  return is_hopeless(code) ? TENURE_CURL_HOPELESS : TENURE_CURL_BROKEN;
}

static void sha256(const char* bytes, size_t size, char* digest) {
  SHA256_CTX state;
  SHA256_Init(&state);
  SHA256_Update(&state, bytes, size);
  SHA256_Final((unsigned char*)digest, &state);
}

static bool md5(const struct tenure_curl_request* request, char* text) {
  MD5_CTX state;
  MD5_Init(&state);
  char bytes[16384];
  for (uint64_t done = 0; done < (uint64_t)request->body_size;) {
    const size_t size = request->give_body(request->context, done, bytes, sizeof bytes);
    MD5_Update(&state, bytes, size);
    done += size;
    if (!request->go_on(request->context, done)) {
      return false;
    }
  }
  unsigned char digest[MD5_DIGEST_LENGTH];
  MD5_Final(digest, &state);
  EVP_EncodeBlock((unsigned char*)text, digest, sizeof digest);
  return true;
}

#if CURL_ERROR_SIZE > TENURE_CURL_MESSAGE_SIZE
#error "libcurl's messages do not fit"
#endif

const struct tenure_curl_calls tenure_curl_2 = {start,   open_session, close_session,
                                                perform, sha256,       md5};
