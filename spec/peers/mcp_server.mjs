// An MCP server on the official SDKs. Usage: node mcp_server.mjs KIND [PORT], where KIND is a key of `kinds`.
import { randomUUID } from 'node:crypto';
import http from 'node:http';
import { z } from 'zod';

const reply = (value) => ({ content: [{ type: 'text', text: JSON.stringify(value) }], structuredContent: value });

function withTools(server) {
  const zone = z.string().optional().meta({ 'x-mcp-header': 'Zone' });
  const inputSchema = z.object({ a: z.number(), b: z.number(), zone });
  server.registerTool('add', { inputSchema }, ({ a, b }) => reply({ sum: a + b }));
  server.registerTool('fail', {}, () => ({ isError: true, content: [{ type: 'text', text: 'Out of stock.' }] }));
  server.registerTool('ping', {}, async (context) => {
    await context.sendRequest({ method: 'ping' }, z.object({}));
    return reply({ sum: 0 });
  });
  return server;
}

async function legacy(options) {
  const { McpServer } = await import('@modelcontextprotocol/sdk/server/mcp.js');
  const { StreamableHTTPServerTransport } = await import('@modelcontextprotocol/sdk/server/streamableHttp.js');
  const sessions = new Map();
  return async (req, res) => {
    const id = req.headers['mcp-session-id'];
    if (id) return sessions.has(id) ? sessions.get(id).handleRequest(req, res) : res.writeHead(404).end();
    const transport = new StreamableHTTPServerTransport({
      ...options,
      onsessioninitialized: (opened) => sessions.set(opened, transport),
      onsessionclosed: () => console.log('session closed'),
    });
    await withTools(new McpServer({ name: 'legacy', version: '1' })).connect(transport);
    return transport.handleRequest(req, res);
  };
}

async function modern(options) {
  const { McpServer, createMcpHandler } = await import('@modelcontextprotocol/server');
  const { toNodeHandler } = await import('@modelcontextprotocol/node');
  return toNodeHandler(createMcpHandler(() => withTools(new McpServer({ name: 'modern', version: '1' })), options));
}

const kinds = {
  'legacy-sessions': () => legacy({ sessionIdGenerator: randomUUID }),
  'legacy-json': () => legacy({ enableJsonResponse: true }),
  'modern-only': () => modern({ legacy: 'reject' }),
  'both-eras': () => modern({ responseMode: 'sse' }),
};

const [kind, port = 0] = process.argv.slice(2);
const server = http.createServer(await kinds[kind]());
server.listen(Number(port), '127.0.0.1', () => console.log(`http://127.0.0.1:${server.address().port}/mcp`));
