// The transport on libcurl's multi-socket interface.
//
// A Slot is an easy handle that runs one transfer or lies spare. libcurl's callbacks only collect; the transfers' own
// callbacks run after libcurl has returned, which is why they may start, cancel and pause anything.
#include "base/memory.h"
#include "base/resolver.h"
#include "client/easy.h"

#include <stdlib.h>

// Each holds per worker.
enum { MAX_TRANSFERS = 16384, MAX_SPARE_SLOTS = 256, MAX_IDLE_CONNECTIONS = 1024 };

typedef struct Curl Curl;

typedef struct Slot {
  Easy easy;
  Curl *owner;
  Timer timer; // the deadline, or the moment to deliver `refusal`
  Pending lookup;
  Result *refusal;
  bool in_multi;
  bool paused;
  bool head_told;
  bool has_news;
  TAILQ_ENTRY(Slot) entry; // among the spare slots, or those with news
} Slot;

struct Curl {
  Transport transport;
  EasyCommon common;
  Loop *loop;
  Resolver *resolver;
  CURLM *multi;
  struct event timer; // libcurl's, which always follows the system's clock
  bool poll_first;    // see on_curl_timer
  size_t running;
  size_t spare_count;
  TAILQ_HEAD(, Slot) spare, with_news;
};

static Slot *slot_of(CURL *handle) {
  char *easy = NULL;
  curl_easy_getinfo(handle, CURLINFO_PRIVATE, &easy);
  return easy ? CONTAINER_OF(easy, Slot, easy) : NULL;
}

static void note_news(Easy *easy) {
  Slot *slot = CONTAINER_OF(easy, Slot, easy);
  if (!slot->has_news)
    TAILQ_INSERT_TAIL(&slot->owner->with_news, slot, entry);
  slot->has_news = true;
}

static void forget_news(Slot *slot) {
  if (slot->has_news)
    TAILQ_REMOVE(&slot->owner->with_news, slot, entry);
  slot->has_news = false;
}

static Slot *take_slot(Curl *curl) {
  curl->running++;
  Slot *slot = TAILQ_FIRST(&curl->spare);
  if (slot) {
    TAILQ_REMOVE(&curl->spare, slot, entry);
    curl->spare_count--;
    return slot;
  }
  slot = memory_zeroed(sizeof *slot);
  slot->owner = curl;
  easy_open(&slot->easy, &curl->common, note_news);
  return slot;
}

static void leave_multi(Slot *slot) {
  if (slot->in_multi)
    curl_multi_remove_handle(slot->owner->multi, slot->easy.curl);
  slot->in_multi = false;
}

static void release_slot(Slot *slot) {
  Curl *curl = slot->owner;
  leave_multi(slot);
  timer_stop(&slot->timer);
  pending_cancel(&slot->lookup);
  forget_news(slot);
  result_release(slot->refusal);
  slot->easy.transfer->state = NULL;
  easy_end(&slot->easy);
  slot->refusal = NULL;
  slot->paused = slot->head_told = false;
  curl->running--;
  curl->spare_count++;
  TAILQ_INSERT_HEAD(&curl->spare, slot, entry);
}

// Slots are freed only here, outside any callback, so a pointer to one stays good while its transfer is told of news.
static void trim_spare_slots(Curl *curl, size_t keep) {
  Slot *next = TAILQ_FIRST(&curl->spare);
  for (; curl->spare_count > keep; curl->spare_count--) {
    Slot *slot = next;
    next = TAILQ_NEXT(slot, entry);
    TAILQ_REMOVE(&curl->spare, slot, entry);
    easy_close(&slot->easy);
    free(slot);
  }
}

static void finish(Slot *slot, Result *failure) {
  Transfer *transfer = slot->easy.transfer;
  release_slot(slot);
  transfer->on_done(transfer, failure);
}

static void on_slot_timer(Timer *timer) {
  Slot *slot = CONTAINER_OF(timer, Slot, timer);
  finish(slot, slot->refusal ? result_retain(slot->refusal) : RESULT_FAIL(FAILURE_TIMEOUT, "no reply came in time"));
}

// Fails the transfer on a later turn of the loop.
static void refuse(Slot *slot, Result *failure) {
  slot->refusal = failure;
  timer_set(&slot->timer, slot->owner->loop, loop_now(slot->owner->loop), on_slot_timer);
}

static void enter_multi(Slot *slot) {
  Curl *curl = slot->owner;
  curl->poll_first = !slot->easy.transfer->repeatable;
  CURLMcode code = curl_multi_add_handle(curl->multi, slot->easy.curl);
  curl->poll_first = false;
  slot->in_multi = code == CURLM_OK;
  if (!slot->in_multi)
    refuse(slot, RESULT_FAIL(FAILURE_UNAVAILABLE, "%s", curl_multi_strerror(code)));
}

static void on_lookup(Pending *pending, Result *addresses) {
  Slot *slot = CONTAINER_OF(pending, Slot, lookup);
  if (addresses->failure) {
    finish(slot, addresses);
    return;
  }
  easy_set_addresses(&slot->easy, result_json(addresses));
  result_release(addresses);
  enter_multi(slot);
}

static void look_up(Slot *slot) {
  leave_multi(slot);
  slot->lookup.done = on_lookup;
  Result *addresses =
      resolver_lookup(slot->owner->resolver, slot->owner->loop, easy_peer(&slot->easy).host, &slot->lookup);
  if (addresses)
    on_lookup(&slot->lookup, addresses);
}

static void pass_body_on(Transfer *transfer) {
  // Taken out of the transfer, which its callback may free.
  Buffer body = transfer->reply_body;
  transfer->reply_body = (Buffer){0};
  process_return_bytes(transfer->accounting, transfer->accounted);
  transfer->accounted = 0;
  transfer->on_data(transfer, buffer_slice(&body));
  buffer_free(&body);
}

// Makes one callback for the first slot with news, which stays listed until it has none left.
static void tell_news(Slot *slot) {
  Transfer *transfer = slot->easy.transfer;
  if (!slot->head_told) {
    slot->head_told = true;
    if (transfer->on_head)
      transfer->on_head(transfer);
    return;
  }
  forget_news(slot);
  if (transfer->on_data && transfer->reply_body.length)
    pass_body_on(transfer);
}

static void drive(Curl *curl, curl_socket_t socket, int events) {
  int count = 0;
  curl_multi_socket_action(curl->multi, socket, events, &count);
  for (;;) {
    if (!TAILQ_EMPTY(&curl->with_news)) {
      tell_news(TAILQ_FIRST(&curl->with_news));
      continue;
    }
    const CURLMsg *message = curl_multi_info_read(curl->multi, &count);
    if (!message)
      break;
    Slot *slot = slot_of(message->easy_handle);
    if (slot->easy.progress.wants_lookup)
      look_up(slot);
    else
      finish(slot, easy_outcome(&slot->easy, message->data.result));
  }
  trim_spare_slots(curl, MAX_SPARE_SLOTS + curl->running);
}

static void on_socket_ready(Sockets *sockets, curl_socket_t socket, int events) {
  drive(CONTAINER_OF(sockets, Curl, common.sockets), socket, events);
}

static void on_timer_due(evutil_socket_t socket, short events, void *argument) {
  (void)socket, (void)events;
  Curl *curl = argument;
  // libcurl's bound counts busy connections too.
  curl_multi_setopt(curl->multi, CURLMOPT_MAXCONNECTS, (long)(MAX_IDLE_CONNECTIONS + curl->running));
  drive(curl, CURL_SOCKET_TIMEOUT, 0);
}

static int on_curl_socket(CURL *handle, curl_socket_t socket, int what, void *argument, void *socket_data) {
  (void)socket_data;
  Curl *curl = argument;
  const Slot *slot = what == CURL_POLL_REMOVE ? slot_of(handle) : NULL;
  sockets_watch(&curl->common.sockets, socket, what, slot && slot->paused);
  return 0;
}

// A new transfer starts within this turn of the loop. One that cannot be repeated waits for the next, which first
// notices any idle connection that has closed.
static int on_curl_timer(CURLM *multi, long milliseconds, void *argument) {
  (void)multi;
  Curl *curl = argument;
  if (milliseconds < 0)
    event_del(&curl->timer);
  else if (milliseconds == 0 && !curl->poll_first)
    event_active(&curl->timer, EV_TIMEOUT, 0);
  else
    event_add(&curl->timer, &(struct timeval){milliseconds / 1000, milliseconds % 1000 * 1000});
  return 0;
}

static void start(Transport *transport, Transfer *transfer) {
  Curl *curl = CONTAINER_OF(transport, Curl, transport);
  Slot *slot = take_slot(curl);
  transfer->state = slot;
  if (transfer->deadline < NANOS_FOREVER)
    timer_set(&slot->timer, curl->loop, transfer->deadline, on_slot_timer);
  if (!easy_begin(&slot->easy, transfer))
    refuse(slot, RESULT_FAIL(FAILURE_TRANSPORT, "the URL is malformed or too long"));
  else if (curl->running > MAX_TRANSFERS)
    refuse(slot, RESULT_FAIL(FAILURE_UNAVAILABLE, "this worker already has %d calls in flight", MAX_TRANSFERS));
  else if (transfer->deadline > loop_now(curl->loop))
    enter_multi(slot);
}

static void cancel(Transport *transport, Transfer *transfer) {
  (void)transport;
  if (transfer->state)
    release_slot(transfer->state);
}

static void set_paused(Transport *transport, Transfer *transfer, bool paused) {
  Curl *curl = CONTAINER_OF(transport, Curl, transport);
  Slot *slot = transfer->state;
  if (!slot || slot->paused == paused)
    return;
  slot->paused = paused;
  curl_easy_pause(slot->easy.curl, paused ? CURLPAUSE_RECV : CURLPAUSE_CONT);
  if (slot->has_news)
    event_active(&curl->timer, EV_TIMEOUT, 0);
}

static void destroy(Transport *transport) {
  Curl *curl = CONTAINER_OF(transport, Curl, transport);
  trim_spare_slots(curl, 0);
  curl_multi_cleanup(curl->multi);
  event_del(&curl->timer);
  sockets_free(&curl->common.sockets);
  X509_STORE_free(curl->common.system_trust);
  resolver_let_go(curl->common.process, curl->resolver);
  free(curl);
}

Transport *transport_create_curl(Process *process, Loop *loop) {
  // Never undone: another transport, or the program that loaded the Lua module, may be using libcurl.
  curl_global_init(CURL_GLOBAL_DEFAULT);
  Curl *curl = memory_alloc(sizeof *curl);
  *curl = (Curl){
      .transport = {start, cancel, set_paused, destroy},
      .common = {.process = process, .sockets = {.loop = loop, .on_ready = on_socket_ready}},
      .loop = loop,
      .resolver = resolver_hold(process),
      .multi = curl_multi_init(),
  };
  TAILQ_INIT(&curl->spare);
  TAILQ_INIT(&curl->with_news);
  event_assign(&curl->timer, loop_base(loop), -1, 0, on_timer_due, curl);
  curl_multi_setopt(curl->multi, CURLMOPT_SOCKETFUNCTION, on_curl_socket);
  curl_multi_setopt(curl->multi, CURLMOPT_SOCKETDATA, curl);
  curl_multi_setopt(curl->multi, CURLMOPT_TIMERFUNCTION, on_curl_timer);
  curl_multi_setopt(curl->multi, CURLMOPT_TIMERDATA, curl);
  return &curl->transport;
}
