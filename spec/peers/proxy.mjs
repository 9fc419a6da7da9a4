// A forward proxy for loopback targets, which prints each request and tunnel.
// It speaks TLS if its arguments are a certificate and a key.
import { readFileSync } from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import net from 'node:net';

const [cert, key] = process.argv.slice(2).map((path) => readFileSync(path));
const server = cert ? https.createServer({ cert, key }) : http.createServer();

server.on('request', (req, res) => {
  console.log(`request ${req.url} ${req.headers['proxy-authorization'] ?? ''}`);
  const { port, pathname, search } = new URL(req.url);
  const onward = { host: '127.0.0.1', port, path: pathname + search, method: req.method, headers: req.headers };
  req.pipe(http.request(onward, (reply) => reply.pipe(res.writeHead(reply.statusCode, reply.headers))));
});

server.on('connect', (req, client) => {
  console.log(`tunnel ${req.url}`);
  if (req.url.startsWith('refused.test:')) return client.end('HTTP/1.1 407 Proxy Authentication Required\r\n\r\n');
  const target = net.connect(Number(req.url.split(':').pop()), '127.0.0.1', () => {
    client.write('HTTP/1.1 200 Connected\r\nX-From: proxy\r\n\r\n');
    client.pipe(target).pipe(client);
  });
  for (const socket of [client, target]) socket.on('error', () => socket.destroy());
});

server.listen(0, '127.0.0.1', () => console.log(`${cert ? 'https' : 'http'}://127.0.0.1:${server.address().port}`));
