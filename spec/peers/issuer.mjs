// An OAuth server (oauth2-mock-server), with controls under /control/ for rotating its keys and for signing tokens that
// it would never issue.
import { createPublicKey } from "node:crypto";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { CompactSign, exportJWK, generateKeyPair, importJWK } from "jose";
import { OAuth2Issuer, OAuth2Service } from "oauth2-mock-server";

let service;
let url;
let fetches = 0;
let down = false;

const controls = {
  // Signs with a new key from now on. Earlier keys stay published only with `keep`.
  async rotate({ alg = "RS256", keep = false }) {
    const issuer = new OAuth2Issuer();
    issuer.url = url;
    await issuer.keys.generate(alg);
    for (const key of keep ? service.issuer.keys.toJSON(true) : []) await issuer.keys.add(key);
    service = new OAuth2Service(issuer);
    return {};
  },

  async generate({ alg }) {
    const pair = await generateKeyPair(alg, { extractable: true });
    const jwk = await exportJWK(pair.publicKey);
    const pem = createPublicKey({ key: jwk, format: "jwk" }).export({ type: "spki", format: "pem" });
    return { private: await exportJWK(pair.privateKey), public: jwk, pem };
  },

  // Signs `payload` with a `secret`, a private `key`, or else the newest of the server's own keys.
  async sign({ payload, header = {}, key, secret }) {
    const own = key || secret ? {} : service.issuer.keys.toJSON(true)[0];
    const full = { alg: own.alg, kid: own.kid, ...header };
    const signer = secret ? Buffer.from(secret) : await importJWK({ ...(key ?? own), alg: full.alg }, full.alg);
    const crit = Object.fromEntries((header.crit ?? []).map((name) => [name, true]));
    return { token: await new CompactSign(Buffer.from(payload)).setProtectedHeader(full).sign(signer, { crit }) };
  },

  async state(change) {
    down = change.down ?? down;
    return { fetches };
  },
};

const server = createServer(async (request, response) => {
  const control = controls[request.url.replace("/control/", "")];
  if (control) return response.end(JSON.stringify(await control(await json(request))));
  if (request.url === "/jwks") fetches++;
  if (down) return response.writeHead(503).end();
  service.requestHandler(request, response);
});

server.listen(0, "127.0.0.1", async () => {
  url = `http://127.0.0.1:${server.address().port}`;
  await controls.rotate({});
  console.log(url);
});
