// The loops keep their batches on the stack, and Python's threads may have as little as 32 KiB.
#pragma once
#include <pthread.h>

// Whether this thread has room for the deepest of the loops. Where that is unknown, it is assumed.
bool has_enough_stack();

// Starts one that has. Gives false if the system has no more to give.
bool start_thread(pthread_t& thread, void* (*function)(void*), void* argument);
