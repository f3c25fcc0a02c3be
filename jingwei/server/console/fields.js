// A call's arguments as fields, shown so that what a person approves is what will run.

import { el, fill } from "./dom.js";

// Characters that draw nothing, pass for a space, or change the order of those around them.
const HIDDEN = /((?![ \n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/u;
const NAMES = {
  0x0009: "tab",
  0x000d: "carriage return",
  0x00a0: "no-break space",
  0x00ad: "soft hyphen",
  0x061c: "Arabic letter mark",
  0x200b: "zero-width space",
  0x200c: "zero-width non-joiner",
  0x200d: "zero-width joiner",
  0x200e: "left-to-right mark",
  0x200f: "right-to-left mark",
  0x202a: "left-to-right embedding",
  0x202b: "right-to-left embedding",
  0x202c: "end of direction",
  0x202d: "left-to-right override",
  0x202e: "right-to-left override",
  0x2060: "word joiner",
  0x2066: "left-to-right isolate",
  0x2067: "right-to-left isolate",
  0x2068: "first strong isolate",
  0x2069: "end of isolate",
  0x3000: "ideographic space",
  0xfeff: "byte order mark",
};

function spell(character) {
  const code = character.codePointAt(0);
  const number = `U+${code.toString(16).toUpperCase().padStart(4, "0")}`;
  return el("mark", NAMES[code] ? `${number} ${NAMES[code]}` : number);
}

export function spelledOut(text) {
  return text.split(HIDDEN).map((part, at) => (at % 2 ? spell(part) : part));
}

/** Values come as text, because JavaScript would round a long number such as an account's. */
export function fieldList(fields) {
  if (!fields.length) return el("p.hint", "No arguments.");
  const row = ({ name, value, is_text }) => [
    el("dt", spelledOut(name)),
    el(is_text ? "dd" : "dd.json", value === "" ? el("i.hint", "empty") : spelledOut(value)),
  ];
  return el("dl.fields", fields.map(row));
}

/** Returns the inputs, and a function that gives the edited arguments as JSON text. */
export function fieldEditor(fields) {
  const editors = fields.map(editorOf);
  return {
    node: el("div.editor", editors.map((editor) => editor.node)),
    json: () => `{${editors.map((editor) => editor.json()).join(",")}}`,
  };
}

function editorOf({ name, value, is_text }) {
  const input = el(is_text ? "textarea" : "textarea.json", { rows: Math.min(value.split("\n").length, 8) });
  input.value = value;
  const asLoaded = input.value; // A textarea changes line ends, so an untouched value is not read from it.
  const current = () => (input.value === asLoaded ? value : input.value);
  const preview = el("p.preview");
  const showHidden = () => fill(preview, HIDDEN.test(current()) && spelledOut(current()));
  input.addEventListener("input", showHidden);
  showHidden();

  function json() {
    if (is_text) return `${JSON.stringify(name)}:${JSON.stringify(current())}`;
    try {
      JSON.parse(current());
    } catch {
      throw new Error(`Write ${name} as JSON: a number, true, false, a "text" or a [list].`);
    }
    return `${JSON.stringify(name)}:${current()}`;
  }
  return { node: el("div", el("label", el("span", spelledOut(name)), input), preview), json };
}
