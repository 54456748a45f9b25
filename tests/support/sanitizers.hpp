// Whether this build has a sanitizer that replaces `operator new` and reserves much address space.
#pragma once

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define TENURE_SANITIZED 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define TENURE_SANITIZED 1
#endif
#endif

#ifndef TENURE_SANITIZED
#define TENURE_SANITIZED 0
#endif
