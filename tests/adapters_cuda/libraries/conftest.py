import real_libraries  # noqa: F401  # before any test imports a library
