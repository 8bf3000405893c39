import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { ignores: ["src/**"], languageOptions: { globals: globals.node } },
  { files: ["src/**/*.mjs"], languageOptions: { globals: globals.browser } },
];
