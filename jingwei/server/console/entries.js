// The parts of a conversation: messages, reasoning, calls and endings.

import { getBlob, sessionPath } from "./api.js";
import { el, fold, markdown } from "./dom.js";
import { fieldList, spelledOut } from "./fields.js";
import { badge, words } from "./format.js";

export const reasoningFold = (text) => fold("Reasoning", el("p.reasoning", { dir: "auto" }, text));

/** An <img> cannot send the token, so the picture is fetched. */
function picture(session, { digest }) {
  const image = el("img", { alt: "An attached image", onload: () => URL.revokeObjectURL(image.src) });
  getBlob(sessionPath(session, `images/${digest}`)).then(
    (blob) => (image.src = URL.createObjectURL(blob)),
    () => (image.alt = "An image that could not be loaded"),
  );
  return image;
}

function pictures(session, images) {
  return images.length > 0 && el("div.pictures", images.map((image) => picture(session, image)));
}

export function callFold(session, call) {
  const node = fold(
    [el("code", spelledOut(call.name)), badge(call.state), call.edited && el("span.badge.plain", "Edited")],
    fieldList(call.fields),
    call.result != null && el("pre", { tabindex: 0, "aria-label": "Result" }, call.result),
    pictures(session, call.images),
  );
  node.classList.add("call");
  return node;
}

export function drawEntry(session, entry) {
  switch (entry.kind) {
    case "request":
    case "reply":
      return el("article.said", pictures(session, entry.images), el("p", { dir: "auto" }, entry.text));
    case "ending":
      return el(
        "article.ending",
        badge(entry.status),
        el("p", entry.stop_reason && el("b", `${words(entry.stop_reason)}. `), entry.text),
      );
    default:
      return el(
        `article.agent.${entry.kind}`,
        entry.reasoning && reasoningFold(entry.reasoning),
        entry.html && markdown(entry.html),
        entry.calls.map((call) => callFold(session, call)),
      );
  }
}
