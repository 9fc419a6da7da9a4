// libcurl makes some sixty small allocations for each transfer. Many transfers end in one turn of the loop, which
// overflows malloc's own short lists, so a thread that has a transport keeps longer ones.
#pragma once

// Initialises libcurl, and starts this thread's lists. If the program initialised libcurl first, they stay unused.
void curl_memory_begin(void);
// Frees them, when this thread's last transport has gone.
void curl_memory_end(void);
