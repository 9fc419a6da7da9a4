// libcurl's multi handles on a loop. For each transfer libcurl walks all the connections of its multi handle, so many
// transfers are spread over several handles, the lanes, and the cost of one does not grow with their number.
//
// A TLS call that is not repeatable goes into a lane that runs one stream per connection. An HTTP/2 server that retires
// a connection refuses the streams it has not begun, and libcurl does not tell that from a connection that died, so
// those calls could not be sent again. Lanes of the two sorts alternate.
#pragma once

#include "client/easy.h"

enum { LANES_MAX_TRANSFERS = 16384, LANE_WIDTH = 128, LANE_SORTS = 2 };
enum { LANE_COUNT = LANE_SORTS * LANES_MAX_TRANSFERS / LANE_WIDTH };

typedef struct Lane Lane;

typedef struct Lanes Lanes;
struct Lanes {
  Sockets *sockets;
  void (*on_driven)(Lanes *lanes, Lane *lane); // libcurl has worked on that lane, and has returned
  Lane *open[LANE_COUNT];                      // the first of each sort is always there
};

void lanes_open(Lanes *lanes, Sockets *sockets, void (*on_driven)(Lanes *lanes, Lane *lane));
// No transfer is running.
void lanes_close(Lanes *lanes);
// Closes the extra lanes that have lain empty since the last sweep, with their connections. True if some are left.
bool lanes_sweep(Lanes *lanes);

// Starts the handle's transfer soon. NULL if there is no room.
Lane *lanes_add(Lanes *lanes, Easy *easy);
void lane_remove(Lane *lane, Easy *easy);

// A handle that libcurl is done with, and its verdict; NULL if there is none.
Easy *lane_next_finished(Lane *lane, CURLcode *code);
// Has the lane driven soon.
void lane_wake(Lane *lane);
