#include "base/generation.h"

#include <assert.h>

typedef struct GenerationHook {
  GenerationCallback *callback;
  void *argument;
  struct GenerationHook *earlier;
} GenerationHook;

typedef struct Holding {
  Process *process;
  Shared *shared;
} Holding;

static void add_hook(Generation *generation, GenerationHook **hooks, GenerationCallback *callback, void *argument) {
  GenerationHook *hook = ARENA_NEW(&generation->arena, GenerationHook);
  *hook = (GenerationHook){callback, argument, *hooks};
  *hooks = hook;
}

static void run_hooks(GenerationHook **hooks) {
  while (*hooks) {
    GenerationHook *hook = *hooks;
    *hooks = hook->earlier;
    hook->callback(hook->argument);
  }
}

void generation_on_commit(Generation *generation, GenerationCallback *callback, void *argument) {
  if (generation->committed)
    callback(argument);
  else
    add_hook(generation, &generation->commit_hooks, callback, argument);
}

void generation_on_start(Generation *generation, GenerationCallback *callback, void *argument) {
  if (generation->started)
    callback(argument);
  else
    add_hook(generation, &generation->start_hooks, callback, argument);
}

void generation_on_retire(Generation *generation, GenerationCallback *callback, void *argument) {
  add_hook(generation, &generation->retire_hooks, callback, argument);
}

void generation_on_end(Generation *generation, GenerationCallback *callback, void *argument) {
  add_hook(generation, &generation->end_hooks, callback, argument);
}

static void let_go(void *argument) {
  Holding *holding = argument;
  process_let_go(holding->process, holding->shared);
}

Shared *generation_share(Generation *generation, const SharedKind *kind, Slice name) {
  Holding *holding = ARENA_NEW(&generation->arena, Holding);
  *holding = (Holding){generation->process, process_hold(generation->process, kind, name)};
  generation_on_end(generation, let_go, holding);
  return holding->shared;
}

void generation_pin(Generation *generation, GenerationWork *work, void (*abort)(GenerationWork *work)) {
  *work = (GenerationWork){.abort = abort};
  LIST_INSERT_HEAD(&generation->work, work, entry);
}

void generation_unpin(Generation *generation, GenerationWork *work) {
  LIST_REMOVE(work, entry);
  if (generation->on_unpinned && LIST_EMPTY(&generation->work))
    generation->on_unpinned(generation);
}

void generation_commit(Generation *generation) {
  GenerationHook *in_order = NULL;
  for (GenerationHook *hook = generation->commit_hooks, *earlier; hook; hook = earlier) {
    earlier = hook->earlier;
    hook->earlier = in_order;
    in_order = hook;
  }
  generation->commit_hooks = NULL;
  generation->committed = true;
  run_hooks(&in_order);
}

void generation_start(Generation *generation) {
  generation->started = true;
  run_hooks(&generation->start_hooks);
}

void generation_retire(Generation *generation) {
  run_hooks(&generation->retire_hooks);
}

void generation_stop(Generation *generation) {
  generation->stopping = true;
  for (GenerationWork *work = LIST_FIRST(&generation->work); work; work = LIST_NEXT(work, entry))
    if (work->dismiss)
      work->dismiss(work);
}

void generation_end(Generation *generation) {
  generation->on_unpinned = NULL;
  while (!LIST_EMPTY(&generation->work)) {
    GenerationWork *work = LIST_FIRST(&generation->work);
    work->abort(work);
  }
  run_hooks(&generation->end_hooks);
  assert(LIST_EMPTY(&generation->work));
  arena_free(&generation->arena);
}
