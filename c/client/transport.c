#include "client/transport.h"

void transfer_free(Transfer *transfer) {
  if (transfer->accounted)
    process_return_bytes(transfer->accounting, transfer->accounted);
  buffer_free(&transfer->reply_body);
  arena_free(&transfer->arena);
  transfer->sent = false;
  transfer->status = 0;
  transfer->reply_headers = (Fields){0};
  transfer->accounted = 0;
}
