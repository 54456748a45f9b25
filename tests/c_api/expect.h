/* Checks for a test that is one C file. */
#pragma once

#include <stdio.h>
#include <string.h>

#include <tenure/tenure.h>

static int failures = 0;

static void expect(int holds, const char* claim, int line) {
  if (!holds) {
    fprintf(stderr, "line %d: %s (last error: %s)\n", line, claim, tenure_last_error());
    ++failures;
  }
}

static int said(int status, const char* words) {
  return tenure_last_status() == status && strstr(tenure_last_error(), words) != NULL;
}

#define EXPECT(claim) expect(claim, #claim, __LINE__)
