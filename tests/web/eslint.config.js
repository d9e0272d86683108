// Run from the repository's root, which the patterns are relative to.

import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["web-static/vendor/"] },
  js.configs.recommended,
  {
    rules: {
      eqeqeq: ["error", "always", { null: "ignore" }],
      "no-var": "error",
      "prefer-const": "error",
      // Users' text must stay text.
      "no-restricted-syntax": [
        "error",
        "Identifier[name=/^(innerHTML|outerHTML|insertAdjacentHTML|dangerouslySetInnerHTML|eval)$/]",
      ],
    },
  },
  { files: ["web-static/**"], languageOptions: { globals: globals.browser } },
  {
    files: ["tests/web/**"],
    languageOptions: { globals: { ...globals.node, ...globals.browser } },
  },
];
