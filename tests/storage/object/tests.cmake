if(TENURE_SANITIZE OR NOT TARGET tenure_curl) # the interpreter has no sanitizer's runtime
  return()
endif()

tenure_pytest(s3.tls storage/object/test_tls.py)
tenure_pytest(s3.strict storage/object/test_strict.py)
tenure_pytest(s3.seaweed storage/object/test_seaweed.py)
set_tests_properties(s3.seaweed PROPERTIES LABELS s3)
