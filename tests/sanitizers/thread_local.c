/* A library with a thread-local block, for leak_check.c to load. */
__thread void* slots[4];
