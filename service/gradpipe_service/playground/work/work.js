// A piece of work: a pipeline's text, its inputs, and how to fit it. What comes from outside is checked here.

import { Problem } from "../page/problems.js";
import { ARRAYS, bytesOf } from "../tensors/tensor.js";

const FORMAT = "gradpipe playground 1";

const uniqueId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

function must(holds, what) {
  if (!holds) throw new Problem({ detail: `This work is damaged: ${what} is not as the playground saves it.` });
}

// Each reader takes a JSON value and its name, and gives a value that is safe to use.
const typed = (type) => (value, name) => (must(typeof value === type, name), value);
const [text, flag] = [typed("string"), typed("boolean")];
const hash = (value, name) => (must(/^[0-9a-f]{32,64}$/.test(text(value, name)), name), value);
const count = (value, name) => (must(Number.isSafeInteger(value) && value >= 0, name), value);
const listOf = (read) => (value, name) => (must(Array.isArray(value), name), value.map((item) => read(item, name)));
const maybe = (read) => (value, name) => (value == null ? undefined : read(value, name));
const mapOf = (read) => (value) => new Map(Object.entries(value ?? {}).map(([key, item]) => [key, read(item, key)]));
const record = (fields) => (value, name) => {
  must(value instanceof Object, name);
  return Object.fromEntries(Object.entries(fields).map(([key, read]) => [key, read(value[key], `${name}.${key}`)]));
};

function handle(value, name) {
  const read = record({ dtype: text, shape: listOf(count), ref: maybe(hash), base64: maybe(text) })(value, name);
  must(Object.hasOwn(ARRAYS, read.dtype), `${name}.dtype`);
  const isWhole = /^[\w+/]*={0,2}$/.test(read.base64) && read.base64?.length === 4 * Math.ceil(bytesOf(read) / 3);
  must(read.ref || isWhole, name);
  return read;
}

/** An input takes its `file` if it has one, or else the table's `column`, or else its `text`. */
const input = record({
  text: maybe(text),
  column: maybe(text),
  file: maybe(
    record({
      name: text,
      tensor: handle,
      warnings: maybe(listOf(text)),
      picture: maybe(record({ original: handle, channels: text, isScaled: flag })),
    }),
  ),
});

const sides = { lower: maybe(text), upper: maybe(text) };

const contents = record({
  title: text,
  source: text,
  storedAs: maybe(hash),
  inputs: mapOf(input),
  table: maybe(record({ name: text, columns: mapOf(handle), labels: mapOf(listOf(text)), warnings: listOf(text) })),
  method: maybe(text),
  unknowns: mapOf(record({ varies: maybe(flag), ...sides })),
  constraints: mapOf(record(sides)),
  options: mapOf(text),
});

/** New work, from the fields of its JSON. Work that `isForeign` reaches the service only once the user asks. */
export const newWork = (fields, { id = uniqueId(), isForeign = false } = {}) => ({
  ...contents(fields, "work"),
  id,
  isForeign,
});

export const isSavedWork = (value) => value?.format === FORMAT;

/** Plain data that shares nothing with `work`. */
export function toJson({ id, isForeign, ...fields }) {
  const plain = (value) => {
    if (!(value instanceof Object)) return value;
    if (Array.isArray(value)) return value.map(plain);
    const entries = value instanceof Map ? [...value] : Object.entries(value);
    return Object.fromEntries(entries.map(([key, item]) => [key, plain(item)]));
  };
  return { format: FORMAT, ...plain(fields) };
}

export const copyOf = (work) => newWork(toJson(work));

export const forked = (work) => Object.assign(work, { id: uniqueId(), title: `${work.title} (copy)` });

/** The entry of one of the work's maps, which is made if it is missing. */
export const entry = (map, name) => map.get(name) ?? map.set(name, {}).get(name);
