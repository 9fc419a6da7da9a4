#include "base/table.h"

#include "base/memory.h"

#include <stdlib.h>

enum { FEWEST_BITS = 3 };

static size_t bucket_count(const Table *table) {
  return table->buckets ? (size_t)1 << table->bits : 0;
}

// Multiply-shift with a secret odd factor.
static TableItem **bucket_of(const Table *table, const Digest *key) {
  uint64_t start;
  memcpy(&start, key->bytes, sizeof start);
  return &table->buckets[(start * table->seed) >> (64 - table->bits)];
}

static void link_item(Table *table, TableItem *item) {
  TableItem **bucket = bucket_of(table, &item->key);
  item->next = *bucket;
  *bucket = item;
}

static void resize(Table *table, unsigned bits) {
  Table old = *table;
  table->bits = bits;
  table->buckets = memory_zeroed(sizeof(TableItem *) << bits);
  arc4random_buf(&table->seed, sizeof table->seed);
  table->seed |= 1;
  for (size_t i = 0; i < bucket_count(&old); i++)
    for (TableItem *item = old.buckets[i], *next; item; item = next) {
      next = item->next;
      link_item(table, item);
    }
  free(old.buckets);
}

TableItem *table_find(const Table *table, const Digest *key) {
  TableItem *item = table->buckets ? *bucket_of(table, key) : NULL;
  while (item && memcmp(&item->key, key, sizeof *key) != 0)
    item = item->next;
  return item;
}

void table_insert(Table *table, TableItem *item) {
  if (table->count >= bucket_count(table))
    resize(table, table->buckets ? table->bits + 1 : FEWEST_BITS);
  link_item(table, item);
  table->count++;
}

void table_remove(Table *table, TableItem *item) {
  TableItem **link = bucket_of(table, &item->key);
  while (*link != item)
    link = &(*link)->next;
  *link = item->next;
  if (--table->count < bucket_count(table) / 8 && table->bits > FEWEST_BITS + 3)
    resize(table, table->bits - 2);
}

void table_free(Table *table, void (*release)(TableItem *item)) {
  for (size_t i = 0; release && i < bucket_count(table); i++)
    for (TableItem *item = table->buckets[i], *next; item; item = next) {
      next = item->next;
      release(item);
    }
  free(table->buckets);
  *table = (Table){0};
}
