// Watches libcurl's sockets on a loop, also while they lie idle between transfers.
#pragma once

#include "base/loop.h"

#include <curl/curl.h>

// Start from (Sockets){.loop = loop}.
typedef struct Sockets {
  Loop *loop;
  struct Watch **watches; // by descriptor
  size_t capacity;
} Sockets;

typedef struct SocketOwner {
  void (*on_ready)(struct SocketOwner *owner, curl_socket_t socket, int curl_events);
} SocketOwner;

// `what` is a CURL_POLL_ value. CURL_POLL_REMOVE says that no transfer is using the connection, not even a paused one.
void sockets_watch(Sockets *sockets, curl_socket_t socket, int what, SocketOwner *owner);

// For CURLOPT_OPENSOCKETFUNCTION and CURLOPT_CLOSESOCKETFUNCTION; their data is the Sockets.
curl_socket_t sockets_open(void *sockets, curlsocktype purpose, struct curl_sockaddr *address);
int sockets_close(void *sockets, curl_socket_t socket);

// Every socket has been closed.
void sockets_free(Sockets *sockets);
