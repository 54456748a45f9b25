if(TENURE_SANITIZE) # the interpreter has no sanitizer's runtime
  return()
endif()

tenure_pytest(server.command server/test_command.py)
tenure_pytest(server.own server/test_own_server.py)
tenure_pytest(server.tier server/test_shared_tier.py)
tenure_pytest(server.kills server/test_kills.py)
set_tests_properties(server.kills PROPERTIES LABELS slow)
