// json-server over a small database in memory.
import jsonServer from 'json-server';

const books = [
  { id: 1, title: 'Emma', author: { name: 'Austen' } },
  { id: 2, title: 'Ulysses', author: { name: 'Joyce' } },
];
const app = jsonServer.create().use(jsonServer.defaults({ logger: false }), jsonServer.router({ books }));
const server = app.listen(0, '127.0.0.1', () => console.log(`http://127.0.0.1:${server.address().port}`));
