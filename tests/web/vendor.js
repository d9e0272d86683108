// Copies the libraries and fonts that the page uses from node_modules to web-static/vendor.
// After changing their versions in package.json, run `npm run vendor`.

import { readFileSync, writeFileSync } from "node:fs";

const modules = new URL("node_modules/", import.meta.url);
const vendor = new URL("../../web-static/vendor/", import.meta.url);

const FILES = {
  "preact.js": "preact/dist/preact.mjs",
  "preact-hooks.js": "preact/hooks/dist/hooks.mjs",
  "preact.LICENSE": "preact/LICENSE",
  "htm.js": "htm/dist/htm.module.js",
  "htm.LICENSE": "htm/LICENSE",
  "inter.woff2": "@fontsource-variable/inter/files/inter-latin-wght-normal.woff2",
  "inter.LICENSE": "@fontsource-variable/inter/LICENSE",
  "jetbrains-mono.woff2": "@fontsource/jetbrains-mono/files/jetbrains-mono-latin-400-normal.woff2",
  "jetbrains-mono.LICENSE": "@fontsource/jetbrains-mono/LICENSE",
};

/**
 * A bare import would need an inline import map, which the content security policy forbids.
 * @param {string} code
 */
const rewriteImports = (code) =>
  code.replace('from"preact"', 'from"./preact.js"').replace(/^\/\/# sourceMappingURL=.*\n?/m, "");

for (const [name, source] of Object.entries(FILES)) {
  const bytes = readFileSync(new URL(source, modules));
  writeFileSync(
    new URL(name, vendor),
    name.endsWith(".js") ? rewriteImports(bytes.toString()) : bytes,
  );
}
