// The transport on libcurl's multi-socket interface.
//
// A Slot is an easy handle that runs one transfer or lies spare. libcurl's callbacks only collect; the transfers' own
// callbacks run after libcurl has returned, which is why they may start, cancel and pause anything.
#include "base/memory.h"
#include "base/resolver.h"
#include "client/lanes.h"

#include <stdlib.h>

#define SWEEP_INTERVAL (10 * NANOS_SECOND)

enum { KEPT_SPARE_SLOTS = LANE_WIDTH };

typedef struct Curl Curl;

typedef struct Slot {
  Easy easy;
  Curl *owner;
  Timer timer; // the deadline, or the moment to deliver `refusal`
  Pending lookup;
  Result *refusal;
  Lane *lane; // NULL while libcurl is not running it
  bool head_told;
  bool has_news;
  TAILQ_ENTRY(Slot) entry; // among the spare slots, or those with news
} Slot;

struct Curl {
  Transport transport;
  EasyCommon common;
  Loop *loop;
  Resolver *resolver;
  Lanes lanes;
  Timer sweep; // gives back what a burst of transfers left
  size_t running;
  size_t spare_count;
  TAILQ_HEAD(, Slot) spare, with_news;
};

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

// Never runs inside a transfer's callback, where a spare slot may still be pointed to.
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

static void sweep(Timer *timer) {
  Curl *curl = CONTAINER_OF(timer, Curl, sweep);
  trim_spare_slots(curl, KEPT_SPARE_SLOTS);
  if (lanes_sweep(&curl->lanes) || curl->running > LANE_WIDTH)
    timer_set(timer, curl->loop, loop_now(curl->loop) + SWEEP_INTERVAL, sweep);
}

static Slot *take_slot(Curl *curl) {
  if (++curl->running > LANE_WIDTH && !curl->sweep.loop)
    timer_set(&curl->sweep, curl->loop, loop_now(curl->loop) + SWEEP_INTERVAL, sweep);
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

static void leave_lane(Slot *slot) {
  if (slot->lane)
    lane_remove(slot->lane, &slot->easy);
  slot->lane = NULL;
}

static void release_slot(Slot *slot) {
  Curl *curl = slot->owner;
  leave_lane(slot);
  timer_stop(&slot->timer);
  pending_cancel(&slot->lookup);
  forget_news(slot);
  result_release(slot->refusal);
  slot->easy.transfer->state = NULL;
  easy_end(&slot->easy);
  slot->refusal = NULL;
  slot->head_told = false;
  curl->running--;
  curl->spare_count++;
  TAILQ_INSERT_HEAD(&curl->spare, slot, entry);
}

static void finish(Slot *slot, Result *failure) {
  Transfer *transfer = slot->easy.transfer;
  release_slot(slot);
  transfer->on_done(transfer, failure);
}

static const char *overdue_step(const Slot *slot) {
  if (slot->lookup.cancel)
    return "the host's name was not resolved";
  return slot->easy.transfer->sent ? "the reply did not come" : "no connection was made";
}

static void on_slot_timer(Timer *timer) {
  Slot *slot = CONTAINER_OF(timer, Slot, timer);
  finish(slot,
         slot->refusal ? result_retain(slot->refusal) : RESULT_FAIL(FAILURE_TIMEOUT, "%s in time", overdue_step(slot)));
}

// Fails the transfer on a later turn of the loop.
static void refuse(Slot *slot, Result *failure) {
  slot->refusal = failure;
  timer_set(&slot->timer, slot->owner->loop, loop_now(slot->owner->loop), on_slot_timer);
}

static void enter_lane(Slot *slot) {
  Curl *curl = slot->owner;
  slot->lane = curl->running <= LANES_MAX_TRANSFERS ? lanes_add(&curl->lanes, &slot->easy) : NULL;
  if (!slot->lane)
    refuse(slot, RESULT_FAIL(FAILURE_UNAVAILABLE, "this worker has as many calls in flight as it can hold"));
}

static void on_lookup(Pending *pending, Result *addresses) {
  Slot *slot = CONTAINER_OF(pending, Slot, lookup);
  if (addresses->failure) {
    finish(slot, addresses);
    return;
  }
  easy_set_addresses(&slot->easy, result_json(addresses));
  result_release(addresses);
  enter_lane(slot);
}

static void look_up(Slot *slot) {
  leave_lane(slot);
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

static void on_driven(Lanes *lanes, Lane *lane) {
  Curl *curl = CONTAINER_OF(lanes, Curl, lanes);
  for (;;) {
    while (!TAILQ_EMPTY(&curl->with_news))
      tell_news(TAILQ_FIRST(&curl->with_news));
    CURLcode code = CURLE_OK;
    Easy *easy = lane_next_finished(lane, &code);
    if (!easy)
      return;
    if (easy->progress.wants_lookup)
      look_up(CONTAINER_OF(easy, Slot, easy));
    else
      finish(CONTAINER_OF(easy, Slot, easy), easy_outcome(easy, code));
  }
}

static void start(Transport *transport, Transfer *transfer) {
  Curl *curl = CONTAINER_OF(transport, Curl, transport);
  Slot *slot = take_slot(curl);
  transfer->state = slot;
  if (transfer->deadline < NANOS_FOREVER)
    timer_set(&slot->timer, curl->loop, transfer->deadline, on_slot_timer);
  if (!easy_begin(&slot->easy, transfer))
    refuse(slot, RESULT_FAIL(FAILURE_TRANSPORT, "the URL is malformed or too long"));
  else if (transfer->deadline > loop_now(curl->loop))
    enter_lane(slot);
}

static void cancel(Transport *transport, Transfer *transfer) {
  (void)transport;
  if (transfer->state)
    release_slot(transfer->state);
}

static void set_paused(Transport *transport, Transfer *transfer, bool paused) {
  (void)transport;
  Slot *slot = transfer->state;
  if (!slot || !slot->lane || slot->easy.progress.paused == paused)
    return;
  slot->easy.progress.paused = paused;
  curl_easy_pause(slot->easy.curl, paused ? CURLPAUSE_RECV : CURLPAUSE_CONT);
  if (slot->has_news)
    lane_wake(slot->lane);
}

static void destroy(Transport *transport) {
  Curl *curl = CONTAINER_OF(transport, Curl, transport);
  trim_spare_slots(curl, 0);
  timer_stop(&curl->sweep);
  lanes_close(&curl->lanes);
  sockets_free(&curl->common.sockets);
  trust_let_go(curl->common.process, curl->common.trust);
  resolver_let_go(curl->common.process, curl->resolver);
  free(curl);
}

Transport *transport_create_curl(Process *process, Loop *loop) {
  // Never undone: another transport, or the program that loaded the Lua module, may be using libcurl.
  curl_global_init(CURL_GLOBAL_DEFAULT);
  Curl *curl = memory_alloc(sizeof *curl);
  *curl = (Curl){
      .transport = {start, cancel, set_paused, destroy},
      .common = {.process = process, .sockets.loop = loop, .trust = trust_hold(process)},
      .loop = loop,
      .resolver = resolver_hold(process),
  };
  TAILQ_INIT(&curl->spare);
  TAILQ_INIT(&curl->with_news);
  lanes_open(&curl->lanes, &curl->common.sockets, on_driven);
  return &curl->transport;
}
