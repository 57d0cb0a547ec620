// The vectors' notation for JavaScript. Add your own types for typed values to VALUES.

const { inspect, isDeepStrictEqual } = require("node:util");
const { inflateSync } = require("node:zlib");

const VALUES = {
  $bytes: (hex) => Buffer.from(hex, "hex"),
  $integer: BigInt,
  $float: Number,
};
const DECODERS = { $json: parseJson, $base64: parseBase64, $zlib: inflateSync };
const TYPES = {
  string: (value) => typeof value === "string",
  integer: (value) => typeof value === "bigint" || Number.isInteger(value),
  number: (value) => ["bigint", "number"].includes(typeof value),
  object: isObject,
};

/** Reads integers as BigInt, so that 2 and 2.0 stay apart and nothing is rounded. */
function parseJson(text) {
  const mark = (token) => (/^-?\d+$/.test(token) ? `{"$integer": "${token}"}` : token);
  const marked = text.toString().replace(/"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*/g, mark);
  return JSON.parse(marked, (_, value) => (tagOf(value) ? BigInt(value.$integer) : value));
}

function parseBase64(text) {
  const bytes = Buffer.from(text, "base64");
  if (bytes.toString("base64") !== text) throw new Error("not standard base64");
  return bytes;
}

function isObject(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function tagOf(value) {
  if (!isObject(value)) return undefined;
  return Object.keys(value).find((key) => key.startsWith("$") && key !== "$other_keys");
}

function valueOf(tag, text) {
  if (!(tag in VALUES)) throw new Error(`add ${tag} to VALUES`);
  return VALUES[tag](text);
}

/** An input as JavaScript's own values. */
function build(value) {
  if (Array.isArray(value)) return value.map(build);
  if (!isObject(value)) return value;
  const tag = tagOf(value);
  if (tag === "$json") return JSON.stringify(build(value.$json));
  if (tag === "$base64") return Buffer.from(build(value.$base64)).toString("base64");
  if (tag) return valueOf(tag, value[tag]);
  return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, build(each)]));
}

/** Where an output departs from what a vector expects. It is empty if the output is right. */
function differences(vector, output) {
  const input = JSON.stringify(vector.input);
  const newIds = new Set();

  function compare(expected, actual, path) {
    const unless = (isRight) =>
      isRight ? [] : [`${path}: expected ${JSON.stringify(expected)}, got ${inspect(actual)}`];
    const isText = typeof actual === "string";
    const tag = tagOf(expected);
    const inner = expected?.[tag];
    switch (tag) {
      case undefined:
        break;
      case "$absent":
        return unless(actual === undefined);
      case "$optional":
        return actual === undefined ? [] : compare(inner, actual, path);
      case "$one_of":
        return unless(inner.some((each) => compare(each, actual, path).length === 0));
      case "$any":
        return unless(TYPES[inner](actual));
      case "$new_id": {
        const isUsed = newIds.has(actual) || input.includes(JSON.stringify(actual));
        newIds.add(actual);
        return unless(isText && actual !== "" && !isUsed);
      }
      case "$instant":
        return unless(/(Z|[+-]\d\d:\d\d)$/.test(actual) && Date.parse(actual) === Date.parse(inner));
      case "$json":
      case "$base64":
      case "$zlib": {
        let decoded;
        try {
          decoded = DECODERS[tag](actual);
        } catch {
          return unless(false);
        }
        return compare(inner, decoded, path);
      }
      default:
        return unless(isDeepStrictEqual(actual, valueOf(tag, inner)));
    }
    if (Array.isArray(expected)) {
      if (!Array.isArray(actual) || actual.length !== expected.length) return unless(false);
      return expected.flatMap((each, i) => compare(each, actual[i], `${path}[${i}]`));
    }
    if (typeof actual === "bigint") return unless(Number(actual) === expected);
    if (!isObject(expected) || !isObject(actual)) return unless(actual === expected);
    const { $other_keys: isOpen, ...listed } = expected;
    const keys = Object.keys(isOpen ? listed : { ...listed, ...actual });
    return keys.flatMap((key) => compare(listed[key], actual[key], `${path}.${key}`));
  }

  return compare(vector.expected, output, "output");
}

module.exports = { build, differences };
