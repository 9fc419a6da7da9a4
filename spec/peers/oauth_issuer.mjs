// oauth2-mock-server, with an API beside it that verifies its tokens. Prints the issuer's URL, then the API's.
import http from 'node:http';
import { randomUUID } from 'node:crypto';
import { createRemoteJWKSet, jwtVerify } from 'jose';
import { OAuth2Server } from 'oauth2-mock-server';

const issuer = new OAuth2Server();
await issuer.issuer.keys.generate('ES256');
await issuer.start(0, '127.0.0.1');
const issuerUrl = `http://127.0.0.1:${issuer.address().port}`;
const keys = createRemoteJWKSet(new URL(`${issuerUrl}/jwks`));

const valid = new Set();
let issued = 0;
issuer.service.on('beforeTokenSigning', ({ payload }) => {
  payload.jti = randomUUID();
  valid.add(payload.jti);
  issued++;
});

async function answer({ url, headers }) {
  if (url === '/revoke') valid.clear();
  if (url !== '/me') return [200, { issued }];
  const { payload } = await jwtVerify(headers.authorization.replace(/^Bearer /, ''), keys);
  return valid.has(payload.jti) ? [200, payload] : [401, {}];
}

const api = http.createServer(async (req, res) => {
  const [status, body] = await answer(req).catch(() => [400, {}]);
  res.writeHead(status).end(JSON.stringify(body));
});
api.listen({ port: 0, host: '127.0.0.1', backlog: 1024 }, () =>
  console.log(`${issuerUrl}\napi http://127.0.0.1:${api.address().port}`),
);
