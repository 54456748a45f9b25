tenure_pytest(page.output page/test_output.py)

# A sanitizer would see no more here than in the test above.
if(NOT TENURE_SANITIZE)
  tenure_pytest(page.browser page/test_page.py)
  set_tests_properties(page.browser PROPERTIES LABELS browser)
endif()
