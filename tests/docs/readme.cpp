// The example is a whole program. test_commands.py runs it.
#include "README/in-your-program.cpp"
