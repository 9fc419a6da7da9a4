// Usage: sdk_client.mjs v1|v2-legacy|v2-auto|v2-modern URL TOKEN CALLS
// Lists the tools with an official SDK client, makes each of the calls (a JSON list), and prints what it got.
const [flavour, url, token, calls] = process.argv.slice(2);

const NEGOTIATION = { "v2-auto": { mode: "auto" }, "v2-modern": { mode: { pin: "2026-07-28" } } };
const { Client, StreamableHTTPClientTransport } =
  flavour === "v1"
    ? {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
      }
    : await import("@modelcontextprotocol/client");

const client = new Client({ name: "spec", version: "1" }, { versionNegotiation: NEGOTIATION[flavour] });
const transport = new StreamableHTTPClientTransport(new URL(url), {
  requestInit: { headers: { Authorization: `Bearer ${token}` } },
});
await client.connect(transport);

const { tools } = await client.listTools();
const results = [];
for (const call of JSON.parse(calls)) results.push(await client.callTool(call).catch(({ code }) => ({ code })));
console.log(JSON.stringify({ revision: transport.protocolVersion, tools, results }));
await client.close();
