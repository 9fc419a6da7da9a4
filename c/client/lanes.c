#include "client/lanes.h"

#include "base/memory.h"

#include <stdlib.h>

enum { MULTIPLEXED, ONE_STREAM_EACH };
enum { IDLE_IN_FIRST_LANES = 512 };

struct Lane {
  SocketOwner owner;
  Lanes *lanes;
  CURLM *multi;
  struct event timer; // libcurl's, which always follows the system's clock
  size_t running;
  size_t most_idle; // connections
  bool used;        // since the last sweep
  bool poll_first;  // see on_curl_timer
};

// NULL for a handle of libcurl's own.
static Easy *easy_of(CURL *handle) {
  char *easy = NULL;
  curl_easy_getinfo(handle, CURLINFO_PRIVATE, &easy);
  return (void *)easy;
}

static void drive(SocketOwner *owner, curl_socket_t socket, int events) {
  Lane *lane = CONTAINER_OF(owner, Lane, owner);
  int running = 0;
  curl_multi_socket_action(lane->multi, socket, events, &running);
  lane->lanes->on_driven(lane->lanes, lane);
}

static void on_timer_due(evutil_socket_t socket, short events, void *argument) {
  (void)socket, (void)events;
  Lane *lane = argument;
  // libcurl's bound counts busy connections too.
  curl_multi_setopt(lane->multi, CURLMOPT_MAXCONNECTS, (long)(lane->most_idle + lane->running));
  drive(&lane->owner, CURL_SOCKET_TIMEOUT, 0);
}

static int on_curl_socket(CURL *handle, curl_socket_t socket, int what, void *argument, void *socket_data) {
  (void)socket_data;
  Lane *lane = argument;
  const Easy *easy = what == CURL_POLL_REMOVE ? easy_of(handle) : NULL;
  if (what != CURL_POLL_REMOVE)
    sockets_watch(lane->lanes->sockets, socket, what, &lane->owner);
  else if (easy && easy->progress.paused)
    sockets_watch(lane->lanes->sockets, socket, CURL_POLL_NONE, &lane->owner);
  else
    sockets_rest(lane->lanes->sockets, socket, !(easy && easy->progress.in_http1));
  return 0;
}

void lane_wake(Lane *lane) {
  event_active(&lane->timer, EV_TIMEOUT, 0);
}

// A new transfer starts within this turn of the loop. One that cannot be repeated waits for the next, which first
// notices any idle connection that has closed.
static int on_curl_timer(CURLM *multi, long milliseconds, void *argument) {
  (void)multi;
  Lane *lane = argument;
  if (milliseconds < 0)
    event_del(&lane->timer);
  else if (milliseconds == 0 && !lane->poll_first)
    lane_wake(lane);
  else
    event_add(&lane->timer, &(struct timeval){milliseconds / 1000, milliseconds % 1000 * 1000});
  return 0;
}

static void open_lane(Lanes *lanes, size_t index) {
  Lane *lane = memory_alloc(sizeof *lane);
  *lane = (Lane){.owner.on_ready = drive, .lanes = lanes, .multi = curl_multi_init()};
  lane->most_idle = index < LANE_SORTS ? IDLE_IN_FIRST_LANES : LANE_WIDTH;
  if (index % LANE_SORTS == ONE_STREAM_EACH)
    curl_multi_setopt(lane->multi, CURLMOPT_PIPELINING, CURLPIPE_NOTHING);
  event_assign(&lane->timer, loop_base(lanes->sockets->loop), -1, 0, on_timer_due, lane);
  curl_multi_setopt(lane->multi, CURLMOPT_SOCKETFUNCTION, on_curl_socket);
  curl_multi_setopt(lane->multi, CURLMOPT_SOCKETDATA, lane);
  curl_multi_setopt(lane->multi, CURLMOPT_TIMERFUNCTION, on_curl_timer);
  curl_multi_setopt(lane->multi, CURLMOPT_TIMERDATA, lane);
  lanes->open[index] = lane;
}

static void close_lane(Lanes *lanes, size_t index) {
  Lane *lane = lanes->open[index];
  curl_multi_cleanup(lane->multi);
  event_del(&lane->timer);
  free(lane);
  lanes->open[index] = NULL;
}

void lanes_open(Lanes *lanes, Sockets *sockets, void (*on_driven)(Lanes *lanes, Lane *lane)) {
  *lanes = (Lanes){.sockets = sockets, .on_driven = on_driven};
  open_lane(lanes, MULTIPLEXED);
  open_lane(lanes, ONE_STREAM_EACH);
}

void lanes_close(Lanes *lanes) {
  for (size_t i = 0; i < LANE_COUNT; i++)
    if (lanes->open[i])
      close_lane(lanes, i);
}

bool lanes_sweep(Lanes *lanes) {
  bool some_left = false;
  for (size_t i = LANE_SORTS; i < LANE_COUNT; i++) {
    Lane *lane = lanes->open[i];
    if (lane && (lane->used || lane->running)) {
      lane->used = false;
      some_left = true;
    } else if (lane) {
      close_lane(lanes, i);
    }
  }
  return some_left;
}

Lane *lanes_add(Lanes *lanes, Easy *easy) {
  const Transfer *transfer = easy->transfer;
  Slice rest = transfer->url;
  bool alone = !transfer->repeatable && slice_equal_folded(slice_cut(&rest, ':'), SLICE("https"));
  size_t index = alone ? ONE_STREAM_EACH : MULTIPLEXED;
  while (index < LANE_COUNT && lanes->open[index] && lanes->open[index]->running == LANE_WIDTH)
    index += LANE_SORTS;
  if (index >= LANE_COUNT)
    return NULL;
  if (!lanes->open[index])
    open_lane(lanes, index);
  Lane *lane = lanes->open[index];
  lane->poll_first = !transfer->repeatable;
  CURLMcode code = curl_multi_add_handle(lane->multi, easy->curl);
  lane->poll_first = false;
  if (code != CURLM_OK)
    return NULL;
  lane->running++;
  lane->used = true;
  return lane;
}

void lane_remove(Lane *lane, Easy *easy) {
  curl_multi_remove_handle(lane->multi, easy->curl);
  lane->running--;
}

Easy *lane_next_finished(Lane *lane, CURLcode *code) {
  int left = 0;
  const CURLMsg *message = curl_multi_info_read(lane->multi, &left);
  if (!message)
    return NULL;
  *code = message->data.result;
  return easy_of(message->easy_handle);
}
