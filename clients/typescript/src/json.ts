// JSON that loses nothing in silence. The built-in functions round large integers, and write NaN as null and a Map as {}.

import { randomUUID } from "node:crypto";
import { invalid } from "./errors.js";

/** JSON text to be sent byte for byte, such as `new RawJson('{"amount": 19.90}')`. */
export class RawJson {
  constructor(readonly text: string) {
    JSON.parse(text); // or the text could add fields to the request that holds it
  }
}

const MAX_DEPTH = 1000;
const MAY_HOLD_LARGE_INTEGER = /(?:^|[:,[\s])-?\d{16}/;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const INTEGER = /^-?\d+$/;
const MARK = randomUUID(); // begins the strings that stand for large integers, and no sender can know it

/** An integer that a `number` cannot hold exactly becomes a `bigint`. */
export function parse(text: string): unknown {
  if (!MAY_HOLD_LARGE_INTEGER.test(text)) return JSON.parse(text);
  const marked = text.replace(STRING_OR_NUMBER, (token) =>
    INTEGER.test(token) && !Number.isSafeInteger(Number(token)) ? `"${MARK}${token}"` : token,
  );
  return JSON.parse(marked, (_, value: unknown) =>
    typeof value === "string" && value.startsWith(MARK) ? BigInt(value.slice(MARK.length)) : value,
  );
}

type Path = (string | number)[];

/** Throws `invalid_request`, naming the field, for a value that JSON cannot hold. `name` is the value's own field. */
export function stringify(value: unknown, name?: string): string {
  return write(value, name ? [name] : []);
}

function write(value: unknown, path: Path): string {
  switch (typeof value) {
    case "string":
      return JSON.stringify(value);
    case "boolean":
    case "bigint":
      return String(value);
    case "number":
      if (!Number.isFinite(value)) throw unwritable(path, String(value));
      // In digits it would be read back as a bigint, and not always an equal one.
      return Math.abs(value) > Number.MAX_SAFE_INTEGER ? value.toExponential() : String(value);
    case "object":
      return value === null ? "null" : writeObject(value, path);
    default:
      throw unwritable(path, value === undefined ? "undefined" : `a ${typeof value}`);
  }
}

function writeObject(value: object, path: Path): string {
  if (value instanceof RawJson) return value.text;
  if (path.length > MAX_DEPTH) throw unwritable(path.slice(0, 3), "circular");
  if (ArrayBuffer.isView(value)) throw unwritable(path, "binary");
  if (value instanceof Date && Number.isNaN(value.getTime())) throw unwritable(path, "an invalid date");
  if ("toJSON" in value && typeof value.toJSON === "function") {
    const replacement: unknown = value.toJSON();
    if (replacement !== value) return write(replacement, path);
  }
  if (Array.isArray(value)) return `[${Array.from(value, (item, index) => writeAt(item, path, index)).join()}]`;

  const type = Object.prototype.toString.call(value);
  if (type !== "[object Object]") throw unwritable(path, `of type ${type.slice("[object ".length, -1)}`);
  const members = [];
  for (const [key, member] of Object.entries(value)) {
    if (member === undefined || typeof member === "function") continue;
    members.push(`${JSON.stringify(key)}:${writeAt(member, path, key)}`);
  }
  return `{${members.join()}}`;
}

function writeAt(value: unknown, path: Path, step: string | number): string {
  path.push(step);
  const text = write(value, path);
  path.pop();
  return text;
}

function unwritable(path: Path, what: string): Error {
  const field = path.map((step) => (typeof step === "number" ? `[${step}]` : `.${step}`)).join("");
  return invalid(field.replace(/^\./, ""), `is ${what}, which JSON cannot hold.`);
}
