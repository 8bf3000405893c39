import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["**/*.js"], languageOptions: { globals: { console: "readonly" } } },
  { files: ["**/*.mjs"], ignores: ["src/**"], languageOptions: { globals: globals.node } },
  { files: ["src/**/*.mjs"], languageOptions: { globals: globals.browser } },
];
