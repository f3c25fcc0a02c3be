// What the model is writing at this moment. The conversation's own entry takes its place afterwards.

import { el, fill, markdown } from "./dom.js";
import { reasoningFold } from "./entries.js";

export class Draft {
  node = el("article.agent.draft");
  #cursor = 0;
  #parts = null;

  clear() {
    this.#parts = null;
    fill(this.node);
  }

  /** Give way to the conversation, if it now holds something later than this draft. */
  yieldTo(cursor) {
    if (cursor > this.#cursor) this.clear();
  }

  add(event) {
    const source = `${event.turn_id}/${event.step}/${event.attempt}`;
    if (this.#parts?.source !== source) this.#begin(source);
    const { reasoning, text, tail } = this.#parts;
    this.#cursor = event.cursor;
    if (event.kind === "reasoning") {
      reasoning.hidden = false;
      reasoning.querySelector("p").append(event.text);
    } else if (event.html) {
      tail.insertAdjacentHTML("beforebegin", event.html.settled);
      tail.innerHTML = event.html.tail;
      text.hidden = false;
    }
  }

  #begin(source) {
    const [reasoning, text, tail] = [reasoningFold(""), markdown(), el("div.tail")];
    reasoning.hidden = text.hidden = true;
    text.append(tail);
    this.#parts = { source, reasoning, text, tail };
    fill(this.node, reasoning, text);
  }
}
