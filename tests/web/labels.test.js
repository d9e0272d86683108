// The page's formatters give the same text as Rust's. ui-web/src/typescript generates the cases.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import * as formats from "../../web-static/lib/format.js";
import { formatItemLabel } from "../../web-static/lib/spans.js";

const { numbers, items, ...program } = JSON.parse(
  readFileSync(new URL("label-cases.json", import.meta.url), "utf8"),
);

test("numbers are formatted as in Rust", () => {
  assert(numbers.length > 0);
  for (const [name, args, expected] of numbers)
    assert.equal(Reflect.get(formats, name)(...args), expected, `${name}(${args})`);
});

test("timeline items are labelled as in Rust", () => {
  assert(items.length > 0);
  for (const [item, expected] of items)
    assert.equal(formatItemLabel(program, item), expected, JSON.stringify(item));
});
