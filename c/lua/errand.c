#include "lua/errand.h"

#include "base/memory.h"
#include "lua/bind.h"
#include "lua/reply.h"
#include "lua/task.h"

#include <stdlib.h>

typedef struct Errand {
  Gateway *gateway;
  GenerationWork work;
  CallTrace trace;
  Task *task;
  Pending *pending; // NULL while it is starting
  Result *outcome;  // of an errand that ended while it was starting
} Errand;

static void finish(Errand *errand, Result *outcome) {
  generation_unpin(&errand->gateway->generation, &errand->work);
  Pending *pending = errand->pending;
  if (!pending) {
    errand->outcome = outcome;
    return;
  }
  free(errand);
  pending_finish(pending, outcome);
}

static void end_errand(void *owner, lua_State *L, int count, Result *failure) {
  if (!failure)
    failure = reply_failure(L, count);
  finish(owner, failure ? failure : result_of_json(bind_optional_slice(L, -count)));
}

static void abort_errand(GenerationWork *work) {
  Errand *errand = CONTAINER_OF(work, Errand, work);
  task_cancel(errand->task);
  finish(errand, RESULT_FAIL(FAILURE_UNAVAILABLE, "the config that was serving this has been replaced"));
}

Result *errand_run(Gateway *gateway, Slice request, Pending *pending) {
  Errand *errand = memory_zeroed(sizeof *errand);
  errand->gateway = gateway;
  generation_pin(&gateway->generation, &errand->work, abort_errand);
  Nanos deadline = loop_now(gateway->generation.loop) + gateway->services.timeout;
  errand->task = task_create(gateway, &(Call){.deadline = deadline, .trace = &errand->trace});
  lua_State *L = task_stack(errand->task);
  lua_getfield(L, LUA_REGISTRYINDEX, "_LOADED");
  lua_getfield(L, -1, "moongate.errand");
  bind_push_slice(L, request);
  task_start(errand->task, 1, end_errand, errand);

  Result *outcome = errand->outcome;
  if (outcome) {
    free(errand);
    return outcome;
  }
  errand->pending = pending;
  return pending_begin(pending, pending_ignore_cancel, NULL);
}

// It goes to a worker and comes back. Only the main thread touches `waiter`.
typedef struct Messenger {
  ServerErrand outward;
  LoopMessage homeward;
  Loop *home;
  Result *cargo; // the request, and then the outcome
  Pending running;
  Pending *waiter;
} Messenger;

static void arrive_home(LoopMessage *message) {
  Messenger *messenger = CONTAINER_OF(message, Messenger, homeward);
  pending_offer(messenger->waiter, messenger->cargo);
  free(messenger);
}

static void go_home(Pending *running, Result *outcome) {
  Messenger *messenger = CONTAINER_OF(running, Messenger, running);
  result_release(messenger->cargo);
  messenger->cargo = outcome;
  loop_post(messenger->home, &messenger->homeward);
}

static void arrive(ServerErrand *outward, ServerApp *app) {
  Messenger *messenger = CONTAINER_OF(outward, Messenger, outward);
  Result *outcome = errand_run(CONTAINER_OF(app, Gateway, app), result_json(messenger->cargo), &messenger->running);
  if (outcome)
    go_home(&messenger->running, outcome);
}

static void stop_waiting(void *messenger) {
  ((Messenger *)messenger)->waiter = NULL;
}

Result *errand_send(Server *server, Loop *main_loop, Slice request, Pending *pending) {
  Messenger *messenger = memory_alloc(sizeof *messenger);
  *messenger = (Messenger){.outward.run = arrive,
                           .homeward.deliver = arrive_home,
                           .home = main_loop,
                           .cargo = result_of_json(request),
                           .running.done = go_home,
                           .waiter = pending};
  if (server_send_errand(server, &messenger->outward))
    return pending_begin(pending, stop_waiting, messenger);
  result_release(messenger->cargo);
  free(messenger);
  return RESULT_FAIL(FAILURE_UNAVAILABLE, "no worker can take this: they are stuck, or stopping");
}
