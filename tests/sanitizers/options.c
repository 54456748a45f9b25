/* Linked into every sanitized program, so that it holds however the program is started.
 *
 * When the thread-local block of a library loaded by dlopen lies 16 bytes into a page, the runtimes
 * of clang 14 take the 16 bytes before it for a header that glibc 2.19 wrote, and LeakSanitizer
 * then crashes on the range that it read there. Such blocks come from malloc, so the sanitizers see
 * them without this interception. */
static const char options[] = "intercept_tls_get_addr=0";

const char* __asan_default_options(void) {
  return options;
}

const char* __tsan_default_options(void) {
  return options;
}

/* UCX 1.13 loses 100 bytes whenever it fails to attach to the queue of a peer that is gone. */
const char* __lsan_default_suppressions(void) {
  return "leak:libuct.so\n";
}
