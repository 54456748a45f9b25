# These run inside the Python with vLLM and SGLang, if there is one. It may write the bytecode that
# its installation leaves out.
if(NOT TENURE_ENGINES_PYTHON OR TENURE_SANITIZE)
  return()
endif()

foreach(engine vllm sglang)
  file(GLOB files CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/test_${engine}*.py)
  add_test(NAME connectors.${engine}
           COMMAND ${CMAKE_CURRENT_LIST_DIR}/loopback_only.sh ${TENURE_ENGINES_PYTHON} -m pytest -q
                   -rs -p no:cacheprovider ${files})
  set_tests_properties(connectors.${engine} PROPERTIES LABELS ${engine} TIMEOUT 900 COST 60
                       ENVIRONMENT "TENURE_BUILD_DIR=${PROJECT_BINARY_DIR};PYTHONDONTWRITEBYTECODE=")
endforeach()
